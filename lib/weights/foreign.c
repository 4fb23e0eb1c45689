#include "weights/foreign.h"

#include <stdio.h>

#include "arch/check.h"
#include "arch/config.h"
#include "arch/folder/mxfp4_experts.h"
#include "arch/guess/guess.h"
#include "arch/guess/inspection.h"
#include "arch/guess/loading.h"
#include "core/warnings.h"
#include "formats/json/settings.h"
#include "formats/safetensors/compressed.h"
#include "tensor/lazy.h"
#include "weights/methods.h"

enum { MAX_NAME = 512 };

typedef struct decoding {
    const qd_checkpoint *given;
    const json_t *settings;
    const qd_foreign_method *method;
    qd_model model;
    qd_checkpoint *decoded;
    qd_tensor_cache *cache;
    qd_dtype dtype;
    size_t matrices;
} decoding;

static bool find_method(decoding *d, qd_error *error) {
    const char *name = json_string_value(qd_setting(d->settings, "quant_method"));
    if (qd_setting_on(d->settings, "load_in_4bit") || qd_setting_on(d->settings, "load_in_8bit"))
        name = "bitsandbytes"; /* which its first configs did not say */
    for (d->method = qd_foreign_methods; d->method->name; d->method++)
        if (name && !strcmp(name, d->method->name))
            return !d->method->check || d->method->check(d->settings, error);
    qd_fail(error, QD_UNSUPPORTED_MODEL,
            "the model is already quantized by '%.40s', and quantd decodes",
            name ? name : "an unnamed method");
    for (const qd_foreign_method *m = qd_foreign_methods; m->name; m++)
        qd_fail(error, error->code, "%s%s %s", error->detail, m == qd_foreign_methods ? "" : ",",
                m->name);
    return false;
}

/* That which the model is run in, as its other tensors have it. */
static qd_dtype dtype_of(const qd_checkpoint *given) {
    qd_model model = qd_model_of(given);
    for (size_t i = 0; i < given->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(given, i);
        if (qd_usage_of(&model, tensor).role == QD_EMBEDDING && tensor->layout.dtype <= QD_BF16)
            return tensor->layout.dtype;
    }
    return QD_F32;
}

/* The name that the tensor would have in a module: experts.down_proj_scale is to a stack what
 * down_proj.weight_scale is to a matrix. */
static const char *as_in_module(const char *name, char made[MAX_NAME]) {
    const char *end = strstr(name, "_proj_");
    if (!qd_matches("_proj_@(scale?(_inv)|zero_point|@(activation|input)_scale)", end))
        return name;
    end += strlen("_proj");
    bool is_of_weight = qd_matches("_@(scale*|zero_point)", end);
    snprintf(made, MAX_NAME, "%.*s.%s%s", (int)(end - name), name, is_of_weight ? "weight_" : "",
             end + 1);
    return made;
}

/* The length of the module's name, if a dot and what `glob` matches end the tensor's; or else 0. */
static size_t module_before(const char *given, const char *glob) {
    char made[MAX_NAME];
    const char *name = as_in_module(given, made);
    for (const char *dot = name; (dot = strchr(dot, '.')); dot++)
        if (qd_matches(glob, dot + 1))
            return (size_t)(dot - name);
    return 0;
}

/* Of the module whose part has this name. */
static const char *weight_name(const char *part, size_t length, char name[MAX_NAME]) {
    snprintf(name, MAX_NAME, "%.*s%s", (int)QD_MIN(length, MAX_NAME), part,
             part[length] == '.' ? ".weight" : "");
    return name;
}

/* Quantizers turn GPT-2's Conv1D layers into linear ones, which are their transposes. */
static bool restore_conv1d(const decoding *d, const char *module, qd_tensor *matrix,
                           qd_error *error) {
    if (!(qd_quirks_of_type(qd_model_type(d->given->config)) & QD_CONV1D) ||
        !qd_matches("*.@(c_attn|q_attn|c_proj|c_fc)", module) || matrix->layout.shape.rank != 2)
        return true;
    qd_arena *arena = &d->decoded->arena;
    const qd_tensor *linear = qd_arena_copy(arena, matrix, sizeof *matrix, error);
    qd_shape shape = {2, {matrix->layout.cols, matrix->layout.rows}};
    return linear &&
           qd_lazy_stride(arena, (qd_piece_of){linear, 0}, &(qd_strides){shape, {1, shape.dims[0]}},
                          &shape, matrix, error);
}

