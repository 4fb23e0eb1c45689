/* One scale serves all channels of a product's input, and in a transformer a few are hundreds of
 * times the rest. As in SmoothQuant, those are divided by a factor, and their weights multiplied.
 * The factor is the root of how far a channel's peak lies above the median peak. */
#include "export/onnx/nodes.h"
#include "plan/onnx/onnx.h"
#include "tensor/scaled.h"

/* Below this the gain is not worth a multiplication at every call. */
#define MIN_LARGEST_FACTOR 1.5f
/* Where most channels are all but dead, the median says little. */
#define MAX_FACTOR 32.0f

static int by_size(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

/* Turns peaks into factors, and returns the largest. `spare` is as long as they are. */
static float make_factors(float *peaks, size_t count, float *spare) {
    qsort(memcpy(spare, peaks, count * sizeof *peaks), count, sizeof *peaks, by_size);
    float median = spare[count / 2], largest = 1;
    for (size_t i = 0; i < count; i++) {
        peaks[i] = median > 0 ? fminf(sqrtf(fmaxf(peaks[i] / median, 1)), MAX_FACTOR) : 1;
        largest = fmaxf(largest, peaks[i]);
    }
    return largest;
}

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
    qd_onnx_smoothing *made = qd_onnx_allocate(&g->onnx, sizeof *made + 2 * count * sizeof(float));
    if (!made) {
        *error = g->onnx.fault;
        return false;
    }
    qd_statistics seen = {0};
    bool ok = qd_load_peaks(qd_calibration_loader(p->calibration), name, count, &seen, error) &&
              (seen.peaks || qd_load_peaks(p->importance, name, count, &seen, error));
    if (seen.peaks)
        memcpy(made->factors, seen.peaks, count * sizeof *seen.peaks);
    qd_statistics_free(&seen);
    if (!ok)
        return false;
    if (make_factors(made->factors, count, made->factors + count) >= MIN_LARGEST_FACTOR) {
        made->name = qd_onnx_new_name(g, name, "smoothed");
        made->count = count;
        weight->smoothing = made;
    }
    return !json_object_set_new_nocheck(g->smoothed, name, json_integer(weight - g->weights)) ||
           qd_fail_memory(error);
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
    qd_shelf *shelf = smoothed ? qd_shelf_new(&p->plan->arena, error) : NULL;
    if (!shelf || !qd_scale_tensor(shelf, QD_MULTIPLY_ROWS, factors, QD_F32, smoothed, error))
        return false;
    smoothed->is_transposed = given->is_transposed;
    *input = smoothed;
    return true;
}
