/* GGUF's keys for hyperparameters. Each follows the name of the architecture. */
#ifndef QD_ARCH_GGUF_KEYS_H
#define QD_ARCH_GGUF_KEYS_H

#include "arch/description.h"

#define GGUF_KEY_ROPE_THETA ".rope.freq_base"
#define GGUF_KEY_ROPE_TYPE ".rope.scaling.type"
#define GGUF_KEY_ROPE_FACTOR ".rope.scaling.factor"
#define GGUF_KEY_ROPE_CONTEXT ".rope.scaling.original_context_length"
#define GGUF_KEY_ROPE_GAIN ".rope.scaling.attn_factor"
#define GGUF_KEY_YARN_FAST ".rope.scaling.yarn_beta_fast"
#define GGUF_KEY_YARN_SLOW ".rope.scaling.yarn_beta_slow"
#define GGUF_KEY_YARN_LEVEL ".rope.scaling.yarn_log_multiplier"
#define GGUF_KEY_USES_ROPE ".rope.scaling.finetuned"
#define GGUF_KEY_LOCAL_THETA ".rope.freq_base_swa"
#define GGUF_KEY_WINDOW ".attention.sliding_window"
#define GGUF_KEY_WINDOW_PATTERN GGUF_KEY_WINDOW "_pattern"
#define GGUF_KEY_SCORE_CAP ".attn_logit_softcapping"
#define GGUF_KEY_LOGIT_CAP ".final_logit_softcapping"
#define GGUF_KEY_ROUTING ".expert_gating_func"
#define GGUF_KEY_NORMED_ROUTING ".expert_weights_norm"
#define GGUF_KEY_POOLING ".pooling_type"
#define GGUF_KEY_LABELS ".classifier.output_labels"

enum { GGUF_SIGMOID_ROUTING = 2, GGUF_RANK_POOLING = 4 };

/* Not keys but tensors: what each of RoPE's frequencies is divided by. LongRoPE has the second for
 * texts within the original context, and the third for longer ones. */
#define GGUF_ROPE_DIVISORS "rope_freqs.weight"
#define GGUF_SHORT_DIVISORS "rope_factors_short.weight"
#define GGUF_LONG_DIVISORS "rope_factors_long.weight"
/* And the rows by which a language model ranks. */
#define GGUF_CLASSIFIER "cls.output.weight"

static inline const char *qd_gguf_epsilon_key(const qd_arch *arch) {
    return arch->has_layer_norms ? ".attention.layer_norm_epsilon"
                                 : ".attention.layer_norm_rms_epsilon";
}

/* NULL for sizes that have no key of their own. */
static const char *const qd_gguf_size_keys[QD_SIZE_COUNT] = {
    [QD_LAYERS] = ".block_count",
    [QD_CONTEXT] = ".context_length",
    [QD_VOCABULARY] = ".vocab_size",
    [QD_WIDTH] = ".embedding_length",
    [QD_FFN_WIDTH] = ".feed_forward_length",
    [QD_HEADS] = ".attention.head_count",
    [QD_KV_HEADS] = ".attention.head_count_kv",
    [QD_HEAD_WIDTH] = ".attention.key_length",
    [QD_EXPERTS] = ".expert_count",
    [QD_ROUTED] = ".expert_used_count",
    [QD_EXPERT_WIDTH] = ".expert_feed_forward_length",
    [QD_SHARED_WIDTH] = ".expert_shared_feed_forward_length",
    [QD_SHARED_EXPERTS] = ".expert_shared_count",
    [QD_DENSE_LAYERS] = ".leading_dense_block_count",
    [QD_GROUPS] = ".expert_group_count",
    [QD_ROUTED_GROUPS] = ".expert_group_used_count",
    [QD_CONV_LENGTH] = ".ssm.conv_kernel",
    [QD_STATE_WIDTH] = ".ssm.state_size",
    [QD_STATE_GROUPS] = ".ssm.group_count",
    [QD_STATE_HEADS] = ".ssm.time_step_rank",
    [QD_STATE_INNER] = ".ssm.inner_size",
    [QD_Q_RANK] = ".attention.q_lora_rank",
    [QD_KV_RANK] = ".attention.kv_lora_rank",
    [QD_ROPE_WIDTH] = ".rope.dimension_count",
    [QD_VALUE_WIDTH] = ".attention.value_length",
    [QD_LAYER_INPUT_WIDTH] = ".embedding_length_per_layer_input",
    [QD_REUSING_LAYERS] = ".attention.shared_kv_layers",
};

static const char *const qd_gguf_scaling_keys[QD_SCALING_COUNT] = {
    [QD_SCORE_SCALE] = ".attention.scale",       [QD_EMBEDDING_SCALE] = ".embedding_scale",
    [QD_RESIDUAL_SCALE] = ".residual_scale",     [QD_LOGIT_DIVISOR] = ".logit_scale",
    [QD_ROUTED_SCALE] = ".expert_weights_scale",
};

#endif
