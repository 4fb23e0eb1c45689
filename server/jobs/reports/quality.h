/* The members of a job's JSON that only a job with `text` has. */
#ifndef JOBS_REPORTS_QUALITY_H
#define JOBS_REPORTS_QUALITY_H

#include "base/common.h"

/* `memory` is that of the whole job. */
json_t *cost_json(const qd_cost *cost, uint64_t memory);
json_t *search_json(const qd_plan *plan);
json_t *stages_json(const qd_plan *plan);
json_t *quality_json(const qd_quality *quality);

#endif
