/* From a Hugging Face folder to the checkpoint that a GGUF file of the same model would give: the
 * same names and metadata as llama.cpp's convert_hf_to_gguf.py, with no weight read or copied. */
#ifndef QD_EXPORT_GGUF_GGUF_H
#define QD_EXPORT_GGUF_GGUF_H

#include "arch/hparams.h"
#include "formats/gguf/gguf.h"

/* A qd_prepare. It leaves `prepared` NULL for GGUF, and for tensors without a config.json. */
bool qd_export_gguf_model(const qd_checkpoint *folder, qd_checkpoint **prepared, qd_error *error);

#endif
