/* A calibration is a record for each tensor name: an observer, or a Gram matrix. */
#include "plan/statistics/calibration.h"

#include "calibrate/packing.h"
#include "engine/prepass.h"
#include "plan/options/policy.h"

typedef struct record {
    char *name;
    qd_observer observer; /* packed */
    qd_gram_record *gram; /* in its place, or NULL */
} record;

struct qd_calibration {
    qd_recipe settings;
    bool has_histograms;
    qd_holding holds;
    qd_list records;
    json_t *index; /* name -> place in `records` */
};

static record *record_at(const qd_calibration *calibration, size_t index) {
    return (record *)calibration->records.items + index;
}

static record *find_record(const qd_calibration *calibration, const char *name) {
    const json_t *place = json_object_get(calibration->index, name);
    return place ? record_at(calibration, (size_t)json_integer_value(place)) : NULL;
}

/* Its observer is yet to be made. */
static record *add_record(qd_calibration *calibration, const char *name, qd_error *error) {
    json_int_t place = (json_int_t)calibration->records.count;
    record *added = qd_list_extend(&calibration->records, 1, sizeof *added, error);
    if (added && (added->name = strdup(name)) &&
        !json_object_set_new(calibration->index, name, json_integer(place)))
        return added;
    qd_fail_memory(error);
    return NULL;
}

static qd_calibration *create(const qd_recipe *recipe, bool has_histograms, qd_holding holds,
                              qd_error *error) {
    qd_calibration *calibration = qd_allocate(1, sizeof *calibration, error);
    if (!calibration)
        return NULL;
    bool by_channel = recipe->granularity_chosen && recipe->granularity == QD_PER_CHANNEL;
    calibration->settings = qd_recipe_for(qd_scheme_find("int8")); /* any scheme with a grid */
    calibration->settings.granularity = by_channel ? QD_PER_CHANNEL : QD_PER_TENSOR;
    calibration->settings.granularity_chosen = true;
    calibration->settings.axis = recipe->axis;
    calibration->has_histograms = has_histograms;
    calibration->holds = holds;
    calibration->index = json_object(); /* if this fails, so does the first record */
    return calibration;
}

static bool recipe_from(const qd_options *options, qd_recipe *recipe, qd_error *error) {
    qd_list policy = {0};
    bool ok = qd_policy_init(&policy, options, error);
    if (ok)
        *recipe = qd_policy_default(&policy)->recipe;
    free(policy.items);
    return ok;
}

qd_calibration *qd_calibration_new(const qd_options *options, qd_error *error) {
    qd_recipe recipe;
    if (!recipe_from(options, &recipe, error))
        return NULL;
    if (recipe.granularity != QD_PER_GROUP)
        return create(&recipe, options->values.histogram, options->values.holds, error);
    qd_fail(error, QD_INVALID_OPTION,
            "a calibration's `granularity` is tensor or channel, not group");
    return NULL;
}

void qd_calibration_free(qd_calibration *calibration) {
    if (!calibration)
        return;
    for (size_t i = 0; i < calibration->records.count; i++) {
        free(record_at(calibration, i)->name);
        qd_observer_free(&record_at(calibration, i)->observer);
        free(record_at(calibration, i)->gram);
    }
    free(calibration->records.items);
    json_decref(calibration->index);
    free(calibration);
}

const qd_recipe *qd_calibration_settings(const qd_calibration *calibration) {
    return &calibration->settings;
}

qd_holding qd_calibration_holds(const qd_calibration *calibration) { return calibration->holds; }

static const record *record_for(const qd_calibration *calibration, const char *name, bool lone) {
    const record *found = lone && calibration->records.count == 1 ? record_at(calibration, 0)
                                                                  : find_record(calibration, name);
    return found && !found->gram ? found : NULL;
}

const qd_gram_record *qd_calibration_gram(const qd_calibration *calibration, const char *name) {
    const record *found = find_record(calibration, name);
    return found ? found->gram : NULL;
}

const qd_observer *qd_calibration_find(const qd_calibration *calibration, const char *name,
                                       bool lone) {
    const record *found = record_for(calibration, name, lone);
    return found ? &found->observer : NULL;
}

const char *qd_calibration_name_for(const qd_calibration *calibration, const char *name,
                                    bool lone) {
    const record *found = record_for(calibration, name, lone);
    return found ? found->name : NULL;
}

/* ---- Batches ---- */

