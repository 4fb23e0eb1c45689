/* The numbers that make one model of an architecture. */
#ifndef QD_ARCH_HPARAMS_H
#define QD_ARCH_HPARAMS_H

#include "arch/model.h"
#include "arch/rope.h"

typedef struct qd_hparams {
    /* These decide which tensors there are, and their shapes. */
    uint64_t sizes[QD_SIZE_COUNT];
    unsigned features;
    bool head_width_given;

    /* These decide what is computed with them. */
    double norm_epsilon;
    double scalings[QD_SCALING_COUNT]; /* 0 where the architecture has none */
    uint64_t window;                   /* how many tokens some layer looks back at most, or 0 */
    qd_rope rope;
} qd_hparams;

/* Fills the first part from the config.json of a described model. */
bool qd_read_sizes(const qd_model *model, qd_hparams *hp, qd_error *error);
/* Then the second. It fails for a setting that these fields cannot express. */
bool qd_read_behaviour(const qd_model *model, qd_hparams *hp, qd_list *warnings, qd_error *error);

/* Fills both parts from the metadata of a described GGUF model. */
bool qd_read_gguf_hparams(const qd_model *model, qd_hparams *hp, qd_error *error);

/* Works out the sizes that follow from the others. */
static inline void qd_derive_sizes(uint64_t s[QD_SIZE_COUNT]) {
    s[QD_Q_WIDTH] = s[QD_HEADS] * s[QD_HEAD_WIDTH];
    s[QD_KV_WIDTH] = s[QD_KV_HEADS] * s[QD_HEAD_WIDTH];
}

static inline bool qd_has_tensor(const qd_hparams *hp, const qd_tensor_spec *spec) {
    return !(spec->feature & ~hp->features);
}

static inline qd_shape qd_spec_shape(const qd_hparams *hp, const qd_tensor_spec *spec) {
    return (qd_shape){spec->cols ? 2 : 1, {hp->sizes[spec->rows], hp->sizes[spec->cols]}};
}

#endif
