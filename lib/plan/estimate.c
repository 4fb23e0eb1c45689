/* The rates are those of one core with AVX2, rounded. They serve to put work in order, and are
 * often off by a factor of two or three. */
#include "plan/estimate.h"

#include "calibrate/calibrate.h"
#include "engine/correct.h"
#include "plan/plan.h"

#define SECONDS_PER_BYTE 0.5e-9 /* read or written */
#define SECONDS_PER_TENSOR 20e-6
#define SECONDS_PER_OPERATION 1e-11
#define SCALAR_SLOWDOWN 15

enum { BYTES_PER_PLAN = 256 << 10, BYTES_PER_TENSOR = 5 << 10, BYTES_PER_TILE_VALUE = 24 };
enum { MAX_LEFT_BEHIND = 8 << 20 };

typedef struct rate {
    double per_value, per_scale;
} rate;

static const rate rates[QD_METHOD_COUNT] = {
    [QD_MINMAX] = {1e-9, 15e-9},      [QD_MOVING_AVERAGE] = {1e-9, 15e-9},
    [QD_PERCENTILE] = {6e-9, 100e-9}, [QD_SIGMA] = {1e-9, 50e-9},
    [QD_MSE] = {7e-9, 400e-9},        [QD_ENTROPY] = {3e-9, 100e-6},
};

static size_t threads_of(const qd_runner *runner) {
    return runner ? (size_t)QD_MAX(runner->threads, 1) : 1;
}

static double arithmetic_seconds(const qd_task *task) {
    const qd_layout *layout = &task->target->layout;
    rate r = rates[layout->recipe.method];
    double scales = qd_has_grid(layout) ? (double)layout->units : 0;
    if (task->copies)
        return 0;
    if (!task->products.size)
        return (double)layout->numel * r.per_value + scales * r.per_scale;
    size_t size = task->products.size;
    return SECONDS_PER_OPERATION * qd_correction_operations(layout->numel / size + size / 15, size);
}

/* What the task holds while it runs, beside the tiles. */
static uint64_t working_bytes(const qd_task *task, size_t threads) {
    const qd_layout *layout = &task->target->layout;
    size_t size = task->products.size;
    if (size)
        return 2 * sizeof(float) * size * size +
               qd_correction_bytes(layout->numel / size, size, threads);
    bool observes = !task->copies && qd_has_grid(layout) && qd_needs_histogram(&layout->recipe) &&
                    layout->recipe.granularity != QD_PER_GROUP &&
                    layout->units <= QD_MAX_HISTOGRAM_UNITS;
    return observes ? qd_observer_bytes(layout->units, qd_histogram_precision(layout->units)) : 0;
}

/* A graph is there once it is open. What other readers hold, they take as their rows are read. */
static uint64_t graph_bytes(const qd_checkpoint *checkpoint) {
    return checkpoint->onnx ? checkpoint->held_bytes : 0;
}

uint64_t qd_reading_bytes(const qd_checkpoint *checkpoint, const qd_runner *runner) {
    uint64_t held = checkpoint->held_bytes - graph_bytes(checkpoint);
    /* Any thread may load a part of it, and its heap keeps the room when that is unloaded. */
    uint64_t left_behind = QD_MIN(held / 4, MAX_LEFT_BEHIND);
    return held + threads_of(runner) * (checkpoint->reading_bytes + left_behind);
}

uint64_t qd_plan_held_bytes(const qd_plan *plan) {
    uint64_t bytes = BYTES_PER_PLAN + graph_bytes(plan->contents.checkpoint) +
                     BYTES_PER_TENSOR * plan->contents.count;
    return QD_MAX(bytes, plan->cost.tokens ? QD_TEXT_HELD_BYTES : 0);
}

qd_estimate qd_plan_estimate(const qd_plan *plan, const qd_runner *runner) {
    size_t threads = threads_of(runner);
    double arithmetic = SECONDS_PER_OPERATION * plan->cost.operations;
    uint64_t working = 0, tile_values = 0;
    for (size_t i = 0; i < plan->contents.count; i++) {
        arithmetic += arithmetic_seconds(&plan->tasks[i]);
        working = QD_MAX(working, working_bytes(&plan->tasks[i], threads));
        tile_values = QD_MAX(tile_values, qd_tile_target(plan->tasks[i].target->input));
    }
    qd_isa isa;
    qd_error unknown;
    if (qd_isa_select(runner ? runner->isa : NULL, &isa, &unknown) && isa == QD_SCALAR)
        arithmetic *= SCALAR_SLOWDOWN;
    uint64_t in_tiles = QD_MIN(qd_count_values(&plan->contents), threads * tile_values);
    uint64_t running = plan->cost.tokens ? plan->cost.memory_bytes - QD_TEXT_HELD_BYTES
                                         : working + BYTES_PER_TILE_VALUE * in_tiles;
    return (qd_estimate){.seconds = arithmetic + SECONDS_PER_TENSOR * (double)plan->contents.count +
                                    SECONDS_PER_BYTE *
                                        (double)(qd_plan_work_bytes(plan) + plan->image.bytes),
                         .memory_bytes = qd_plan_held_bytes(plan) + running +
                                         qd_reading_bytes(plan->contents.checkpoint, runner)};
}
