/* GPT-NeoX and Pythia, whose two blocks mostly take the same input. */
#include "arch/models/parts.h"
#include "arch/quirks.h"

#define KEY_PARALLEL ".use_parallel_residual"

static const qd_tensor_spec outer[] = {
    {MATRIX(QD_EMBEDDING, "gpt_neox.embed_in", "token_embd", QD_VOCABULARY, QD_WIDTH)},
    LAYER_NORM(QD_OUTPUT_NORM, "gpt_neox.final_layer_norm", "output_norm"),
    OUTPUT_LAYER("embed_out"),
    {0},
};
static const qd_tensor_spec layer[] = {
    LAYER_NORM(QD_ATTENTION_NORM, "input_layernorm", "attn_norm"),
    LINEAR(QD_FUSED_VALUE, "attention.query_key_value", "attn_qkv", QD_QKV_WIDTH, QD_WIDTH,
           QD_ATTENTION_NORM, QD_HEAD_BY_HEAD),
    LINEAR(QD_ATTENTION_OUTPUT, "attention.dense", "attn_output", QD_WIDTH, QD_Q_WIDTH, 0, 0),
    LAYER_NORM(QD_FFN_NORM, "post_attention_layernorm", "ffn_norm"),
    LINEAR(QD_UP, "mlp.dense_h_to_4h", "ffn_up", QD_FFN_WIDTH, QD_WIDTH, QD_FFN_NORM, 0),
    LINEAR(QD_DOWN, "mlp.dense_4h_to_h", "ffn_down", QD_WIDTH, QD_FFN_WIDTH, 0, 0),
    {0},
};
static const qd_tensor_table tensors = {
    .hub_body = "gpt_neox.", .hub_layers = "layers.", .outer = outer, .layer = layer};

static void read_gguf(qd_gguf_reader *r, const qd_arch *arch, qd_hparams *hp) {
    (void)arch;
    hp->features |= qd_take_count(r, KEY_PARALLEL, 0) ? QD_PARALLEL_BLOCKS : 0;
}

static void write_gguf(const char *prefix, const qd_hparams *hp, qd_metadata *m) {
    qd_put_number(m, prefix, KEY_PARALLEL, GGUF_BOOL, (hp->features & QD_PARALLEL_BLOCKS) != 0);
}

const qd_arch qd_gpt_neox = {
    .model_type = "gpt_neox",
    .class_stem = "GPTNeoX",
    .tensors = &tensors,
    .activation = QD_UNGATED_GELU,
    .has_layer_norms = true,
    .epsilon_name = "layer_norm_eps",
    .optional_features = QD_PARALLEL_BLOCKS,
    .default_context = 2048,
    .known_settings = "partial_rotary_factor",
    .size_names = {[QD_KV_HEADS] = "num_attention_heads"},
    .defaults = JSON("layer_norm_eps" : 1e-05, "rotary_pct" : 0.25, "use_parallel_residual"
                     : true),
    .quirks = &(const qd_quirks){.read_gguf = read_gguf, .write_gguf = write_gguf},
    .gguf = {.name = "gptneox", .ties = QD_NEVER_TIES, .derives_head_width = true},
};
