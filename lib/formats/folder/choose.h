/* Chooses the files of a folder to read and to carry. Only names, sizes and the config count, so
 * that the choice can be made before anything large is fetched. */
#ifndef QD_FORMATS_FOLDER_CHOOSE_H
#define QD_FORMATS_FOLDER_CHOOSE_H

#include "formats/folder/listing.h"

/* The member of a config that names the file with the weights. */
#define QD_WEIGHTS_KEY "transformers_weights"

/* Marks one set of weights, or its index. If there is none, it fails with QD_EMPTY_INPUT, and says
 * what the folder holds instead. */
bool qd_choose_weights(qd_listing *listing, qd_error *error);
/* Marks the ONNX model, which is the last resort. If there is none, `error` stays as it is. */
bool qd_choose_onnx(qd_listing *listing, qd_error *error);
/* Of the files that are still left out, marks those that belong in a result. */
bool qd_choose_extras(qd_listing *listing, qd_error *error);

#endif
