#include "calibrate/steps.h"

#include "calibrate/kernels.h"

/* The span is laid out as a tensor of sixteen rows with one group each, and is fitted as the engine
 * fits any strip. That way every method serves, and gives the engine's scales. */
static unsigned fit_grid(const qd_layout *layout, const qd_span *span, qd_group_scale *scales) {
    assert(qd_fits_spans(layout) && span->cols >= 1 && span->cols <= qd_span_cols(layout));
    size_t count = LANES * span->cols;
    qd_layout rows = {.recipe = layout->recipe,
                      .numel = count,
                      .rows = LANES,
                      .cols = span->cols,
                      .units = LANES,
                      .row_units = 1,
                      .run = span->cols};
    float *values = malloc((count + QD_SLACK) * sizeof *values);
    if (!values)
        return QD_FAULT_MEMORY;
    ISA(qd_lanes_to_rows)((const vi *)span->values, LANES, span->cols, sizeof *values, values);
    memset(values + count, 0, QD_SLACK * sizeof *values);

    float each_scale[LANES + QD_SLACK] = {0};
    int32_t zero_points[LANES + QD_SLACK] = {0};
    qd_strip strip = {.region = {.rows = LANES, .cols = span->cols},
                      .count = count,
                      .scales = each_scale,
                      .zero_points = zero_points,
                      .importance = {.weights = (float *)span->weights, .rows = LANES},
                      .ahead = (uintptr_t)values};
    unsigned faults = ISA(qd_fit_strip)(&rows, &strip, values);
    free(values);
    *scales = (qd_group_scale){.scale = vf_load(each_scale), .zero_point = vi_load(zero_points)};
    return faults;
}

static void nudge_grid(const qd_layout *layout, float stretch, float shift, qd_group_scale *s) {
    const qd_scheme *scheme = layout->recipe.scheme;
    float scales[LANES + QD_SLACK] = {0};
    vf size = vf_clamp(vf_mul(vf_abs(s->scale), vf_set(stretch)), vf_set(FLT_MIN), vf_set(FLT_MAX));
    vf_store(scales, vf_with_sign(size, s->scale));
    ISA(qd_round_scales)(&layout->recipe, scales, LANES);
    s->scale = vf_load(scales);
    if (!layout->recipe.symmetric && scheme->uses & QD_USES_AFFINE)
        s->zero_point = vi_min(
            vi_max(vi_sub(s->zero_point, vi_set((int32_t)lrintf(shift))), vi_set(scheme->code_min)),
            vi_set(scheme->code_max));
}

qd_steps ISA(qd_steps_for)(const qd_layout *layout) {
    assert(qd_codec_of(layout)->steps);
    qd_steps steps = *qd_codec_of(layout)->steps;
    if (qd_has_grid(layout)) {
        steps.fit = fit_grid;
        steps.nudge = nudge_grid;
    }
    return steps;
}
