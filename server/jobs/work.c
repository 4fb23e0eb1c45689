#include "jobs/work.h"

#include "base/config.h"
#include "base/health.h"
#include "jobs/inputs.h"
#include "jobs/report.h"
#include "jobs/text_work.h"
#include "jobs/threads.h"
#include "store/calibrations.h"
#include "store/destination.h"
#include "store/results.h"
#include "store/shared_queue.h"

typedef struct work {
    job *job;
    qd_runner runner;
    inputs input, samples, quantized;
    text_work text;
    qd_calibration *calibrations[ROLE_COUNT];
    qd_plan *plan;
} work;

static bool advance(void *context, uint64_t bytes) {
    job *self = context;
    if (bytes)
        self->done_bytes += bytes;
    return self->stop == GO_ON;
}

static bool show_transfer(const progress *watch, const char *name) {
    job *self = watch->context;
    self->transfer = name;
    self->total_bytes = watch->total_bytes;
    self->done_bytes = watch->done_bytes;
    return self->stop == GO_ON;
}

static bool goes_on(const progress *watch) { return advance(watch->context, 0); }
static bool show_download(const progress *watch) { return show_transfer(watch, "download"); }
static bool show_upload(const progress *watch) { return show_transfer(watch, "upload"); }

static void show_work(job *self, uint64_t done_bytes, uint64_t total_bytes) {
    self->transfer = NULL;
    self->done_bytes = done_bytes;
    self->total_bytes = total_bytes;
}

static bool gather_inputs(job *self, qd_error *error) {
    order *o = &self->order;
    const char *url = order_destination(o);
    if ((self->kept &&
         !order_open_kept(o, self->kept, self->id, &(progress){goes_on, self, 0, 0}, error)) ||
        (url && !destination_try(url, &(progress){show_upload, self, 0, 0}, error)) ||
        !order_open_references(o, &(progress){show_download, self, 0, 0}, error))
        return false;
    show_work(self, 0, files_bytes(&o->uploads[INPUT]));
    return true;
}

static bool load_calibration(work *w, role r, qd_error *error) {
    const char *id = order_calibration(&w->job->order, r);
    stored_calibration stored;
    return !id || (calibration_find(id, w->job->order.owner, &stored, error) &&
                   (w->calibrations[r] = calibration_load(&stored, error)));
}

static bool open_inputs(work *w, qd_error *error) {
    order *o = &w->job->order;
    if (!load_calibration(w, SAMPLES, error) || !load_calibration(w, IMPORTANCE, error))
        return false;
    if (o->uploads[QUANTIZED].count &&
        !inputs_open(&w->quantized, &o->uploads[QUANTIZED], o->options, &w->runner, error))
        return qd_fail(error, error->code, "`quantized`: %s", error->detail);
    return inputs_open(&w->input, &o->uploads[INPUT], o->options, &w->runner, error) &&
           (!o->uploads[SAMPLES].count ||
            inputs_open(&w->samples, &o->uploads[SAMPLES], NULL, &w->runner, error));
}

static qd_plan *plan_on_text(work *w, qd_error *error) {
    const order *o = &w->job->order;
    const qd_checkpoint *model = w->input.checkpoint;
    if (!o->uploads[TEXT].count) {
        qd_fail(error, QD_EMPTY_INPUT, "`text` leads to no file");
        return NULL;
    }
    if (!text_work_open(&w->text, w->job, error))
        return NULL;
    if (o->operation == QD_EVALUATE)
        return qd_plan_evaluate(model, w->quantized.checkpoint, o->options, &w->text.request,
                                error);
    if (o->operation == QD_IMPORTANCE)
        return qd_plan_importance(model, o->options, &w->text.request, error);
    return qd_plan_quantize_on_text(model, o->options, &w->text.request, &w->runner, error);
}

static qd_plan *plan_tensors(work *w, qd_error *error) {
    const order *o = &w->job->order;
    qd_file importance =
        o->uploads[IMPORTANCE].count ? files_at(&o->uploads[IMPORTANCE], 0) : (qd_file){0};
    qd_guides guides = {w->calibrations[SAMPLES], w->samples.checkpoint,
                        importance.name ? &importance : NULL, w->calibrations[IMPORTANCE]};
    return o->operation == QD_QUANTIZE
               ? qd_plan_quantize(w->input.checkpoint, o->options, &guides, &w->runner, error)
               : qd_plan_dequantize(w->input.checkpoint, o->options, error);
}

