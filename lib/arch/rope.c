/* transformers 5 saves these settings in `rope_parameters`, and older versions in `rope_theta` and
 * `rope_scaling`. */
#include "arch/rope.h"

#include "core/portable_math.h"
#include "core/warnings.h"

#define DEFAULT_THETA 10000.0
#define NEVER_TURNS 1e30f
#define SHARE "partial_rotary_factor"
#define ORIGINAL_CONTEXT "original_max_position_embeddings"

const char *const qd_rope_names[QD_ROPE_TYPE_COUNT] = {
    [QD_ROPE_PLAIN] = "default", [QD_ROPE_LINEAR] = "linear",
    [QD_ROPE_YARN] = "yarn",     [QD_ROPE_LLAMA3] = "llama3",
    [QD_ROPE_LONG] = "longrope", [QD_ROPE_PROPORTIONAL] = "proportional"};

/* It is 1 for short waves, the factor for long ones, and a blend between. Each step rounds as
 * PyTorch's does, which divides a number by a tensor through its reciprocal. */
static float llama3_divisor(const qd_rope *rope, size_t index, size_t count) {
    double context = rope->original_context, low = rope->low_frequency_factor,
           high = rope->high_frequency_factor;
    float frequency = 1 / (float)pow((float)rope->theta, (double)((float)index / (float)count));
    float wavelength = 1 / frequency * (float)(2 * M_PI), factor = (float)rope->factor;
    if (wavelength < context / high)
        return 1;
    if (wavelength > context / low)
        return factor;
    float blend = (1 / wavelength * (float)context - (float)low) / (float)(high - low);
    return 1 / ((1 - blend) / factor + blend);
}

bool qd_rope_divisor(const qd_rope *rope, const json_t *listed, size_t index, size_t count,
                     float *divisor, qd_error *error) {
    double value = json_number_value(json_array_get(listed, index));
    if (rope->type == QD_ROPE_LONG &&
        !(json_array_size(listed) == count && value >= FLT_MIN && value <= FLT_MAX))
        return qd_fail(
            error, QD_MALFORMED_FILE,
            "config.json's `short_factor` and `long_factor` must each be %zu positive numbers",
            count);
    if (rope->type == QD_ROPE_PROPORTIONAL)
        value = index < (size_t)(rope->share * (double)count) ? rope->factor : NEVER_TURNS;
    *divisor = rope->type == QD_ROPE_LLAMA3 ? llama3_divisor(rope, index, count)
               : rope->type >= QD_ROPE_LONG ? (float)value
                                            : 1;
    return true;
}

double qd_yarn_gain(const qd_rope *rope) {
    return rope->factor > 1 && !rope->is_level ? 1 + 0.1 * qd_log(rope->factor) : 1;
}

static bool take_type(const json_t *settings, const char *known, qd_rope *rope, qd_error *error) {
    const json_t *given =
        qd_setting(settings, qd_setting(settings, "rope_type") ? "rope_type" : "type");
    const char *name = given ? json_string_value(given) : qd_rope_names[QD_ROPE_PLAIN];
    if (!name || (settings && !json_is_object(settings)))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "`rope_scaling` or `rope_parameters` must be an object with a `rope_type`");
    for (rope->type = 0; rope->type < QD_ROPE_TYPE_COUNT; rope->type++)
        if (!strcmp(name, qd_rope_names[rope->type]) &&
            (rope->type < QD_ROPE_LONG || qd_is_known(known, name)))
            return true;
    return qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "its RoPE type is '%.64s', and quantd converts linear, yarn and llama3", name);
}

/* A `rope_scaling` that was added by hand hides all of `rope_parameters` from transformers, and the
 * base with it. Nobody means that, so the base is kept. */
static bool take_theta(const json_t *config, const json_t *settings, qd_rope *rope,
                       qd_list *warnings, qd_error *error) {
    const json_t *parameters = qd_setting(config, "rope_parameters");
    double outer, inner;
    if (!qd_positive_setting(config, "rotary_emb_base", QD_REAL, DEFAULT_THETA, &outer, error) ||
        !qd_positive_setting(config, "rope_theta", QD_REAL, outer, &outer, error) ||
        !qd_positive_setting(parameters, "rope_theta", QD_REAL, outer, &inner, error) ||
        !qd_positive_setting(settings, "rope_theta", QD_REAL, inner, &rope->theta, error))
        return false;
    return qd_setting(settings, "rope_theta") || inner == outer ||
           qd_warn(warnings, QD_ASSUMPTION, NULL, error,
                   "config.json has both `rope_scaling` and `rope_parameters`; quantd takes the "
                   "`rope_theta` of the "
                   "second, %g, where transformers would take %g",
                   inner, outer);
}

