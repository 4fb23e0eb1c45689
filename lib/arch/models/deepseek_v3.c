/* DeepSeek V3 and R1: latent attention, and experts in groups. */
#include "arch/models/parts.h"
#include "arch/quirks.h"
#include "core/portable_math.h"

#define KEY_HEAD_WIDTH ".attention.key_length_mla"
#define KEY_VALUE_WIDTH ".attention.value_length_mla"

static const qd_tensor_spec layer[] = {
    ATTENTION_NORM,
    {MATRIX(QD_QUERY, "self_attn.q_proj", "attn_q", QD_Q_WIDTH, QD_WIDTH),
     .norm = QD_ATTENTION_NORM, .unless = QD_RANKED_QUERIES},
    {MATRIX(QD_QUERY_DOWN, "self_attn.q_a_proj", "attn_q_a", QD_Q_RANK, QD_WIDTH),
     .norm = QD_ATTENTION_NORM, .feature = QD_RANKED_QUERIES},
    {NORM(QD_QUERY_RANK_NORM, "self_attn.q_a_layernorm", "attn_q_a_norm", QD_Q_RANK),
     .feature = QD_RANKED_QUERIES},
    {MATRIX(QD_QUERY_UP, "self_attn.q_b_proj", "attn_q_b", QD_Q_WIDTH, QD_Q_RANK),
     .norm = QD_QUERY_RANK_NORM, .feature = QD_RANKED_QUERIES},
    {MATRIX(QD_LATENT, "self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa", QD_LATENT_WIDTH, QD_WIDTH),
     .norm = QD_ATTENTION_NORM},
    {NORM(QD_LATENT_NORM, "self_attn.kv_a_layernorm", "attn_kv_a_norm", QD_KV_RANK)},
    {MATRIX(QD_KEY_VALUE_UP, "self_attn.kv_b_proj", "attn_kv_b", QD_KEY_VALUE_UP_WIDTH, QD_KV_RANK),
     .norm = QD_LATENT_NORM, .feature = QD_IN_FOLDER},
    {STACK(QD_KEY_UP, "self_attn.kv_b_proj.weight[0]", "attn_k_b.weight", QD_HEADS, QD_KV_RANK,
           QD_UNTURNED_WIDTH),
     .form = QD_LATENT_HEADS, .unless = QD_IN_FOLDER},
    {STACK(QD_VALUE_UP, "self_attn.kv_b_proj.weight[1]", "attn_v_b.weight", QD_HEADS,
           QD_VALUE_WIDTH, QD_KV_RANK),
     .form = QD_LATENT_HEADS, .unless = QD_IN_FOLDER},
    {MATRIX(QD_ATTENTION_OUTPUT, "self_attn.o_proj", "attn_output", QD_WIDTH, QD_ATTENDED_WIDTH)},
    FFN_NORM,
    DEEPSEEK_EXPERTS,
    {0},
};
const qd_tensor_table qd_deepseek_tensors = TABLE(layer);

static bool read_sizes(const qd_model *model, qd_hparams *hp, qd_error *error) {
    uint64_t *s = hp->sizes, unturned;
    if (!qd_size_setting(model->checkpoint->config, "qk_nope_head_dim", 128, 1 << 16, &unturned,
                         error))
        return false;
    s[QD_HEAD_WIDTH] = unturned + s[QD_ROPE_WIDTH];
    s[QD_KV_HEADS] = s[QD_HEADS];
    return !s[QD_Q_RANK] || (s[QD_LAYERS] != 26 && s[QD_LAYERS] != 27) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "llama.cpp assumes that a model of 26 or 27 layers has no `q_lora_rank`");
}

/* With any other stretch, llama.cpp scales the scores where transformers does not. */
static bool has_known_rope(const qd_rope *rope) {
    return rope->factor == 1 ||
           (rope->type == QD_ROPE_YARN && rope->is_level && !rope->attention_factor.given);
}

static void scale_scores(qd_hparams *hp) {
    double gain = 1 + 0.1 * qd_log(hp->rope.factor);
    hp->scalings[QD_SCORE_SCALE] = gain * gain / sqrt((double)hp->sizes[QD_HEAD_WIDTH]);
}

static bool read_behaviour(const qd_model *model, qd_hparams *hp, qd_error *error) {
    (void)model;
    scale_scores(hp);
    return has_known_rope(&hp->rope) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "llama.cpp scales this model's RoPE only by YaRN with `mscale_all_dim`");
}

static void read_gguf(qd_gguf_reader *r, const qd_arch *arch, qd_hparams *hp) {
    uint64_t *s = hp->sizes;
    (void)arch;
    s[QD_HEAD_WIDTH] = qd_take_count(r, KEY_HEAD_WIDTH, QD_REQUIRED);
    s[QD_VALUE_WIDTH] = qd_take_count(r, KEY_VALUE_WIDTH, QD_REQUIRED);
    s[QD_KV_HEADS] = s[QD_HEADS];
    qd_require(r,
               has_known_rope(&hp->rope) &&
                   (!hp->rope.is_level || (float)qd_take_number(r, GGUF_KEY_YARN_LEVEL, 0) == 0.1f),
               "such RoPE");
    scale_scores(hp);
}

/* llama.cpp attends to the latent itself, as to one head's keys and values. */
static void write_gguf(const char *prefix, const qd_hparams *hp, qd_metadata *m) {
    const struct {
        const char *key;
        qd_size size;
    } keys[] = {{qd_gguf_size_keys[QD_KV_HEADS], QD_ONE},
                {qd_gguf_size_keys[QD_HEAD_WIDTH], QD_LATENT_WIDTH},
                {qd_gguf_size_keys[QD_VALUE_WIDTH], QD_KV_RANK},
                {KEY_HEAD_WIDTH, QD_HEAD_WIDTH},
                {KEY_VALUE_WIDTH, QD_VALUE_WIDTH}};
    for (size_t i = 0; i < QD_COUNT(keys); i++)
        qd_put_number(m, prefix, keys[i].key, GGUF_U32, (double)hp->sizes[keys[i].size]);
    if (hp->rope.is_level)
        qd_put_number(m, prefix, GGUF_KEY_YARN_LEVEL, GGUF_F32, 0.1);
}

const qd_quirks qd_deepseek_quirks = {.read_sizes = read_sizes,
                                      .read_behaviour = read_behaviour,
                                      .read_gguf = read_gguf,
                                      .write_gguf = write_gguf};

const qd_arch qd_deepseek_v3 = {
    .model_type = "deepseek_v3",
    .class_stem = "DeepseekV3",
    DEEPSEEK_V3,
    .default_context = 4096,
    .defaults = JSON("q_lora_rank" : 1536, "kv_lora_rank" : 512, "qk_rope_head_dim" : 64,
                     "v_head_dim" : 128, "n_shared_experts" : 1, "first_k_dense_replace" : 3,
                     "n_group" : 8, "topk_group" : 4, "num_experts_per_tok" : 8,
                     "routed_scaling_factor" : 2.5, "norm_topk_prob"
                     : true, "rope_interleave"
                     : true, "scoring_func"
                     : "sigmoid"),
};
