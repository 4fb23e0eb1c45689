/* From a Hugging Face folder to the checkpoint that a GGUF file of the same model would give: the
 * same names and metadata as llama.cpp's convert_hf_to_gguf.py, with no weight read or copied. */
#ifndef QD_CONVERT_CONVERT_H
#define QD_CONVERT_CONVERT_H

#include "formats/checkpoint.h"

/* Leaves `converted` NULL if there is no config.json. Else it points into `folder`. */
bool qd_convert_model(const qd_checkpoint *folder, qd_checkpoint **converted, qd_error *error);

#endif
