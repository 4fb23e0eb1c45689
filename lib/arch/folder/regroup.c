#include "arch/folder/regroup.h"

#include "arch/folder/mxfp4_experts.h"
#include "core/portable_math.h"
#include "formats/safetensors/compressed.h"
#include "tensor/lazy.h"

qd_form qd_form_of(const qd_model *model, const qd_tensor_spec *spec, const qd_tensor *tensor) {
    const qd_checkpoint *folder = model->checkpoint;
    if (model->naming == QD_GGUF_NAMES)
        return QD_AS_IT_IS;
    if (spec->form != QD_TRANSPOSED && spec->form != QD_ALTERNATING)
        return spec->form;
    /* Quantizers have their matrices as [outputs, inputs], and so has qd_make_linear(). */
    bool is_linear = spec->stacked ? qd_usage_of(model, tensor).is_apart ||
                                         qd_is_trained_quantized(folder, tensor)
                                   : qd_is_compressed(folder->config) &&
                                         (qd_is_quantized(&tensor->layout) || tensor->strides);
    return !is_linear ? spec->form : spec->form == QD_ALTERNATING ? QD_INTERLEAVED : QD_AS_IT_IS;
}

/* ---- Values ---- */

static float plus_one(float x) { return x + 1; }

/* A NaN stays one, and is refused when it is read. */
static float minus_exp(float x) {
    return isnan(x) ? x : x > 88 ? -INFINITY : -(float)qd_exp(fmaxf(x, -700));
}

qd_value_map *qd_value_map_for(const qd_model *model, qd_role role) {
    bool is_gain = role >= QD_ATTENTION_NORM && role <= QD_OUTPUT_NORM;
    return model->naming == QD_GGUF_NAMES               ? NULL
           : role == QD_DECAY                           ? minus_exp
           : is_gain && model->arch->has_gains_less_one ? plus_one
                                                        : NULL;
}

/* ---- Two ways to rearrange a tensor ---- */

typedef struct regrouping {
    const qd_tensor_spec *spec;
    const qd_tensor *stored;
    uint64_t sizes[QD_SIZE_COUNT];
    qd_shape shape;
    uint64_t count, rows, cols; /* each is 1 if the shape lacks it */
    uint64_t halves, half; /* 2 and 0 or 1, if it is a part of what is stored; or else 1 and 0 */
    qd_arena *arena;
    qd_tensor *result;
    qd_error *error;
} regrouping;

/* The result is `count` pieces of one length, and `start_of` gives the first stored row of each. */
static bool stack(regrouping *r, uint64_t count,
                  uint64_t (*start_of)(const regrouping *, uint64_t)) {
    qd_piece_of *pieces = qd_allocate(count, sizeof *pieces, r->error);
    for (uint64_t i = 0; pieces && i < count; i++)
        pieces[i] = (qd_piece_of){r->stored, start_of(r, i) * r->cols};
    bool ok = pieces && qd_lazy_stack(r->arena, pieces, count, &r->shape, r->result, r->error);
    free(pieces);
    return ok;
}