static bool add_matrix(decoding *d, const char *mark, size_t length, qd_error *error) {
    char module[MAX_NAME], name[MAX_NAME];
    snprintf(module, sizeof module, "%.*s", (int)QD_MIN(length, MAX_NAME), mark);
    qd_module_parts parts = {d->given, d->settings, module, mark[length] != '.'};
    qd_packed packed = {0};
    qd_tensor matrix = {0};
    d->matrices++;
    return (d->method->describe(&parts, &packed, error) &&
            qd_unpack(d->cache, &d->decoded->arena, &packed, d->dtype, &matrix, error) &&
            restore_conv1d(d, module, &matrix, error) &&
            qd_checkpoint_add(d->decoded, weight_name(mark, length, name), &matrix, error)) ||
           qd_blame(error, "layer", module);
}

static bool holds_codes(const qd_tensor *tensor) {
    const qd_dtype_traits *type = &qd_dtypes[tensor->layout.dtype];
    return !qd_is_quantized(&tensor->layout) && (type->bytes == 1 || type->kind != QD_FLOAT) &&
           qd_matches("*@(weight|_proj|_packed|_blocks|codes|W_q)", tensor->name);
}

/* Without a `quantization_config`, codes would be taken for the weights themselves. */
static bool check_plain(const qd_checkpoint *given, qd_error *error) {
    for (size_t i = 0; i < given->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(given, i);
        if (!holds_codes(tensor) || tensor->layout.shape.rank < 2)
            continue;
        if (qd_is_foreign_part(given, tensor))
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "tensor '%.200s' holds another tool's quantized weights, but the config "
                           "has no `" QUANTIZATION_CONFIG
                           "` that says how to decode them; start from the "
                           "original model",
                           tensor->name);
    }
    return true;
}

/* AutoGPTQ gives every layer a bias, which is all zeros where the model has none. */
static bool is_idle_bias(const decoding *d, const qd_tensor *tensor, bool *idle, qd_error *error) {
    const qd_model model = d->model;
    qd_hparams hp;
    *idle = !strcmp(d->method->name, "gptq") && model.arch && qd_matches("*.bias", tensor->name) &&
            qd_dtypes[tensor->layout.dtype].kind == QD_FLOAT &&
            qd_read_sizes(&model, &hp, &(qd_error){0}) &&
            qd_standing_of(&model, &hp, tensor) == QD_IN_LAYERS;
    float values[1024];
    for (uint64_t at = 0; *idle && at < tensor->layout.numel; at += QD_COUNT(values)) {
        size_t count = QD_MIN(QD_COUNT(values), tensor->layout.numel - at);
        if (!qd_read_floats(tensor, at, count, values, error))
            return false;
        for (size_t i = 0; i < count; i++)
            *idle &= values[i] == 0;
    }
    return true;
}

/* A module's codes may be called `weight` too, so the other tensors come second. */
static bool add_tensors(decoding *d, qd_error *error) {
    size_t count = d->given->tensors.count;
    for (size_t i = 0; i < count; i++) {
        const qd_tensor *tensor = qd_tensor_at(d->given, i);
        size_t length = module_before(tensor->name, d->method->mark);
        if (qd_is_quantized(&tensor->layout))
            return qd_fail(error, QD_UNSUPPORTED_MODEL, "tensor '%.200s' is quantized twice over",
                           tensor->name);
        if (length && !add_matrix(d, tensor->name, length, error))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        const qd_tensor *tensor = qd_tensor_at(d->given, i);
        bool idle = false;
        char weight[MAX_NAME];
        size_t length = module_before(tensor->name, d->method->parts);
        if (qd_tensor_named(d->decoded, tensor->name) ||
            (length && (qd_matches("*@(input|output|activation|.[qkv])_*", tensor->name + length) ||
                        qd_tensor_named(d->decoded, weight_name(tensor->name, length, weight)))))
            continue;
        if (holds_codes(tensor) && qd_matches("*.experts.+([0-9]).w@(13|2)_*", tensor->name))
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "tensor '%.200s' is an expert in a layout that only vLLM loads; start "
                           "from the original model",
                           tensor->name);
        if (holds_codes(tensor))
            return qd_fail(error, QD_MALFORMED_FILE,
                           "tensor '%.200s' is %s, but has no scales as %s stores them",
                           tensor->name, qd_dtypes[tensor->layout.dtype].name, d->method->name);
        if (qd_matches("*@(weight|_proj)[._]*@(scale|zero_point|absmax)*",
                       strrchr(tensor->name, '.')) ||
            qd_matches("*.@(qzeros|g_idx|weight.*)", tensor->name))
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "tensor '%.200s' belongs to a quantized layer, but quantd does not know "
                           "what %s does with it; start from the original model",
                           tensor->name, d->method->name);
        if (!is_idle_bias(d, tensor, &idle, error) ||
            (!idle && !qd_checkpoint_add(d->decoded, tensor->name, tensor, error)))
            return false;
    }
    return d->matrices ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "the config's `" QUANTIZATION_CONFIG
                   "` says %s, but no layer is stored that way; remove it if the weights are plain",
                   d->method->name);
}