static bool observe_tensor(qd_engine *engine, qd_calibration *calibration, const qd_tensor *tensor,
                           qd_error *error) {
    qd_dtype dtype = tensor->layout.code_dtype;
    if (qd_is_quantized(&tensor->layout) || qd_dtypes[dtype].kind == QD_OPAQUE)
        return qd_fail(error, QD_UNSUPPORTED_DTYPE, "a calibration takes plain numbers");
    qd_layout layout;
    qd_input input;
    if (!qd_layout_init(&layout, &calibration->settings, &tensor->layout.shape, dtype, error))
        return false;
    qd_input_init(&input, engine, tensor, &layout, false);
    if (layout.units > QD_MAX_HISTOGRAM_UNITS)
        return qd_fail(error, QD_TOO_LARGE, "a calibration holds at most %d channels, not %" PRIu64,
                       QD_MAX_HISTOGRAM_UNITS, layout.units);
    int precision =
        calibration->has_histograms ? qd_histogram_precision(layout.units) : QD_NO_HISTOGRAM;
    record *added = add_record(calibration, tensor->name, error);
    qd_observer whole = {0};
    bool ok = added && qd_prepass_observe(engine, &input, precision, true, &whole, error) &&
              qd_observer_pack(&whole, &added->observer, error);
    qd_observer_free(&whole);
    return ok;
}

static bool take_gram(qd_engine *engine, qd_calibration *calibration, const qd_checkpoint *batch,
                      const qd_tensor *tensor, qd_error *error) {
    qd_statistics given = {0};
    record *added = qd_gram_in(batch, tensor, &given, error)
                        ? add_record(calibration, tensor->name, error)
                        : NULL;
    return added && (added->gram = qd_gram_record_of(engine, &given, error));
}

/* Takes `calibration`, which is empty, or NULL after an error. */
static qd_calibration *with_batch(qd_engine *engine, qd_calibration *calibration,
                                  const qd_checkpoint *batch, qd_error *error) {
    bool ok = calibration && (batch->tensors.count ||
                              qd_fail(error, QD_EMPTY_INPUT, "the batch holds no tensors"));
    for (size_t i = 0; ok && i < batch->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(batch, i);
        if (qd_is_gram(tensor))
            ok = take_gram(engine, calibration, batch, tensor, error);
        else if (!qd_is_gram_count(batch, tensor))
            ok = observe_tensor(engine, calibration, tensor, error) ||
                 qd_blame(error, "tensor", tensor->name);
    }
    if (ok)
        return calibration;
    qd_calibration_free(calibration);
    return NULL;
}

qd_calibration *qd_calibration_of(qd_engine *engine, const qd_recipe *recipe,
                                  const qd_checkpoint *batch, qd_error *error) {
    return with_batch(engine, create(recipe, true, QD_HOLDS_EITHER, error), batch, error);
}

qd_calibration *qd_calibration_observe(const qd_calibration *model, const qd_checkpoint *batch,
                                       const qd_runner *runner, qd_error *error) {
    qd_engine engine;
    qd_calibration *calibration =
        qd_engine_start(&engine, runner, error)
            ? with_batch(&engine,
                         create(&model->settings, model->has_histograms, model->holds, error),
                         batch, error)
            : NULL;
    qd_engine_stop(&engine);
    return calibration;
}

static size_t channels_of(const record *r) { return r->gram ? r->gram->size : r->observer.units; }

static const void *bytes_of(const record *r, size_t *bytes) {
    *bytes = r->gram ? qd_gram_record_bytes(r->gram) : r->observer.bytes;
    return r->gram ? (const void *)r->gram : r->observer.block;
}

static bool merge_packed(qd_observer *packed, const qd_observer *later, qd_error *error) {
    qd_observer whole = {0}, more = {0}, merged;
    bool ok = qd_observer_unpack(packed, &whole, error) && qd_observer_unpack(later, &more, error);
    if (ok)
        qd_observer_merge(&whole, &more);
    if ((ok = ok && qd_observer_pack(&whole, &merged, error))) {
        qd_observer_free(packed);
        *packed = merged;
    }
    qd_observer_free(&whole);
    qd_observer_free(&more);
    return ok;
}

