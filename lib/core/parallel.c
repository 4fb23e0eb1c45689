#include "core/parallel.h"

#include <assert.h>
#include <omp.h>

/* Threads are given back after this many indices each: rarely enough that waiting for the last
 * one costs little, often enough that another job's turn comes soon. */
enum { BURST = 32 };

bool qd_count_progress(const qd_runner *runner, uint64_t bytes, qd_error *error) {
    return !runner->advance || runner->advance(runner->context, bytes) ||
           qd_fail(error, QD_CANCELLED, "the job was cancelled");
}

static bool run_burst(const qd_runner *runner, size_t first, size_t end, int threads, qd_step *step,
                      void *context, qd_error *error) {
    size_t failed = end;
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (threads > 1)
    for (size_t index = first; index < end; index++) {
        qd_error fault;
        if (index > __atomic_load_n(&failed, __ATOMIC_RELAXED) ||
            (qd_count_progress(runner, 0, &fault) &&
             step(context, index, (size_t)omp_get_thread_num(), &fault)))
            continue;
#pragma omp critical(qd_failure)
        if (index < failed) {
            __atomic_store_n(&failed, index, __ATOMIC_RELAXED);
            *error = fault;
        }
    }
    return failed == end;
}

bool qd_for_each(const qd_runner *runner, size_t count, qd_step *step, void *context,
                 qd_error *error) {
    assert(runner->threads >= 1);
    bool ok = true;
    for (size_t first = 0, end; ok && first < count; first = end) {
        int threads = (int)QD_MIN((size_t)runner->threads, count - first);
        if (runner->acquire)
            threads = runner->acquire(runner->context, threads);
        end = QD_MIN(first + (size_t)threads * BURST, count);
        ok = run_burst(runner, first, end, threads, step, context, error);
        if (runner->release)
            runner->release(runner->context, threads);
    }
    return ok;
}
