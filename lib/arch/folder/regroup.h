/* From the forms in which a folder holds its tensors to those that a runtime wants. The folder must
 * have passed qd_check_shapes(). No values are read. */
#ifndef QD_ARCH_FOLDER_REGROUP_H
#define QD_ARCH_FOLDER_REGROUP_H

#include "arch/hparams.h"

/* The form of one of the checkpoint's tensors, if it is not one expert's own. */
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

/* The inverse: adds the folder's tensors to `made`, with plain matrices for each expert in place of
 * the stacks. */
bool qd_split_experts(const qd_model *model, const qd_hparams *hp, qd_checkpoint *made,
                      qd_error *error);

#endif
