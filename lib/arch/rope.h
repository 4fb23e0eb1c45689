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
    QD_ROPE_TYPE_COUNT
} qd_rope_type;

extern const char *const qd_rope_names[QD_ROPE_TYPE_COUNT];

enum { QD_YARN_BETA_FAST = 32, QD_YARN_BETA_SLOW = 1 };

typedef struct qd_rope {
    qd_rope_type type;
    double theta, factor, original_context;
    double low_frequency_factor, high_frequency_factor;                       /* llama3 */
    qd_optional extrapolation_factor, attention_factor, beta_fast, beta_slow; /* YaRN */
} qd_rope;

/* `context` is the model's `max_position_embeddings`. */
bool qd_read_rope(const json_t *config, uint64_t context, qd_rope *rope, qd_list *warnings,
                  qd_error *error);

/* What llama3 divides frequency `index` of `count` by. */
float qd_llama3_divisor(const qd_rope *rope, size_t index, size_t count);
/* As in transformers, a beta of 0 is the same as none. */
static inline double qd_yarn_beta(qd_optional beta, double usual) {
    return beta.value != 0 ? beta.value : usual;
}
/* What YaRN multiplies queries and keys by, unless the config gives an `attention_factor`. */
double qd_yarn_gain(const qd_rope *rope);

#endif
