/* Which operators can take a weight under its recipe, and what they want of that recipe. */
#include "core/warnings.h"
#include "export/onnx/graph.h"

enum {
    MIN_GROUP = 16, /* ONNX Runtime's kernels take the powers of two between these */
    MAX_GROUP = 256,
    MAX_GROUPED_COLS = 1 << 17, /* as a row's zero points are packed together */
    DYNAMIC_OPSET = 11,
    /* A smaller table holds token types or the like, which every token depends on, and a narrower
     * one may hold rotations. Both are too small to be worth fewer than 8 bits. */
    MIN_GROUPED_TABLE_ROWS = 256,
    MIN_GROUPED_TABLE_COLS = 129,
};

/* Of the given bytes. More than this in floats deserves an explanation. */
#define MAX_SILENT_SHARE 0.1

static bool has_groups(const qd_recipe *recipe) { return recipe->granularity == QD_PER_GROUP; }

bool qd_onnx_check_recipe(const qd_recipe *recipe, qd_error *error) {
    int bits = recipe->scheme->bits;
    uint64_t size = recipe->group_size;
    if (!(recipe->scheme->uses & QD_USES_AFFINE) || (bits != 2 && bits != 4 && bits != 8))
        return qd_fail(error, QD_INVALID_OPTION,
                       "format=onnx takes `scheme` int8, uint8, int4, uint4, int2 or uint2, not %s",
                       recipe->scheme->name);
    if (bits < 8 && !has_groups(recipe))
        return qd_fail(error, QD_INVALID_OPTION, "format=onnx has %s only with granularity=group",
                       recipe->scheme->name);
    return !has_groups(recipe) ||
           (size >= MIN_GROUP && size <= MAX_GROUP && !(size & (size - 1))) ||
           qd_fail(error, QD_INVALID_OPTION,
                   "format=onnx takes a `group_size` of 16, 32, 64, 128 or 256, not %" PRIu64,
                   size);
}

static bool runs_in_integers(const qd_onnx_graph *g, const qd_onnx_weight *weight) {
    return g->opset >= DYNAMIC_OPSET && weight->used_as == QD_F32;
}

bool qd_onnx_can_be_static(const qd_onnx_graph *g, const qd_onnx_weight *weight,
                           const qd_recipe *recipe) {
    bool can = runs_in_integers(g, weight) && !has_groups(recipe) && !weight->is_used_inside &&
               (weight->role == QD_ONNX_LINEAR || weight->role == QD_ONNX_CONV);
    for (size_t i = 0; can && weight->role == QD_ONNX_CONV && i < weight->nodes.count; i++) {
        const Qd__Node *conv = qd_onnx_user(weight, i);
        can = conv->n_input < 3 || !*conv->input[2] || qd_onnx_bias_of(g, weight, conv);
    }
    return can;
}

static void transpose(qd_onnx_weight *weight) {
    const qd_layout *stored = &weight->stored->layout;
    weight->view.layout =
        qd_layout_plain(&(qd_shape){2, {stored->cols, stored->rows}}, stored->dtype);
    weight->strides = (qd_strides){weight->view.layout.shape, {1, stored->cols}};
    weight->view.strides = &weight->strides;
    weight->view.is_transposed = true;
}

static uint64_t input_count(const qd_onnx_weight *weight) {
    return weight->stored->layout.shape.dims[1 - weight->axis];
}

/* NULL if it can have groups. */
static const char *against_groups(const qd_onnx_weight *weight) {
    if (weight->role != QD_ONNX_LINEAR && weight->role != QD_ONNX_TABLE)
        return weight->role == QD_ONNX_CONV ? "ONNX Runtime has no group-wise quantized convolution"
                                            : "groups need a matrix that is used only by MatMul or "
                                              "Gemm along one axis, or only by Gather";
    if (weight->used_as == QD_BF16)
        return "ONNX Runtime has no group-wise kernel for bf16 on a CPU";
    return input_count(weight) % MIN_GROUP || input_count(weight) > MAX_GROUPED_COLS
               ? "groups need a multiple of 16 inputs, and at most 131072"
               : NULL;
}

static bool take_groups(qd_onnx_weight *weight, qd_recipe *recipe, qd_list *warnings,
                        qd_error *error) {
    uint64_t wanted = recipe->group_size, inputs = input_count(weight);
    while (inputs % recipe->group_size)
        recipe->group_size /= 2;
    weight->form = QD_ONNX_GROUPS;
    recipe->scale_dtype = weight->used_as;
    recipe->offset_codes = true;
    recipe->packs_row_zero_points = !recipe->symmetric;
    recipe->signs_scales = recipe->symmetric && weight->stored->layout.numel > recipe->group_size;
    if (weight->axis == 1)
        transpose(weight);
    return recipe->group_size == wanted ||
           qd_warn(warnings, QD_SCHEME_FALLBACK, weight->stored->name, error,
                   "its %" PRIu64 " inputs are not a multiple of group_size %" PRIu64
                   ", so the group size is %" PRIu64,
                   inputs, wanted, recipe->group_size);
}

