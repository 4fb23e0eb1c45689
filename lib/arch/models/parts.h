/* The rows of tensor tables that many architectures share. */
#ifndef QD_ARCH_MODELS_PARTS_H
#define QD_ARCH_MODELS_PARTS_H

#include "arch/description.h"

// clang-format off
/* These two take whole names. */
#define VECTOR(what, hub, gguf, size) .role = (what), .hub_name = (hub), .gguf_name = (gguf), .rows = (size)
#define STACK(what, hub, gguf, count, outputs, inputs) \
    VECTOR(what, hub, gguf, outputs), .cols = (inputs), .stacked = (count)

#define NORM(what, hub, gguf, size) VECTOR(what, hub ".weight", gguf ".weight", size)
#define MATRIX(what, hub, gguf, outputs, inputs) NORM(what, hub, gguf, outputs), .cols = (inputs)
#define BIAS(what, hub, gguf, size, when) \
    VECTOR(what, hub ".bias", gguf ".bias", size), .is_bias = true, .feature = (when)

/* Two rows each, with the bias. */
#define LAYER_NORM(what, hub, gguf) {NORM(what, hub, gguf, QD_WIDTH)}, {BIAS(what, hub, gguf, QD_WIDTH, 0)}
#define LINEAR(what, hub, gguf, outputs, inputs, before, order) \
    {MATRIX(what, hub, gguf, outputs, inputs), .norm = (before), .form = (order)}, \
    {BIAS(what, hub, gguf, outputs, 0), .form = (order)}

/* `before` is the role of the norm before them, or 0. `except` is the layers that lack them. */
#define ATTENTION_WITH(before, queries, except) \
    {MATRIX(QD_QUERY, "self_attn.q_proj", "attn_q", queries, QD_WIDTH), .norm = (before), \
     .meets_rope = true, .unless = (except)}, \
    {MATRIX(QD_KEY, "self_attn.k_proj", "attn_k", QD_KV_WIDTH, QD_WIDTH), .norm = (before), \
     .meets_rope = true, .unless = (except) | QD_REUSES_KEYS}, \
    {MATRIX(QD_VALUE, "self_attn.v_proj", "attn_v", QD_KV_WIDTH, QD_WIDTH), .norm = (before), \
     .unless = (except) | QD_REUSES_KEYS | QD_KEYS_ARE_VALUES}, \
    {MATRIX(QD_ATTENTION_OUTPUT, "self_attn.o_proj", "attn_output", QD_WIDTH, QD_Q_WIDTH), .unless = (except)}
#define ATTENTION(before) ATTENTION_WITH(before, QD_Q_WIDTH, QD_RECURRENT)
#define QKV_BIASES \
    {BIAS(QD_QUERY, "self_attn.q_proj", "attn_q", QD_Q_WIDTH, QD_QKV_BIASES), .meets_rope = true}, \
    {BIAS(QD_KEY, "self_attn.k_proj", "attn_k", QD_KV_WIDTH, QD_QKV_BIASES), .meets_rope = true}, \
    {BIAS(QD_VALUE, "self_attn.v_proj", "attn_v", QD_KV_WIDTH, QD_QKV_BIASES)}
#define OUTPUT_BIAS \
    {BIAS(QD_ATTENTION_OUTPUT, "self_attn.o_proj", "attn_output", QD_WIDTH, QD_ATTENTION_OUTPUT_BIAS)}

#define FEED_FORWARD_UNLESS(before, except) \
    {MATRIX(QD_GATE, "mlp.gate_proj", "ffn_gate", QD_FFN_WIDTH, QD_WIDTH), .norm = (before), .unless = (except)}, \
    {MATRIX(QD_UP, "mlp.up_proj", "ffn_up", QD_FFN_WIDTH, QD_WIDTH), .norm = (before), .unless = (except)}, \
    {MATRIX(QD_DOWN, "mlp.down_proj", "ffn_down", QD_WIDTH, QD_FFN_WIDTH), .unless = (except)}
