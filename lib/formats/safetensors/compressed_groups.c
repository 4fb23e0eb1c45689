/* A group of a compressed-tensors config, from a recipe and back. */
#include <stdio.h>

#include "formats/json/settings.h"
#include "formats/safetensors/compressed.h"

static bool is_integer(const qd_scheme *scheme) { return scheme->uses & QD_USES_AFFINE; }

bool qd_is_compressed(const json_t *config) {
    return qd_setting_is(qd_setting(config, QUANTIZATION_CONFIG), "quant_method",
                         COMPRESSED_TENSORS);
}

const char *qd_compressed_spell(const json_t *config, const char *name, qd_spelling wanted,
                                char made[QD_MAX_ENTRY_NAME]) {
    static const char *const modules[][2] = {{".gate_up_proj.", ".w13_"}, {".down_proj.", ".w2_"}};
    for (size_t i = 0; qd_setting_is(config, "model_type", "gpt_oss") && i < QD_COUNT(modules);
         i++) {
        const char *given = modules[i][!wanted], *at = strstr(name, given);
        if (at && snprintf(made, QD_MAX_ENTRY_NAME, "%.*s%s%s", (int)(at - name), name,
                           modules[i][wanted], at + strlen(given)) < QD_MAX_ENTRY_NAME)
            return made;
    }
    return name;
}

qd_dtype qd_compressed_dtype(const json_t *config, qd_dtype fallback) {
    const json_t *name =
        json_object_get(config, json_object_get(config, "dtype") ? "dtype" : "torch_dtype");
    qd_dtype dtype;
    if (!json_is_string(name) || !qd_dtype_parse(json_string_value(name), &dtype))
        dtype = fallback;
    return dtype == QD_F16 || dtype == QD_BF16 ? dtype : QD_F32;
}

const char *qd_compressed_leaf(const qd_recipe *r, qd_part part) {
    switch (part) {
    case QD_CODES:
        return qd_is_packed(r) ? "weight_packed" : "weight";
    case QD_SCALES:
        return "weight_scale";
    case QD_ZERO_POINTS:
        return "weight_zero_point";
    case QD_GLOBAL_SCALE:
        return "weight_global_scale";
    case QD_INPUT_SCALE:
        return r->inputs == QD_NVFP4_INPUTS ? "input_global_scale" : "input_scale";
    default:
        return NULL;
    }
}

bool qd_compressed_cache_name(const char *weight, char name[QD_MAX_ENTRY_NAME]) {
    static const char end[] = "_proj.weight";
    size_t length = strlen(weight), kept = length - QD_MIN(length, strlen(end));
    return kept >= 2 && !strcmp(weight + kept, end) && weight[kept - 2] == '.' &&
           strchr("kv", weight[kept - 1]) &&
           snprintf(name, QD_MAX_ENTRY_NAME, "%.*s_scale", (int)kept, weight) < QD_MAX_ENTRY_NAME;
}

/* ---- Writing ---- */

static const char *format_of(const qd_recipe *r) {
    if (r->scheme->is_fp4)
        return r->scale_dtype == QD_F8_E4M3 ? "nvfp4-pack-quantized" : "mxfp4-pack-quantized";
    if (r->offset_codes)
        return "pack-quantized";
    return is_integer(r->scheme) ? "int-quantized"
           : r->inputs           ? "float-quantized"
                                 : "naive-quantized";
}

/* Takes `dynamic`. A `group_size` of 0 is left out. */
static json_t *arguments(const qd_scheme *scheme, bool symmetric, const char *strategy,
                         uint64_t group_size, qd_dtype scale_dtype, json_t *dynamic) {
    return json_pack("{si ss sb ss so? so ss*}", "num_bits", scheme->bits, "type",
                     is_integer(scheme) ? "int" : "float", "symmetric", symmetric, "strategy",
                     scale_dtype == QD_F8_E4M3 ? "tensor_group" : strategy, "group_size",
                     group_size ? json_integer((json_int_t)group_size) : NULL, "dynamic", dynamic,
                     "scale_dtype",
                     scale_dtype == QD_F8_E4M3   ? "torch.float8_e4m3fn"
                     : scale_dtype == QD_F8_E8M0 ? "torch.uint8"
                                                 : NULL);
}

