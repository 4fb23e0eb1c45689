#include "weights/methods.h"

#include <stdio.h>
#include <strings.h>

#include "arch/config.h"
#include "formats/json/json.h"
#include "tensor/lazy.h"

enum { MAX_NAME = 1024, WORD_BITS = 32 };

static const qd_tensor *optional(const qd_module_parts *m, const char *leaf) {
    char name[MAX_NAME];
    bool is_bare = m->is_parameter && !strncmp(leaf, "weight", strlen("weight"));
    snprintf(name, sizeof name, is_bare ? "%s%s" : "%s.%s", m->name,
             leaf + (is_bare ? strlen("weight") : 0));
    return qd_tensor_named(m->checkpoint, name);
}

static bool find(const qd_module_parts *m, const char *leaf, const qd_tensor **found,
                 qd_error *error) {
    *found = optional(m, leaf);
    return *found || qd_fail(error, QD_MALFORMED_FILE, "its `%s` is missing", leaf);
}

static uint64_t count_at(const json_t *value) {
    return (uint64_t)QD_MAX(json_integer_value(value), 0);
}

/* ---- A byte for each value, with scales for blocks of any shape ---- */

/* Where a scale serves neither one row or column nor all of them, the config says how many. */
static uint64_t block_size(uint64_t length, uint64_t blocks, uint64_t said) {
    return said && qd_ceil_div(length, said) == blocks ? said
           : blocks && length % blocks == 0            ? length / blocks
                                                       : 0;
}

static void take_blocks(qd_packed *p, const json_t *said) {
    const qd_shape *shape = &p->scales->layout.shape;
    int first = p->is_stack && shape->rank > 0;
    uint64_t across = shape->rank == first + 2 ? shape->dims[first + 1] : 1,
             down = qd_shape_product(shape, first, shape->rank) / QD_MAX(across, 1);
    p->block_rows = block_size(p->rows, down, count_at(json_array_get(said, 0)));
    p->block_cols = block_size(p->cols, across, count_at(json_array_get(said, 1)));
}

static bool describe_bytes(const qd_module_parts *m, const json_t *blocks, qd_packed *p,
                           qd_error *error) {
    if (!find(m, "weight", &p->codes.tensor, error))
        return false;
    const qd_layout *codes = &p->codes.tensor->layout;
    p->is_stack = codes->shape.rank == 3;
    p->rows = codes->shape.rank == 2 + p->is_stack ? codes->shape.dims[p->is_stack] : 0;
    p->cols = codes->shape.dims[1 + p->is_stack];
    p->bits = 8;
    p->levels = QD_STORED_LEVELS;
    p->zeros.tensor = optional(m, "weight_zero_point");
    take_blocks(p, blocks);
    return true;
}

static bool describe_fp8(const qd_module_parts *m, qd_packed *p, qd_error *error) {
    return find(m, optional(m, "weight_scale") ? "weight_scale" : "weight_scale_inv", &p->scales,
                error) &&
           describe_bytes(m, qd_setting(m->settings, "weight_block_size"), p, error);
}

/* ---- compressed-tensors. Its groups name their layers by regex, but the sizes tell as much. ----
 */

static bool check_compressed(const json_t *settings, qd_error *error) {
    const json_t *sparsity = qd_setting(settings, "sparsity_config");
    if (json_object_size(qd_setting(settings, "transform_config")))
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "quantd cannot undo its `transform_config`");
    return !qd_setting(sparsity, "format") || qd_setting_is(sparsity, "format", "dense") ||
           qd_fail(error, QD_UNSUPPORTED_MODEL, "quantd cannot decode its sparse format");
}

static const json_t *group_setting(const json_t *group, const char *name) {
    return qd_setting(qd_setting(group, "weights"), name);
}

