#ifndef QD_PLAN_PLAN_H
#define QD_PLAN_PLAN_H

#include "engine/run.h"
#include "plan/options/options.h"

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
};

/* A plan in which every tensor is copied, for an operation to change and then to place. */
qd_plan *qd_plan_start(const qd_checkpoint *checkpoint, const qd_options *options, qd_error *error);
/* If all is `ok` so far, places the tensors and returns the plan; else frees it. */
qd_plan *qd_plan_finish(qd_plan *plan, bool ok, qd_error *error);

uint64_t qd_count_values(const qd_contents *contents);

#endif
