#include "engine/engine.h"

#include <omp.h>

/* Threads are given back after this many indices each: rarely enough that waiting for the last
 * one costs little, often enough that another job's turn comes within milliseconds. */
enum { BURST = 32, CACHE_LINE = 64 };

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
    return !engine->runner.advance || engine->runner.advance(engine->runner.context, bytes) ||
           qd_fail(error, QD_CANCELLED, "the job was cancelled");
}

static bool run_burst(qd_engine *engine, size_t first, size_t end, int threads, qd_work work,
                      void *context, qd_error *error) {
    size_t failed = end;
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (threads > 1)
    for (size_t index = first; index < end; index++) {
        qd_workspace *workspace = &engine->workspaces[omp_get_thread_num()];
        qd_error fault;
        if (index > __atomic_load_n(&failed, __ATOMIC_RELAXED) ||
            (qd_advance(engine, 0, &fault) &&
             reserve_workspace(workspace, engine->capacity, &fault) &&
             work(context, index, workspace, &fault)))
            continue;
#pragma omp critical(qd_failure)
        if (index < failed) {
            __atomic_store_n(&failed, index, __ATOMIC_RELAXED);
            *error = fault;
        }
    }
    return failed == end;
}

bool qd_parallel(qd_engine *engine, size_t count, qd_work work, void *context, qd_error *error) {
    const qd_runner *runner = &engine->runner;
    bool ok = true;
    for (size_t first = 0, end; ok && first < count; first = end) {
        int threads = (int)QD_MIN((size_t)runner->threads, count - first);
        if (runner->acquire)
            threads = runner->acquire(runner->context, threads);
        end = QD_MIN(first + (size_t)threads * BURST, count);
        ok = run_burst(engine, first, end, threads, work, context, error);
        if (runner->release)
            runner->release(runner->context, threads);
    }
    return ok;
}
