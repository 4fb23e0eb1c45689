/* A pass divides the tiles among partitions, whose number depends only on the tensor. Each
 * partition adds up its own tiles in order, and the partitions are joined in order, so no sum
 * depends on which thread did what. */
#include "engine/prepass.h"

#include "calibrate/distribution.h"
#include "calibrate/packing.h"

enum {
    MAX_PARTITIONS = 64,
    PARTITIONS_BUDGET = 32 << 20,
    TURN_TILES = 2, /* what a partition takes at a time */
    UNITS_PER_WORK = 32,
};

typedef struct pass pass;
struct pass {
    const qd_input *input;
    void (*visit)(const pass *, size_t partition, const qd_strip *, const float *values);
    bool takes_nonfinite, with_sums;
    size_t partitions;
    void *results; /* of each partition */
    const qd_trials *trials;
    uint64_t first_tile; /* of the current round */
};

/* A partition's results must be cleared and joined. That pays only if it reads several times as
 * many bytes as they take. */
static size_t partition_count(const qd_input *input, size_t partition_bytes) {
    uint64_t worthwhile =
        QD_MIN(input->tile_count / TURN_TILES, input->layout->numel / (8 * partition_bytes));
    return QD_MAX(QD_MIN(QD_MIN(worthwhile, PARTITIONS_BUDGET / partition_bytes), MAX_PARTITIONS),
                  1);
}

static bool take_turn(void *context, size_t partition, const qd_workspace *workspace,
                      qd_error *error) {
    const pass *p = context;
    uint64_t first = p->first_tile + partition * TURN_TILES;
    for (uint64_t index = first; index < QD_MIN(first + TURN_TILES, p->input->tile_count);
         index++) {
        qd_tile tile;
        if (!qd_tile_open(&tile, p->input, index, workspace, error))
            return false;
        for (uint64_t i = 0; i < tile.strip_count; i++) {
            qd_strip strip;
            const float *values = qd_tile_strip(&tile, i, &strip);
            if (!p->takes_nonfinite &&
                !qd_values[p->input->engine->isa]->all_finite(values, strip.count))
                return qd_tile_fail(&tile, &strip, values, QD_FAULT_NONFINITE, error);
            p->visit(p, partition, &strip, values);
        }
    }
    return true;
}

static bool run_pass(qd_engine *engine, pass *p, qd_error *error) {
    for (p->first_tile = 0; p->first_tile < p->input->tile_count;
         p->first_tile += p->partitions * TURN_TILES)
        if (!qd_parallel(engine, p->partitions, take_turn, p, error))
            return false;
    return true;
}

/* ---- Values that are not finite ---- */

typedef struct value_counts {
    uint64_t nonfinite;
    float lowest, highest;
} value_counts;

static void join_counts(value_counts *total, value_counts more) {
    total->nonfinite += more.nonfinite;
    total->lowest = QD_MIN(total->lowest, more.lowest);
    total->highest = QD_MAX(total->highest, more.highest);
}

static void count_nonfinite(const pass *p, size_t partition, const qd_strip *strip,
                            const float *values) {
    value_counts found = {0, INFINITY, -INFINITY};
    for (size_t i = 0; i < strip->count; i++)
        join_counts(&found, isfinite(values[i]) ? (value_counts){0, values[i], values[i]}
                                                : (value_counts){1, INFINITY, -INFINITY});
    join_counts((value_counts *)p->results + partition, found);
}

bool qd_prepass_nonfinite(qd_engine *engine, qd_input *input, uint64_t *count, qd_error *error) {
    value_counts partitions[MAX_PARTITIONS];
    for (size_t i = 0; i < MAX_PARTITIONS; i++)
        partitions[i] = (value_counts){0, INFINITY, -INFINITY};
    pass p = {.input = input,
              .visit = count_nonfinite,
              .takes_nonfinite = true,
              .partitions = partition_count(input, sizeof(value_counts)),
              .results = partitions};
    if (!run_pass(engine, &p, error))
        return false;
    for (size_t i = 1; i < p.partitions; i++)
        join_counts(&partitions[0], partitions[i]);
    *count = partitions[0].nonfinite;
    input->replaces = *count > 0;
    input->lowest = *count < input->layout->numel ? partitions[0].lowest : 0;
    input->highest = *count < input->layout->numel ? partitions[0].highest : 0;
    return true;
}

