#include "plan/text/session.h"

#include <sys/stat.h>
#include <unistd.h>

#include "arch/folder/unwrap.h"
#include "core/warnings.h"
#include "engine/layers/compare.h"
#include "plan/estimate.h"

/* In nats. Past it, the model's likeliest token is another about a third of the time. */
#define LARGE_DIVERGENCE 0.5

static void free_session(void *object) {
    qd_session *s = object;
    qd_network_free(&s->network);
    free(s->samples.ids);
    free(s->layer_errors);
    free(s);
}

qd_text_source qd_text_of(const qd_session *s, const qd_runner *runner) {
    const qd_options *options = s->plan->options;
    const qd_plan_controls *c = &options->controls;
    return (qd_text_source){c->text_count ? c->texts : &s->job.text, QD_MAX(c->text_count, 1),
                            options->values.text_field, runner};
}

static bool follow_samples(qd_session *s, qd_error *error) {
    s->plan->cost.tokens = s->samples.used.tokens;
    s->plan->cost.context = s->samples.context;
    return s->network.context == s->samples.context ||
           qd_network_set_context(&s->network, s->samples.context, error);
}

qd_session *qd_session_new(qd_plan *plan, const qd_text_job *job, const qd_checkpoint *model,
                           const qd_checkpoint *folder, qd_sampling sampling, qd_error *error) {
    qd_session *s = qd_arena_own(&plan->arena, calloc(1, sizeof *s), free_session, error);
    if (!s)
        return NULL;
    qd_sink given = plan->options->controls.scratch_sink;
    *s = (qd_session){.plan = plan,
                      .job = *job,
                      .model = model,
                      .folder = folder,
                      .sampling = sampling,
                      .scratch = given.write ? given : qd_sink_fd(job->scratch_fd)};
    s->progress = (qd_progress_file){plan,        &s->network,
                                     &s->samples, job->scratch_fd,
                                     s->scratch,  .is_resumable = job->resumable};
    plan->max_memory = job->max_memory;
    bool ok = qd_network_init(&s->network, model, error) &&
              qd_guess_samples(&s->network, qd_text_of(s, NULL), &plan->options->values, sampling,
                               &s->samples, error) &&
              follow_samples(s, error) &&
              (s->layer_errors =
                   qd_allocate(qd_size_of(&s->network, QD_LAYERS), sizeof *s->layer_errors, error));
    return ok ? s : NULL;
}

bool qd_sample_text(void *context, qd_engine *engine, const qd_sink *sink, qd_error *error) {
    (void)sink;
    qd_session *s = context;
    if (!qd_take_samples(s->folder, &s->network, qd_text_of(s, &engine->runner),
                         &s->plan->options->values, s->sampling, &s->samples, &s->plan->warnings,
                         error))
        return false;
    if (s->network.context != s->samples.context) { /* a network takes its context only once */
        qd_network_free(&s->network);
        if (!qd_network_init(&s->network, s->model, error))
            return false;
    }
    return follow_samples(s, error);
}

const qd_checkpoint *qd_session_unwrap(qd_plan *plan, const qd_checkpoint *checkpoint,
                                       qd_error *error) {
    if (!checkpoint->config || checkpoint->gguf)
        return checkpoint;
    qd_checkpoint *unwrapped = qd_unwrap(checkpoint, error);
    return unwrapped ? qd_plan_own(plan, unwrapped, error) : NULL;
}

/* ---- Passes ---- */

qd_stage qd_cost_of_pass(const qd_session *s, qd_pass_cost cost, size_t threads) {
    /* The estimate knows the plan's own tensors, which are the model's only when it quantizes. */
    if (s->plan->options->operation != QD_QUANTIZE)
        cost.memory_bytes += qd_reading_bytes(s->model, threads);
    cost.memory_bytes += qd_routing_bytes(&s->network, s->samples.used.tokens);
    const qd_stages *stages = &s->plan->stages;
    for (const qd_listed_stage *each = stages->items; each < stages->items + stages->count; each++)
        if (each->kind == QD_STAGE_MEASURE || each->kind == QD_STAGE_CALIBRATE)
            cost.memory_bytes += qd_statistics_bytes(&s->network);
    return (qd_stage){.operations = cost.operations,
                      .memory_bytes = cost.memory_bytes,
                      .scratch_bytes = qd_progress_bytes(s->plan) + cost.scratch_bytes};
}

static bool reserve_scratch(qd_session *s, qd_error *error) {
    uint64_t bytes = s->plan->cost.scratch_bytes;
    struct stat status;
    if (bytes <= s->reserved)
        return true;
    if (s->job.reserve && !s->job.reserve(s->job.context, bytes, error))
        return false;
    s->reserved = bytes;
    return (!fstat(s->job.scratch_fd, &status) &&
            ((uint64_t)status.st_size >= bytes || !ftruncate(s->job.scratch_fd, (off_t)bytes))) ||
           qd_fail_errno(error, "make room in the scratch file");
}

static bool report(void *context, size_t layer, double share, qd_error *error) {
    qd_session *s = context;
    s->phase.layer = layer;
    if (s->job.on_phase)
        s->job.on_phase(s->job.context, &s->phase);
    return qd_tell_progress(&s->plan->stages, share, error);
}

bool qd_start_pass(qd_session *s, qd_engine *engine, const char *phase, qd_sequences sequences,
                   qd_pass *pass, qd_error *error) {
    s->phase = (qd_phase){.name = phase, .layers = qd_size_of(&s->network, QD_LAYERS)};
    *pass = (qd_pass){.engine = engine,
                      .device = &qd_cpu_device,
                      .network = &s->network,
                      .sequences = sequences,
                      .precision = QD_FIXED_POINT,
                      .source = qd_source_fd(s->job.scratch_fd, UINT64_MAX),
                      .sink = s->scratch,
                      .scratch = qd_progress_bytes(s->plan),
                      .report = report,
                      .context = s};
    return reserve_scratch(s, error);
}

/* ---- Quality ---- */

bool qd_session_compare(qd_session *s, qd_engine *engine, const qd_network *other,
                        qd_sequences sequences, qd_error *error) {
    qd_quality *quality = &s->plan->quality;
    qd_pass pass;
    if (!qd_start_pass(s, engine, "evaluating", sequences, &pass, error))
        return false;
    pass.precision = QD_FLOATS;
    return qd_compare(&pass, other, quality, s->layer_errors, error) &&
           (quality->kl_divergence <= LARGE_DIVERGENCE ||
            qd_warn(&s->plan->warnings, QD_HIGH_ERROR, NULL, error,
                    "the quantized model has lost much: its KL divergence is %.2f, and its "
                    "likeliest token is the original's only %.0f%% of the time; use more bits",
                    quality->kl_divergence, 100 * quality->top1_agreement));
}