#define FEED_FORWARD(before) FEED_FORWARD_UNLESS(before, 0)
#define FUSED_FEED_FORWARD \
    {MATRIX(QD_UP, "mlp.gate_up_proj", "ffn_up", QD_GATE_UP_WIDTH, QD_WIDTH), .norm = QD_FFN_NORM}, \
    {MATRIX(QD_DOWN, "mlp.down_proj", "ffn_down", QD_WIDTH, QD_FFN_WIDTH)}

#define ATTENTION_NORM {NORM(QD_ATTENTION_NORM, "input_layernorm", "attn_norm", QD_WIDTH)}
#define FFN_NORM {NORM(QD_FFN_NORM, "post_attention_layernorm", "ffn_norm", QD_WIDTH)}
/* The same, where GGUF took over the Hub's name for it. */
#define MISNAMED_FFN_NORM {NORM(QD_FFN_NORM, "post_attention_layernorm", "post_attention_norm", QD_WIDTH)}
#define HEAD_NORMS(queries, keys) \
    {NORM(QD_QUERY_NORM, "self_attn.q_norm", "attn_q_norm", queries), .feature = QD_HEAD_NORMS, \
     .unless = QD_RECURRENT}, \
    {NORM(QD_KEY_NORM, "self_attn.k_norm", "attn_k_norm", keys), .feature = QD_HEAD_NORMS, \
     .unless = QD_RECURRENT | QD_REUSES_KEYS}
#define POST_NORMS \
    {NORM(QD_ATTENTION_POST_NORM, "post_attention_layernorm", "post_attention_norm", QD_WIDTH)}, \
    {NORM(QD_FFN_POST_NORM, "post_feedforward_layernorm", "post_ffw_norm", QD_WIDTH)}

/* This takes whole Hub names. */
#define SHARED_EXPERT(gate, up, down) \
    {STACK(QD_SHARED_GATE, gate, "ffn_gate_shexp.weight", 0, QD_SHARED_WIDTH, QD_WIDTH), .norm = QD_FFN_NORM, \
     .feature = QD_ROUTES}, \
    {STACK(QD_SHARED_UP, up, "ffn_up_shexp.weight", 0, QD_SHARED_WIDTH, QD_WIDTH), .norm = QD_FFN_NORM, \
     .feature = QD_ROUTES}, \
    {STACK(QD_SHARED_DOWN, down, "ffn_down_shexp.weight", 0, QD_WIDTH, QD_SHARED_WIDTH), .feature = QD_ROUTES}
#define ROUTER(hub) \
    {MATRIX(QD_ROUTER, hub, "ffn_gate_inp", QD_EXPERTS, QD_WIDTH), .is_float = true, .feature = QD_ROUTES}

/* `hub` is the whole name of the stack, and `apart` that of one expert's tensor. */
#define EXPERT(what, hub, apart, gguf, outputs, inputs) \
    STACK(what, hub, gguf, QD_EXPERTS, outputs, inputs), .apart_name = (apart), .feature = QD_ROUTES
#define STACKED_EXPERTS(inputs, outputs, gate, up, down, gguf_up, before) \
    {EXPERT(QD_EXPERT_GATE, inputs "[0]", gate ".weight", "ffn_gate_exps.weight", QD_EXPERT_WIDTH, QD_WIDTH), \
     .norm = (before), .unless = QD_JOINED_EXPERTS}, \
    {EXPERT(QD_EXPERT_UP, inputs, up ".weight", gguf_up "_exps.weight", QD_EXPERT_UP_WIDTH, QD_WIDTH), .norm = (before)}, \
    {EXPERT(QD_EXPERT_DOWN, outputs, down ".weight", "ffn_down_exps.weight", QD_WIDTH, QD_EXPERT_WIDTH)}
