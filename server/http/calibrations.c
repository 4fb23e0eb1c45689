/* /calibrations and /calibrations/{id}. */
#include "base/problem.h"
#include "http/routes.h"
#include "http/upload.h"
#include "jobs/batch.h"

bool begin_batch(request *self, qd_error *error) { return upload_begin(self, QD_OBSERVE, error); }

/* Takes `tensors`, which is NULL after an error, and `options`, which may be NULL. */
static step reply_calibration(request *self, unsigned status, const stored_calibration *stored,
                              char *options, char *tensors, const qd_error *error) {
    if (tensors) {
        json_t *json =
            json_pack("{ss so sI so*}", "id", stored->id, "created_at",
                      moment_json(stored->created), "batches", (json_int_t)stored->batches,
                      "options", options ? json_loads(options, 0, NULL) : NULL);
        json_object_update_new(json, json_loads(stored->settings, 0, NULL));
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
    char *tensors = batch_add(&self->order, stored, &watch, &error);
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
    return calibration_delete(self->parameters[0], self->owner, &error) ? reply_nothing(self)
                                                                        : reply_error(self, &error);
}
