/* Error-correcting rounding from XᵀX that someone else has summed, for a model that quantd does not
 * run. */
#ifndef QD_ENGINE_GRAM_H
#define QD_ENGINE_GRAM_H

#include "engine/run.h"

/* Runs a task whose statistics have a Gram matrix, and whose layout is one that qd_can_correct().
 */
bool qd_run_by_gram(qd_engine *engine, qd_task *task, const qd_sink *sink, qd_error *error);

#endif
