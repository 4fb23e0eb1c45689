/* The fixed scales of a static model's values, and what they ask of the weights' scales. */
#include "engine/prepass.h"
#include "plan/onnx/onnx.h"
#include "plan/statistics/calibration.h"
#include "tensor/lazy.h"

/* A bias is stored as an int32, in steps of the product of both scales. This leaves half of that
 * range for the sum. A weight's scale is at least its peak over its count of steps. */
#define MAX_BIAS_STEPS 0x1p30f
#define MAX_WEIGHT_STEPS 255

/* `whole` gets the extremes of all channels together. */
static bool join_channels(const qd_observer *seen, const qd_onnx_smoothing *smoothing,
                          qd_observer *whole, qd_error *error) {
    if (!qd_observer_init(whole, 1, QD_NO_HISTOGRAM, error))
        return false;
    whole->counts[0] = 1;
    for (size_t i = 0; i < seen->units; i++) {
        float factor = smoothing ? smoothing->factors[i] : 1;
        qd_observer_extend(whole, 0, seen->min[i] / factor, seen->max[i] / factor);
    }
    return true;
}

static bool fit_activation(void *context, const char *name, const qd_onnx_smoothing *smoothing,
                           qd_onnx_activation *activation, qd_error *error) {
    qd_planner *p = context;
    const qd_observer *seen = qd_calibration_find(p->calibration, name, false);
    if (!seen)
        return true;
    qd_recipe recipe = qd_policy_default(&p->policy)->recipe;
    recipe.scheme = qd_scheme_find("uint8");
    recipe.symmetric = false;
    if (seen->units > 1 && recipe.method != QD_MINMAX)
        return qd_fail(error, QD_INVALID_OPTION,
                       "method=%s needs a stored `calibration` with granularity=tensor",
                       qd_method_names[recipe.method]);
    qd_observer whole = {0};
    qd_grid grid = {0};
    bool ok = qd_grid_init(&grid, 1, error) &&
              (seen->units == 1 || join_channels(seen, smoothing, &whole, error)) &&
              qd_fit_observed_units(&p->engine, &recipe, whole.units ? &whole : seen, &grid, error);
    if (ok) {
        activation->scale = grid.scales[0];
        activation->zero_point = grid.zero_points[0];
    }
    qd_grid_free(&grid);
    qd_observer_free(&whole);
    return ok;
}

/* A channel that training has all but switched off has a tiny scale, and its bias would overflow.
 */
static bool make_room_for_bias(qd_planner *p, qd_task *task, const qd_onnx_weight *weight,
                               const Qd__Node *node, qd_error *error) {
    const qd_onnx_graph *g = qd_graph_of(p);
    char **name = qd_onnx_bias_of(g, weight, node);
    if (!name)
        return true;
    const qd_tensor *bias = qd_onnx_weight_named(g, *name)->stored;
    uint64_t units = task->target->layout.units, count = bias->layout.numel;
    if (!task->least_peaks && !(task->least_peaks = qd_arena_own(
                                    &p->plan->arena, calloc(units, sizeof(float)), free, error)))
        return false;
    float step = qd_onnx_activation_named(g, qd_onnx_input_of(weight, node))->scale,
          *values = qd_allocate(count, sizeof *values, error);
    bool ok = values && qd_read_floats(bias, 0, count, values, error);
    for (size_t i = 0; ok && i < count; i++) {
        float peak = fabsf(values[i]) / (step * (MAX_BIAS_STEPS / MAX_WEIGHT_STEPS));
        task->least_peaks[i % units] = fmaxf(task->least_peaks[i % units], peak);
        ok = isfinite(peak) || qd_fail(error, QD_OUT_OF_RANGE,
                                       "tensor '%.200s': a bias of %g is too large for its layer",
                                       bias->name, (double)values[i]);
    }
    free(values);
    return ok;
}

bool qd_finish_onnx(qd_planner *p, qd_error *error) {
    qd_onnx_graph *g = qd_graph_of(p);
    if (!p->calibration)
        return true;
    bool ok = qd_onnx_choose_activations(g, fit_activation, p, error);
    for (size_t i = 0; ok && i < p->plan->contents.count; i++) {
        qd_task *task = &p->plan->tasks[i];
        const qd_onnx_weight *w = qd_onnx_weight_for(g, task->target->input);
        for (size_t k = 0; ok && w->form == QD_ONNX_STATIC && k < w->nodes.count; k++)
            ok = make_room_for_bias(p, task, w, qd_onnx_user(w, k), error);
    }
    return ok && (g->rounded.count || p->has_gram ||
                  qd_fail(error, QD_INVALID_OPTION,
                          "nothing in the `calibration` serves this model and scheme; gather it "
                          "from this ONNX file, as the Python client's calibrate_onnx() does"));
}