bool qd_calibration_merge(qd_calibration *calibration, const qd_calibration *later,
                          qd_error *error) {
    for (size_t i = 0; i < later->records.count; i++) {
        const record *from = record_at(later, i), *to = find_record(calibration, from->name);
        if (to && (channels_of(to) != channels_of(from) ||
                   to->observer.precision != from->observer.precision))
            return qd_fail(error, QD_DIMENSION_MISMATCH,
                           "tensor '%.200s': it has %zu channels, and its earlier batches had %zu",
                           from->name, channels_of(from), channels_of(to));
    }
    for (size_t i = 0; i < later->records.count; i++) {
        const record *from = record_at(later, i);
        record *to = find_record(calibration, from->name);
        size_t bytes;
        const void *data = bytes_of(from, &bytes);
        if (to && to->gram && from->gram)
            qd_gram_record_add(to->gram, from->gram);
        else if (!(to ? merge_packed(&to->observer, &from->observer, error)
                      : qd_calibration_restore(calibration, from->name, data, bytes, error)))
            return false;
    }
    return true;
}

bool qd_calibration_record(const qd_calibration *calibration, size_t index, const char **name,
                           const void **data, size_t *bytes) {
    if (index >= calibration->records.count)
        return false;
    const record *found = record_at(calibration, index);
    *name = found->name;
    *data = bytes_of(found, bytes);
    return true;
}

bool qd_calibration_restore(qd_calibration *calibration, const char *name, const void *data,
                            size_t bytes, qd_error *error) {
    record *added = add_record(calibration, name, error);
    if (!added)
        return false;
    bool ok = qd_is_gram_record(data, bytes)
                  ? (added->gram = qd_gram_record_restore(data, bytes, error)) != NULL
                  : qd_observer_restore(&added->observer, data, bytes, calibration->has_histograms,
                                        error);
    return ok || qd_blame(error, "tensor", name);
}

/* ---- Answers ---- */

static json_t *reals_json(const float *values, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_real(values[i]));
    return list;
}

static bool add_scales(json_t *json, qd_engine *engine, const qd_recipe *recipe,
                       const qd_observer *observer, qd_error *error) {
    qd_grid grid = {0};
    bool ok = qd_grid_init(&grid, observer->units, error) &&
              qd_fit_observed_units(engine, recipe, observer, &grid, error);
    if (ok) {
        json_t *zero_points = json_array();
        for (size_t i = 0; i < observer->units; i++)
            json_array_append_new(zero_points, json_integer(grid.zero_points[i]));
        json_t *more = json_pack("{so so}", "scales", reals_json(grid.scales, observer->units),
                                 "zero_points", zero_points);
        ok = !json_object_update_new(json, more) || qd_fail_memory(error);
    }
    qd_grid_free(&grid);
    return ok;
}

static json_t *summary_json(const record *r) {
    const qd_observer *o = &r->observer;
    uint64_t count = 0;
    float min = INFINITY, max = -INFINITY;
    for (size_t unit = 0; unit < o->units; unit++) {
        count += o->counts[unit];
        min = QD_MIN(min, o->min[unit]);
        max = QD_MAX(max, o->max[unit]);
    }
    for (size_t i = 0; r->gram && i < qd_triangle_values(r->gram->size); i++) {
        count = r->gram->tokens;
        min = QD_MIN(min, r->gram->triangle[i]);
        max = QD_MAX(max, r->gram->triangle[i]);
    }
    return json_pack("{ss sI sI sf sf}", "name", r->name, "count", (json_int_t)count, "channels",
                     (json_int_t)channels_of(r), "min", (double)min, "max", (double)max);
}

char *qd_calibration_json(const qd_calibration *calibration, const qd_options *options,
                          const qd_runner *runner, qd_error *error) {
    qd_engine engine;
    qd_recipe recipe;
    json_t *list = json_array();
    bool ok = qd_engine_start(&engine, runner, error) &&
              (!options || recipe_from(options, &recipe, error));
    if (ok && options && !(recipe.scheme->uses & QD_USES_GRID))
        ok = qd_fail(error, QD_INVALID_OPTION,
                     "`scheme` %s has no scales that a calibration could set", recipe.scheme->name);
    for (size_t i = 0; ok && i < calibration->records.count; i++) {
        const record *r = record_at(calibration, i);
        json_t *json = summary_json(r);
        ok = (!json_array_append_new(list, json) || qd_fail_memory(error)) &&
             (!options || r->gram || add_scales(json, &engine, &recipe, &r->observer, error));
    }
    char *text = ok ? json_dumps(list, JSON_COMPACT | JSON_REAL_PRECISION(9)) : NULL;
    if (ok && !text)
        qd_fail_memory(error);
    json_decref(list);
    qd_engine_stop(&engine);
    return text;
}
