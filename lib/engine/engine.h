/* Threads and their scratch memory. */
#ifndef QD_ENGINE_ENGINE_H
#define QD_ENGINE_ENGINE_H

#include "codecs/strip.h"

enum {
    QD_TILE_VALUES = 1 << 17,  /* what is read or written at once: it fits the L2 cache */
    QD_STRIP_VALUES = 1 << 12, /* what goes through all steps at once: it fits L1 */
};

/* One thread's buffers, each for a whole tile. Only the pages that are used cost anything. */
typedef struct qd_workspace {
    uint8_t *input, *output, *spare; /* eight bytes a value */
    uint8_t *flat_codes;
    float *values, *decoded, *spread, *scales;
    int32_t *zero_points;
    size_t capacity;
} qd_workspace;

typedef struct qd_engine {
    qd_isa isa;
    qd_runner runner;
    size_t capacity;
    qd_workspace *workspaces;
} qd_engine;

/* `runner` may be NULL. */
bool qd_engine_start(qd_engine *engine, const qd_runner *runner, qd_error *error);
void qd_engine_stop(qd_engine *engine);
/* Makes later workspaces hold tiles of this many values. */
void qd_engine_reserve(qd_engine *engine, size_t values);

typedef bool (*qd_work)(void *context, size_t index, const qd_workspace *, qd_error *);

/* Does `work` for each index below `count`. Of several failures, it reports the lowest index's. */
bool qd_parallel(qd_engine *engine, size_t count, qd_work work, void *context, qd_error *error);

/* Counts progress, and fails if the run has been cancelled. */
bool qd_advance(const qd_engine *engine, uint64_t bytes, qd_error *error);

#endif
