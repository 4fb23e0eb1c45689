/* The files that belong with another: an index's shards, a split GGUF's other parts, and an ONNX
 * model's external data. */
#ifndef QD_FORMATS_FOLDER_COMPANIONS_H
#define QD_FORMATS_FOLDER_COMPANIONS_H

#include "formats/json/json.h"

/* Fills an object from each companion's name to a list of the tensors that it must hold. */
bool qd_list_companions(const qd_file *file, json_t *companions, qd_error *error);

#endif
