/* Holding the tensors of a described model to its hyperparameters. */
#ifndef QD_ARCH_CHECK_H
#define QD_ARCH_CHECK_H

#include "arch/hparams.h"

/* Fails for a tensor that is missing, or has another shape. */
bool qd_check_shapes(const qd_model *model, const qd_hparams *hp, qd_error *error);
/* Fails if no layer has some matrix that every model of the architecture has. It asks nothing of
 * the config, and passes a folder that has none of them under these names. */
bool qd_check_kinds(const qd_model *model, qd_error *error);
/* Of a folder that is to be quantized: that too, and that its tensors hold plain floats. */
bool qd_check_tensors(const qd_model *model, const qd_hparams *hp, qd_list *warnings,
                      qd_error *error);

/* What a tensor is to the model that the config describes. */
typedef enum qd_standing {
    QD_NEEDED,
    QD_HARMLESS,     /* such as a buffer that transformers once saved and now works out */
    QD_BESIDE_MODEL, /* such as a value head, a projector or a trainer's state */
    QD_IN_LAYERS, /* in a layer that has no use for it, or past the last: the config may be wrong */
} qd_standing;

qd_standing qd_standing_of(const qd_model *model, const qd_hparams *hp, const qd_tensor *tensor);

/* One warning that names the tensors which transformers would not load. `fate` ends its sentence.
 */
bool qd_warn_unused(const qd_model *model, const qd_hparams *hp, const char *fate,
                    qd_list *warnings, qd_error *error);

/* gpt-oss's experts, whose values in MXFP4 are the model's own. */
bool qd_is_trained_quantized(const qd_model *model, const qd_tensor *tensor);

/* Of two plain matrices of one shape. It reads both, up to the first value that differs. */
bool qd_rows_differ(const qd_tensor *a, const qd_tensor *b, bool *differ, qd_error *error);

/* A model with tied embeddings may have saved them under either name. */
const qd_tensor *qd_embeddings(const qd_model *model, const qd_hparams *hp);

#endif
