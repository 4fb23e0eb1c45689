#ifndef QD_PLAN_PLAN_H
#define QD_PLAN_PLAN_H

#include "engine/run.h"
#include "plan/options/options.h"
#include "plan/stages.h"

struct qd_plan {
    const qd_options *options;
    const qd_target *format;
    qd_checkpoint *prepared; /* by the format, or NULL */
    qd_model model;
    qd_contents contents;
    qd_task *tasks;            /* one for each of the contents' tensors */
    qd_statistics *statistics; /* likewise; each task points to its own */
    qd_image image;
    qd_list warnings, warning_groups;
    struct qd_fallback *fallbacks; /* one for each tensor, or NULL if none has fallen back */
    qd_calibration *from_samples;
    qd_stages stages;
    bool is_placed, has_run;

    /* For a plan with text. */
    uint64_t max_memory; /* or 0 */
    qd_cost cost;
    qd_quality quality;
    qd_arena arena;
};

/* A plan in which every tensor is copied, for an operation to change and then to place. */
qd_plan *qd_plan_start(const qd_checkpoint *checkpoint, const qd_options *options, qd_error *error);
/* The same in two steps, for a result that is not the input's tensors in the request's format. */
qd_plan *qd_plan_new(const qd_target *format, const qd_options *options, qd_error *error);
bool qd_plan_list_tensors(qd_plan *plan, const qd_checkpoint *checkpoint, qd_error *error);
/* Has the checkpoint freed with the plan, and returns it; or frees it at once, and fails. */
qd_checkpoint *qd_plan_own(qd_plan *plan, qd_checkpoint *checkpoint, qd_error *error);
/* If all is `ok` so far, prepares the plan as far as the controls say, and returns it; else frees
 * it. The runner may be NULL. */
qd_plan *qd_plan_finish(qd_plan *plan, bool ok, const qd_runner *runner, qd_error *error);

static inline uint64_t qd_count_values(const qd_contents *contents) {
    uint64_t numel = 0;
    for (size_t i = 0; i < contents->count; i++)
        numel += contents->tensors[i].layout.numel;
    return numel;
}

/* Of those, the ones whose layout is a quantized one so far. */
static inline uint64_t qd_count_quantized(const qd_contents *contents) {
    uint64_t numel = 0;
    for (const qd_placed *t = contents->tensors; t < contents->tensors + contents->count; t++)
        numel += qd_is_quantized(&t->layout) ? t->layout.numel : 0;
    return numel;
}

#endif
