/* /calibrations and /calibrations/{id}. */
#include "base/problem.h"
#include "http/routes/routes.h"
#include "http/uploads/upload.h"
#include "jobs/limits/quotas.h"
#include "jobs/work/batch.h"

bool begin_batch(request *self, qd_error *error) {
    const char *key;
    return request_key(self, &key, error) && upload_begin(self, QD_OBSERVE, error);
}

static json_t *head_json(const stored_calibration *stored) {
    json_t *json =
        json_pack("{ss so so sI sI}", "id", stored->id, "created_at", moment_json(stored->created),
                  "expires_at", moment_json(stored->expires), "batches",
                  (json_int_t)stored->batches, "bytes", (json_int_t)stored->bytes);
    json_object_update_new(json, json_loads(stored->settings, 0, NULL));
    return json;
}

/* Takes `tensors`, which is NULL after an error, and `options`, which may be NULL. */
static step reply_calibration(request *self, unsigned status, const stored_calibration *stored,
                              char *options, char *tensors, const qd_error *error) {
    if (tensors) {
        json_t *json = head_json(stored);
        if (options)
            json_object_set_new(json, "options", json_loads(options, 0, NULL));
        char *summary = json_to_text(json);
        reply_text(self, status, job_text(summary, tensors));
        free(summary);
    } else {
        /* Of the two causes of a cancellation, only a shutdown has anyone left to tell. */
        reply_error(self, qd_error_is(error, QD_CANCELLED) ? &shutting_down : error);
    }
    free(options);
    free(tensors);
    return REPLIED;
}

static step reply_batch(request *self, unsigned status, stored_calibration *stored) {
    qd_error error;
    progress watch = request_progress(self);
    const char *key;
    request_key(self, &key, &error);
    char *tensors = batch_add(&self->order, stored, key, &watch, &error);
    return reply_calibration(self, status, stored, NULL, tensors, &error);
}

step start_calibration(request *self) {
    stored_calibration stored;
    qd_error error;
    if (!upload_finish(self, &error) || !batch_start(&self->order, &stored, &error))
        return reply_error(self, &error);
    reply_batch(self, MHD_HTTP_CREATED, &stored);
    if (self->status == MHD_HTTP_CREATED)
        reply_header(self, MHD_HTTP_HEADER_LOCATION, "/calibrations/%s", stored.id);
    return REPLIED;
}

step add_batch(request *self) {
    stored_calibration stored;
    qd_error error;
    if (!calibration_find(self->parameters[0], self->owner, &stored, &error) ||
        !upload_finish(self, &error))
        return reply_error(self, &error);
    return reply_batch(self, MHD_HTTP_OK, &stored);
}

step get_calibration(request *self) {
    stored_calibration stored;
    qd_error error;
    if (!upload_read_query(self, QD_FIT, &error) ||
        !calibration_find(self->parameters[0], self->owner, &stored, &error))
        return reply_error(self, &error);
    progress watch = request_progress(self);
    char *options = qd_options_json(self->order.options, &error);
    return reply_calibration(self, MHD_HTTP_OK, &stored, options,
                             options ? batch_fit(&self->order, &stored, &watch, &error) : NULL,
                             &error);
}

step delete_calibration(request *self) {
    qd_error error;
    if (!calibration_delete(self->parameters[0], self->owner, &error))
        return reply_error(self, &error);
    quotas_refresh(self->owner);
    return reply_nothing(self);
}

typedef struct page {
    json_t *calibrations;
    size_t limit;
    moment last;
    bool has_more;
} page;

static void add_to_page(const stored_calibration *stored, void *context) {
    page *p = context;
    p->has_more = json_array_size(p->calibrations) == p->limit;
    if (p->has_more)
        return;
    json_array_append_new(p->calibrations, head_json(stored));
    p->last = stored->created;
}

step list_calibrations(request *self) {
    enum { LIMIT, CURSOR, ARGUMENTS };
    const char *values[ARGUMENTS];
    double limit = DEFAULT_LIMIT, before = 0x1p53;
    qd_error error;
    if (!request_arguments(self, (const char *[]){"limit", "cursor"}, values, ARGUMENTS, &error) ||
        !parse_argument("limit", values[LIMIT], 1, MAX_LIMIT, &limit, &error) ||
        !parse_argument("cursor", values[CURSOR], 0, before, &before, &error))
        return reply_error(self, &error);
    page p = {json_array(), .limit = (size_t)limit};
    if (calibration_list(self->owner, (moment)before, (int)limit + 1, add_to_page, &p, &error))
        return reply_json(self, MHD_HTTP_OK,
                          json_pack("{so so?}", "calibrations", p.calibrations, "next_cursor",
                                    p.has_more ? json_sprintf("%" PRId64, p.last) : NULL));
    json_decref(p.calibrations);
    return reply_error(self, &error);
}
