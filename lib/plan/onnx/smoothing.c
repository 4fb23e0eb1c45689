/* SmoothQuant for a graph, where one scale serves all channels of a product's input. */
#include "export/onnx/nodes.h"
#include "plan/onnx/onnx.h"
#include "plan/statistics/smoothquant.h"
#include "tensor/scaled.h"

/* Below this the gain is not worth a multiplication at every call. */
#define MIN_LARGEST_FACTOR 1.5f

/* A factor is the root of how far a channel's peak lies above the median peak. Where most channels
 * are all but dead, the median says little, so there is a bound. */
static const qd_smoothing_rule rule = {.input_power = 0.5, .typical = QD_MEDIAN, .most = 5};

/* Weights with one input share its smoothing. */
static bool find_smoothing(const qd_planner *p, qd_onnx_weight *weight, size_t count,
                           qd_error *error) {
    qd_onnx_graph *g = qd_graph_of(p);
    const char *name = qd_onnx_user(weight, 0)->input[0];
    const json_t *place = json_object_get(g->smoothed, name);
    if (place) {
        qd_onnx_smoothing *shared = g->weights[json_integer_value(place)].smoothing;
        weight->smoothing = shared && shared->count == count ? shared : NULL;
        return true;
    }
    qd_onnx_smoothing *made = qd_onnx_allocate(&g->onnx, sizeof *made + count * sizeof(float));
    if (!made) {
        *error = g->onnx.fault;
        return false;
    }
    qd_statistics seen = {0};
    bool ok = qd_load_peaks(qd_calibration_loader(p->calibration), name, count, &seen, error) &&
              (seen.peaks || qd_load_peaks(p->importance, name, count, &seen, error)) &&
              (!seen.peaks || qd_smoothing_factors(&rule, &seen, NULL, made->factors, error));
    float largest = 1;
    for (size_t i = 0; ok && seen.peaks && i < count; i++)
        largest = fmaxf(largest, made->factors[i]);
    qd_statistics_free(&seen);
    if (largest >= MIN_LARGEST_FACTOR) {
        made->name = qd_onnx_new_name(g, name, "smoothed");
        made->count = count;
        weight->smoothing = made;
    }
    return ok &&
           (!json_object_set_new_nocheck(g->smoothed, name, json_integer(weight - g->weights)) ||
            qd_fail_memory(error));
}

bool qd_smooth_onnx_weight(qd_planner *p, qd_onnx_weight *weight, const qd_tensor **input,
                           qd_error *error) {
    const qd_tensor *given = *input;
    if (weight->nodes.count != 1 || weight->is_used_inside ||
        !(p->calibration || p->importance.kind))
        return true;
    if (!find_smoothing(p, weight, given->layout.rows, error))
        return false;
    if (!weight->smoothing)
        return true;
    const float *factors = weight->smoothing->factors;
    qd_tensor *smoothed = qd_arena_copy(&p->plan->arena, given, sizeof *given, error);
    qd_tensor_cache *cache = smoothed ? qd_tensor_cache_new(&p->plan->arena, error) : NULL;
    if (!cache || !qd_scale_tensor(cache, QD_MULTIPLY_ROWS, factors, QD_F32, smoothed, error))
        return false;
    smoothed->is_transposed = given->is_transposed;
    *input = smoothed;
    return true;
}
