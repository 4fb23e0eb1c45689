#include "jobs/batch.h"

#include "jobs/inputs.h"
#include "jobs/threads.h"

/* The granularity and the axis that the order gives, or else those of `fixed`; as JSON. */
static char *settings_of(const order *self, const char *fixed, qd_error *error) {
    char *text = qd_options_json(self->options, error);
    json_t *given = text ? json_loads(text, 0, NULL) : NULL, *settings = json_loads(fixed, 0, NULL);
    if (json_object_get(given, "axis"))
        json_object_set_new(settings, "granularity", json_string("channel"));
    json_object_update_existing(settings, given);
    json_decref(given);
    free(text);
    if (!is(json_string_value(json_object_get(settings, "granularity")), "channel"))
        json_object_del(settings, "axis");
    return allocated(json_to_text(settings), error);
}

bool batch_start(const order *self, stored_calibration *stored, qd_error *error) {
    *stored = (stored_calibration){.created = 0};
    memcpy(stored->owner, self->owner, sizeof stored->owner);
    char *settings = settings_of(self, "{\"granularity\": \"tensor\", \"axis\": 0}", error);
    snprintf(stored->settings, sizeof stored->settings, "%s", settings ? settings : "");
    free(settings);
    return *stored->settings && order_check_options(self, error) && make_id(stored->id, error);
}

static bool check_settings(const order *self, const stored_calibration *stored, qd_error *error) {
    char *settings = settings_of(self, stored->settings, error);
    bool ok = settings && (is(settings, stored->settings) ||
                           qd_fail(error, QD_INVALID_OPTION,
                                   "`granularity` and `axis` were fixed at the start, as %s",
                                   stored->settings));
    free(settings);
    return ok;
}

static bool still_wanted(void *context, uint64_t bytes) {
    (void)bytes;
    const progress *watch = context;
    return watch->report(watch);
}

static qd_calibration *observe(order *self, const stored_calibration *stored, progress *watch,
                               qd_error *error) {
    file_set *files = &self->uploads[INPUT];
    if (!check_settings(self, stored, error) || !order_check(self, error) ||
        !order_open_references(self, watch, error))
        return NULL;
    sharer share = {still_wanted, .context = watch};
    qd_runner runner = threads_join(&share);
    qd_calibration *empty = calibration_empty(stored, error);
    inputs input = {0};
    qd_calibration *batch = empty && inputs_open(&input, files, self->options, &runner, error)
                                ? qd_calibration_observe(empty, input.checkpoint, &runner, error)
                                : NULL;
    threads_leave();
    inputs_close(&input);
    qd_calibration_free(empty);
    if (files_unchanged(files, error))
        return batch;
    qd_calibration_free(batch);
    return NULL;
}

char *batch_add(order *self, stored_calibration *stored, progress *watch, qd_error *error) {
    bool needs_batch =
        stored->created || self->uploads[INPUT].count || order_reference(self, INPUT);
    qd_calibration *batch = needs_batch ? observe(self, stored, watch, error) : NULL;
    qd_calibration *totals = batch || !needs_batch ? calibration_add(stored, batch, error) : NULL;
    char *tensors = totals ? qd_calibration_json(totals, NULL, NULL, error) : NULL;
    qd_calibration_free(totals);
    qd_calibration_free(batch);
    return tensors;
}

char *batch_fit(const order *self, const stored_calibration *stored, progress *watch,
                qd_error *error) {
    qd_calibration *calibration = calibration_load(stored, error);
    sharer share = {still_wanted, .context = watch};
    qd_runner runner = threads_join(&share);
    char *tensors =
        calibration ? qd_calibration_json(calibration, self->options, &runner, error) : NULL;
    threads_leave();
    qd_calibration_free(calibration);
    return tensors;
}
