#include "arch/folder/regroup.h"

#include <stdio.h>

#include "arch/folder/mxfp4_experts.h"
#include "tensor/lazy.h"

typedef struct regrouping {
    const qd_checkpoint *given;
    qd_checkpoint *made;
    bool *used; /* for each given tensor */
    qd_error *error;

    /* Of the tensor that is being made. */
    const qd_tensor_spec *spec;
    uint64_t sizes[QD_SIZE_COUNT];
    qd_shape shape;
    uint64_t count, rows, cols; /* each is 1 if the shape lacks it */
    char stored[QD_NAME_BYTES + 32];
    uint64_t halves, half; /* 2 and 0 or 1, if it is a part of what is stored; or else 1 and 0 */
    qd_tensor result;
} regrouping;

/* ---- Finding what is stored ---- */

static const qd_tensor *take(regrouping *r, const char *name, qd_shape shape) {
    size_t index;
    if (!qd_checkpoint_find(r->given, name, &index)) {
        qd_fail(r->error, QD_MALFORMED_FILE,
                "config.json calls for a tensor '%s', which is missing", name);
        return NULL;
    }
    r->used[index] = true;
    const qd_tensor *tensor = qd_tensor_at(r->given, index);
    if (qd_is_quantized(&tensor->layout))
        qd_fail(r->error, QD_UNSUPPORTED_MODEL, "tensor '%s' is quantized", name);
    else if (!qd_shape_alike(&tensor->layout.shape, &shape) || tensor->layout.numel == 0)
        qd_fail(r->error, QD_DIMENSION_MISMATCH,
                "tensor '%s' has not the shape that config.json gives it", name);
    else
        return tensor;
    return NULL;
}

static const qd_tensor *take_stored(regrouping *r, uint64_t count, uint64_t rows, uint64_t cols) {
    return take(r, r->stored, (qd_shape){3, {count, rows, cols}});
}

/* ---- Two ways to rearrange it ---- */

/* The result is `count` pieces of one length, and `start_of` gives the first stored row of each. */
static bool stack(regrouping *r, const qd_tensor *stored, uint64_t count,
                  uint64_t (*start_of)(const regrouping *, uint64_t)) {
    qd_piece_of *pieces = stored ? qd_allocate(count, sizeof *pieces, r->error) : NULL;
    for (uint64_t i = 0; pieces && i < count; i++)
        pieces[i] = (qd_piece_of){stored, start_of(r, i) * r->cols};
    bool ok =
        pieces && qd_lazy_stack(&r->made->arena, pieces, count, &r->shape, &r->result, r->error);
    free(pieces);
    return ok;
}

static bool stride(regrouping *r, const qd_tensor *stored, uint64_t first, qd_strides strides) {
    return stored && qd_lazy_stride(&r->made->arena, (qd_piece_of){stored, first}, &strides,
                                    &r->shape, &r->result, r->error);
}

/* ---- The forms ---- */

static uint64_t start_of_half(const regrouping *r, uint64_t i) {
    return (r->halves * i + r->half) * r->rows;
}

static uint64_t start_of_positions(const regrouping *r, uint64_t i) {
    return i + r->sizes[QD_SKIPPED_POSITIONS];
}

static uint64_t start_by_head(const regrouping *r, uint64_t i) {
    uint64_t heads = r->sizes[QD_HEADS];
    return (i % heads * 3 + i / heads) * r->sizes[QD_HEAD_WIDTH];
}

/* Queries and keys may come before the values, in heads of the same width. They stay in place. */
static uint64_t heads_before_values(const regrouping *r) {
    return r->spec->rows == QD_CONV_WIDTH ? 2 * r->sizes[QD_STATE_GROUPS] : 0;
}

static uint64_t start_by_group(const regrouping *r, uint64_t i) {
    uint64_t before = heads_before_values(r), heads = r->sizes[QD_STATE_HEADS],
             groups = r->sizes[QD_STATE_GROUPS], head = i - before;
    return (i < before ? i : before + head % groups * (heads / groups) + head / groups) *
           (r->rows / (before + heads));
}

