#include "engine/engine.h"

#include "core/parallel.h"

enum { CACHE_LINE = 64 };

bool qd_engine_start(qd_engine *engine, const qd_runner *runner, qd_error *error) {
    *engine = (qd_engine){.runner = runner ? *runner : (qd_runner){0}};
    engine->runner.threads = QD_MAX(engine->runner.threads, 1);
    engine->workspaces = qd_allocate((size_t)engine->runner.threads, sizeof(qd_workspace), error);
    return engine->workspaces && qd_isa_select(engine->runner.isa, &engine->isa, error);
}

void qd_engine_stop(qd_engine *engine) {
    for (int i = 0; engine->workspaces && i < engine->runner.threads; i++)
        free(engine->workspaces[i].input);
    free(engine->workspaces);
}

void qd_engine_reserve(qd_engine *engine, size_t values) {
    engine->capacity = QD_MAX(engine->capacity, values);
}

static void *take_bytes(uint8_t **next, size_t bytes) {
    *next += bytes;
    return *next - bytes;
}

static bool reserve_workspace(qd_workspace *w, size_t capacity, qd_error *error) {
    if (w->input && w->capacity >= capacity)
        return true;
    free(w->input);
    size_t n = qd_round_up(capacity, CACHE_LINE) + QD_SLACK;
    uint8_t *next = aligned_alloc(CACHE_LINE, n * (3 * 8 + 2 + 5 * 4));
    *w = (qd_workspace){.capacity = capacity};
    if (!next)
        return qd_fail_memory(error);
    w->input = take_bytes(&next, 8 * n);
    w->output = take_bytes(&next, 8 * n);
    w->spare = take_bytes(&next, 8 * n);
    w->flat_codes = take_bytes(&next, 2 * n);
    w->values = take_bytes(&next, 4 * n);
    w->decoded = take_bytes(&next, 4 * n);
    w->spread = take_bytes(&next, 4 * n);
    w->scales = take_bytes(&next, 4 * n);
    w->zero_points = take_bytes(&next, 4 * n);
    return true;
}

bool qd_advance(const qd_engine *engine, uint64_t bytes, qd_error *error) {
    return qd_count_progress(&engine->runner, bytes, error);
}

typedef struct loop {
    const qd_engine *engine;
    qd_work work;
    void *context;
} loop;

static bool work_in_workspace(void *context, size_t index, size_t thread, qd_error *error) {
    const loop *l = context;
    qd_workspace *workspace = &l->engine->workspaces[thread];
    return reserve_workspace(workspace, l->engine->capacity, error) &&
           l->work(l->context, index, workspace, error);
}

bool qd_parallel(qd_engine *engine, size_t count, qd_work work, void *context, qd_error *error) {
    return qd_for_each(&engine->runner, count, work_in_workspace, &(loop){engine, work, context},
                       error);
}