static json_t *weights_of(const qd_recipe *r) {
    bool has_groups = r->granularity == QD_PER_GROUP && !r->group_rows;
    json_t *weights = arguments(r->scheme, r->symmetric,
                                r->group_rows ? "block" : qd_granularity_names[r->granularity],
                                has_groups ? r->group_size : 0, r->scale_dtype, json_false());
    if (!r->group_rows ||
        !json_object_set_new(weights, "block_structure",
                             json_pack("[iI]", r->group_rows, (json_int_t)r->group_size)))
        return weights;
    json_decref(weights);
    return NULL;
}

json_t *qd_compressed_inputs(qd_inputs inputs) {
    const qd_input_format *f = &qd_input_formats[inputs];
    return arguments(qd_scheme_find(f->scheme), true,
                     f->group_size  ? "group"
                     : f->is_static ? "tensor"
                                    : "token",
                     f->group_size, f->scale_dtype,
                     f->is_static && f->group_size ? json_string("local")
                                                   : json_boolean(!f->is_static));
}

json_t *qd_compressed_group(const qd_recipe *r) {
    return r->inputs ? json_pack("{ss so so}", "format", format_of(r), "weights", weights_of(r),
                                 "input_activations", qd_compressed_inputs(r->inputs))
                     : json_pack("{ss so}", "format", format_of(r), "weights", weights_of(r));
}

/* ---- Reading ---- */

qd_inputs qd_compressed_parse_inputs(const json_t *given) {
    static const char *const keys[] = {"num_bits", "type", "symmetric", "strategy", "dynamic"};
    for (qd_inputs inputs = QD_PLAIN_INPUTS + 1; inputs < QD_INPUTS_COUNT; inputs++) {
        json_t *known = qd_compressed_inputs(inputs);
        bool same = json_integer_value(qd_setting(given, "group_size")) ==
                    qd_input_formats[inputs].group_size;
        for (size_t i = 0; i < QD_COUNT(keys); i++)
            same &= json_equal(qd_setting(known, keys[i]), qd_setting(given, keys[i]));
        json_decref(known);
        if (same)
            return inputs;
    }
    return QD_PLAIN_INPUTS;
}

static bool parse_strategy(const json_t *weights, qd_recipe *r) {
    const json_t *block = qd_setting(weights, "block_structure");
    json_int_t size = json_integer_value(qd_setting(weights, "group_size"));
    if (qd_setting_is(weights, "strategy", "block")) {
        json_int_t rows = json_integer_value(json_array_get(block, 0));
        if (rows < 1 || rows > UINT16_MAX || !r->symmetric)
            return false;
        r->group_rows = rows > 1 ? (unsigned)rows : 0;
        size = json_integer_value(json_array_get(block, 1));
    } else if (!qd_setting_is(weights, "strategy", "group") &&
               !qd_setting_is(weights, "strategy", "tensor_group")) {
        r->granularity =
            qd_setting_is(weights, "strategy", "channel") ? QD_PER_CHANNEL : QD_PER_TENSOR;
        return r->granularity == QD_PER_CHANNEL ||
               (qd_setting_is(weights, "strategy", "tensor") && r->symmetric);
    }
    r->granularity = QD_PER_GROUP;
    r->group_size = (uint64_t)size;
    return size > 0 && r->group_size <= QD_MAX_NUMEL;
}

bool qd_compressed_parse_group(const json_t *group, qd_recipe *recipe) {
    int bits, symmetric = true;
    const char *type = "int";
    json_t *weights = json_object_get(group, "weights");
    char name[32];
    if (json_unpack(weights, "{si s?s s?b}", "num_bits", &bits, "type", &type, "symmetric",
                    &symmetric) ||
        bits > 8)
        return false;
    bool is_float = strcmp(type, "int") != 0;
    snprintf(name, sizeof name, !is_float ? "int%d" : bits == 4 ? "fp%d_e2m1" : "fp%d_e4m3", bits);
    if (!qd_scheme_find(name) || (!symmetric && (is_float || 32 % bits)))
        return false;
    *recipe = qd_recipe_for(qd_scheme_find(name));
    recipe->symmetric = symmetric;
    recipe->packs_zero_points = !symmetric;
    recipe->inputs = qd_compressed_parse_inputs(qd_setting(group, "input_activations"));
    return parse_strategy(weights, recipe);
}