#define EXPERTS_IN(module, gate, up, down, gguf_up, before) \
    STACKED_EXPERTS(module ".gate_up_proj", module ".down_proj", module ".*." gate, module ".*." up, \
                    module ".*." down, gguf_up, before)

#define QWEN_EXPERTS \
    ROUTER("mlp.gate"), EXPERTS_IN("mlp.experts", "gate_proj", "up_proj", "down_proj", "ffn_up", QD_FFN_NORM)
#define GRANITE_EXPERTS \
    ROUTER("block_sparse_moe.router.layer"), \
    STACKED_EXPERTS("block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight", \
                    "block_sparse_moe.experts.*.gate_proj", "block_sparse_moe.experts.*.up_proj", \
                    "block_sparse_moe.experts.*.down_proj", "ffn_up", QD_FFN_NORM)
/* The first layers are dense, and the others have a shared expert beside the routed ones. */
#define DEEPSEEK_EXPERTS \
    FEED_FORWARD_UNLESS(QD_FFN_NORM, QD_ROUTES), QWEN_EXPERTS, \
    {VECTOR(QD_CHOICE_BIAS, "mlp.gate.e_score_correction_bias", "exp_probs_b.bias", QD_EXPERTS), .feature = QD_ROUTES}, \
    SHARED_EXPERT("mlp.shared_experts.gate_proj.weight", "mlp.shared_experts.up_proj.weight", \
                  "mlp.shared_experts.down_proj.weight")

/* A shared expert with a gate of its own. */
#define QWEN_EXPERTS_AND_SHARED \
    QWEN_EXPERTS, \
    {MATRIX(QD_SHARED_ROUTER, "mlp.shared_expert_gate", "ffn_gate_inp_shexp", QD_ONE, QD_WIDTH), .is_float = true}, \
    SHARED_EXPERT("mlp.shared_expert.gate_proj.weight", "mlp.shared_expert.up_proj.weight", \
                  "mlp.shared_expert.down_proj.weight")

/* A gated DeltaNet, and the attention that stands in for it in some layers. */
#define GATED_ATTENTION \
    ATTENTION_NORM, ATTENTION_WITH(QD_ATTENTION_NORM, QD_GATED_Q_WIDTH, QD_RECURRENT), \
    HEAD_NORMS(QD_HEAD_WIDTH, QD_HEAD_WIDTH)
#define DELTA(what, hub, gguf, outputs, inputs, order, when) \
    STACK(what, "linear_attn." hub, gguf, QD_NO_SIZE, outputs, inputs), .form = (order), .feature = QD_RECURRENT | (when)
#define DELTA_INPUT(what, hub, gguf, outputs, order, when) \
    DELTA(what, hub, gguf ".weight", outputs, QD_WIDTH, order, when), .norm = QD_ATTENTION_NORM
#define DELTA_STATE(row_order, col_order) \
    {DELTA(QD_CONVOLUTION, "conv1d.weight", "ssm_conv1d.weight", QD_CONV_WIDTH, QD_CONV_LENGTH, row_order, 0), \
     .is_float = true}, \
    {DELTA(QD_STEP_BIAS, "dt_bias", "ssm_dt.bias", QD_STATE_HEADS, QD_NO_SIZE, row_order, 0)}, \
    {DELTA(QD_DECAY, "A_log", "ssm_a", QD_STATE_HEADS, QD_NO_SIZE, row_order, 0)}, \
    {DELTA(QD_STATE_NORM, "norm.weight", "ssm_norm.weight", QD_STATE_WIDTH, QD_NO_SIZE, QD_AS_IT_IS, 0)}, \
    {DELTA(QD_STATE_OUTPUT, "out_proj.weight", "ssm_out.weight", QD_WIDTH, QD_STATE_INNER, col_order, 0)}

/* Members of `size_names`. */
#define EXPERT_SIZES(count) [QD_EXPERTS] = (count), [QD_ROUTED] = "num_experts_per_tok"
#define QWEN_SHARED_SIZES \
    EXPERT_SIZES("num_experts"), [QD_EXPERT_WIDTH] = "moe_intermediate_size", \
    [QD_SHARED_WIDTH] = "shared_expert_intermediate_size"
