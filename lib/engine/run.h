/* The main pass: every tile of every tensor is loaded, fitted, encoded, measured and written. */
#ifndef QD_ENGINE_RUN_H
#define QD_ENGINE_RUN_H

#include "calibrate/observer.h"
#include "engine/statistics.h"
#include "engine/tile.h"

/* What a task makes of its statistics. */
typedef enum qd_statistics_use {
    QD_UNWEIGHTED,
    QD_WEIGHTED, /* the squares, if there are any, weigh each column's error as scales are searched
                  */
    QD_BY_GRAM,  /* it is for qd_run_by_gram() */
} qd_statistics_use;

/* What a copy of plain floats does at a value that is not finite. */
typedef enum qd_copy_check {
    QD_UNCHECKED_COPY,
    QD_REFUSE_NONFINITE_COPY,
    QD_COUNT_NONFINITE_COPY, /* but for minus infinity, which masks hold */
} qd_copy_check;

typedef struct qd_task {
    const qd_placed *target;
    bool copies, measures, replaces_nonfinite;
    qd_copy_check copy_check;
    const qd_observer *observed;     /* a calibration to take the scales from, or NULL */
    qd_grid given;                   /* or the scales themselves */
    float *least_peaks;              /* or NULL; see qd_prepass_fit() */
    const qd_statistics *statistics; /* an unweighted task needs none */
    qd_statistics_use use;

    /* Sparse storage: the count of nonzeros before each tile, and in all. qd_count_nonzeros()
     * makes it, and the owner of the task frees it. */
    uint64_t *nonzeros_before;

    /* What the run found. */
    qd_sums sums;
    unsigned faults;
    uint64_t replaced;    /* values that were not finite; in a copy, they stay */
    qd_coverage coverage; /* of a stack of experts that text was run through */
} qd_task;

bool qd_run_tasks(qd_engine *engine, qd_task *tasks, size_t count, const qd_sink *sink,
                  qd_error *error);

/* Finds and writes the scales of all units of a layout with a grid, and no codes. The caller frees
 * the grid, after a failure too. */
bool qd_settle_scales(qd_engine *engine, qd_task *task, const qd_sink *sink, qd_grid *grid,
                      qd_error *error);

/* Encodes a ternary tensor and writes nothing, to learn the size of its sparse form. */
bool qd_count_nonzeros(qd_engine *engine, qd_task *task, uint64_t *nonzeros, qd_error *error);

/* The bytes of progress that the task reports to the runner, in all. */
uint64_t qd_task_bytes(const qd_task *task);

#endif