static bool stride(regrouping *r, uint64_t first, qd_strides strides) {
    return qd_lazy_stride(r->arena, (qd_piece_of){r->stored, first}, &strides, &r->shape, r->result,
                          r->error);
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

/* The result has the heads of all queries, keys and values, or else those of all gates. */
static uint64_t start_by_key(const regrouping *r, uint64_t i) {
    uint64_t keys = r->sizes[QD_STATE_GROUPS], each = r->sizes[QD_STATE_HEADS] / keys,
             before = heads_before_values(r), head = i - before,
             key = i < before ? i % keys : head / each,
             place = i < before ? i / keys : 2 + r->half * each + head % each;
    return (key * (2 + 2 * each) + place) * r->sizes[QD_STATE_WIDTH];
}

static bool group_cols(regrouping *r) {
    uint64_t groups = r->sizes[QD_STATE_GROUPS], each = r->sizes[QD_STATE_HEADS] / groups,
             width = r->sizes[QD_STATE_WIDTH];
    return stride(
        r, 0, (qd_strides){{4, {r->rows, each, groups, width}}, {r->cols, width, each * width, 1}});
}

static bool split_latent_heads(regrouping *r) {
    uint64_t keys = r->sizes[QD_UNTURNED_WIDTH], rank = r->sizes[QD_KV_RANK],
             both = keys + r->sizes[QD_VALUE_WIDTH];
    return stride(r, r->half * keys * rank,
                  (qd_strides){r->shape, {both * rank, r->half ? rank : 1, r->half ? 1 : rank}});
}

static bool take_every_other_row(regrouping *r) {
    return stride(r, r->half * r->cols,
                  (qd_strides){{2, {r->count * r->rows, r->cols}}, {r->halves * r->cols, 1}});
}

/* An adapter leaves the experts that it changes as a transposed view, whose rows are read as they
 * lie. */
static bool transpose(regrouping *r) {
    uint64_t line = r->halves * r->rows;
    if (!qd_has_swapped_axes(r->stored))
        return stride(
            r, r->half,
            (qd_strides){{3, {r->count, r->rows, r->cols}}, {r->cols * line, r->halves, line}});
    qd_tensor *rows = qd_arena_copy(r->arena, r->stored, sizeof *rows, r->error);
    r->stored = rows;
    return rows && qd_lazy_swap_axes(r->arena, rows, r->error) && take_every_other_row(r);
}

/* Rows of blocks are moved as bytes. */
static bool take_blocks(regrouping *r) {
    const qd_layout *given = &r->stored->layout;
    qd_shape shape = r->shape;
    qd_tensor bytes = {.layout = qd_layout_plain(&(qd_shape){1, {qd_layout_bytes(given)}}, QD_U8),
                       .parts = {r->stored->parts[QD_CODES]}};
    r->shape.dims[2] = r->cols = given->row_bytes;
    if (!(r->stored = qd_arena_copy(r->arena, &bytes, sizeof bytes, r->error)) ||
        !take_every_other_row(r))
        return false;
    qd_piece_of all = {qd_arena_copy(r->arena, r->result, sizeof *r->result, r->error), 0};
    return all.tensor && qd_lazy_stack(r->arena, &all, 1, &r->shape, r->result, r->error) &&
           qd_layout_init(&r->result->layout, &given->recipe, &shape, given->dtype, r->error);
}

static bool rearrange(regrouping *r, qd_form form) {
    switch (form) {
    case QD_TRANSPOSED:
    case QD_ALTERNATING:
        return transpose(r);
    case QD_HEAD_BY_HEAD:
        return stack(r, 3 * r->sizes[QD_HEADS], start_by_head);
    case QD_GROUPED_ROWS:
        return stack(r, heads_before_values(r) + r->sizes[QD_STATE_HEADS], start_by_group);
    case QD_KEY_BY_KEY:
        return stack(r, heads_before_values(r) + r->sizes[QD_STATE_HEADS], start_by_key);
    case QD_GROUPED_COLS:
        return group_cols(r);
    case QD_LATENT_HEADS:
        return split_latent_heads(r);
    case QD_AFTER_POSITIONS:
        return stack(r, 1, start_of_positions);
    default:
        if (!qd_shape_equal(&r->stored->layout.shape, &r->shape))
            return form == QD_INTERLEAVED ? take_blocks(r) : stack(r, r->count, start_of_half);
        *r->result = *r->stored;
        return true;
    }
}

/* ---- To stacks ---- */

/* With `gate`, each expert's matrix follows its gate. */
static bool stack_experts(regrouping *r, const qd_model *model, const qd_tensor_spec *gate,
                          uint64_t layer) {
    qd_piece_of pieces[2 * QD_MAX_EXPERTS];
    size_t each = gate ? 2 : 1;
    for (size_t i = 0; i < each * r->count; i++) {
        pieces[i] = (qd_piece_of){
            qd_expert_tensor(model, gate && i % 2 == 0 ? gate : r->spec, layer, i / each), 0};
        if (pieces[i].tensor->layout.dtype != pieces->tensor->layout.dtype)
            return qd_fail(r->error, QD_UNSUPPORTED_MODEL,
                           "tensor '%s' has a different dtype from the first expert's",
                           pieces[i].tensor->name);
    }
    return qd_lazy_stack(r->arena, pieces, each * r->count, &r->shape, r->result, r->error);
}

bool qd_regroup(const qd_model *model, const qd_hparams *hp, const qd_hparams *wanted,
                const qd_tensor_spec *spec, uint64_t layer, qd_arena *arena, qd_tensor *tensor,
                qd_error *error) {
    regrouping r = {.spec = spec,
                    .shape = qd_spec_shape(wanted, spec, layer),
                    .arena = arena,
                    .result = tensor,
                    .error = error};
    qd_layer_sizes(wanted, layer, r.sizes);
    r.count = spec->stacked ? r.sizes[spec->stacked] : 1;
    r.rows = r.sizes[spec->rows];
    r.cols = spec->cols ? r.sizes[spec->cols] : 1;
    qd_shape held = qd_spec_shape(hp, spec, layer);
    if (spec->stacked == QD_EXPERTS &&
        !(~qd_features_at(hp, layer) & (QD_EXPERTS_APART | QD_JOINED_EXPERTS)))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "this model's experts are stored separately, as only vLLM loads them; start "
                       "from the original model");
    if (qd_is_apart(hp, spec, layer))
        return stack_experts(&r, model,
                             qd_shape_equal(&held, &r.shape)
                                 ? NULL
                                 : qd_spec_for(model->arch, QD_EXPERT_GATE, false),
                             layer);
    char name[QD_NAME_BYTES], *part = strchr(qd_spec_name(model, spec, layer, name), '[');
    r.halves = part || !qd_shape_equal(&held, &r.shape) ? 2 : 1;
    r.half = part ? part[1] == '1' : r.halves - 1;
    name[strcspn(name, "[")] = '\0';
    r.stored = qd_tensor_named(model->checkpoint, name);
    return rearrange(&r, qd_form_of(model, spec, r.stored));
}

