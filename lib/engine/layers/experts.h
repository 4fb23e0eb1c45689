/* A block of experts. All tokens are routed first. Then one expert at a time is loaded, and takes
 * its tokens from the scratch file, so memory does not grow with the number of experts. */
#ifndef QD_ENGINE_LAYERS_EXPERTS_H
#define QD_ENGINE_LAYERS_EXPERTS_H

#include "engine/layers/pass.h"

typedef struct qd_visit {
    uint32_t token;
    float weight; /* a token's weights add up to about 1 */
} qd_visit;

/* Some of one expert's tokens, in their order. */
typedef struct qd_visits {
    const qd_visit *items;
    size_t count;
} qd_visits;

typedef struct qd_routing {
    qd_visit *visits; /* expert after expert */
    size_t starts[QD_MAX_EXPERTS + 1];
} qd_routing;

/* Routes the states at `from`, copies them to `to`, and starts what the block keeps. The caller
 * frees `visits`, after a failure too. */
bool qd_route(const qd_pass *pass, const qd_block *block, const qd_batch *batch, qd_places at,
              qd_routing *routing, qd_error *error);

/* As many as fit a batch, from the expert's visit `first` on. */
qd_visits qd_visits_of(const qd_pass *pass, const qd_routing *routing, size_t expert, size_t first);

/* Their states at `offset`, in the first rows of `room`. */
bool qd_gather_states(const qd_pass *pass, uint64_t offset, qd_visits visits, qd_matrix room,
                      qd_error *error);

/* Puts an expert's input matrices, and if asked its output matrix, in place of the last one's. */
bool qd_load_expert(qd_engine *engine, qd_block *block, size_t expert, bool with_output,
                    qd_error *error);

/* Optional. It sees what each batch of an expert has led to. */
typedef struct qd_watcher {
    bool (*see)(void *context, const qd_block *, const qd_activations *, qd_error *);
    void *context;
} qd_watcher;

/* Loads an expert, runs its tokens from the states at `from`, and adds its share to those at `to`
 * or to the output that the block keeps. */
bool qd_add_expert(const qd_pass *pass, qd_block *block, const qd_batch *batch,
                   const qd_routing *routing, size_t expert, qd_places at, qd_watcher watcher,
                   qd_error *error);

/* The whole block. The states at `spare` are overwritten if `from` is `to`. */
bool qd_run_experts(const qd_pass *pass, const qd_network *network, size_t index,
                    const qd_batch *batch, qd_places at, uint64_t spare, qd_watcher watcher,
                    qd_error *error);

static inline void qd_cover(qd_coverage *coverage, size_t tokens) {
    coverage->experts++;
    coverage->rare += tokens < QD_RARE_TOKENS;
    coverage->unreached += tokens == 0;
}

/* The room at `spare`. */
static inline uint64_t qd_spare_bytes(const qd_network *n, size_t tokens) {
    return qd_size_of(n, QD_EXPERTS) ? qd_states_bytes(tokens, qd_size_of(n, QD_WIDTH)) : 0;
}

#endif
