/* Planning an ONNX model, whose graph says what each weight may become. Here a calibration is not
 * of the weights: it has the ranges of the graph's values, and may have the products of their
 * inputs.
 */
#ifndef QD_PLAN_ONNX_ONNX_H
#define QD_PLAN_ONNX_ONNX_H

#include "export/onnx/graph.h"
#include "plan/planner.h"

static inline qd_onnx_graph *qd_graph_of(const qd_planner *p) {
    return qd_onnx_graph_of(p->plan->contents.checkpoint);
}

/* For a weight that multiplies 8-bit inputs. If the guides show that a few channels of those are
 * far larger than the rest, it gets a smoothing, and `input` becomes a view that makes up for it.
 */
bool qd_smooth_onnx_weight(qd_planner *p, qd_onnx_weight *weight, const qd_tensor **input,
                           qd_error *error);

#endif
