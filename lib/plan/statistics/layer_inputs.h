/* Hooks file the inputs of a linear layer under the name of its weight. Those are right for
 * `importance`, but as `calibration` their ranges would ruin the weights. The option `holds`
 * records that. Samples, and calibrations without it, are told by what they have counted. */
#ifndef QD_PLAN_STATISTICS_LAYER_INPUTS_H
#define QD_PLAN_STATISTICS_LAYER_INPUTS_H

#include "formats/checkpoint.h"

/* Whether the checkpoint's matrices are weights, and the calibration has seen their inputs. */
bool qd_holds_layer_inputs(const qd_calibration *calibration, const qd_checkpoint *checkpoint,
                           bool *holds, qd_list *warnings, qd_error *error);

#endif
