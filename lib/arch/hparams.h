/* The numbers that make one model of an architecture. */
#ifndef QD_ARCH_HPARAMS_H
#define QD_ARCH_HPARAMS_H

#include "arch/model.h"
#include "arch/rope.h"

enum { QD_MAX_EXPERTS = 512, QD_MAX_LAYERS = 512 }; /* llama.cpp's limits */

typedef struct qd_hparams {
    /* These decide which tensors there are, and their shapes. */
    uint64_t sizes[QD_SIZE_COUNT];
    unsigned features, layer_features[QD_MAX_LAYERS];
    bool head_width_given;

    /* These decide what is computed with them. */
    double norm_epsilon;
    double scalings[QD_SCALING_COUNT]; /* 0 where the architecture has none */
    uint64_t window;                   /* how many tokens some layer looks back at most, or 0 */
    qd_rope rope;
    double local_theta;          /* the base of the plain RoPE in layers with a window, or 0 */
    double score_cap, logit_cap; /* x becomes cap * tanh(x / cap); or 0 */
    double query_growth; /* past the original context, queries grow by this times a logarithm */
} qd_hparams;

/* Fills the first part from the config.json of a described model. */
bool qd_read_sizes(const qd_model *model, qd_hparams *hp, qd_error *error);
/* Then the second. It fails for a setting that these fields cannot express. */
bool qd_read_behaviour(const qd_model *model, qd_hparams *hp, qd_list *warnings, qd_error *error);

/* Fills both parts from the metadata of a described GGUF model. */
bool qd_read_gguf_hparams(const qd_model *model, qd_hparams *hp, qd_error *error);

/* ---- sizes.c ---- */

/* Works out the sizes that follow from the others. */
void qd_derive_sizes(uint64_t s[QD_SIZE_COUNT]);
/* That too, and the features that follow from the sizes. It returns what is wrong with the sizes,
 * or NULL. */
const char *qd_settle_sizes(const qd_arch *arch, qd_hparams *hp);
void qd_layer_sizes(const qd_hparams *hp, uint64_t layer, uint64_t s[QD_SIZE_COUNT]);
/* Makes them those of the same model in another format, which has these features. */
void qd_set_format(qd_hparams *hp, unsigned features);
qd_shape qd_spec_shape(const qd_hparams *hp, const qd_tensor_spec *spec, uint64_t layer);

static inline bool qd_is_every(uint64_t period, uint64_t layer) {
    return period && (layer + 1) % period == 0;
}

static inline unsigned qd_features_at(const qd_hparams *hp, uint64_t layer) {
    return hp->features | hp->layer_features[layer];
}

/* `spec` may be NULL. */
static inline bool qd_has_tensor(const qd_hparams *hp, const qd_tensor_spec *spec, uint64_t layer) {
    unsigned features = qd_features_at(hp, layer);
    return spec && !(spec->feature & ~features) && !(spec->unless & features);
}

/* The features of a layer whose experts are apart. */
static inline unsigned qd_apart_features(const qd_arch *arch) {
    return QD_EXPERTS_APART |
           (qd_spec_for(arch, QD_EXPERT_GATE, false)->apart_name ? 0u : QD_JOINED_EXPERTS);
}

/* Whether a folder has a tensor of this kind for each expert. */
static inline bool qd_is_apart(const qd_hparams *hp, const qd_tensor_spec *spec, uint64_t layer) {
    return spec->apart_name && qd_features_at(hp, layer) & QD_EXPERTS_APART;
}

#endif