static bool is_small_table(const qd_onnx_weight *weight) {
    const qd_layout *layout = &weight->stored->layout;
    return weight->role == QD_ONNX_TABLE &&
           (layout->rows < MIN_GROUPED_TABLE_ROWS || layout->cols < MIN_GROUPED_TABLE_COLS);
}

bool qd_onnx_choose_form(const qd_onnx_graph *g, qd_onnx_weight *weight, bool has_ranges,
                         qd_recipe *recipe, qd_list *warnings, qd_error *error) {
    const qd_tensor *stored = weight->stored;
    qd_dtype dtype = stored->layout.dtype;
    bool is_weight = weight->role != QD_ONNX_UNUSED && weight->role != QD_ONNX_OTHER;
    if (dtype > QD_BF16 || stored->layout.shape.rank < 2 || !stored->layout.numel ||
        !(is_weight || (recipe->by_rule && weight->role == QD_ONNX_OTHER))) {
        *recipe = qd_recipe_for(qd_keep);
        return true;
    }
    weight->view = *stored;
    if (weight->role == QD_ONNX_CONV) {
        uint64_t outputs = stored->layout.shape.dims[0];
        weight->view.layout =
            qd_layout_plain(&(qd_shape){2, {outputs, stored->layout.numel / outputs}}, dtype);
    }
    if (has_groups(recipe)) {
        const char *reason = against_groups(weight);
        if (!reason && (recipe->by_rule || !is_small_table(weight)))
            return take_groups(weight, recipe, warnings, error);
        *recipe = qd_recipe_for(qd_scheme_find("int8"));
        if (reason && !qd_warn(warnings, QD_SCHEME_FALLBACK, stored->name, error,
                               "%s, so it gets int8", reason))
            return false;
    }
    weight->form = has_ranges                      ? QD_ONNX_STATIC
                   : weight->role == QD_ONNX_TABLE ? QD_ONNX_ROWS
                   : weight->role == QD_ONNX_LINEAR && runs_in_integers(g, weight)
                       ? QD_ONNX_DYNAMIC
                       : QD_ONNX_DECODED;
    recipe->axis = weight->axis;
    recipe->scale_dtype = weight->form == QD_ONNX_DECODED ? dtype : weight->used_as;
    /* On x86 without VNNI, ONNX Runtime adds two products of unsigned and signed bytes in 16 bits,
     * which saturates. It widens unsigned ones first, and those can hold the same grid. */
    if (weight->form == QD_ONNX_DYNAMIC || weight->form == QD_ONNX_STATIC)
        recipe->scheme = qd_scheme_find("uint8");
    if (weight->role == QD_ONNX_LINEAR && weight->form != QD_ONNX_DECODED && weight->axis == 0) {
        transpose(weight);
        recipe->axis = 1;
    }
    /* The kernel of an integer convolution takes one zero point for all channels. */
    recipe->symmetric |= has_ranges && weight->role == QD_ONNX_CONV;
    return weight->role != QD_ONNX_LINEAR || weight->form != QD_ONNX_DECODED ||
           qd_warn(warnings, QD_RUNTIME_LIMIT, stored->name, error,
                   "int8 matmuls need an f32 model of opset 11 or later, so it is stored in 8 bits "
                   "and runs in floats");
}

bool qd_onnx_review(const qd_contents *contents, qd_list *warnings, qd_error *error) {
    const qd_onnx_graph *g = qd_onnx_graph_of(contents->checkpoint);
    const qd_onnx_weight *largest = NULL;
    uint64_t all = 0, kept = 0;
    for (const qd_onnx_weight *w = g->weights; w < g->weights + g->given->tensors.count; w++) {
        const qd_layout *layout = &w->stored->layout;
        bool is_weight = w->role != QD_ONNX_UNUSED && w->role != QD_ONNX_OTHER;
        all += qd_layout_bytes(layout);
        if (w->form || (is_weight && layout->dtype <= QD_BF16) || layout->shape.rank < 2)
            continue;
        kept += qd_layout_bytes(layout);
        if (!largest || qd_layout_bytes(layout) > qd_layout_bytes(&largest->stored->layout))
            largest = w;
    }
    if (!largest || (double)kept <= MAX_SILENT_SHARE * (double)all)
        return true;
    const char *name = largest->stored->name;
    qd_dtype dtype = largest->stored->layout.dtype;
    double percent = 100 * (double)kept / (double)all;
    const char *code = percent > 50                         ? QD_MOSTLY_UNQUANTIZED
                       : dtype > QD_BF16 && dtype != QD_F64 ? QD_ALREADY_QUANTIZED
                                                            : QD_SCHEME_FALLBACK;
    if (dtype > QD_BF16)
        return qd_warn(warnings, code, NULL, error,
                       "%.0f%% of the model is kept as it is, such as '%.200s', which is %s; start "
                       "from an f32, f16 or bf16 model",
                       percent, name, qd_dtypes[dtype].name);
    return qd_warn(
        warnings, code, NULL, error,
        "%.0f%% of the model is kept as it is, such as '%.200s', which goes into %.50s%s", percent,
        name, largest->other_op ? largest->other_op : "no operator",
        largest->other_op ? "; a rule that names it stores it in 8 bits" : "");
}
