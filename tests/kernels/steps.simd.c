/* Uses the steps as error-correcting rounding does: a panel at a time, with the columns out of
 * order, and with values that have moved since their scales were fitted. */
#include "steps.h"

#include "calibrate/steps.h"

/* A prime above any row's length, so that its multiples visit every column once. */
enum { COLUMN_STRIDE = 104729 };

/* One panel of a case, and the buffers for it. */
typedef struct trial {
    const steps_case *given;
    const qd_layout *layout;
    qd_steps steps;
    qd_strip engine, packed; /* the panel's rows as the engine stored them, and as pack did */
    qd_panel panel, unpacked;
    vf *values, *rounded;
    float *expected, *decoded;
} trial;

/* With minmax, ggml's blocks of 32 and its ternary blocks take their codes from a scale that has
 * not yet been rounded to f16. Round knows only the stored scale, so it may pick the next code. */
static bool codes_come_from_unrounded_scale(const qd_layout *layout) {
    return layout->recipe.granularity == QD_PER_BLOCK && layout->recipe.method == QD_MINMAX &&
           strcmp(layout->recipe.scheme->name, "mxfp4") != 0;
}

/* The engine searches for a tensor's only scale on a histogram, even if the tensor is one row. */
static bool scales_are_given(const qd_layout *layout) {
    bool searched = layout->recipe.method == QD_MSE || layout->recipe.method == QD_ENTROPY;
    return !qd_fits_spans(layout) || (qd_has_grid(layout) && layout->units == 1 && searched);
}

/* Compares arrays of vectors in the lanes that hold a row. */
static bool same_lanes(const trial *t, const void *a, const void *b, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(vi))
        if (memcmp((const char *)a + at, (const char *)b + at, 4 * t->packed.region.rows) != 0)
            return false;
    return true;
}

static bool same_scales(const trial *t) {
    return same_lanes(t, t->panel.scales, t->unpacked.scales,
                      qd_row_groups(t->layout) * sizeof(qd_group_scale));
}

static bool fit(const trial *t) {
    const qd_layout *layout = t->layout;
    const qd_importance *importance = &t->given->importance;
    if (scales_are_given(layout)) {
        ISA(qd_load_grid)(layout, &t->engine, t->panel.scales);
        return true;
    }
    unsigned faults = 0;
    for (size_t col = 0; col < layout->cols; col += qd_span_cols(layout)) {
        qd_span span = {.values = t->values + col,
                        .cols = QD_MIN(qd_span_cols(layout), layout->cols - col),
                        .guessed = importance->guessed};
        if (importance->weights)
            span.weights = qd_weights_at(layout, importance, t->engine.first + col);
        faults |= t->steps.fit(layout, &span, t->panel.scales + col / qd_group_cols(layout));
    }
    return !(faults & QD_FATAL_FAULTS);
}

static void round_vector(const trial *t, size_t col) {
    const qd_layout *layout = t->layout;
    const qd_importance *importance = &t->given->importance;
    size_t count = QD_MIN(QD_VECTOR_COLS, layout->cols - col);
    vf values[QD_VECTOR_COLS] = {0}, weights[QD_VECTOR_COLS] = {0}, decoded[QD_VECTOR_COLS];
    vi codes[QD_VECTOR_COLS];
    for (size_t i = 0; i < count; i++) {
        values[i] = t->values[col + i];
        weights[i] = vf_set(importance->weights
                                ? *qd_weights_at(layout, importance, t->engine.first + col + i)
                                : 1);
    }
    t->steps.round_vector(layout, &t->panel.scales[col / qd_group_cols(layout)], values, weights,
                          codes, decoded);
    memcpy(t->rounded + col, decoded, count * sizeof *decoded);
    memcpy(t->panel.codes + col, codes, count * sizeof *codes);
}

static const char *round_and_pack(const trial *t) {
    const qd_layout *layout = t->layout;
    for (size_t i = 0; i < layout->cols; i++) {
        size_t col = (i + 1) * COLUMN_STRIDE % layout->cols;
        if (t->steps.round)
            t->rounded[col] = t->steps.round(layout, &t->panel.scales[col / qd_group_cols(layout)],
                                             t->values[col], &t->panel.codes[col]);
        else if (col % QD_VECTOR_COLS == 0)
            round_vector(t, col);
    }
    t->steps.pack(layout, &t->panel, &t->packed);

    t->steps.unpack(layout, &t->packed, &t->unpacked);
    if (!same_lanes(t, t->panel.codes, t->unpacked.codes, layout->cols * sizeof(vi)))
        return "unpack gives other codes than were packed";
    if (!same_scales(t))
        return "unpack gives other scales than were packed";

    size_t rows = t->packed.region.rows;
    qd_codec_of(layout)->decode(layout, &t->packed, t->decoded);
    ISA(qd_lanes_to_rows)((const vi *)t->rounded, rows, layout->cols, sizeof(float), t->expected);
    for (size_t i = 0; i < t->packed.count; i++)
        if (qd_float_bits(t->decoded[i]) != qd_float_bits(t->expected[i]))
            return "round gives other values than decode";
    return NULL;
}

