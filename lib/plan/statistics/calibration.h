/* A calibration, as plans use it. */
#ifndef QD_PLAN_STATISTICS_CALIBRATION_H
#define QD_PLAN_STATISTICS_CALIBRATION_H

#include "plan/options/values.h"
#include "plan/statistics/gram.h"

/* One batch, observed per channel if the recipe chose that, and else per tensor. */
qd_calibration *qd_calibration_of(qd_engine *engine, const qd_recipe *recipe,
                                  const qd_checkpoint *batch, qd_error *error);

/* Only the granularity and the axis mean anything. */
const qd_recipe *qd_calibration_settings(const qd_calibration *calibration);
/* QD_HOLDS_EITHER if it was started without `holds`. */
qd_holding qd_calibration_holds(const qd_calibration *calibration);

/* A lone tensor goes with a lone observer, whatever their names. NULL if there is none. */
const qd_observer *qd_calibration_find(const qd_calibration *calibration, const char *name,
                                       bool lone);
/* The name under which that observer was filed, or NULL. */
const char *qd_calibration_name_for(const qd_calibration *calibration, const char *name, bool lone);
/* The name has one of qd_gram_suffixes. NULL if there is none. */
const qd_gram_record *qd_calibration_gram(const qd_calibration *calibration, const char *name);

#endif
