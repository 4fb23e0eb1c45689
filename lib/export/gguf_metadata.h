/* The metadata of a described model, but for its tokenizer's. Both add to `gguf` and its warnings.
 */
#ifndef QD_EXPORT_GGUF_METADATA_H
#define QD_EXPORT_GGUF_METADATA_H

#include "arch/hparams.h"

/* What llama.cpp runs the model by. Fails for what it cannot run at all, and warns of what it will
 * run otherwise than transformers does. */
bool qd_export_hparams(const qd_model *model, const qd_hparams *hp, qd_checkpoint *gguf,
                       qd_error *error);

/* What the folder says beside that: a name, sampling settings and pooling. The tensors must be in
 * `gguf` by now. */
bool qd_export_general(const qd_model *model, qd_checkpoint *gguf, qd_error *error);

#endif
