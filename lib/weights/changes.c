/* Applying to one tensor of a base model what an adapter has for it: a copy, some rows, a LoRA or a
 * bias. Each is first held to the tensor's shape and to the adapter's config. */
#include <assert.h>
#include <stdio.h>

#include "arch/config.h"
#include "arch/guess/guess.h"
#include "arch/guess/loading.h"
#include "tensor/lazy.h"
#include "weights/foreign.h"
#include "weights/lora.h"
#include "weights/merging.h"

static const char *shape_text(const qd_tensor *tensor, char text[64]) {
    const qd_shape *shape = &tensor->layout.shape;
    snprintf(text, 64, "%s", shape->rank ? "" : "a scalar");
    for (int axis = 0; axis < shape->rank; axis++)
        snprintf(text + strlen(text), 64 - strlen(text), "%s%" PRIu64, axis ? " x " : "",
                 shape->dims[axis]);
    return text;
}

static bool fail_fit(const qd_tensor *given, const qd_tensor *base, qd_error *error) {
    char own[64], other[64];
    qd_fail(error, QD_DIMENSION_MISMATCH,
            "it is %s, which does not fit the base model's '%.150s' of %s; give the model that the "
            "adapter was trained on",
            shape_text(given, own), base->name ? base->name : "experts", shape_text(base, other));
    return qd_blame(error, "tensor", given->name);
}

static bool is_plain(const qd_tensor *tensor) {
    return !qd_is_quantized(&tensor->layout) && qd_dtypes[tensor->layout.dtype].kind == QD_FLOAT &&
           tensor->layout.numel > 0;
}

/* Only the vocabulary may have changed in size. */
static bool replace(const merging *m, const qd_tensor *given, bool is_by_token, qd_tensor *tensor,
                    qd_error *error) {
    qd_shape shape = tensor->layout.shape;
    if (is_by_token && shape.rank > 0 && given->layout.shape.rank > 0)
        shape.dims[0] = given->layout.shape.dims[0];
    if (!qd_shape_equal(&shape, &given->layout.shape))
        return fail_fit(given, tensor, error);
    qd_dtype dtype = tensor->layout.dtype;
    char *name = tensor->name;
    *tensor = *given;
    tensor->name = name;
    /* PEFT saves trained copies as f32, and they go back into a model of the base's dtype. */
    return qd_dtypes[dtype].kind != QD_FLOAT || qd_cast(m->cache, dtype, tensor, error);
}

static bool add_tokens(const merging *m, const change *c, qd_tensor *matrix, qd_error *error) {
    const qd_layout *given = &c->parts[TOKENS]->layout;
    size_t count = json_array_size(c->tokens);
    if (!is_plain(matrix) || matrix->layout.shape.rank != 2 || given->shape.rank != 2 ||
        given->cols != matrix->layout.cols)
        return fail_fit(c->parts[TOKENS], matrix, error);
    if (count != given->rows)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "tensor '%.200s' has %" PRIu64 " tokens, but `trainable_token_indices` %zu",
                       c->parts[TOKENS]->name, given->rows, count);
    uint32_t *rows = qd_checkpoint_own(m->merged, calloc(count + 1, sizeof *rows), free, error);
    for (size_t i = 0; rows && i < count; i++) {
        const json_t *token = json_array_get(c->tokens, i);
        if (!json_is_integer(token) ||
            (uint64_t)json_integer_value(token) >= QD_MIN(matrix->layout.rows, UINT32_MAX))
            return qd_fail(error, QD_DIMENSION_MISMATCH,
                           "`trainable_token_indices` names a token past the base's %" PRIu64
                           "; give the base with its embeddings resized",
                           matrix->layout.rows);
        rows[i] = (uint32_t)json_integer_value(token);
    }
    return rows && qd_replace_rows(m->cache, c->parts[TOKENS], rows, matrix, error);
}

