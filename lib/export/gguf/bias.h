/* For some architectures llama.cpp has no place for the bias of attention's output. The bias then
 * becomes a column of the output matrix, and one more key-value head, with its query heads, feeds
 * that column a constant 1: its weights are zeros, and its values' bias is (1, 0, 0, ...). The
 * model computes exactly what it did. */
#ifndef QD_EXPORT_GGUF_BIAS_H
#define QD_EXPORT_GGUF_BIAS_H

#include "arch/hparams.h"

/* Takes such a bias out of `hp`. Unless it is all zeros, adds the heads there, with a warning. */
bool qd_plan_bias_heads(const qd_model *model, qd_hparams *hp, qd_list *warnings, qd_error *error);

/* Grows one of the model's tensors to its shape under that `hp`. */
bool qd_add_bias_heads(const qd_model *model, const qd_hparams *hp, const qd_tensor_spec *spec,
                       uint64_t layer, qd_arena *arena, qd_tensor *tensor, qd_error *error);

#endif
