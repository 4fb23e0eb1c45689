/* The metadata of a described model, but for its tokenizer's. */
#ifndef QD_EXPORT_GGUF_METADATA_H
#define QD_EXPORT_GGUF_METADATA_H

#include "arch/hparams.h"
#include "formats/gguf/metadata.h"

/* Fails for what llama.cpp cannot run at all, and warns of what it will run otherwise than
 * transformers does. */
bool qd_check_runnable(const qd_arch *arch, const qd_hparams *hp, qd_list *warnings,
                       qd_error *error);

/* What llama.cpp runs the model by. */
void qd_export_hparams(const qd_arch *arch, const qd_hparams *hp, qd_metadata *m);

/* Adds the tensors of those types of RoPE that have any. */
bool qd_export_rope_divisors(const qd_hparams *hp, qd_checkpoint *gguf, qd_error *error);

/* The name, the licence and the base models. A card that is not YAML gives a warning. */
bool qd_export_card(const qd_checkpoint *folder, qd_checkpoint *gguf, qd_error *error);

/* What the folder says beside that: its card, sampling settings and pooling. The tensors must be in
 * `gguf` by now. */
bool qd_export_general(const qd_model *model, const qd_hparams *hp, qd_checkpoint *gguf,
                       qd_error *error);

#endif
