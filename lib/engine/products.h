/* Error-correcting rounding from XᵀX that someone else has summed, for a model that quantd does not
 * run. */
#ifndef QD_ENGINE_PRODUCTS_H
#define QD_ENGINE_PRODUCTS_H

#include "engine/run.h"

/* Runs a task that has `products`, and whose layout is one that qd_can_correct(). */
bool qd_run_by_products(qd_engine *engine, qd_task *task, const qd_sink *sink, qd_error *error);

#endif