static bool describe_words(const qd_module_parts *m, qd_packed *p, qd_error *error) {
    const qd_tensor *shape;
    float sizes[2] = {0};
    if (!find(m, "weight_shape", &shape, error) ||
        (shape->layout.numel == 2 && qd_dtypes[shape->layout.dtype].kind == QD_SIGNED &&
         !qd_read_floats(shape, 0, 2, sizes, error)))
        return false;
    p->rows = (uint64_t)fmaxf(sizes[0], 0);
    p->cols = (uint64_t)fmaxf(sizes[1], 0);
    p->zeros = (qd_codes){optional(m, "weight_zero_point"), QD_DOWN_COLUMNS, false};
    p->groups = optional(m, "weight_g_idx");
    const char *key;
    json_t *group;
    json_object_foreach (json_object_get(m->settings, "config_groups"), key, group) {
        uint64_t bits = count_at(group_setting(group, "num_bits"));
        if (bits >= 1 && bits <= 8 &&
            qd_ceil_div(p->cols * bits, WORD_BITS) == p->codes.tensor->layout.cols)
            p->bits = (unsigned)bits;
    }
    if (!p->bits)
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "its size matches no `num_bits` in the config");
    p->zero_shift = p->zeros.tensor ? 0 : 1 << (p->bits - 1);
    return true;
}

static bool describe_compressed(const qd_module_parts *m, qd_packed *p, qd_error *error) {
    if (!find(m, "weight_scale", &p->scales, error))
        return false;
    const json_t *blocks = NULL;
    uint64_t group_size = 0;
    const char *key;
    json_t *group;
    json_object_foreach (json_object_get(m->settings, "config_groups"), key, group) {
        blocks = blocks ? blocks : group_setting(group, "block_structure");
        group_size = QD_MAX(group_size, count_at(group_setting(group, "group_size")));
    }
    if (!(p->codes.tensor = optional(m, "weight_packed")))
        return describe_bytes(m, blocks, p, error);
    if (p->codes.tensor->layout.dtype == QD_U8) {
        p->rows = p->codes.tensor->layout.rows;
        p->cols = 2 * p->codes.tensor->layout.cols;
        p->bits = 4;
        p->levels = QD_E2M1_LEVELS;
        p->divisor = optional(m, "weight_global_scale");
    } else if (!describe_words(m, p, error)) {
        return false;
    }
    take_blocks(p, NULL);
    if (!p->block_cols)
        p->block_cols = block_size(p->cols, p->scales->layout.cols, group_size);
    return true;
}

/* ---- GPTQ and AWQ, which store the transposed matrix ---- */

static bool describe_transposed(const qd_module_parts *m, qd_packed *p, qd_error *error) {
    uint64_t bits =
        count_at(qd_setting(m->settings, qd_setting(m->settings, "bits") ? "bits" : "w_bit"));
    if (bits < 2 || bits > 8)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "`bits` must be 2 to 8");
    if (!find(m, "qweight", &p->codes.tensor, error) || !find(m, "scales", &p->scales, error) ||
        !find(m, "qzeros", &p->zeros.tensor, error))
        return false;
    p->bits = (unsigned)bits;
    p->rows = p->scales->layout.cols;
    p->block_rows = 1;
    p->codes.transposed = p->zeros.transposed = p->scales_transposed = true;
    return true;
}

static void take_groups(const qd_module_parts *m, qd_packed *p) {
    p->block_cols = block_size(p->cols, p->scales->layout.rows,
                               count_at(qd_setting(m->settings, "group_size")));
}

static const char *gptq_format(const json_t *settings) {
    const char *format = json_string_value(qd_setting(settings, "checkpoint_format"));
    format = format ? format : json_string_value(qd_setting(settings, "format"));
    return format ? format : "gptq";
}

static bool check_gptq(const json_t *settings, qd_error *error) {
    const char *format = gptq_format(settings);
    if (json_object_size(qd_setting(settings, "dynamic")) || qd_setting(settings, "rotation"))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "quantd cannot decode GPTQ with `dynamic` or `rotation`");
    return !strcmp(format, "gptq") || !strcmp(format, "gptq_v2") ||
           qd_fail(error, QD_UNSUPPORTED_MODEL, "quantd cannot decode GPTQ in the format '%.40s'",
                   format);
}

static bool describe_gptq(const qd_module_parts *m, qd_packed *p, qd_error *error) {
    if (!describe_transposed(m, p, error))
        return false;
    p->codes.packing = QD_DOWN_COLUMNS;
    p->groups = optional(m, "g_idx");
    p->cols =
        p->groups ? p->groups->layout.numel : p->codes.tensor->layout.rows * WORD_BITS / p->bits;
    p->zero_shift = !strcmp(gptq_format(m->settings), "gptq"); /* which stores each less one */
    take_groups(m, p);
    return true;
}

