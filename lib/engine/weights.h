/* Reading a model's weights as the ops take them, however they are stored. */
#ifndef QD_ENGINE_WEIGHTS_H
#define QD_ENGINE_WEIGHTS_H

#include "arch/view.h"
#include "engine/rows.h"

/* Fills `rows` * `cols` values. One that has an `order` takes as much memory again meanwhile. */
bool qd_read_weight(qd_engine *engine, const qd_weight *weight, float *values, qd_error *error);

#endif