static bool add_files(json_t *result, const qd_plan *plan, qd_error *error) {
    const qd_result_file *file;
    for (size_t i = 0; (file = qd_plan_file(plan, i)); i++)
        if ((!i && json_object_set_new(result, "files", json_array())) ||
            json_array_append_new(json_object_get(result, "files"),
                                  place_json(file->offset, file->bytes, text_json(file->name))))
            return qd_fail_memory(error);
    return true;
}

static bool mark_claim(job *self, qd_error *error) {
    json_t *marks = json_pack("{ss so*}", "claim", self->claim, "reply",
                              self->keeps_result ? NULL : json_true());
    return !json_object_update_new(self->outcome.result, marks) || qd_fail_memory(error);
}

static bool run_plan(work *w, qd_error *error) {
    outcome *o = &w->job->outcome;
    qd_result_info info;
    qd_plan_result(w->plan, &info);
    show_work(w->job, 0, qd_plan_work_bytes(w->plan));
    if (w->job->order.operation == QD_EVALUATE)
        return qd_plan_run(w->plan, &(qd_sink){.fd = -1}, &w->runner, error); /* writes nothing */
    o->format = info.format;
    o->result =
        place_json(info.offset, info.bytes, json_sprintf("%s.%s", w->job->id, info.extension));
    if (!allocated(o->result, error) || !add_files(o->result, w->plan, error) ||
        (*w->job->claim && !mark_claim(w->job, error)) ||
        !(o->blob = spool_sized(qd_plan_bytes(w->plan), error)))
        return false;
    qd_sink sink = spool_sink(o->blob);
    return qd_plan_run(w->plan, &sink, &w->runner, error);
}

/* For how long a kept job has been without an engine. */
typedef struct patience {
    moment deadline;
    bool excused; /* the engine's probe has failed too */
} patience;

static bool waits_out(job *self, patience *p, const qd_error *error) {
    qd_error ignored;
    if (!self->kept || !qd_error_is(error, UNAVAILABLE) || self->stop != GO_ON)
        return false;
    p->deadline = p->deadline ? p->deadline : steady_now() + config.network_timeout;
    p->excused |= !health_of_all(&ignored);
    self->blamed = !p->excused;
    if (steady_now() > p->deadline)
        return false;
    pause_for(200 * MILLISECOND);
    return true;
}

static bool keep_result(job *self, patience *p, qd_error *error) {
    blob_name name = result_blob_name(self->id, self->outcome.result);
    while (!blob_keep(self->outcome.blob, name.text, &(progress){goes_on, self, 0, 0}, error))
        if (!waits_out(self, p, error))
            return false;
    return true;
}

/* The database cannot refuse a copy to a destination, so it is asked just before. */
static bool deliver(job *self, patience *p, qd_error *error) {
    outcome *o = &self->outcome;
    const char *url = order_destination(&self->order);
    uint64_t work_bytes = self->total_bytes;
    progress watch = {show_upload, self, 0, 0};
    if (url && *self->claim && !shared_confirm(self->id, self->claim, error))
        return false;
    if (url && !(o->destination = destination_copy(url, o->blob, o->result, &watch, error)))
        return false;
    show_work(self, work_bytes, work_bytes);
    return !job_stores_result(self) || keep_result(self, p, error);
}

/* Transfers come before and after the job's time among those that share the threads. */
static bool attempt(job *self, patience *p, qd_error *error) {
    if (!gather_inputs(self, error))
        return false;
    sharer share = {advance, .context = self};
    work w = {self, .runner = threads_join(&share)};
    bool dry = order_flag(&self->order, "dry_run");
    bool ok = open_inputs(&w, error) &&
              (w.plan = (order_has_text(&self->order) ? plan_on_text : plan_tensors)(&w, error)) &&
              (dry || run_plan(&w, error));
    threads_leave();
    /* A change to the input is the cause of whatever else went wrong. */
    for (role r = 0; r < ROLE_COUNT; r++)
        ok = files_unchanged(&self->order.uploads[r], error) && ok;
    ok = ok && report_plan(self, w.plan, error);
    qd_plan_free(w.plan);
    inputs_close(&w.input);
    inputs_close(&w.samples);
    inputs_close(&w.quantized);
    text_work_close(&w.text);
    for (role r = 0; r < ROLE_COUNT; r++)
        qd_calibration_free(w.calibrations[r]);
    return ok && (!self->outcome.blob || deliver(self, p, error));
}

bool work_on(job *self, qd_error *error) {
    for (patience p = {0, false}; !attempt(self, &p, error); work_undo(self))
        if (!waits_out(self, &p, error))
            return false;
    return true;
}

void work_undo(job *self) {
    outcome_free(&self->outcome);
    self->done_bytes = 0;
    for (role r = 0; self->kept && r < ROLE_COUNT; r++)
        files_free(&self->order.uploads[r]);
}