/* ---- Observing ---- */

static void observe(const pass *p, size_t partition, const qd_strip *strip, const float *values) {
    qd_calibrators[p->input->engine->isa]->observe(p->input->layout, strip, values, p->with_sums,
                                                   (qd_observer *)p->results + partition);
}

bool qd_prepass_observe(qd_engine *engine, const qd_input *input, int precision, bool with_sums,
                        qd_observer *observer, qd_error *error) {
    size_t units = input->layout->units;
    qd_observer partitions[MAX_PARTITIONS] = {0};
    pass p = {.input = input,
              .visit = observe,
              .with_sums = with_sums,
              .results = partitions,
              .partitions = partition_count(input, qd_observer_bytes(units, precision))};
    bool ok = true;
    for (size_t i = 0; ok && i < p.partitions; i++)
        ok = qd_observer_init(&partitions[i], units, precision, error);
    ok = ok && run_pass(engine, &p, error);
    for (size_t i = 1; i < p.partitions; i++) {
        if (ok)
            qd_observer_merge(&partitions[0], &partitions[i]);
        qd_observer_free(&partitions[i]);
    }
    *observer = partitions[0];
    if (ok)
        qd_observer_end_batch(observer);
    else
        qd_observer_free(observer);
    return ok;
}

bool qd_find_peaks(qd_engine *engine, const qd_tensor *matrix, qd_granularity granularity,
                   bool replaces_nonfinite, float *peaks, qd_error *error) {
    qd_recipe recipe = qd_recipe_for(qd_scheme_find("int8"));
    recipe.granularity = granularity;
    recipe.axis = 1;
    qd_layout layout;
    qd_input input;
    qd_observer seen;
    if (!qd_layout_init(&layout, &recipe, &matrix->layout.shape, matrix->layout.code_dtype, error))
        return false;
    qd_input_init(&input, engine, matrix, &layout, false);
    if ((replaces_nonfinite && !qd_prepass_nonfinite(engine, &input, &(uint64_t){0}, error)) ||
        !qd_prepass_observe(engine, &input, QD_NO_HISTOGRAM, false, &seen, error))
        return qd_blame(error, "tensor", matrix->name);
    for (size_t unit = 0; unit < seen.units; unit++)
        peaks[unit] = fmaxf(peaks[unit], fmaxf(-seen.min[unit], seen.max[unit]));
    qd_observer_free(&seen);
    return true;
}

/* ---- Fitting ---- */

typedef struct fitting {
    const qd_calibrator *calibrator;
    const qd_recipe *recipe;
    const qd_observer *observer;
    const qd_grid *grid;
    qd_trials *trials; /* to keep each unit's, or NULL */
} fitting;

static void take_trial(const qd_grid *grid, size_t unit, const qd_trials *trials, size_t lane) {
    grid->scales[unit] = trials->scales[lane];
    grid->zero_points[unit] = trials->zero_points[lane];
}

static bool fit_units(void *context, size_t index, const qd_workspace *workspace, qd_error *error) {
    (void)workspace;
    const fitting *f = context;
    void *scratch = malloc(qd_distribution_bytes(f->observer->precision));
    if (!scratch)
        return qd_fail_memory(error);
    for (size_t unit = index * UNITS_PER_WORK;
         unit < QD_MIN((index + 1) * UNITS_PER_WORK, f->observer->units); unit++) {
        qd_trials own, *trials = f->trials ? &f->trials[unit] : &own;
        f->calibrator->fit_observed(f->recipe, f->observer, unit, scratch, trials);
        take_trial(f->grid, unit, trials, 0);
    }
    free(scratch);
    return true;
}

