/* Rotary position embeddings: the base of their frequencies, and how those are stretched for a
 * longer context than the model was first trained on. */
#ifndef QD_ARCH_ROPE_H
#define QD_ARCH_ROPE_H

#include "arch/config.h"

typedef enum qd_rope_type {
    QD_ROPE_PLAIN,
    QD_ROPE_LINEAR,
    QD_ROPE_YARN,
    QD_ROPE_LLAMA3,
    /* Only some architectures have these two. */
    QD_ROPE_LONG,
    QD_ROPE_PROPORTIONAL, /* only the fastest frequencies turn */
    QD_ROPE_TYPE_COUNT
} qd_rope_type;

extern const char *const qd_rope_names[QD_ROPE_TYPE_COUNT];

enum { QD_YARN_BETA_FAST = 32, QD_YARN_BETA_SLOW = 1 };

typedef struct qd_rope {
    qd_rope_type type;
    double theta, factor, original_context;
    double low_frequency_factor, high_frequency_factor;                       /* llama3 */
    qd_optional extrapolation_factor, attention_factor, beta_fast, beta_slow; /* YaRN */
    bool is_level;     /* YaRN leaves queries and keys their length, as in DeepSeek's form of it */
    bool is_unrounded; /* and its blend begins and ends between frequencies */
    double share;      /* of a head that is turned */
    const json_t *short_divisors, *long_divisors; /* LongRoPE's lists, in the config */
} qd_rope;

/* The object that holds the settings of RoPE, or NULL. */
const json_t *qd_rope_settings(const json_t *config);
/* `context` is the model's `max_position_embeddings`, and `known` as for qd_check_settings(). */
bool qd_read_rope(const json_t *config, uint64_t context, const char *known, qd_rope *rope,
                  qd_list *warnings, qd_error *error);

/* What frequency `index` of `count` is divided by, in the types of RoPE for which GGUF has a tensor
 * of that; and else 1. `listed` is one of LongRoPE's lists. */
bool qd_rope_divisor(const qd_rope *rope, const json_t *listed, size_t index, size_t count,
                     float *divisor, qd_error *error);
/* As in transformers, a beta of 0 is the same as none. */
static inline double qd_yarn_beta(qd_optional beta, double usual) {
    return beta.value != 0 ? beta.value : usual;
}
/* What YaRN multiplies queries and keys by, unless the config gives an `attention_factor`. */
double qd_yarn_gain(const qd_rope *rope);

#endif
