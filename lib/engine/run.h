/* The main pass: every tile of every tensor is loaded, fitted, encoded, measured and written. */
#ifndef QD_ENGINE_RUN_H
#define QD_ENGINE_RUN_H

#include "calibrate/observer.h"
#include "engine/tile.h"

typedef struct qd_task {
    const qd_placed *target;
    bool copies, measures, replaces_nonfinite;
    bool checks_copy;            /* a copy of plain floats fails at a NaN or an infinity */
    const qd_observer *observed; /* a calibration to take the scales from, or NULL */
    qd_grid given;               /* or the scales themselves */
    qd_importance importance;

    /* Sparse storage: the count of nonzeros before each tile, and in all. qd_count_nonzeros()
     * makes it, and the owner of the task frees it. */
    uint64_t *nonzeros_before;

    /* What the run found. */
    qd_sums sums;
    unsigned faults;
    uint64_t replaced;
} qd_task;

bool qd_run_tasks(qd_engine *engine, qd_task *tasks, size_t count, const qd_sink *sink,
                  qd_error *error);

/* Encodes a ternary tensor and writes nothing, to learn the size of its sparse form. */
bool qd_count_nonzeros(qd_engine *engine, qd_task *task, uint64_t *nonzeros, qd_error *error);

/* The bytes of progress that the task reports to the runner, in all. */
uint64_t qd_task_bytes(const qd_task *task);

#endif
