/* The metadata of a described model, but for its tokenizer's. */
#ifndef QD_EXPORT_GGUF_METADATA_H
#define QD_EXPORT_GGUF_METADATA_H

#include "arch/hparams.h"
#include "formats/gguf/metadata.h"

/* Fails for what llama.cpp cannot run at all, and objects to what it will run otherwise than
 * transformers does. */
bool qd_check_runnable(const qd_arch *arch, const qd_hparams *hp, qd_list *warnings,
                       qd_error *error);

/* The longest text on which llama.cpp computes what the model does. */
uint64_t qd_gguf_context(const qd_arch *arch, const qd_hparams *hp);

/* What llama.cpp runs the model by. */
void qd_export_hparams(const qd_arch *arch, const qd_hparams *hp, qd_metadata *m);

/* Adds the tensors of those types of RoPE that have any. */
bool qd_export_rope_divisors(const qd_hparams *hp, qd_checkpoint *gguf, qd_error *error);

/* What the folder says of ranking documents by the logits of two tokens. */
typedef struct qd_ranking {
    bool is_named;  /* by its card or its config */
    bool is_stated; /* by sentence-transformers' modules */
    int64_t ids[2]; /* if it is stated: the tokens for and against, or -1 */
} qd_ranking;

/* The name, the licence and the base models. A card that is not YAML gives a warning. */
bool qd_export_card(const qd_checkpoint *folder, qd_checkpoint *gguf, qd_ranking *ranking,
                    qd_error *error);
/* sentence-transformers' pooling. */
bool qd_export_modules(const qd_model *model, qd_checkpoint *gguf, qd_ranking *ranking,
                       qd_error *error);
/* What the folder says beside the hyperparameters: those two, and its sampling settings. The
 * tensors must be in `gguf` by now. */
bool qd_export_general(const qd_model *model, const qd_hparams *hp, qd_checkpoint *gguf,
                       qd_ranking *ranking, qd_error *error);
/* Last, since it needs the tokens. It leaves any other model as it is. */
bool qd_export_ranking(const qd_model *model, qd_ranking ranking, qd_checkpoint *gguf,
                       qd_error *error);

#endif
