#include "jobs/work/batch.h"

#include "base/holds.h"
#include "base/values.h"
#include "database/database.h"
#include "jobs/limits/quotas.h"
#include "jobs/limits/threads.h"
#include "jobs/queue/idempotency.h"
#include "jobs/work/inputs.h"

enum { ROW_BYTES = 256, SHORT_BYTES = 1 << 20 };
#define MAX_TTL (SECOND * 86400 * 36525)

/* The settings as the order gives them, or else as `fixed` does; as JSON. They are compared as
 * text, so `histogram` is there only when it is false. */
static char *settings_of(const order *self, const char *fixed, qd_error *error) {
    char *text = qd_options_json(self->options, error);
    json_t *given = text ? json_loads(text, 0, NULL) : NULL, *settings = json_loads(fixed, 0, NULL);
    const char *asked = qd_options_get(self->options, "histogram", NULL),
               *holds = qd_options_get(self->options, "holds", NULL);
    if (json_object_get(given, "axis"))
        json_object_set_new(settings, "granularity", json_string("channel"));
    json_object_update_existing(settings, given);
    json_decref(given);
    free(text);
    if (!is(json_string_value(json_object_get(settings, "granularity")), "channel"))
        json_object_del(settings, "axis");
    if (holds)
        json_object_set_new(settings, "holds", json_string(holds));
    if (is(asked, "false"))
        json_object_set_new(settings, "histogram", json_false());
    else if (asked)
        json_object_del(settings, "histogram");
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
    bool ok =
        settings &&
        (is(settings, stored->settings) ||
         qd_fail(error, QD_INVALID_OPTION,
                 "`granularity`, `axis`, `histogram` and `holds` were fixed at the start, as %s",
                 stored->settings));
    free(settings);
    return ok;
}

static bool still_wanted(void *context, uint64_t bytes) {
    (void)bytes;
    const progress *watch = context;
    return watch->report(watch);
}

static bool open_batch(order *self, const stored_calibration *stored, progress *watch,
                       qd_error *error) {
    return check_settings(self, stored, error) && order_check(self, error) &&
           order_open_references(self, WHOLE, watch, error);
}