/* The rows of a factor, and all its other axes. */
static uint64_t height_of(const qd_tensor *factor) { return factor->layout.shape.dims[0]; }
static uint64_t width_of(const qd_tensor *factor) {
    return factor->layout.numel / height_of(factor);
}

static bool is_factor(const qd_tensor *tensor) {
    return tensor && tensor->layout.shape.rank >= 2 && tensor->layout.numel > 0;
}

/* PEFT took every stack for [experts, inputs, outputs] before 0.19, had the two kinds of stack the
 * wrong way round in 0.19.0, and has gone by the model since. So the shapes decide where they can:
 * those of this stack, or else of one that is not square. */
static bool is_transposed_stack(const merging *m, size_t place) {
    for (size_t i = 0; i <= m->changes.count; i++) {
        size_t at = i ? i - 1 : place;
        const qd_shape *shape = &qd_place(&m->places, at)->layout.shape;
        const change *c = change_at(m, at);
        if (c->is_parameter && is_factor(c->parts[DOWN]) && shape->rank == 3 &&
            shape->dims[1] != shape->dims[2])
            return width_of(c->parts[DOWN]) == shape->dims[1];
    }
    const char *version = json_string_value(qd_setting(m->config.json, "peft_version"));
    return !version || strverscmp(version, "0.19") < 0 ||
           qd_holds_transposed_experts(m->base.checkpoint->config) !=
               qd_matches("0.19.0*", version);
}

/* Whatever `fan_in_fan_out` says, PEFT goes by the class of the layer. So the flag counts only
 * where that class is not known. */
static bool is_transposed_module(const merging *m, const qd_tensor *a, const qd_tensor *weight) {
    bool is_conv1d =
        m->quirks & QD_CONV1D || ((m->quirks & QD_UNTRIED || !m->base.checkpoint->config) &&
                                  qd_setting_on(m->config.json, "fan_in_fan_out"));
    return weight->layout.shape.rank == 2 &&
           (ends_with(a->name, ".lora_embedding_A") ||
            (is_conv1d && weight->name && qd_is_in_layer(weight)));
}

/* Also finds which factor BD-LoRA has cut into blocks. */
static bool fit_lora(const merging *m, qd_lora *lora, const qd_tensor *weight, bool is_stack,
                     qd_error *error) {
    uint64_t rows = weight->layout.shape.dims[is_stack],
             cols = weight->layout.numel / lora->experts / rows,
             inputs = lora->transposed ? rows : cols, outputs = lora->transposed ? cols : rows,
             ranks = height_of(lora->a);
    uint64_t blocks = (uint64_t)json_integer_value(
        qd_setting(qd_setting(m->config.json, "use_bdlora"), "nblocks"));
    if (blocks && !is_stack && ranks % blocks == 0 && inputs % blocks == 0 &&
        width_of(lora->a) == inputs / blocks)
        lora->a_blocks = blocks;
    else if (blocks && !is_stack && ranks % blocks == 0 && outputs % blocks == 0 &&
             width_of(lora->b) == ranks / blocks)
        lora->b_blocks = blocks;
    if (width_of(lora->a) * lora->a_blocks != inputs || ranks % lora->experts)
        return fail_fit(lora->a, weight, error);
    if (height_of(lora->b) != outputs || width_of(lora->b) * lora->b_blocks != ranks)
        return fail_fit(lora->b, weight, error);
    return !lora->magnitudes || (lora->magnitudes->layout.numel == outputs && !is_stack) ||
           fail_fit(lora->magnitudes, weight, error);
}

