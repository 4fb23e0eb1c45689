#include "jobs/work/planning.h"

#include "base/config.h"
#include "blobs/buffers.h"
#include "database/calibrations.h"
#include "jobs/reports/report.h"

static bool load_calibration(planning *self, file_kind r, qd_error *error) {
    const char *id = order_calibration(&self->job->order, r);
    stored_calibration stored;
    return !id || (calibration_find(id, self->job->order.owner, &stored, error) &&
                   (self->calibrations[r] = calibration_load(&stored, r == SAMPLES, error)));
}

static bool merge_adapter(planning *self, qd_error *error) {
    const file_set *files = order_adapter(&self->job->order);
    return !files->count ||
           (inputs_open(&self->adapter, files, NULL, &self->runner, error) &&
            (self->merged =
                 qd_checkpoint_merge(self->input.checkpoint, self->adapter.checkpoint, error))) ||
           qd_fail(error, error->code, "`adapter`: %s", error->detail);
}

static const qd_checkpoint *model_of(const planning *self) {
    return self->merged ? self->merged : self->input.checkpoint;
}

static bool open_inputs(planning *self, qd_error *error) {
    order *o = &self->job->order;
    if (!load_calibration(self, SAMPLES, error) || !load_calibration(self, IMPORTANCE, error))
        return false;
    if (o->uploads[QUANTIZED].count &&
        !inputs_open(&self->quantized, &o->uploads[QUANTIZED], o->options, &self->runner, error))
        return qd_fail(error, error->code, "`quantized`: %s", error->detail);
    return inputs_open(&self->input, order_model(o), o->options, &self->runner, error) &&
           merge_adapter(self, error) &&
           (!o->uploads[SAMPLES].count ||
            inputs_open(&self->samples, &o->uploads[SAMPLES], NULL, &self->runner, error));
}

/* Puts what was measured in place of what the library has `guessed` is held, if that is too low. */
static qd_estimate whole_estimate(const planning *self, qd_estimate run, uint64_t guessed,
                                  uint64_t report_bytes) {
    uint64_t held = MAX(guessed, self->taken.held + report_bytes);
    uint64_t running = run.memory_bytes - guessed + held;
    return (qd_estimate){run.seconds, MAX(running, self->taken.peak)};
}

static bool admit_measuring(void *context, qd_estimate estimate, qd_error *error) {
    planning *self = context;
    self->taken = meter_stop();
    return !self->taken.refused &&
           self->admission.ask(self->admission.context,
                               whole_estimate(self, estimate, QD_TEXT_HELD_BYTES, 0), error);
}

static qd_plan *plan_on_text(planning *self, qd_error *error) {
    const order *o = &self->job->order;
    const qd_checkpoint *model = model_of(self);
    if (!o->uploads[TEXT].count) {
        qd_fail(error, QD_EMPTY_INPUT, "`text` leads to no file");
        return NULL;
    }
    admission gate = {admit_measuring, self, self->admission.is_trial};
    if (!text_work_open(&self->text, self->job, gate, &self->runner, error))
        return NULL;
    if (o->operation == QD_EVALUATE)
        return qd_plan_evaluate(model, self->quantized.checkpoint, o->options, &self->text.request,
                                error);
    if (o->operation == QD_IMPORTANCE)
        return qd_plan_importance(model, o->options, &self->text.request, error);
    return qd_plan_quantize_on_text(model, o->options, &self->text.request, &self->runner, error);
}

static qd_plan *plan_tensors(planning *self, qd_error *error) {
    const order *o = &self->job->order;
    qd_file importance =
        o->uploads[IMPORTANCE].count ? files_at(&o->uploads[IMPORTANCE], 0) : (qd_file){0};
    qd_guides guides = {self->calibrations[SAMPLES], self->samples.checkpoint,
                        importance.name ? &importance : NULL, self->calibrations[IMPORTANCE]};
    return o->operation == QD_QUANTIZE
               ? qd_plan_quantize(model_of(self), o->options, &guides, &self->runner, error)
               : qd_plan_dequantize(self->input.checkpoint, o->options, error);
}

bool planning_open(planning *self, qd_error *error) {
    bool has_text = order_has_text(&self->job->order);
    meter_start(self->job->turn.memory);
    bool ok = open_inputs(self, error) &&
              (self->plan = has_text ? plan_on_text(self, error) : plan_tensors(self, error));
    self->taken = meter_stop();
    return self->taken.refused ? qd_fail_memory(error) : ok;
}

static qd_estimate estimate_without_result(const planning *self) {
    qd_estimate run = qd_plan_estimate(self->plan, &self->runner);
    return whole_estimate(self, run, qd_plan_held_bytes(self->plan),
                          report_memory(self->job, self->plan));
}

/* A job with text takes so long that memory would gain it nothing. */
static bool holds_result(const planning *self, qd_estimate without) {
    uint64_t bytes = qd_plan_bytes(self->plan);
    return !qd_plan_cost(self->plan) && bytes <= LARGEST_BUFFER &&
           without.memory_bytes + bytes <= config.max_memory / 4;
}

qd_estimate planning_estimate(const planning *self) {
    qd_estimate estimate = estimate_without_result(self);
    /* With a blob store, a result in memory was measured to take about twice its size. */
    uint64_t result = qd_plan_bytes(self->plan) * (config.blob_store ? 2 : 1);
    estimate.memory_bytes += holds_result(self, estimate) ? result : 0;
    return estimate;
}

spool *planning_result(const planning *self, qd_error *error) {
    return (holds_result(self, estimate_without_result(self)) ? spool_sized : spool_on_disk)(
        qd_plan_bytes(self->plan), error);
}

uint64_t planning_dry_memory(const planning *self) {
    return whole_estimate(self, (qd_estimate){0}, 0, report_memory(self->job, self->plan))
        .memory_bytes;
}

void planning_close(planning *self) {
    qd_plan_free(self->plan);
    qd_checkpoint_free(self->merged);
    inputs_close(&self->adapter);
    inputs_close(&self->input);
    inputs_close(&self->samples);
    inputs_close(&self->quantized);
    text_work_close(&self->text);
    for (file_kind r = 0; r < FILE_KINDS; r++)
        qd_calibration_free(self->calibrations[r]);
    meter_release();
}