static bool fit_all(qd_engine *engine, fitting f, qd_error *error) {
    f.calibrator = qd_calibrators[engine->isa];
    return qd_parallel(engine, qd_ceil_div(f.observer->units, UNITS_PER_WORK), fit_units, &f,
                       error);
}

bool qd_fit_observed_units(qd_engine *engine, const qd_recipe *recipe, const qd_observer *observer,
                           const qd_grid *grid, qd_error *error) {
    fitting f = {.recipe = recipe, .observer = observer, .grid = grid};
    if (!qd_needs_histogram(recipe) || (observer->precision && observer->bins))
        return fit_all(engine, f, error);
    if (!observer->precision)
        return qd_fail(error, QD_INVALID_OPTION,
                       "method=%s needs a histogram, and the calibration has histogram=false",
                       qd_method_names[recipe->method]);
    qd_observer whole = {0};
    f.observer = &whole;
    bool ok = qd_observer_unpack(observer, &whole, error) && fit_all(engine, f, error);
    qd_observer_free(&whole);
    return ok;
}

static void try_scales(const pass *p, size_t partition, const qd_strip *strip,
                       const float *values) {
    const qd_layout *layout = p->input->layout;
    qd_calibrators[p->input->engine->isa]->try_strip(layout, strip, values, p->trials,
                                                     (qd_trial_errors *)p->results +
                                                         partition * layout->units);
}

/* The histogram gives candidate scales, and one more pass measures their real errors. The scale of
 * minmax is among them, so mse is never worse than minmax. */
static bool fit_by_trial(qd_engine *engine, const qd_input *input, const qd_observer *observer,
                         const qd_grid *grid, qd_error *error) {
    assert(observer->units > 0);
    size_t units = observer->units,
           partitions = partition_count(input, units * sizeof(qd_trial_errors));
    qd_trials *trials = qd_allocate(units, sizeof *trials, error);
    qd_trial_errors *errors = qd_allocate(partitions * units, sizeof *errors, error);
    pass p = {.input = input,
              .visit = try_scales,
              .partitions = partitions,
              .results = errors,
              .trials = trials};
    bool ok = trials && errors &&
              fit_all(engine,
                      (fitting){.recipe = &input->layout->recipe,
                                .observer = observer,
                                .grid = grid,
                                .trials = trials},
                      error) &&
              run_pass(engine, &p, error);
    for (size_t unit = 0; ok && unit < units; unit++) {
        for (size_t partition = 1; partition < partitions; partition++)
            for (size_t lane = 0; lane < QD_TRIALS; lane++)
                errors[unit].of[lane] += errors[partition * units + unit].of[lane];
        take_trial(grid, unit, &trials[unit], qd_best_trial(&errors[unit]));
    }
    free(trials);
    free(errors);
    return ok;
}

bool qd_prepass_fit(qd_engine *engine, const qd_input *input, const float *least_peaks,
                    const qd_grid *grid, qd_error *error) {
    const qd_recipe *recipe = &input->layout->recipe;
    int precision =
        qd_needs_histogram(recipe) ? qd_histogram_precision(input->layout->units) : QD_NO_HISTOGRAM;
    qd_observer observer;
    if (!qd_prepass_observe(engine, input, precision, qd_needs_sums(recipe), &observer, error))
        return false;
    for (size_t unit = 0; least_peaks && unit < observer.units; unit++)
        qd_observer_extend(&observer, unit, 0, least_peaks[unit]);
    bool ok = recipe->method == QD_MSE
                  ? fit_by_trial(engine, input, &observer, grid, error)
                  : qd_fit_observed_units(engine, recipe, &observer, grid, error);
    qd_observer_free(&observer);
    return ok;
}
