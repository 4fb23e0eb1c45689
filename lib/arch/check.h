/* Holding the tensors of a described model to its hyperparameters. */
#ifndef QD_ARCH_CHECK_H
#define QD_ARCH_CHECK_H

#include "arch/hparams.h"

/* Fails for a tensor that is missing, or has another shape. */
bool qd_check_shapes(const qd_model *model, const qd_hparams *hp, qd_error *error);
/* Of a folder that is to be quantized: that too, and that its tensors hold plain floats. With
 * `must_tie`, an output layer must have the values of the embeddings. */
bool qd_check_tensors(const qd_model *model, const qd_hparams *hp, bool must_tie, qd_list *warnings,
                      qd_error *error);

/* What a tensor is to the model that the config describes. */
typedef enum qd_standing {
    QD_NEEDED,
    QD_HARMLESS,     /* such as a buffer that transformers once saved and now works out */
    QD_BESIDE_MODEL, /* such as a value head, a projector or a trainer's state */
    QD_IN_LAYERS, /* in a layer that has no use for it, or past the last: the config may be wrong */
} qd_standing;

qd_standing qd_standing_of(const qd_model *model, const qd_hparams *hp, const qd_tensor *tensor);

/* One warning that names the tensors from this standing on. `fate` ends its sentence. */
bool qd_warn_unused(const qd_model *model, const qd_hparams *hp, qd_standing least,
                    const char *fate, qd_list *warnings, qd_error *error);

/* A model with tied embeddings may have saved them under either name. */
const qd_tensor *qd_embeddings(const qd_model *model);

#endif