static bool group_cols(regrouping *r) {
    uint64_t groups = r->sizes[QD_STATE_GROUPS], each = r->sizes[QD_STATE_HEADS] / groups,
             width = r->sizes[QD_STATE_WIDTH];
    return stride(
        r, take_stored(r, 1, r->rows, r->cols), 0,
        (qd_strides){{4, {r->rows, each, groups, width}}, {r->cols, width, each * width, 1}});
}

static bool split_latent_heads(regrouping *r) {
    uint64_t keys = r->sizes[QD_UNTURNED_WIDTH], rank = r->sizes[QD_KV_RANK],
             both = keys + r->sizes[QD_VALUE_WIDTH];
    return stride(r, take_stored(r, 1, r->count * both, rank), r->half * keys * rank,
                  (qd_strides){r->shape, {both * rank, r->half ? rank : 1, r->half ? 1 : rank}});
}

static bool repack_mxfp4(regrouping *r) {
    char blocks[sizeof r->stored + 8], scales[sizeof blocks];
    snprintf(blocks, sizeof blocks, "%s_blocks", r->stored);
    snprintf(scales, sizeof scales, "%s_scales", r->stored);
    qd_shape shape = {
        4, {r->count, r->halves * r->rows, r->cols / QD_MXFP4_VALUES, QD_MXFP4_VALUES / 2}};
    qd_mxfp4_parts parts = {take(r, blocks, shape), .step = r->halves, .first = r->half};
    shape.rank--;
    return parts.codes && (parts.scales = take(r, scales, shape)) &&
           (qd_lazy_mxfp4(&r->made->arena, &parts, &r->shape, &r->result, r->error) ||
            qd_blame(r->error, "tensor", blocks));
}

/* An adapter leaves the experts that it does not change in MXFP4, and the others as a transposed
 * view, whose rows are read as they lie. */
static bool transpose(regrouping *r) {
    uint64_t line = r->halves * r->rows;
    if (r->shape.rank == 3 && qd_has_mxfp4_experts(r->given->config) &&
        !qd_tensor_named(r->given, r->stored))
        return repack_mxfp4(r);
    const qd_tensor *stored = take_stored(r, r->count, r->cols, line);
    qd_shape shape = {3, {r->count, r->rows, r->cols}};
    if (!stored || !qd_has_swapped_axes(stored))
        return stride(r, stored, r->half, (qd_strides){shape, {r->cols * line, r->halves, line}});
    qd_tensor *rows = qd_checkpoint_copy(r->made, stored, sizeof *stored, r->error);
    return rows && qd_lazy_swap_axes(&r->made->arena, rows, r->error) &&
           stride(r, rows, r->half * r->cols,
                  (qd_strides){shape, {r->cols * line, r->halves * r->cols, 1}});
}

static bool rearrange(regrouping *r) {
    switch (r->spec->form) {
    case QD_FLAT:
        return stack(r, take_stored(r, 1, 1, r->rows * r->cols), 1, start_of_half);
    case QD_TRANSPOSED:
    case QD_ALTERNATING:
        return transpose(r);
    case QD_HEAD_BY_HEAD:
        return stack(r, take_stored(r, 1, r->rows, r->cols), 3 * r->sizes[QD_HEADS], start_by_head);
    case QD_GROUPED_ROWS:
        return stack(r, take_stored(r, 1, r->rows, r->cols),
                     heads_before_values(r) + r->sizes[QD_STATE_HEADS], start_by_group);
    case QD_GROUPED_COLS:
        return group_cols(r);
    case QD_LATENT_HEADS:
        return split_latent_heads(r);
    case QD_AFTER_POSITIONS:
        return stack(r, take_stored(r, 1, r->sizes[QD_SKIPPED_POSITIONS] + r->rows, r->cols), 1,
                     start_of_positions);
    default:
        return stack(r, take_stored(r, r->count, r->halves * r->rows, r->cols), r->count,
                     start_of_half);
    }
}