static qd_calibration *observe(const order *self, const stored_calibration *stored, progress *watch,
                               qd_error *error) {
    const file_set *files = &self->uploads[INPUT];
    thread_user share = {still_wanted, watch,
                         .hurries = files_bytes(files) <= SHORT_BYTES && !inputs_may_expand(files)};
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

typedef struct addition {
    const order *order;
    progress *watch;
    stored_calibration *stored;
    bool has_batch; /* a calibration may start without one */
    qd_calibration *batch;
    moment ttl;
    batch_mark mark;        /* empty without a key */
    qd_calibration *totals; /* of the batch's tensors */
    char *tensors;          /* those, as JSON */
} addition;

static bool save(addition *a, uint64_t bytes_before, qd_error *error) {
    const stored_calibration *last = a->stored;
    stored_calibration next = *last;
    const batch_mark *mark = *a->mark.idempotency ? &a->mark : NULL;
    uint64_t written = calibration_bytes(a->totals) + (mark || !last->created ? ROW_BYTES : 0);
    uint64_t growth = written - MIN(written, bytes_before);
    next.created = last->created ? last->created : now();
    next.batches += a->batch != NULL;
    next.bytes = MAX(last->bytes - (int64_t)bytes_before, 0) + (int64_t)written;
    next.ttl = a->ttl ? a->ttl : last->ttl;
    next.expires = next.ttl ? now() + next.ttl : 0;
    /* All of it goes to the database's log first. */
    if (!database_has_room(written + growth, error) || !quota_reserve(next.owner, growth, error))
        return false;
    bool ok = calibration_save(last, &next, a->totals, mark, error);
    quota_release(next.owner, growth);
    *a->stored = ok ? next : *last;
    return ok;
}

/* The merge happens outside any transaction, which would hold up other requests. */
static bool try_adding(addition *a, qd_error *error) {
    stored_calibration *stored = a->stored;
    batch_mark earlier = a->mark;
    if (*a->mark.idempotency && !calibration_find_mark(&earlier, error))
        return false;
    bool repeats = *earlier.calibration;
    if (repeats && !is(earlier.fingerprint, a->mark.fingerprint))
        return qd_fail(error, IDEMPOTENCY_MISMATCH,
                       "this Idempotency-Key came with other options or other data, for "
                       "calibration %s; use a new key for a new batch",
                       earlier.calibration);
    if ((repeats || stored->created) &&
        !calibration_find(repeats ? earlier.calibration : stored->id, stored->owner, stored, error))
        return false;
    uint64_t bytes = 0;
    qd_calibration_free(a->totals);
    a->totals = a->batch ? calibration_load_like(stored, a->batch, &bytes, error)
                         : calibration_empty(stored, error);
    free(a->tensors);
    a->tensors =
        a->totals && (repeats || !a->batch || qd_calibration_merge(a->totals, a->batch, error))
            ? qd_calibration_json(a->totals, NULL, NULL, error)
            : NULL;
    /* A batch that has been saved must not be tried again for lack of memory. */
    return a->tensors && (!meter_stop().refused || qd_fail_memory(error)) &&
           (repeats || save(a, bytes, error));
}

/* Threads take turns here. Another replica may still get in between, and then it starts over. */
static bool add(addition *a, qd_error *error) {
    char id[ID_LENGTH + 1];
    hold of_key, of_calibration;
    memcpy(id, a->stored->id, sizeof id);
    if (*a->mark.idempotency)
        hold_take(&of_key, a->mark.idempotency);
    hold_take(&of_calibration, id);
    bool ok;
    do
        ok = try_adding(a, error);
    while (!ok && qd_error_is(error, CONFLICT));
    hold_drop(&of_calibration);
    if (*a->mark.idempotency)
        hold_drop(&of_key);
    return ok;
}

static bool observe_and_add(void *context, qd_error *error) {
    addition *a = context;
    bool ok = (!a->has_batch || (a->batch = observe(a->order, a->stored, a->watch, error))) &&
              add(a, error);
    qd_calibration_free(a->totals);
    qd_calibration_free(a->batch);
    a->totals = a->batch = NULL;
    if (!ok) {
        free(a->tensors);
        a->tensors = NULL;
    }
    return ok;
}

static bool read_ttl(const order *self, moment *ttl, qd_error *error) {
    const char *text = qd_options_get(self->options, "ttl", NULL);
    return !text || (!parse_timeout(text, ttl) && *ttl <= MAX_TTL) ||
           qd_fail(
               error, QD_INVALID_OPTION,
               "`ttl` must be a time of up to 100 years, such as 90s, 30m, 24h or 7d, not '%.100s'",
               text);
}

char *batch_add(order *self, stored_calibration *stored, const char *key, progress *watch,
                qd_error *error) {
    addition a = {self, watch, stored,
                  .has_batch = stored->created || self->uploads[INPUT].count ||
                               order_reference(self, INPUT)};
    bool ok = read_ttl(self, &a.ttl, error) &&
              (!key || hash_request(self, key, stored->created ? stored->id : "",
                                    a.mark.idempotency, a.mark.fingerprint, error)) &&
              (!a.has_batch || open_batch(self, stored, watch, error)) &&
              memory_run(observe_and_add, &a, still_wanted, watch, error);
    return ok ? a.tensors : NULL;
}

typedef struct fitting {
    const order *order;
    const stored_calibration *stored;
    progress *watch;
    char *tensors;
} fitting;

static bool fit(void *context, qd_error *error) {
    fitting *f = context;
    qd_calibration *calibration = calibration_load(f->stored, true, error);
    thread_user share = {still_wanted, .context = f->watch};
    qd_runner runner = threads_join(&share);
    free(f->tensors);
    f->tensors =
        calibration ? qd_calibration_json(calibration, f->order->options, &runner, error) : NULL;
    threads_leave();
    qd_calibration_free(calibration);
    return f->tensors != NULL;
}

char *batch_fit(const order *self, const stored_calibration *stored, progress *watch,
                qd_error *error) {
    fitting f = {self, stored, watch, NULL};
    if (memory_run(fit, &f, still_wanted, watch, error))
        return f.tensors;
    free(f.tensors);
    return NULL;
}
