/* RoPE's base and scaling. transformers 5 has them in `rope_parameters`, and older versions in
 * `rope_theta` and `rope_scaling`. */
#include "convert/model.h"

#define DEFAULT_THETA 10000.0

typedef struct rope {
    const char *type;
    const json_t *settings;
    double theta, factor, context; /* the context is the one before scaling */
} rope;

static bool scale_linear(qd_model *m, const rope *r, qd_error *error) {
    (void)error;
    const char *prefix = m->architecture->name;
    qd_put_text(&m->header, prefix, ".rope.scaling.type", r->type, strlen(r->type));
    qd_put_number(&m->header, prefix, ".rope.scaling.factor", GGUF_F32, r->factor);
    return true;
}

static bool scale_yarn(qd_model *m, const rope *r, qd_error *error) {
    static const qd_copied copied[] = {
        {"extrapolation_factor", ".rope.scaling.yarn_ext_factor", GGUF_F32},
        {"attention_factor", ".rope.scaling.yarn_attn_factor", GGUF_F32},
        {"beta_fast", ".rope.scaling.yarn_beta_fast", GGUF_F32},
        {"beta_slow", ".rope.scaling.yarn_beta_slow", GGUF_F32},
        {0}};
    const char *prefix = m->architecture->name;
    qd_put_number(&m->header, prefix, ".rope.scaling.original_context_length", GGUF_U32,
                  r->context);
    return scale_linear(m, r, error) &&
           qd_copy_settings(&m->header, prefix, r->settings, copied, error);
}

/* What a frequency is divided by: 1 for short waves, the factor for long ones, and a blend between.
 * Each step rounds as PyTorch's does, which divides a number by a tensor through its reciprocal. */
static float divisor(const rope *r, double low, double high, float exponent) {
    float frequency = 1 / (float)pow((float)r->theta, (double)exponent);
    float wavelength = 1 / frequency * (float)(2 * M_PI), factor = (float)r->factor;
    if (wavelength < r->context / high)
        return 1;
    if (wavelength > r->context / low)
        return factor;
    float blend = (1 / wavelength * (float)r->context - (float)low) / (float)(high - low);
    return 1 / ((1 - blend) / factor + blend);
}

static bool scale_llama3(qd_model *m, const rope *r, qd_error *error) {
    double low, high;
    if (!m->architecture->is_llama)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "llama.cpp has no RoPE type llama3 for %s",
                       m->architecture->name);
    if (!qd_setting_number(r->settings, "low_freq_factor", GGUF_F32, 1, &low, error) ||
        !qd_setting_number(r->settings, "high_freq_factor", GGUF_F32, 4, &high, error))
        return false;
    size_t count = m->sizes[QD_HEAD_WIDTH] / 2;
    float *divisors = qd_checkpoint_own(m->converted, calloc(count, sizeof(float)), free, error);
    if (!divisors)
        return false;
    for (size_t i = 0; i < count; i++)
        divisors[i] = divisor(r, low, high, (float)i / (float)count);
    qd_source memory = qd_source_memory(divisors, count * sizeof(float));
    const qd_source *source = qd_checkpoint_copy(m->converted, &memory, sizeof memory, error);
    qd_tensor tensor = qd_plain_tensor(&(qd_shape){1, {count}}, QD_F32, source, 0);
    return source && qd_checkpoint_add(m->converted, "rope_freqs.weight", &tensor, error);
}

static bool scale(qd_model *m, rope *r, qd_error *error) {
    static const struct {
        const char *type;
        bool (*scale)(qd_model *, const rope *, qd_error *);
    } types[] = {{"linear", scale_linear}, {"yarn", scale_yarn}, {"llama3", scale_llama3}};
    for (size_t i = 0; i < QD_COUNT(types); i++)
        if (!strcmp(r->type, types[i].type))
            return qd_setting_number(r->settings, "factor", GGUF_F32, 0, &r->factor, error) &&
                   qd_setting_number(r->settings, "original_max_position_embeddings", GGUF_U32,
                                     (double)m->sizes[QD_CONTEXT], &r->context, error) &&
                   types[i].scale(m, r, error);
    return qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "its RoPE type is '%.64s', and quantd converts linear, yarn and llama3",
                   r->type);
}

static const json_t *either(const json_t *object, const char *name, const char *other) {
    return qd_setting(object, qd_setting(object, name) ? name : other);
}

bool qd_convert_rope(qd_model *m, qd_error *error) {
    rope r = {.settings = either(m->config, "rope_scaling", "rope_parameters")};
    const json_t *type = either(r.settings, "rope_type", "type");
    r.type = type ? json_string_value(type) : "default";
    if (!r.type || (r.settings && !json_is_object(r.settings)))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "`rope_scaling` or `rope_parameters` must be an object with a `rope_type`");
    const json_t *homes[] = {m->config, qd_setting(m->config, "rope_parameters"), r.settings};
    r.theta = DEFAULT_THETA;
    for (size_t i = 0; i < QD_COUNT(homes); i++)
        if (!qd_setting_number(homes[i], "rope_theta", GGUF_F32, r.theta, &r.theta, error))
            return false;
    qd_put_number(&m->header, m->architecture->name, ".rope.freq_base", GGUF_F32, r.theta);
    return qd_check_settings(r.settings, error) &&
           (!strcmp(r.type, "default") || scale(m, &r, error));
}