/* ---- And back ---- */

static bool add_experts(const qd_model *model, const qd_hparams *hp, const qd_hparams *apart,
                        const qd_tensor_spec *spec, uint64_t layer, qd_checkpoint *made,
                        qd_error *error) {
    qd_tensor stack, one;
    if (!qd_regroup(model, hp, apart, spec, layer, &made->arena, &stack, error))
        return false;
    const uint64_t *dims = stack.layout.shape.dims;
    const qd_shape shape = {stack.layout.shape.rank - 1, {dims[1], dims[2]}};
    char name[QD_NAME_BYTES];
    for (uint64_t i = 0; i < dims[0]; i++)
        if (!qd_lazy_slice(&made->arena, (qd_piece_of){&stack, i * qd_shape_numel(&shape)}, &shape,
                           &one, error) ||
            !qd_checkpoint_add(made, qd_expert_name(model, spec, layer, i, name), &one, error))
            return false;
    return true;
}

static bool add_linear(const qd_model *model, const qd_hparams *hp, const qd_hparams *apart,
                       qd_usage u, qd_checkpoint *made, qd_error *error) {
    char name[QD_NAME_BYTES];
    qd_tensor matrix;
    if (!u.spec->apart_name)
        return qd_regroup(model, hp, hp, u.spec, u.layer, &made->arena, &matrix, error) &&
               qd_checkpoint_add(made, qd_spec_name(model, u.spec, u.layer, name), &matrix, error);
    const qd_tensor_spec *gate = qd_spec_for(model->arch, QD_EXPERT_GATE, u.spec->is_bias);
    return (u.spec->role != QD_EXPERT_UP || !qd_has_tensor(apart, gate, u.layer) ||
            add_experts(model, hp, apart, gate, u.layer, made, error)) &&
           add_experts(model, hp, apart, u.spec, u.layer, made, error);
}

bool qd_needs_making_linear(const qd_hparams *hp, qd_usage u) {
    return u.spec && u.layer < hp->sizes[QD_LAYERS] && qd_has_tensor(hp, u.spec, u.layer) &&
           (u.spec->apart_name ? !u.is_apart : u.spec->cols && u.spec->form == QD_TRANSPOSED);
}

bool qd_make_linear(const qd_model *model, const qd_hparams *hp, const bool *wanted,
                    qd_checkpoint *made, qd_error *error) {
    const qd_checkpoint *folder = model->checkpoint;
    qd_hparams apart = *hp;
    qd_set_format(&apart,
                  QD_IN_FOLDER | (hp->sizes[QD_EXPERTS] ? qd_apart_features(model->arch) : 0));
    bool splits[QD_MAX_LAYERS] = {0}, ok = true;
    for (size_t i = 0; i < folder->tensors.count; i++)
        if (wanted[i] && qd_tensor_at(folder, i)->layout.shape.rank == 3)
            splits[qd_usage_of(model, qd_tensor_at(folder, i)).layer] = true;
    for (size_t i = 0; ok && i < folder->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(folder, i);
        qd_usage u = qd_usage_of(model, tensor);
        ok = qd_needs_making_linear(hp, u) && (u.spec->apart_name ? splits[u.layer] : wanted[i])
                 ? add_linear(model, hp, &apart, u, made, error)
                 : qd_checkpoint_add(made, tensor->name, tensor, error);
    }
    return ok;
}
