/* What each of several recipes would do to a tensor, measured on a sample of its rows. */
#ifndef QD_MODEL_TRIAL_H
#define QD_MODEL_TRIAL_H

#include "engine/run.h"

enum { QD_MOST_CANDIDATES = 16 };

typedef struct qd_candidate {
    qd_recipe recipe;
    uint64_t bytes;
    double error; /* the weighted mean of the squared errors */
} qd_candidate;

/* Fills in each `error`, and the mean square of the values. */
bool qd_try_candidates(qd_engine *engine, const qd_tensor *tensor, const qd_importance *importance,
                       qd_candidate *candidates, size_t count, double *mean_square,
                       qd_error *error);

#endif
