#include "plan/numbers.h"

#include "arch/guess/guess.h"
#include "arch/guess/loading.h"
#include "engine/prepass.h"
#include "engine/scales.h"

#define LARGEST_FP8 448.0f
#define LARGEST_FP4 6.0f
#define LEAST_PEAK 1e-30f

static float fp8_scale(float peak) { return peak > 0 ? fmaxf(peak, LEAST_PEAK) / LARGEST_FP8 : 1; }

/* It takes the scale of the group with the peak to the largest E4M3. */
static float global_scale(float peak) {
    return peak > 0 ? LARGEST_FP8 * LARGEST_FP4 / fmaxf(peak, LEAST_PEAK) : 1;
}

static bool needs_own_peak(const qd_task *task) {
    const qd_recipe *recipe = &task->target->layout.recipe;
    return !task->copies &&
           (recipe->scale_dtype == QD_F8_E4M3 || recipe->inputs == QD_FP8_STATIC_INPUTS);
}

static bool settle(qd_placed *placed, const qd_task *task, float weights, float inputs,
                   const qd_sink *sink, qd_error *error) {
    qd_recipe *recipe = &placed->layout.recipe;
    recipe->global_scale = global_scale(weights);
    if (recipe->inputs == QD_FP8_STATIC_INPUTS)
        task->given.scales[0] = fp8_scale(weights);
    return qd_write_number(placed, QD_GLOBAL_SCALE, recipe->global_scale, sink, error) &&
           qd_write_number(placed, QD_INPUT_SCALE,
                           (recipe->inputs == QD_NVFP4_INPUTS ? global_scale : fp8_scale)(inputs),
                           sink, error) &&
           qd_write_number(placed, QD_CACHE_SCALE, fp8_scale(task->statistics->cache_peak), sink,
                           error);
}

/* Where a matrix's peak of inputs is gathered. Some of vLLM's kernels round the inputs once for all
 * experts of a layer, so those have two places: one before their gates, and one after. */
static size_t pool_of(const qd_checkpoint *checkpoint, size_t index) {
    const qd_tensor *tensor = qd_tensor_at(checkpoint, index);
    bool is_down = qd_matches("*.@(down_proj|w2).weight", tensor->name);
    return qd_is_expert(tensor) ? 2 * qd_first_expert(checkpoint, tensor) + is_down
                                : 2 * qd_fused_with(checkpoint, tensor).of[0];
}

bool qd_write_global_scales(qd_engine *engine, const qd_checkpoint *checkpoint, qd_placed *placed,
                            const qd_task *tasks, const qd_sink *sink, qd_error *error) {
    size_t count = checkpoint->tensors.count;
    float *peaks = qd_allocate(3 * count, sizeof *peaks, error),
          *pools = peaks ? peaks + count : NULL;
    bool ok = peaks != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        ok = !needs_own_peak(&tasks[i]) ||
             qd_find_peaks(engine, placed[i].input, QD_PER_TENSOR, tasks[i].replaces_nonfinite,
                           &peaks[i], error);
        float *pool = qd_needs_peaks(&tasks[i]) ? &pools[pool_of(checkpoint, i)] : NULL;
        if (pool)
            *pool = fmaxf(*pool, qd_input_peak(tasks[i].statistics));
    }
    for (size_t i = 0; ok && i < count; i++) {
        if (!needs_own_peak(&tasks[i]) && !qd_needs_peaks(&tasks[i]))
            continue;
        qd_fused fused = qd_fused_with(checkpoint, qd_tensor_at(checkpoint, i));
        float weights = 0;
        for (size_t k = 0; k < fused.count; k++)
            weights = fmaxf(weights, peaks[fused.of[k]]);
        ok = settle(&placed[i], &tasks[i], weights, pools[pool_of(checkpoint, i)], sink, error);
    }
    free(peaks);
    return ok;
}