/* Experts are saved one by one, or in the two stacks that transformers holds them in. */
static bool stack_experts(regrouping *r, const char *name, const char *star) {
    int before = (int)(star - name);
    bool is_down = r->spec->role == QD_EXPERT_DOWN;
    snprintf(r->stored, sizeof r->stored, "%.*s%s_proj", before, name,
             is_down ? "down" : "gate_up");
    if (qd_tensor_named(r->given, r->stored)) {
        r->halves = is_down ? 1 : 2;
        r->half = r->spec->role == QD_EXPERT_UP;
        return rearrange(r);
    }
    qd_piece_of pieces[QD_MAX_EXPERTS];
    for (uint64_t i = 0; i < r->count; i++) {
        snprintf(r->stored, sizeof r->stored, "%.*s%" PRIu64 "%s", before, name, i, star + 1);
        pieces[i] = (qd_piece_of){take_stored(r, 1, r->rows, r->cols), 0};
        if (!pieces[i].tensor)
            return false;
        if (pieces[i].tensor->layout.dtype != pieces->tensor->layout.dtype)
            return qd_fail(r->error, QD_UNSUPPORTED_MODEL,
                           "tensor '%s' is of another dtype than the first expert's", r->stored);
    }
    return qd_lazy_stack(&r->made->arena, pieces, r->count, &r->shape, &r->result, r->error);
}

/* ---- The tensors ---- */

/* One that is plainly right or plainly wrong is left as it is, for the check of the whole model. */
static bool regroup(regrouping *r, const char *name) {
    const char *star = strchr(name, '*'), *half = strchr(name, '[');
    const qd_tensor *whole = qd_tensor_named(r->given, name);
    bool has_idle_axes = whole && !qd_shape_equal(&whole->layout.shape, &r->shape) &&
                         qd_shape_alike(&whole->layout.shape, &r->shape);
    if (!star && !half && !r->spec->form && !has_idle_axes)
        return true;
    r->count = r->spec->stacked ? r->sizes[r->spec->stacked] : 1;
    r->rows = r->sizes[r->spec->rows];
    r->cols = r->spec->cols ? r->sizes[r->spec->cols] : 1;
    r->halves = half ? 2 : 1;
    r->half = half && half[1] == '1';
    snprintf(r->stored, sizeof r->stored, "%.*s", (int)strcspn(name, "["), name);
    if (qd_shape_numel(&r->shape) == 0)
        return qd_fail(r->error, QD_DIMENSION_MISMATCH, "config.json leaves tensor '%s' no values",
                       name);
    return (star ? stack_experts(r, name, star) : rearrange(r)) &&
           qd_checkpoint_add(r->made, name, &r->result, r->error);
}

static bool regroup_list(regrouping *r, const qd_model *model, const qd_hparams *hp,
                         const qd_tensor_spec *list, uint64_t layer) {
    char name[QD_NAME_BYTES];
    qd_layer_sizes(hp, layer, r->sizes);
    for (r->spec = list; r->spec->hub_name; r->spec++) {
        r->shape = qd_spec_shape(hp, r->spec, layer);
        if (qd_has_tensor(hp, r->spec, layer) &&
            !regroup(r, qd_spec_name(model, r->spec, layer, name)))
            return false;
    }
    return true;
}

/* The first BERTs have TensorFlow's names for the two parts of a norm. */
static bool add_as_it_is(regrouping *r, const qd_tensor *tensor) {
    const char *norm = strstr(tensor->name, "LayerNorm."),
               *part = norm ? strchr(norm, '.') + 1 : "";
    const char *newer = !strcmp(part, "gamma") ? "weight" : !strcmp(part, "beta") ? "bias" : NULL;
    char *name =
        newer ? qd_format(r->error, "%.*s%s", (int)(part - tensor->name), tensor->name, newer)
              : tensor->name;
    bool ok = name && qd_checkpoint_add(r->made, name, tensor, r->error);
    free(newer ? name : NULL);
    return ok;
}

bool qd_regroup(const qd_model *given, const qd_hparams *hp, qd_checkpoint *made, qd_error *error) {
    size_t count = given->checkpoint->tensors.count;
    regrouping r = {given->checkpoint, made, qd_allocate(count, sizeof *r.used, error), error,
                    .spec = NULL};
    bool ok = r.used && regroup_list(&r, given, hp, given->arch->tensors->outer, 0);
    for (uint64_t layer = 0; ok && layer < hp->sizes[QD_LAYERS]; layer++)
        ok = regroup_list(&r, given, hp, given->arch->tensors->layer, layer);
    for (size_t i = 0; ok && i < count; i++)
        ok = r.used[i] || add_as_it_is(&r, qd_tensor_at(r.given, i));
    free(r.used);
    return ok;
}
