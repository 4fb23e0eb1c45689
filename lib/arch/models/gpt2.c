/* GPT-2, which learns its positions and stores its matrices as [inputs, outputs]. */
#include "arch/models/parts.h"

static const qd_tensor_spec outer[] = {
    {MATRIX(QD_EMBEDDING, "transformer.wte", "token_embd", QD_VOCABULARY, QD_WIDTH)},
    {MATRIX(QD_POSITIONS, "transformer.wpe", "position_embd", QD_CONTEXT, QD_WIDTH),
     .is_float = true},
    LAYER_NORM(QD_OUTPUT_NORM, "transformer.ln_f", "output_norm"),
    OUTPUT_LAYER("lm_head"),
    {0},
};
static const qd_tensor_spec layer[] = {
    LAYER_NORM(QD_ATTENTION_NORM, "ln_1", "attn_norm"),
    LINEAR(QD_FUSED_VALUE, "attn.c_attn", "attn_qkv", QD_QKV_WIDTH, QD_WIDTH, QD_ATTENTION_NORM,
           QD_TRANSPOSED),
    LINEAR(QD_ATTENTION_OUTPUT, "attn.c_proj", "attn_output", QD_WIDTH, QD_Q_WIDTH, 0,
           QD_TRANSPOSED),
    LAYER_NORM(QD_FFN_NORM, "ln_2", "ffn_norm"),
    LINEAR(QD_UP, "mlp.c_fc", "ffn_up", QD_FFN_WIDTH, QD_WIDTH, QD_FFN_NORM, QD_TRANSPOSED),
    LINEAR(QD_DOWN, "mlp.c_proj", "ffn_down", QD_WIDTH, QD_FFN_WIDTH, 0, QD_TRANSPOSED),
    {0},
};
static const qd_tensor_table tensors = {
    .hub_body = "transformer.", .hub_layers = "h.", .outer = outer, .layer = layer};

const qd_arch qd_gpt2 = {
    .model_type = "gpt2",
    .class_stem = "GPT2",
    .tensors = &tensors,
    .activation = QD_UNGATED_GELU,
    .activation_name = "activation_function",
    .has_layer_norms = true,
    .epsilon_name = "layer_norm_epsilon",
    .default_context = 1024,
    .size_names = {[QD_LAYERS] = "n_layer",
                   [QD_CONTEXT] = "n_positions",
                   [QD_WIDTH] = "n_embd",
                   [QD_FFN_WIDTH] = "n_inner",
                   [QD_HEADS] = "n_head"},
    .ties_by_default = true,
    .defaults = JSON("layer_norm_epsilon" : 1e-05, "scale_attn_weights"
                     : true),
    .fixed = JSON("scale_attn_weights"
                  : true, "scale_attn_by_inverse_layer_idx"
                  : false),
    .gguf = {.name = "gpt2", .derives_head_width = true},
};
