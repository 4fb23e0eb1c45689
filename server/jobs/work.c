#include "jobs/work.h"

#include "jobs/report.h"
#include "jobs/threads.h"
#include "store/calibrations.h"
#include "store/references.h"
#include "store/results.h"

typedef struct work {
    job *job;
    qd_runner runner;
    qd_checkpoint *checkpoint, *samples;
    qd_calibration *calibrations[ROLE_COUNT];
    qd_plan *plan;
} work;

static bool advance(void *context, uint64_t bytes) {
    job *self = context;
    if (bytes)
        self->done_bytes += bytes;
    return self->stop == GO_ON;
}

static bool open_role(work *w, role r, qd_error *error) {
    order *o = &w->job->order;
    const char *reference = order_reference(o, r), *id = order_calibration(o, r);
    stored_calibration stored;
    if (reference)
        return reference_open(reference, &o->uploads[r], error);
    return !id || (calibration_find(id, &stored, error) &&
                   (w->calibrations[r] = calibration_load(&stored, error)));
}

static bool open_inputs(work *w, qd_error *error) {
    order *o = &w->job->order;
    if (w->job->kept && !order_open_kept(o, w->job->kept, w->job->id, error))
        return false;
    for (role r = 0; r < ROLE_COUNT; r++)
        if (!open_role(w, r, error))
            return false;
    return (w->checkpoint = files_open_checkpoint(&o->uploads[INPUT], o->options, error)) &&
           (!o->uploads[SAMPLES].count ||
            (w->samples = files_open_checkpoint(&o->uploads[SAMPLES], NULL, error)));
}

static bool make_plan(work *w, qd_error *error) {
    const order *o = &w->job->order;
    qd_file importance =
        o->uploads[IMPORTANCE].count ? files_at(&o->uploads[IMPORTANCE], 0) : (qd_file){0};
    qd_guides guides = {w->calibrations[SAMPLES], w->samples, importance.name ? &importance : NULL,
                        w->calibrations[IMPORTANCE]};
    w->plan = o->operation == QD_QUANTIZE
                  ? qd_plan_quantize(w->checkpoint, o->options, &guides, &w->runner, error)
                  : qd_plan_dequantize(w->checkpoint, o->options, error);
    return w->plan != NULL;
}

static bool run_plan(work *w, qd_error *error) {
    outcome *o = &w->job->outcome;
    qd_result_info info;
    qd_plan_result(w->plan, &info);
    w->job->done_bytes = 0;
    w->job->total_bytes = qd_plan_work_bytes(w->plan);
    o->format = info.format;
    o->result = json_pack("{sI sI ss++}", "offset", (json_int_t)info.offset, "bytes",
                          (json_int_t)info.bytes, "filename", w->job->id, ".", info.extension);
    if (!allocated(o->result, error) || !(o->blob = spool_sized(qd_plan_bytes(w->plan), error)))
        return false;
    qd_sink sink = spool_sink(o->blob);
    return qd_plan_run(w->plan, &sink, &w->runner, error);
}

bool work_on(job *self, qd_error *error) {
    work w = {self, .runner = threads_join(advance, self)};
    bool dry = order_flag(&self->order, "dry_run");
    bool ok = open_inputs(&w, error) && make_plan(&w, error) && (dry || run_plan(&w, error));
    threads_leave();
    /* A change to the input is the cause of whatever else went wrong. */
    for (role r = 0; r < ROLE_COUNT; r++)
        ok = files_unchanged(&self->order.uploads[r], error) && ok;
    ok = ok && report_plan(self, w.plan, error) &&
         (dry || !self->keeps_result ||
          spool_keep(self->outcome.blob, result_blob_name(self->id).text, error));
    qd_plan_free(w.plan);
    qd_checkpoint_free(w.checkpoint);
    qd_checkpoint_free(w.samples);
    for (role r = 0; r < ROLE_COUNT; r++)
        qd_calibration_free(w.calibrations[r]);
    return ok;
}
