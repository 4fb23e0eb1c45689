/* The stage that writes a result straight from the input, for a plan that runs no model. */
#ifndef QD_PLAN_TILES_H
#define QD_PLAN_TILES_H

#include "plan/plan.h"

/* The context of both is the plan. */
qd_stage_run qd_write_by_tiles;
qd_stage_cost qd_cost_of_tiles;

#endif