/* GPT-NeoX has the older name. */
static bool take_share(const json_t *config, const json_t *settings, qd_rope *r, qd_error *error) {
    return qd_positive_setting(config, "rotary_pct", QD_REAL, 1, &r->share, error) &&
           qd_positive_setting(config, SHARE, QD_REAL, r->share, &r->share, error) &&
           qd_positive_setting(settings, SHARE, QD_REAL, r->share, &r->share, error) &&
           (r->share <= 1 || qd_fail(error, QD_MALFORMED_FILE, "`" SHARE "` may be at most 1"));
}

static bool take_yarn(const json_t *settings, qd_rope *r, qd_error *error) {
    double level = json_number_value(qd_setting(settings, "mscale_all_dim"));
    r->is_level = level != 0;
    r->is_unrounded = json_is_false(qd_setting(settings, "truncate"));
    if (r->is_level && (level != 1 || json_number_value(qd_setting(settings, "mscale")) != 1))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "quantd converts `mscale` and `mscale_all_dim` only if both are 1");
    return qd_optional_setting(settings, "extrapolation_factor", QD_REAL, &r->extrapolation_factor,
                               error) &&
           qd_optional_setting(settings, "attention_factor", QD_REAL, &r->attention_factor,
                               error) &&
           qd_optional_setting(settings, "beta_fast", QD_REAL, &r->beta_fast, error) &&
           qd_optional_setting(settings, "beta_slow", QD_REAL, &r->beta_slow, error);
}

static bool take_long(const json_t *settings, qd_rope *r, qd_error *error) {
    double gain = r->factor > 1 && r->original_context > 1
                      ? sqrt(1 + qd_log(r->factor) / qd_log(r->original_context))
                      : 1;
    r->short_divisors = qd_setting(settings, "short_factor");
    r->long_divisors = qd_setting(settings, "long_factor");
    r->attention_factor.given = true;
    return qd_positive_setting(settings, "attention_factor", QD_REAL, gain,
                               &r->attention_factor.value, error);
}

static bool take_stretch(const json_t *config, const json_t *settings, double context, qd_rope *r,
                         qd_error *error) {
    /* As in transformers, one at the top of the config counts before one among the settings. */
    const json_t *home = qd_setting(config, ORIGINAL_CONTEXT) ? config : settings;
    bool is_implied =
        r->type == QD_ROPE_LONG ||
        (r->type == QD_ROPE_YARN && json_is_null(json_object_get(settings, "factor")));
    if (!qd_positive_setting(home, ORIGINAL_CONTEXT, QD_WHOLE, context, &r->original_context,
                             error) ||
        !qd_positive_setting(settings, "factor", QD_REAL,
                             is_implied ? context / r->original_context
                                        : r->type == QD_ROPE_PROPORTIONAL,
                             &r->factor, error))
        return false;
    switch (r->type) {
    case QD_ROPE_LLAMA3:
        return qd_positive_setting(settings, "low_freq_factor", QD_REAL, 1,
                                   &r->low_frequency_factor, error) &&
               qd_positive_setting(settings, "high_freq_factor", QD_REAL, 4,
                                   &r->high_frequency_factor, error);
    case QD_ROPE_YARN:
        return take_yarn(settings, r, error);
    case QD_ROPE_LONG:
        return take_long(settings, r, error);
    default:
        return true;
    }
}

const json_t *qd_rope_settings(const json_t *config) {
    const json_t *older = qd_setting(config, "rope_scaling");
    return older && !(json_is_object(older) && json_object_size(older) == 0)
               ? older
               : qd_setting(config, "rope_parameters");
}

bool qd_read_rope(const json_t *config, uint64_t context, const char *known, qd_rope *rope,
                  qd_list *warnings, qd_error *error) {
    const json_t *settings = qd_rope_settings(config);
    *rope = (qd_rope){.factor = 1, .share = 1};
    return qd_check_settings(settings, known, error) && take_type(settings, known, rope, error) &&
           take_theta(config, settings, rope, warnings, error) &&
           (!qd_is_known(known, SHARE) || take_share(config, settings, rope, error)) &&
           (rope->type == QD_ROPE_PLAIN ||
            take_stretch(config, settings, (double)context, rope, error));
}