static bool check_lora(const merging *m, size_t place, qd_error *error) {
    const change *c = change_at(m, place);
    bool has_both = is_factor(c->parts[DOWN]) && is_factor(c->parts[UP]), is_target = true;
    if (!has_both || !c->parts[MAGNITUDES] == qd_setting_on(m->config.json, "use_dora"))
        return qd_fail(error, QD_MALFORMED_FILE, "the LoRA of '%.200s' %s", c->module,
                       !has_both ? "lacks one of its two matrices"
                                 : "and `use_dora` disagree on whether it has magnitudes");
    if (!c->is_parameter && qd_names_targets(&m->config) &&
        !qd_is_target_module(&m->config, c->module, &is_target, error))
        return false;
    if (!is_target)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "it has a LoRA of '%.200s', which its config does not target, so PEFT would "
                       "ignore it; add the module to `target_modules`, or remove its tensors",
                       c->module);
    const qd_tensor *weight = qd_place(&m->places, place);
    return (is_plain(weight) && weight->layout.shape.rank >= 2) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "tensor '%.200s' has a LoRA, but is not a matrix of plain floats", c->name);
}

static bool add_lora(const merging *m, size_t place, qd_tensor *weight, qd_error *error) {
    if (!check_lora(m, place, error))
        return false;
    const change *c = change_at(m, place);
    assert(c->parts[DOWN] && c->parts[UP]);
    bool is_stack = c->is_parameter && weight->layout.shape.rank == 3;
    qd_lora lora = {c->parts[DOWN],       c->parts[UP],
                    c->parts[MAGNITUDES], .experts = is_stack ? weight->layout.shape.dims[0] : 1,
                    .a_blocks = 1,        .b_blocks = 1};
    lora.transposed = is_stack ? is_transposed_stack(m, place)
                               : !c->is_parameter && is_transposed_module(m, lora.a, weight);
    if (!fit_lora(m, &lora, weight, is_stack, error))
        return false;
    if (!qd_lora_scale(&m->config, c->is_parameter ? c->name : c->module,
                       height_of(lora.a) / lora.experts, &lora.scale, error))
        return qd_blame(error, "tensor", lora.a->name);
    if (!is_stack || !qd_has_swapped_axes(weight))
        return qd_merge_lora(m->cache, &lora, weight, error);
    /* Rows are worked out in the order in which the base's lie. */
    lora.transposed = !lora.transposed;
    return qd_lazy_swap_axes(&m->merged->arena, weight, error) &&
           qd_merge_lora(m->cache, &lora, weight, error) &&
           qd_lazy_swap_axes(&m->merged->arena, weight, error);
}

static bool add_bias(const merging *m, const change *c, qd_tensor *bias, qd_error *error) {
    const qd_tensor *more = c->parts[UP_BIAS];
    if (!qd_setting_on(m->config.json, "lora_bias"))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "it has '%.200s', which PEFT would ignore; set `lora_bias`, or remove it",
                       more->name);
    char name[MAX_NAME];
    snprintf(name, sizeof name, "%.*sweight", (int)(strlen(more->name) - strlen("bias")),
             more->name);
    const qd_tensor *up = qd_tensor_named(m->adapter, name);
    if (!is_factor(up) || !is_plain(bias) || bias->layout.shape.rank != 1 ||
        bias->layout.numel != more->layout.numel)
        return fail_fit(more, bias, error);
    float scale;
    return qd_lora_scale(&m->config, c->module, width_of(up), &scale, error) &&
           qd_merge_lora_bias(m->cache, more, scale, bias, error);
}

bool qd_change_tensor(const merging *m, size_t place, qd_error *error) {
    const change *c = change_at(m, place);
    qd_tensor *tensor = qd_place(&m->places, place);
    bool is_by_token = place == m->embeddings || place == m->output ||
                       qd_matches("*@(lm_head.bias|embed_tokens_per_layer.weight)", tensor->name);
    return (!c->parts[REPLACEMENT] ||
            replace(m, c->parts[REPLACEMENT], is_by_token, tensor, error)) &&
           (!c->parts[TOKENS] || add_tokens(m, c, tensor, error)) &&
           (!(c->parts[DOWN] || c->parts[UP] || c->parts[MAGNITUDES]) ||
            add_lora(m, place, tensor, error)) &&
           (!c->parts[UP_BIAS] || add_bias(m, c, tensor, error));
}
