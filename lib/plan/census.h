/* What mixes and `auto` need to know of a whole model: each tensor's usage, and how many there are
 * of each role. */
#ifndef QD_PLAN_CENSUS_H
#define QD_PLAN_CENSUS_H

#include "arch/model.h"

enum { QD_CENSUS_LAYERS = 1024 };

typedef struct qd_census {
    const qd_model *model;
    const qd_placed *placed; /* the plan's, whose inputs may be decoded views of the model's */
    qd_usage *of; /* each matrix's; embeddings that are tied to the output layer count as that */
    uint64_t counts[QD_ROLE_COUNT], layers;
    uint64_t rows[QD_ROLE_COUNT];                 /* of a matrix of each role */
    uint64_t values_before[QD_CENSUS_LAYERS + 1]; /* the layers below each that have values */
    uint64_t experts, fused_cols;
} qd_census;

/* The model must outlive it. */
qd_census *qd_census_new(const qd_model *model, const qd_placed *placed, qd_error *error);
void qd_census_free(qd_census *census);

static inline const qd_tensor *qd_census_tensor(const qd_census *census, size_t index) {
    return census->placed[index].input;
}

/* What the norm before a tensor says of the mean square of each column's input. Leaves `*squares`
 * NULL if there is no such norm; else the caller frees it. */
bool qd_input_squares(const qd_census *census, size_t index, float **squares, qd_error *error);

#endif
