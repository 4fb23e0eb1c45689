/* The library's one OpenMP loop. */
#ifndef QD_CORE_PARALLEL_H
#define QD_CORE_PARALLEL_H

#include "core/base.h"

/* `thread` is below the runner's count of threads, and no two calls have the same one at once. */
typedef bool qd_step(void *context, size_t index, size_t thread, qd_error *error);

/* Takes `step` for each index below `count`, until the run is cancelled. Of several failures, it
 * reports the lowest index's. The runner must have at least one thread. */
bool qd_for_each(const qd_runner *runner, size_t count, qd_step *step, void *context,
                 qd_error *error);

/* Counts progress, and fails if the run has been cancelled. */
bool qd_count_progress(const qd_runner *runner, uint64_t bytes, qd_error *error);

#endif
