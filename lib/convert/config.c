/* The table of architectures, and what config.json says of a model's sizes. */
#include "convert/model.h"

enum {
    LLAMA_BIASES = QD_QKV_BIASES | QD_OUTPUT_BIAS | QD_MLP_BIASES,
    MAX_LAYERS = 512, /* llama.cpp's limit */
    /* These two size what is held in memory. */
    MAX_TOKENS = 1 << 20,
    MAX_HEAD_WIDTH = 1 << 16,
};

static const qd_architecture architectures[] = {
    {"LlamaForCausalLM", "llama", 0, LLAMA_BIASES, 2048, .is_llama = true},
    {"LLaMAForCausalLM", "llama", 0, LLAMA_BIASES, 2048, .is_llama = true},
    {"MistralForCausalLM", "llama", 0, 0, 131072, .is_llama = true},
    {"Qwen2ForCausalLM", "qwen2", QD_QKV_BIASES, 0, 32768, .ties_head_dim = true},
    {"Qwen3ForCausalLM", "qwen3", QD_HEAD_NORMS, QD_QKV_BIASES, 32768, .head_dim = 128},
};

static bool find_architecture(qd_model *m, qd_error *error) {
    const char *name = json_string_value(json_array_get(qd_setting(m->config, "architectures"), 0));
    for (size_t i = 0; name && i < QD_COUNT(architectures); i++) {
        m->architecture = &architectures[i];
        if (!strcmp(name, architectures[i].class_name))
            return true;
    }
    qd_fail(error, QD_UNSUPPORTED_MODEL, "`architectures` names %.100s, and quantd converts",
            name ? name : "none");
    for (size_t i = 0; i < QD_COUNT(architectures); i++)
        qd_fail(error, error->code, "%s%s %s", error->detail, i ? "," : "",
                architectures[i].class_name);
    return false;
}

/* `key` may be NULL. */
static bool take_size(qd_model *m, qd_size size, const char *name, const char *key, double fallback,
                      uint64_t most, qd_error *error) {
    double value;
    if (!qd_setting_number(m->config, name, GGUF_U32, fallback, &value, error))
        return false;
    m->sizes[size] = (uint64_t)value;
    if (key)
        qd_put_number(&m->header, m->architecture->name, key, GGUF_U32, value);
    return m->sizes[size] <= most ||
           qd_fail(error, QD_UNSUPPORTED_MODEL, "`%s` may be at most %" PRIu64, name, most);
}

static bool take_sizes(qd_model *m, qd_error *error) {
    const qd_architecture *a = m->architecture;
    return take_size(m, QD_LAYERS, "num_hidden_layers", ".block_count", 0, MAX_LAYERS, error) &&
           take_size(m, QD_CONTEXT, "max_position_embeddings", ".context_length", a->context,
                     INT32_MAX, error) &&
           take_size(m, QD_TOKENS, "vocab_size", a->is_llama ? ".vocab_size" : NULL, 0, MAX_TOKENS,
                     error) &&
           take_size(m, QD_WIDTH, "hidden_size", ".embedding_length", 0, INT32_MAX, error) &&
           take_size(m, QD_MLP_WIDTH, "intermediate_size", ".feed_forward_length", 0, INT32_MAX,
                     error) &&
           take_size(m, QD_HEADS, "num_attention_heads", ".attention.head_count", 0, INT32_MAX,
                     error) &&
           take_size(m, QD_KV_HEADS, "num_key_value_heads", ".attention.head_count_kv",
                     (double)m->sizes[QD_HEADS], INT32_MAX, error);
}

static bool take_heads(qd_model *m, qd_error *error) {
    const qd_architecture *a = m->architecture;
    uint64_t *sizes = m->sizes, share = sizes[QD_WIDTH] / sizes[QD_HEADS];
    if (!take_size(m, QD_HEAD_WIDTH, "head_dim", a->is_llama ? ".rope.dimension_count" : NULL,
                   a->head_dim ? a->head_dim : (double)share, MAX_HEAD_WIDTH, error))
        return false;
    sizes[QD_Q_WIDTH] = sizes[QD_HEADS] * sizes[QD_HEAD_WIDTH];
    sizes[QD_KV_WIDTH] = sizes[QD_KV_HEADS] * sizes[QD_HEAD_WIDTH];
    if (sizes[QD_HEADS] % sizes[QD_KV_HEADS] || sizes[QD_HEAD_WIDTH] % 2)
        return qd_fail(
            error, QD_MALFORMED_FILE,
            "`num_key_value_heads` must divide `num_attention_heads`, and `head_dim` be even");
    if (a->ties_head_dim && sizes[QD_Q_WIDTH] != sizes[QD_WIDTH])
        return qd_fail(
            error, QD_UNSUPPORTED_MODEL,
            "llama.cpp needs a `head_dim` of `hidden_size` / `num_attention_heads` for %s",
            a->name);
    if (!a->ties_head_dim || qd_setting(m->config, "head_dim")) {
        double width = (double)sizes[QD_HEAD_WIDTH];
        qd_put_number(&m->header, a->name, ".attention.key_length", GGUF_U32, width);
        qd_put_number(&m->header, a->name, ".attention.value_length", GGUF_U32, width);
    }
    return true;
}

static unsigned parts_if(const qd_model *m, const char *flag, unsigned parts) {
    return json_is_true(qd_setting(m->config, flag)) ? parts & m->architecture->optional_parts : 0;
}

bool qd_convert_config(qd_model *m, qd_error *error) {
    if (!find_architecture(m, error) || !qd_check_settings(m->config, error))
        return false;
    const char *name = m->architecture->name;
    qd_put_text(&m->header, "general.", "architecture", name, strlen(name));
    m->parts = m->architecture->parts |
               parts_if(m, "attention_bias", QD_QKV_BIASES | QD_OUTPUT_BIAS) |
               parts_if(m, "mlp_bias", QD_MLP_BIASES) |
               (json_is_true(qd_setting(m->config, "tie_word_embeddings")) ? 0 : QD_OWN_HEAD);
    double epsilon;
    if (!take_sizes(m, error) || !take_heads(m, error) ||
        !qd_setting_number(m->config, "rms_norm_eps", GGUF_F32, 1e-6, &epsilon, error))
        return false;
    qd_put_number(&m->header, name, ".attention.layer_norm_rms_epsilon", GGUF_F32, epsilon);
    return true;
}
