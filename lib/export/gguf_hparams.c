#include "arch/gguf_keys.h"
#include "core/warnings.h"
#include "export/gguf_metadata.h"
#include "formats/gguf/gguf.h"

static void put_sizes(const qd_gguf_traits *traits, const qd_hparams *hp, qd_metadata *m) {
    for (qd_size size = QD_LAYERS; size <= QD_KV_HEADS; size++)
        if (size != QD_VOCABULARY || traits->has_llama_keys)
            qd_put_number(m, traits->name, qd_gguf_size_keys[size], GGUF_U32,
                          (double)hp->sizes[size]);
    double head_width = (double)hp->sizes[QD_HEAD_WIDTH];
    if (traits->has_llama_keys)
        qd_put_number(m, traits->name, GGUF_KEY_ROPE_WIDTH, GGUF_U32, head_width);
    if (traits->has_head_width_keys || hp->head_width_given) {
        qd_put_number(m, traits->name, qd_gguf_size_keys[QD_HEAD_WIDTH], GGUF_U32, head_width);
        qd_put_number(m, traits->name, GGUF_KEY_VALUE_WIDTH, GGUF_U32, head_width);
    }
}

/* llama.cpp reads none of the keys that its converter writes for these. It does multiply its own
 * gain by one more key, which can therefore stand for `attention_factor`. */
static void put_yarn_settings(const char *prefix, const qd_rope *rope, qd_metadata *m) {
    const struct {
        const char *key;
        qd_optional setting;
    } copied[] = {{".rope.scaling.yarn_ext_factor", rope->extrapolation_factor},
                  {".rope.scaling.yarn_attn_factor", rope->attention_factor},
                  {GGUF_KEY_YARN_FAST, rope->beta_fast},
                  {GGUF_KEY_YARN_SLOW, rope->beta_slow}};
    for (size_t i = 0; i < QD_COUNT(copied); i++)
        if (copied[i].setting.given)
            qd_put_number(m, prefix, copied[i].key, GGUF_F32, copied[i].setting.value);
    double gain = rope->attention_factor.value / qd_yarn_gain(rope);
    if (rope->attention_factor.given && (float)gain != 1)
        qd_put_number(m, prefix, GGUF_KEY_ROPE_GAIN, GGUF_F32, gain);
}

/* llama3's scaling is a tensor, and has no keys. */
static void put_rope(const char *prefix, const qd_rope *rope, qd_metadata *m) {
    qd_put_number(m, prefix, GGUF_KEY_ROPE_THETA, GGUF_F32, rope->theta);
    if (rope->type == QD_ROPE_YARN)
        qd_put_number(m, prefix, GGUF_KEY_ROPE_CONTEXT, GGUF_U32, rope->original_context);
    if (rope->type == QD_ROPE_LINEAR || rope->type == QD_ROPE_YARN) {
        const char *type = qd_rope_names[rope->type];
        qd_put_text(m, prefix, GGUF_KEY_ROPE_TYPE, type, strlen(type));
        qd_put_number(m, prefix, GGUF_KEY_ROPE_FACTOR, GGUF_F32, rope->factor);
    }
    if (rope->type == QD_ROPE_YARN)
        put_yarn_settings(prefix, rope, m);
}

static bool check_limits(const qd_gguf_traits *traits, const qd_hparams *hp, qd_error *error) {
    if (traits->derives_head_width && hp->sizes[QD_Q_WIDTH] != hp->sizes[QD_WIDTH])
        return qd_fail(
            error, QD_UNSUPPORTED_MODEL,
            "llama.cpp needs a `head_dim` of `hidden_size` / `num_attention_heads` for %s",
            traits->name);
    return hp->rope.type != QD_ROPE_LLAMA3 || traits->takes_rope_divisors ||
           qd_fail(error, QD_UNSUPPORTED_MODEL, "llama.cpp has no RoPE type llama3 for %s",
                   traits->name);
}

static bool warn_of_limits(const qd_hparams *hp, qd_list *warnings, qd_error *error) {
    double fast = qd_yarn_beta(hp->rope.beta_fast, QD_YARN_BETA_FAST),
           slow = qd_yarn_beta(hp->rope.beta_slow, QD_YARN_BETA_SLOW);
    if ((fast != QD_YARN_BETA_FAST || slow != QD_YARN_BETA_SLOW) &&
        !qd_warn(
            warnings, QD_RUNTIME_LIMIT, NULL, error,
            "llama.cpp does not read YaRN's `beta_fast` and `beta_slow` from a file; run it with "
            "--yarn-beta-fast %g --yarn-beta-slow %g",
            fast, slow))
        return false;
    return !hp->window ||
           qd_warn(
               warnings, QD_RUNTIME_LIMIT, NULL, error,
               "llama.cpp does not apply this model's `sliding_window`, so its outputs differ from "
               "transformers' after %" PRIu64 " tokens",
               hp->window);
}

bool qd_check_runnable(const qd_arch *arch, const qd_hparams *hp, qd_list *warnings,
                       qd_error *error) {
    return check_limits(&arch->gguf, hp, error) && warn_of_limits(hp, warnings, error);
}

void qd_export_hparams(const qd_arch *arch, const qd_hparams *hp, qd_metadata *m) {
    const qd_gguf_traits *traits = &arch->gguf;
    qd_put_text(m, "", GGUF_ARCHITECTURE, traits->name, strlen(traits->name));
    put_sizes(traits, hp, m);
    qd_put_number(m, traits->name, GGUF_KEY_NORM_EPSILON, GGUF_F32, hp->norm_epsilon);
    put_rope(traits->name, &hp->rope, m);
    for (size_t i = 0; i < QD_SCALING_COUNT; i++)
        if (hp->scalings[i] != 0)
            qd_put_number(m, traits->name, qd_gguf_scaling_keys[i], GGUF_F32, hp->scalings[i]);
}