static bool drop_settings(qd_checkpoint *decoded, qd_error *error) {
    json_t *config = json_deep_copy(decoded->config);
    json_decref(decoded->config);
    decoded->config = config;
    json_object_del(config, QUANTIZATION_CONFIG);
    json_object_del(json_object_get(config, "text_config"), QUANTIZATION_CONFIG);
    return config || qd_fail_memory(error);
}

const qd_checkpoint *qd_decode_foreign(const qd_checkpoint *given, qd_arena *arena,
                                       qd_error *error) {
    decoding d = {given, qd_setting(given->config, QUANTIZATION_CONFIG), .method = NULL};
    if (!d.settings)
        d.settings = qd_setting(qd_text_config(given->config), QUANTIZATION_CONFIG);
    if (!given->config || given->is_result || qd_has_mxfp4_experts(given->config))
        return given;
    if (!json_is_object(d.settings))
        return check_plain(given, error) ? given : NULL;
    if (!find_method(&d, error) || !(d.decoded = qd_checkpoint_derive(given, error)) ||
        !qd_arena_own(arena, d.decoded, qd_checkpoint_release, error) ||
        !(d.cache = qd_tensor_cache_new(&d.decoded->arena, error)))
        return NULL;
    d.model = qd_model_of(given);
    d.dtype = dtype_of(given);
    bool ok = add_tensors(&d, error) && drop_settings(d.decoded, error) &&
              qd_warn(&d.decoded->warnings, QD_ALREADY_QUANTIZED, NULL, error,
                      "%zu matrices were already quantized by %s, and were decoded first; the two "
                      "errors add up, so start from the original model if you can",
                      d.matrices, d.method->name);
    qd_tensor_cache_count(d.cache, &d.decoded->held_bytes, &d.decoded->reading_bytes);
    return ok ? d.decoded : NULL;
}

bool qd_holds_transposed_experts(const json_t *config) {
    return qd_matches("@(gpt_oss|aria?(_text)|ergo|openai_privacy_filter)", qd_model_type(config));
}

bool qd_decode_mxfp4_experts(const qd_checkpoint *model, const qd_tensor *codes,
                             const qd_tensor *scales, qd_tensor_cache *cache, qd_arena *arena,
                             qd_tensor *stack, qd_error *error) {
    const qd_shape *shape = &codes->layout.shape;
    if (shape->rank != 4 || codes->layout.dtype != QD_U8 || scales->layout.dtype != QD_U8)
        return qd_fail(error, QD_MALFORMED_FILE, "'%.200s' is not a stack of MXFP4 blocks as u8",
                       codes->name);
    qd_packed packed = {.rows = shape->dims[1],
                        .cols = shape->dims[2] * QD_MXFP4_VALUES,
                        .is_stack = true,
                        .bits = 4,
                        .codes = {.tensor = codes},
                        .levels = QD_E2M1_LEVELS,
                        .block_rows = 1,
                        .block_cols = QD_MXFP4_VALUES,
                        .scales = scales};
    return qd_unpack(cache, arena, &packed, dtype_of(model), stack, error) &&
           qd_lazy_swap_axes(arena, stack, error);
}
