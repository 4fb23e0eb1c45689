/* GGUF's keys for hyperparameters. Each follows the name of the architecture. */
#ifndef QD_ARCH_GGUF_KEYS_H
#define QD_ARCH_GGUF_KEYS_H

#include "arch/description.h"

#define GGUF_KEY_NORM_EPSILON ".attention.layer_norm_rms_epsilon"
#define GGUF_KEY_VALUE_WIDTH ".attention.value_length"
#define GGUF_KEY_ROPE_WIDTH ".rope.dimension_count"
#define GGUF_KEY_ROPE_THETA ".rope.freq_base"
#define GGUF_KEY_ROPE_TYPE ".rope.scaling.type"
#define GGUF_KEY_ROPE_FACTOR ".rope.scaling.factor"
#define GGUF_KEY_ROPE_CONTEXT ".rope.scaling.original_context_length"
#define GGUF_KEY_ROPE_GAIN ".rope.scaling.attn_factor"
#define GGUF_KEY_YARN_FAST ".rope.scaling.yarn_beta_fast"
#define GGUF_KEY_YARN_SLOW ".rope.scaling.yarn_beta_slow"
/* Not a key but a tensor: what each of RoPE's frequencies is divided by. */
#define GGUF_ROPE_DIVISORS "rope_freqs.weight"

/* NULL for sizes that follow from others. */
static const char *const qd_gguf_size_keys[QD_SIZE_COUNT] = {
    [QD_LAYERS] = ".block_count",
    [QD_CONTEXT] = ".context_length",
    [QD_VOCABULARY] = ".vocab_size",
    [QD_WIDTH] = ".embedding_length",
    [QD_FFN_WIDTH] = ".feed_forward_length",
    [QD_HEADS] = ".attention.head_count",
    [QD_KV_HEADS] = ".attention.head_count_kv",
    [QD_HEAD_WIDTH] = ".attention.key_length",
};

static const char *const qd_gguf_scaling_keys[QD_SCALING_COUNT] = {
    [QD_SCORE_SCALE] = ".attention.scale",
    [QD_EMBEDDING_SCALE] = ".embedding_scale",
    [QD_RESIDUAL_SCALE] = ".residual_scale",
    [QD_LOGIT_DIVISOR] = ".logit_scale",
};

#endif