static bool check_awq(const json_t *settings, qd_error *error) {
    const char *version = json_string_value(
        qd_setting(settings, qd_setting(settings, "version") ? "version" : "format"));
    return !version || !strcasecmp(version, "gemm") ||
           qd_fail(error, QD_UNSUPPORTED_MODEL, "quantd decodes AWQ's gemm, not '%.40s'", version);
}

static bool describe_awq(const qd_module_parts *m, qd_packed *p, qd_error *error) {
    if (!describe_transposed(m, p, error))
        return false;
    p->codes.packing = p->zeros.packing = QD_AWQ_ALONG_ROWS;
    p->cols = p->codes.tensor->layout.rows;
    take_groups(m, p);
    return p->bits == 4 || qd_fail(error, QD_UNSUPPORTED_MODEL, "AWQ's `bits` must be 4");
}

/* ---- bitsandbytes, whose sizes are JSON in a tensor of bytes ---- */

/* LLM.int8() keeps the largest magnitude of each row. */
static bool describe_eight_bits(const qd_module_parts *m, qd_packed *p, qd_error *error) {
    const qd_tensor *format = optional(m, "weight_format");
    float order = 0;
    if (format && format->layout.numel == 1 && format->layout.dtype == QD_U8 &&
        !qd_read_floats(format, 0, 1, &order, error))
        return false;
    if (order != 0)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "its weights are in a GPU-specific tiled layout; load the model with "
                       "bitsandbytes 0.44, and save it again");
    p->scale_factor = 1.0f / 127;
    return find(m, "SCB", &p->scales, error) && describe_bytes(m, NULL, p, error);
}

static bool describe_bitsandbytes(const qd_module_parts *m, qd_packed *p, qd_error *error) {
    enum { MAX_STATE_BYTES = 4096 };
    if (optional(m, "SCB"))
        return describe_eight_bits(m, p, error);
    const qd_tensor *state = optional(m, "weight.quant_state.bitsandbytes__fp4");
    if ((!state && !find(m, "weight.quant_state.bitsandbytes__nf4", &state, error)) ||
        !find(m, "weight", &p->codes.tensor, error) ||
        !find(m, "weight.absmax", &p->scales, error) ||
        !find(m, "weight.quant_map", &p->table, error) ||
        ((p->outer_scales = optional(m, "weight.nested_absmax")) &&
         !find(m, "weight.nested_quant_map", &p->scale_table, error)))
        return false;
    json_t *sizes =
        qd_read_json(state->parts->source, state->parts->offset,
                     QD_MIN(qd_layout_bytes(&state->layout), MAX_STATE_BYTES), 0, error);
    const json_t *shape = qd_setting(sizes, "shape");
    p->rows = json_array_size(shape) == 2 ? count_at(json_array_get(shape, 0)) : 0;
    p->cols = count_at(json_array_get(shape, 1));
    p->flat_block = count_at(qd_setting(sizes, "blocksize"));
    p->outer_block = QD_MAX(count_at(qd_setting(sizes, "nested_blocksize")), 1);
    p->scale_offset = (float)json_number_value(qd_setting(sizes, "nested_offset"));
    p->bits = 4;
    p->codes.packing = QD_HIGH_FIRST;
    p->levels = QD_TABLE;
    json_decref(sizes);
    return sizes != NULL;
}

const qd_foreign_method qd_foreign_methods[] = {
    {"fp8", "weight_scale?(_inv)", "@(weight_scale?(_inv)|@(input|activation|[qkv])_scale)", NULL,
     describe_fp8},
    {"compressed-tensors", "weight_scale",
     "@(weight_@(packed|shape|scale|zero_point|g_idx|global_scale)|"
     "@(input|output|[qkv])_@(scale|zero_point|global_scale))",
     check_compressed, describe_compressed},
    {"gptq", "qweight", "@(qweight|qzeros|scales|g_idx)", check_gptq, describe_gptq},
    {"awq", "qweight", "@(qweight|qzeros|scales)", check_awq, describe_awq},
    {"bitsandbytes", "@(weight.absmax|SCB)",
     "@(weight.@(?(nested_)@(absmax|quant_map)|quant_state.*)|SCB|weight_format)", NULL,
     describe_bitsandbytes},
    {0},
};
