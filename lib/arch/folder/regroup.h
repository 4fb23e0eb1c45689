/* From the forms in which a folder holds its tensors to those that a runtime wants. The folder must
 * have passed qd_check_shapes(). No values are read. */
#ifndef QD_ARCH_FOLDER_REGROUP_H
#define QD_ARCH_FOLDER_REGROUP_H

#include "arch/hparams.h"

/* The form of one of the checkpoint's tensors. */
qd_form qd_form_of(const qd_model *model, const qd_tensor_spec *spec, const qd_tensor *tensor);

/* What turns each of a folder's values into the one that the model computes with: a gain that is
 * stored less one, or a decay from its logarithm. NULL if they are the same. */
typedef float qd_value_map(float);
qd_value_map *qd_value_map_for(const qd_model *model, qd_role role);

/* Makes `tensor` the spec's as GGUF has it, with the shape that `wanted` gives it. `hp` are the
 * folder's. It points into the arena and the folder. */
bool qd_regroup(const qd_model *model, const qd_hparams *hp, const qd_hparams *wanted,
                const qd_tensor_spec *spec, uint64_t layer, qd_arena *arena, qd_tensor *tensor,
                qd_error *error);

/* Whether it is a stack of experts, or a transposed matrix. */
bool qd_needs_making_linear(const qd_hparams *hp, qd_usage usage);
/* The inverse, for a loader that unpacks only linear layers. It adds the folder's tensors to
 * `made`, and such layers in place of those that are `wanted`, by their index, which must need it.
 * A layer's stacks are all taken apart, or none. */
bool qd_make_linear(const qd_model *model, const qd_hparams *hp, const bool *wanted,
                    qd_checkpoint *made, qd_error *error);

#endif
