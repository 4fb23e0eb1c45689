#ifndef QD_PLAN_PLAN_H
#define QD_PLAN_PLAN_H

#include "engine/run.h"
#include "plan/options/options.h"

/* Writes the tensors. The rest of the result is written before. */
typedef bool qd_run_step(void *context, const qd_sink *, const qd_runner *, qd_error *);

struct qd_plan {
    const qd_options *options;
    const qd_target *format;
    qd_checkpoint *prepared; /* by the format, or NULL */
    qd_model model;
    qd_contents contents;
    qd_task *tasks; /* one for each of the contents' tensors */
    qd_image image;
    qd_list warnings, warning_groups;
    struct qd_fallback *fallbacks; /* one for each tensor, or NULL if none has fallen back */
    qd_calibration *from_samples;
    bool has_run;

    /* For a plan with text; `run` is NULL where the tasks are simply run by tiles. */
    qd_run_step *run;
    void *run_context;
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
/* If all is `ok` so far, places the tensors and returns the plan; else frees it. */
qd_plan *qd_plan_finish(qd_plan *plan, bool ok, qd_error *error);

uint64_t qd_count_values(const qd_contents *contents);

#endif