#define DELTA_SIZES \
    [QD_CONV_LENGTH] = "linear_conv_kernel_dim", [QD_STATE_WIDTH] = "linear_key_head_dim", \
    [QD_STATE_GROUPS] = "linear_num_key_heads", [QD_STATE_HEADS] = "linear_num_value_heads"
#define DEEPSEEK_SIZES \
    EXPERT_SIZES("n_routed_experts"), [QD_EXPERT_WIDTH] = "moe_intermediate_size", \
    [QD_SHARED_EXPERTS] = "n_shared_experts", [QD_DENSE_LAYERS] = "first_k_dense_replace", \
    [QD_GROUPS] = "n_group", [QD_ROUTED_GROUPS] = "topk_group", [QD_EXTRA_LAYERS] = "num_nextn_predict_layers"

#define OUTPUT_LAYER(hub) \
    {MATRIX(QD_OUTPUT, hub, "output", QD_VOCABULARY, QD_WIDTH), .norm = QD_OUTPUT_NORM, .feature = QD_UNTIED_OUTPUT}
#define LLAMA_OUTER \
    {MATRIX(QD_EMBEDDING, "model.embed_tokens", "token_embd", QD_VOCABULARY, QD_WIDTH)}, \
    {NORM(QD_OUTPUT_NORM, "model.norm", "output_norm", QD_WIDTH)}, OUTPUT_LAYER("lm_head")
/* A table with those. */
#define TABLE(rows) {.hub_body = "model.", .hub_layers = "layers.", .outer = qd_llama_outer, .layer = (rows)}

/* The text of a JSON object with these members. */
#define JSON(...) "{" #__VA_ARGS__ "}"

#define GRANITE_SCALINGS \
    {[QD_SCORE_SCALE] = "attention_multiplier", [QD_EMBEDDING_SCALE] = "embedding_multiplier", \
     [QD_RESIDUAL_SCALE] = "residual_multiplier", [QD_LOGIT_DIVISOR] = "logits_scaling"}

/* Members of a qd_arch that is like Qwen3.5, and of one that is like DeepSeek V3. */
#define DELTA_NET \
    .features = QD_HEAD_NORMS | QD_GATED_ATTENTION, .default_context = 32768, .default_head_width = 256, \
    .has_gains_less_one = true, .quirks = &qd_delta_net_quirks, \
    .known_settings = "@(partial_rotary_factor|mrope_section)", \
    .defaults = JSON("partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, \
                     "linear_num_key_heads": 16, "linear_num_value_heads": 32, "norm_topk_prob": true)
#define DEEPSEEK_V3 \
    .tensors = &qd_deepseek_tensors, .quirks = &qd_deepseek_quirks, .known_settings = "mscale_all_dim", \
    .routes_by_sigmoid = true, .scalings = {[QD_ROUTED_SCALE] = "routed_scaling_factor"}, \
    .size_names = {DEEPSEEK_SIZES, [QD_Q_RANK] = "q_lora_rank", [QD_KV_RANK] = "kv_lora_rank", \
                   [QD_ROPE_WIDTH] = "qk_rope_head_dim", [QD_VALUE_WIDTH] = "v_head_dim"}, \
    .fixed = JSON("norm_topk_prob": true, "rope_interleave": true, "scoring_func": "sigmoid"), \
    .gguf = {.name = "deepseek2", .rope_order = QD_ROPE_NEIGHBOURS, .keeps_rope_order = true, .has_llama_keys = true}
// clang-format on

extern const qd_tensor_spec qd_llama_outer[];
extern const qd_tensor_table qd_llama_tensors, qd_deepseek_tensors;
extern const qd_quirks qd_delta_net_quirks, qd_deepseek_quirks;

#endif
