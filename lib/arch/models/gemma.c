/* Gemma 2, and the language model of Gemma 3, which has norms of heads in place of capped scores.
 */
#include "arch/models/parts.h"
#include "arch/quirks.h"

static const qd_tensor_spec layer[] = {
    ATTENTION_NORM,
    ATTENTION(QD_ATTENTION_NORM),
    HEAD_NORMS(QD_HEAD_WIDTH, QD_HEAD_WIDTH),
    {NORM(QD_FFN_NORM, "pre_feedforward_layernorm", "ffn_norm", QD_WIDTH)},
    FEED_FORWARD(QD_FFN_NORM),
    POST_NORMS,
    {0},
};
static const qd_tensor_table tensors = TABLE(layer);

/* llama.cpp divides attention's scores by the root of this. */
static uint64_t score_width(const qd_arch *arch, const uint64_t *s) {
    return s[QD_LAYERS] == arch->gguf.layers_with_other_scale ? s[QD_WIDTH] / s[QD_HEADS]
                                                              : s[QD_HEAD_WIDTH];
}

static void set_scalings(const qd_arch *arch, qd_hparams *hp) {
    hp->scalings[QD_EMBEDDING_SCALE] = sqrt((double)hp->sizes[QD_WIDTH]);
    hp->scalings[QD_SCORE_SCALE] = 1 / sqrt((double)QD_MAX(score_width(arch, hp->sizes), 1));
}

static bool read_behaviour(const qd_model *model, qd_hparams *hp, qd_error *error) {
    const json_t *config = model->checkpoint->config;
    qd_optional scores, logits;
    double divisor;
    if (!qd_optional_setting(config, "attn_logit_softcapping", QD_REAL, &scores, error) ||
        !qd_optional_setting(config, "final_logit_softcapping", QD_REAL, &logits, error) ||
        !qd_positive_setting(config, "query_pre_attn_scalar", QD_REAL, 0, &divisor, error))
        return false;
    set_scalings(model->arch, hp);
    hp->score_cap = scores.value;
    hp->logit_cap = logits.value;
    if (scores.value < 0 || logits.value < 0 ||
        (!model->arch->has_local_rope && (scores.value == 0 || logits.value == 0)))
        return qd_fail(
            error, QD_UNSUPPORTED_MODEL,
            "a logit softcap cannot be negative, and llama.cpp's gemma2 needs both softcaps");
    return divisor == (double)score_width(model->arch, hp->sizes) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "llama.cpp runs this model only with a `query_pre_attn_scalar` of %" PRIu64,
                   score_width(model->arch, hp->sizes));
}

static void read_gguf(qd_gguf_reader *r, const qd_arch *arch, qd_hparams *hp) {
    bool is_second = !arch->has_local_rope; /* llama.cpp has defaults for Gemma 2 */
    hp->window = qd_take_count(r, GGUF_KEY_WINDOW, is_second ? 4096 : 0);
    hp->score_cap = is_second ? qd_take_number(r, GGUF_KEY_SCORE_CAP, 50) : 0;
    hp->logit_cap = qd_take_number(r, GGUF_KEY_LOGIT_CAP, is_second ? 30 : 0);
    set_scalings(arch, hp);
}

static const qd_quirks quirks = {.read_behaviour = read_behaviour, .read_gguf = read_gguf};

const qd_arch qd_gemma2 = {
    .model_type = "gemma2",
    .class_stem = "Gemma2",
    .tensors = &tensors,
    .activation = QD_GELU,
    .activation_name = "hidden_activation",
    .has_gains_less_one = true,
    .quirks = &quirks,
    .window = QD_WINDOW_ALWAYS,
    .default_head_width = 256,
    .default_context = 8192,
    .global_period = 2,
    .ties_by_default = true,
    .defaults =
        JSON("hidden_size" : 2304, "intermediate_size" : 9216, "num_hidden_layers" : 26,
             "num_attention_heads" : 8, "num_key_value_heads" : 4, "query_pre_attn_scalar" : 256,
             "vocab_size" : 256000, "attn_logit_softcapping" : 50, "final_logit_softcapping" : 30),
    .fixed = JSON("use_bidirectional_attention"
                  : false),
    .gguf = {.name = "gemma2",
             .ties = QD_ALWAYS_TIES,
             .rope_order = QD_ROPE_HALVES,
             .has_head_width_keys = true,
             .has_window_key = true,
             .layers_with_other_scale = 46},
};

const qd_arch qd_gemma3 = {
    .model_type = "gemma3_text",
    .class_stem = "Gemma3",
    .tensors = &tensors,
    .activation = QD_GELU,
    .activation_name = "hidden_activation",
    .has_gains_less_one = true,
    .quirks = &quirks,
    .window = QD_WINDOW_ALWAYS,
    .default_head_width = 256,
    .features = QD_HEAD_NORMS,
    .default_context = 131072,
    .global_period = 6,
    .has_local_rope = true,
    .ties_by_default = true,
    .defaults =
        JSON("hidden_size" : 2304, "intermediate_size" : 9216, "num_hidden_layers" : 26,
             "num_attention_heads" : 8, "num_key_value_heads" : 4, "query_pre_attn_scalar" : 256,
             "vocab_size" : 262208, "rope_theta" : 1000000.0),
    .fixed = JSON("use_bidirectional_attention"
                  : false, "attn_logit_softcapping"
                  : null),
    .gguf = {.name = "gemma3",
             .rope_order = QD_ROPE_HALVES,
             .has_head_width_keys = true,
             .has_window_key = true,
             .layers_with_other_scale = 62},
};