/* Under an f16 scale of full precision, the two rules differ by one code at most. */
static bool codes_are_neighbours(const trial *t) {
    for (size_t col = 0; col < t->layout->cols; col++) {
        int32_t ours[LANES], theirs[LANES];
        float scales[LANES], offsets[LANES];
        const qd_group_scale *scale = &t->panel.scales[col / qd_group_cols(t->layout)];
        vi_store(ours, t->panel.codes[col]);
        vi_store(theirs, t->unpacked.codes[col]);
        vf_store(scales, vf_abs(scale->scale));
        vf_store(offsets, vf_abs(scale->offset));
        for (size_t row = 0; row < t->packed.region.rows; row++)
            if (scales[row] >= 0x1p-14f && offsets[row] < 512 * scales[row] &&
                abs((int8_t)ours[row] - (int8_t)theirs[row]) > 1)
                return false;
    }
    return true;
}

static const char *compare_with_engine(const trial *t) {
    const qd_layout *layout = t->layout;
    t->steps.unpack(layout, &t->engine, &t->unpacked);
    if (!same_scales(t))
        return "fit gives other scales than the engine";
    if (codes_come_from_unrounded_scale(layout))
        return codes_are_neighbours(t) ? NULL : "round is more than one code from the engine";
    for (size_t plane = 0; plane <= layout->recipe.scheme->two_planes; plane++)
        if (memcmp(t->packed.codes[plane], t->engine.codes[plane],
                   qd_codes_bytes(layout, &t->packed.region)) != 0)
            return "the steps give other bytes than the engine";
    return NULL;
}

/* Pushes values past the range of their scales, and some as far as a float goes. */
static void disturb(const trial *t) {
    for (size_t col = 0; col < t->layout->cols; col++)
        t->values[col] = qd_saturate(vf_mul(t->values[col], vf_set(col % 5 ? -1.7f : FLT_MAX)));
}

static const char *check_panel(trial *t, qd_region region) {
    const qd_layout *layout = t->layout;
    t->engine.region = t->packed.region = region;
    t->engine.first = t->packed.first = qd_region_first(layout, &region);
    t->engine.count = t->packed.count = region.rows * region.cols;
    for (size_t plane = 0; plane <= layout->recipe.scheme->two_planes; plane++)
        t->engine.codes[plane] =
            t->given->codes + (plane * layout->rows + region.row) * layout->row_bytes;
    const float *values = t->given->values + t->engine.first;
    ISA(qd_rows_to_lanes)(values, region.rows, region.cols, sizeof(float), (vi *)t->values);

    const char *problem = fit(t) ? round_and_pack(t) : "fit refuses what the engine took";
    problem = problem ? problem : compare_with_engine(t);
    disturb(t);
    return problem ? problem : round_and_pack(t);
}

/* The memory is filled with a pattern, so that a byte that a step leaves out shows. */
static void *allocate(size_t count, size_t size) {
    size_t bytes = qd_round_up(count * size, sizeof(vi));
    return memset(aligned_alloc(sizeof(vi), bytes), 0x55, bytes);
}

static qd_panel new_panel(const qd_layout *layout) {
    return (qd_panel){.codes = allocate(layout->cols, sizeof(vi)),
                      .scales = allocate(qd_row_groups(layout), sizeof(qd_group_scale))};
}

static const char *check(const steps_case *given) {
    const qd_layout *layout = given->layout;
    size_t count = LANES * layout->cols + QD_SLACK, plane_bytes = LANES * layout->row_bytes;
    trial t = {.given = given,
               .layout = layout,
               .steps = ISA(qd_steps_for)(layout),
               .engine = {.scales = given->grid.scales,
                          .zero_points = given->grid.zero_points,
                          .flat_codes = allocate(count, 2),
                          .spread = allocate(count, sizeof(float))},
               .panel = new_panel(layout),
               .unpacked = new_panel(layout),
               .values = allocate(layout->cols, sizeof(vf)),
               .rounded = allocate(layout->cols, sizeof(vf)),
               .expected = allocate(count, sizeof(float)),
               .decoded = allocate(count, sizeof(float))};
    t.packed = t.engine;
    t.packed.codes[0] = allocate(2, plane_bytes);
    t.packed.codes[1] = t.packed.codes[0] + plane_bytes;
    float *scales = allocate(layout->units + QD_SLACK, sizeof *scales);
    int32_t *zero_points = allocate(layout->units + QD_SLACK, sizeof *zero_points);
    if (qd_fits_spans(layout)) {
        t.packed.scales = scales;
        t.packed.zero_points = zero_points;
    }

    /* A panel has one vector of weights, so it ends where a matrix does. */
    size_t matrix_rows = given->importance.weights ? given->importance.rows : layout->rows;
    const char *problem = NULL;
    for (size_t row = 0, rows; row < layout->rows && !problem; row += rows) {
        rows = QD_MIN(LANES, matrix_rows - row % matrix_rows);
        problem = check_panel(&t, (qd_region){.row = row, .rows = rows, .cols = layout->cols});
    }
    void *buffers[] = {t.engine.flat_codes, t.engine.spread,   t.panel.codes,     t.panel.scales,
                       t.unpacked.codes,    t.unpacked.scales, t.values,          t.rounded,
                       t.expected,          t.decoded,         t.packed.codes[0], scales,
                       zero_points};
    for (size_t i = 0; i < QD_COUNT(buffers); i++)
        free(buffers[i]);
    return problem;
}

const steps_checker ISA(steps_checker) = {.check = check};
