#include "arch/quirks.h"
#include "core/warnings.h"
#include "export/gguf/metadata.h"
#include "formats/gguf/gguf.h"

static bool needs_key(const qd_arch *arch, const qd_hparams *hp, qd_size size) {
    const qd_gguf_traits *traits = &arch->gguf;
    switch (size) {
    case QD_VOCABULARY:
        return traits->has_llama_keys;
    case QD_ROPE_WIDTH:
        return traits->has_llama_keys || qd_is_known(arch->known_settings, "partial_rotary_factor");
    case QD_HEAD_WIDTH:
    case QD_VALUE_WIDTH:
        return traits->has_head_width_keys || hp->head_width_given;
    case QD_STATE_INNER:
        return hp->sizes[size] != 0;
    default:
        return size <= QD_KV_HEADS || (arch->size_names[size] && qd_gguf_size_keys[size]);
    }
}

static void put_size(const qd_arch *arch, const qd_hparams *hp, qd_size size, qd_metadata *m) {
    const char *prefix = arch->gguf.name, *key = qd_gguf_size_keys[size];
    if (needs_key(arch, hp, size) && !qd_metadata_find(m, prefix, key))
        qd_put_number(m, prefix, key, GGUF_U32, (double)hp->sizes[size]);
}

/* The width of a head comes after that of RoPE. */
static void put_sizes(const qd_arch *arch, const qd_hparams *hp, qd_metadata *m) {
    for (qd_size size = QD_LAYERS; size < QD_SIZE_COUNT; size++) {
        if (size == QD_VALUE_WIDTH)
            put_size(arch, hp, QD_HEAD_WIDTH, m);
        if (size != QD_HEAD_WIDTH)
            put_size(arch, hp, size, m);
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

/* The other types of scaling are tensors. */
static void put_rope(const char *prefix, const qd_rope *rope, qd_metadata *m) {
    qd_put_number(m, prefix, GGUF_KEY_ROPE_THETA, GGUF_F32, rope->theta);
    if (rope->type == QD_ROPE_YARN || rope->type == QD_ROPE_LONG)
        qd_put_number(m, prefix, GGUF_KEY_ROPE_CONTEXT, GGUF_U32, rope->original_context);
    if (rope->type == QD_ROPE_LONG)
        qd_put_number(m, prefix, GGUF_KEY_ROPE_GAIN, GGUF_F32, rope->attention_factor.value);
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

static bool warn_of_limits(const qd_arch *arch, const qd_hparams *hp, qd_list *warnings,
                           qd_error *error) {
    double fast = qd_yarn_beta(hp->rope.beta_fast, QD_YARN_BETA_FAST),
           slow = qd_yarn_beta(hp->rope.beta_slow, QD_YARN_BETA_SLOW);
    if ((fast != QD_YARN_BETA_FAST || slow != QD_YARN_BETA_SLOW) &&
        !qd_warn(
            warnings, QD_OUTPUTS_DIFFER, NULL, error,
            "llama.cpp does not read YaRN's `beta_fast` and `beta_slow` from a file, so it must "
            "be run with "
            "--yarn-beta-fast %g --yarn-beta-slow %g",
            fast, slow))
        return false;
    if (hp->rope.is_unrounded &&
        !qd_warn(warnings, QD_RUNTIME_LIMIT, NULL, error,
                 "llama.cpp does not apply YaRN's `truncate: false`, so some of its frequencies "
                 "differ a little from transformers'"))
        return false;
    if (hp->features & QD_CLASSIFIES && hp->sizes[QD_TYPES] > 1 &&
        !qd_warn(warnings, QD_OUTPUTS_DIFFER, NULL, error,
                 "llama.cpp gives both texts of a pair the same token type, so this reranker's "
                 "scores would be wrong; use format=compressed-tensors, or its ONNX export with "
                 "format=onnx"))
        return false;
    return qd_gguf_context(arch, hp) == hp->sizes[QD_CONTEXT] ||
           qd_warn(warnings, QD_RUNTIME_LIMIT, NULL, error,
                   "llama.cpp does not apply this model's `sliding_window`, so the file has a "
                   "context of %" PRIu64 " tokens instead of %" PRIu64,
                   hp->window, hp->sizes[QD_CONTEXT]);
}

uint64_t qd_gguf_context(const qd_arch *arch, const qd_hparams *hp) {
    return hp->window && !arch->gguf.has_window_key ? hp->window : hp->sizes[QD_CONTEXT];
}

bool qd_check_runnable(const qd_arch *arch, const qd_hparams *hp, qd_list *warnings,
                       qd_error *error) {
    return check_limits(&arch->gguf, hp, error) && warn_of_limits(arch, hp, warnings, error);
}

void qd_export_hparams(const qd_arch *arch, const qd_hparams *hp, qd_metadata *m) {
    const qd_gguf_traits *traits = &arch->gguf;
    qd_put_text(m, "", GGUF_ARCHITECTURE, traits->name, strlen(traits->name));
    if (arch->quirks && arch->quirks->write_gguf)
        arch->quirks->write_gguf(traits->name, hp, m);
    put_sizes(arch, hp, m);
    qd_put_number(m, traits->name, qd_gguf_epsilon_key(arch), GGUF_F32, hp->norm_epsilon);
    if (!qd_spec_for(arch, QD_POSITIONS, false))
        put_rope(traits->name, &hp->rope, m);
    if (arch->routes_by_sigmoid) {
        qd_put_number(m, traits->name, GGUF_KEY_ROUTING, GGUF_U32, GGUF_SIGMOID_ROUTING);
        qd_put_number(m, traits->name, GGUF_KEY_NORMED_ROUTING, GGUF_BOOL, true);
    }
    if (traits->has_window_key)
        qd_put_number(m, traits->name, GGUF_KEY_WINDOW, GGUF_U32, (double)hp->window);
    const struct {
        const char *key;
        double value;
    } optional[] = {{GGUF_KEY_LOCAL_THETA, hp->local_theta},
                    {GGUF_KEY_SCORE_CAP, hp->score_cap},
                    {GGUF_KEY_LOGIT_CAP, hp->logit_cap}};
    for (size_t i = 0; i < QD_COUNT(optional); i++)
        if (optional[i].value != 0)
            qd_put_number(m, traits->name, optional[i].key, GGUF_F32, optional[i].value);
    for (size_t i = 0; i < QD_SCALING_COUNT; i++)
        if (arch->scalings[i])
            qd_put_number(m, traits->name, qd_gguf_scaling_keys[i], GGUF_F32, hp->scalings[i]);
}
