/* Llama 1 to 3, SmolLM and SmolLM2. */
#include "arch/description.h"

#define NORM(what, hub, gguf, size)                                                                \
    .role = (what), .hub_name = hub ".weight", .gguf_name = gguf ".weight", .rows = (size)
#define MATRIX(what, hub, gguf, outputs, inputs) NORM(what, hub, gguf, outputs), .cols = (inputs)
#define BIAS(what, hub, gguf, size, when)                                                          \
    .role = (what), .is_bias = true, .hub_name = hub ".bias", .gguf_name = gguf ".bias",           \
    .rows = (size), .feature = (when)

static const qd_tensor_spec outer[] = {
    {MATRIX(QD_EMBEDDING, "model.embed_tokens", "token_embd", QD_VOCABULARY, QD_WIDTH)},
    {NORM(QD_OUTPUT_NORM, "model.norm", "output_norm", QD_WIDTH)},
    {MATRIX(QD_OUTPUT, "lm_head", "output", QD_VOCABULARY, QD_WIDTH), .norm = QD_OUTPUT_NORM,
     .feature = QD_UNTIED_OUTPUT},
    {0},
};

static const qd_tensor_spec layer[] = {
    {NORM(QD_ATTENTION_NORM, "input_layernorm", "attn_norm", QD_WIDTH)},
    {MATRIX(QD_QUERY, "self_attn.q_proj", "attn_q", QD_Q_WIDTH, QD_WIDTH),
     .norm = QD_ATTENTION_NORM, .meets_rope = true},
    {MATRIX(QD_KEY, "self_attn.k_proj", "attn_k", QD_KV_WIDTH, QD_WIDTH), .norm = QD_ATTENTION_NORM,
     .meets_rope = true},
    {MATRIX(QD_VALUE, "self_attn.v_proj", "attn_v", QD_KV_WIDTH, QD_WIDTH),
     .norm = QD_ATTENTION_NORM},
    {MATRIX(QD_ATTENTION_OUTPUT, "self_attn.o_proj", "attn_output", QD_WIDTH, QD_Q_WIDTH)},
    {BIAS(QD_QUERY, "self_attn.q_proj", "attn_q", QD_Q_WIDTH, QD_QKV_BIASES), .meets_rope = true},
    {BIAS(QD_KEY, "self_attn.k_proj", "attn_k", QD_KV_WIDTH, QD_QKV_BIASES), .meets_rope = true},
    {BIAS(QD_VALUE, "self_attn.v_proj", "attn_v", QD_KV_WIDTH, QD_QKV_BIASES)},
    {BIAS(QD_ATTENTION_OUTPUT, "self_attn.o_proj", "attn_output", QD_WIDTH,
          QD_ATTENTION_OUTPUT_BIAS)},
    {NORM(QD_QUERY_NORM, "self_attn.q_norm", "attn_q_norm", QD_HEAD_WIDTH),
     .feature = QD_HEAD_NORMS},
    {NORM(QD_KEY_NORM, "self_attn.k_norm", "attn_k_norm", QD_HEAD_WIDTH), .feature = QD_HEAD_NORMS},
    {NORM(QD_FFN_NORM, "post_attention_layernorm", "ffn_norm", QD_WIDTH)},
    {MATRIX(QD_GATE, "mlp.gate_proj", "ffn_gate", QD_FFN_WIDTH, QD_WIDTH), .norm = QD_FFN_NORM},
    {MATRIX(QD_UP, "mlp.up_proj", "ffn_up", QD_FFN_WIDTH, QD_WIDTH), .norm = QD_FFN_NORM},
    {MATRIX(QD_DOWN, "mlp.down_proj", "ffn_down", QD_WIDTH, QD_FFN_WIDTH)},
    {BIAS(QD_GATE, "mlp.gate_proj", "ffn_gate", QD_FFN_WIDTH, QD_FFN_BIASES)},
    {BIAS(QD_UP, "mlp.up_proj", "ffn_up", QD_FFN_WIDTH, QD_FFN_BIASES)},
    {BIAS(QD_DOWN, "mlp.down_proj", "ffn_down", QD_WIDTH, QD_FFN_BIASES)},
    {0},
};

const qd_tensor_table qd_llama_tensors = {
    .hub_body = "model.", .hub_layers = "layers.", .outer = outer, .layer = layer};

const qd_arch qd_llama = {
    .model_type = "llama",
    .class_stem = "Llama",
    .activation = "silu",
    .tensors = &qd_llama_tensors,
    .optional_features = QD_ALL_BIASES,
    .default_context = 2048,
    .gguf = {.name = "llama",
             .rope_order = QD_ROPE_NEIGHBOURS,
             .takes_rope_divisors = true,
             .has_llama_keys = true,
             .has_head_width_keys = true},
};
