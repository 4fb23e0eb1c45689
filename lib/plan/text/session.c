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
    if (s == s->first)
        free(s->samples.ids);
    qd_warnings_free(&s->sampling_warnings);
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

qd_session *qd_session_new(qd_plan *plan, qd_session_source from, qd_error *error) {
    qd_session *s = qd_arena_own(&plan->arena, calloc(1, sizeof *s), free_session, error);
    if (!s)
        return NULL;
    const qd_text_job *job = from.job;
    qd_sink given = plan->options->controls.scratch_sink;
    *s = (qd_session){.plan = plan,
                      .job = *job,
                      .model = from.model,
                      .folder = from.folder,
                      .sampling = from.sampling,
                      .scratch = given.write ? given : qd_sink_fd(job->scratch_fd),
                      .first = from.first ? from.first : s,
                      .leader = s};
    s->progress = (qd_progress_file){plan,
                                     &s->network,
                                     &s->samples,
                                     job->scratch_fd,
                                     s->scratch,
                                     qd_take_scratch(s, qd_progress_bytes(plan)),
                                     .is_resumable = job->resumable};
    plan->max_memory = job->max_memory;
    bool ok = qd_network_init(&s->network, s->model, error) &&
              qd_guess_samples(&s->network, qd_text_of(s, NULL), &plan->options->values,
                               s->sampling, &s->samples, error) &&
              follow_samples(s, error) &&
              (s->layer_errors =
                   qd_allocate(qd_size_of(&s->network, QD_LAYERS), sizeof *s->layer_errors, error));
    return ok ? s : NULL;
}

void qd_join_cohort(qd_session *leader, qd_session *s) {
    qd_session *last = leader;
    while (last->next)
        last = last->next;
    last->next = s;
    s->leader = leader;
}

size_t qd_count_led(const qd_session *s) {
    size_t count = 0;
    for (const qd_session *each = s; each && each->leader == s; each = each->next)
        count++;
    return count;
}

uint64_t qd_take_scratch(qd_session *s, uint64_t bytes) {
    s->first->scratch_end += bytes;
    return s->first->scratch_end - bytes;
}

bool qd_sample_text(void *context, qd_engine *engine, const qd_sink *sink, qd_error *error) {
    (void)sink;
    qd_session *s = context;
    if (s != s->first)
        s->samples = s->first->samples;
    else if (!qd_take_samples(s->folder, &s->network, qd_text_of(s, &engine->runner),
                              &s->plan->options->values, s->sampling, &s->samples,
                              &s->sampling_warnings, error))
        return false;
    if (!qd_warn_all(&s->plan->warnings, &s->first->sampling_warnings, error))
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

static uint64_t room_at(const qd_session *s) {
    return s->room_at ? s->room_at : s->first->scratch_end;
}

qd_stage qd_cost_of_pass(const qd_session *s, qd_pass_cost cost, size_t threads) {
    /* The estimate knows the plan's own tensors, which are the model's only when it quantizes. */
    if (s->plan->options->operation != QD_QUANTIZE)
        cost.memory_bytes += qd_reading_bytes(s->model, threads);
    cost.memory_bytes += qd_routing_bytes(&s->network, s->samples.used.tokens);
    const qd_stages *stages = &s->plan->stages;
    for (const qd_listed_stage *each = stages->items; each < stages->items + stages->count; each++)
        if (each->kind == QD_STAGE_MEASURE || each->kind == QD_STAGE_CALIBRATE)
            cost.memory_bytes += qd_count_led(s->leader) * qd_statistics_bytes(&s->network);
    return (qd_stage){.operations = cost.operations,
                      .memory_bytes = cost.memory_bytes,
                      .scratch_bytes = room_at(s) + cost.scratch_bytes};
}

static bool reserve_scratch(qd_session *s, qd_error *error) {
    const qd_plan *whole = s->plan->whole;
    uint64_t bytes = QD_MAX(s->plan->cost.scratch_bytes, whole ? whole->cost.scratch_bytes : 0);
    struct stat status;
    if (bytes <= s->first->reserved)
        return true;
    if (s->job.reserve && !s->job.reserve(s->job.context, bytes, error))
        return false;
    s->first->reserved = bytes;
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
                      .scratch = room_at(s),
                      .report = report,
                      .context = s};
    return reserve_scratch(s, error);
}

/* ---- Quality ---- */

static qd_sequences judged_tokens(const qd_session *s) {
    return s->sampling == QD_WITH_HELD_OUT ? s->samples.held_out : s->samples.used;
}

qd_stage qd_cost_of_judging(const void *context, size_t threads) {
    const qd_session *s = context;
    size_t led = qd_count_led(s);
    return led ? qd_cost_of_pass(s, qd_comparison_cost(&s->network, judged_tokens(s).tokens, led),
                                 threads)
               : (qd_stage){0};
}

static bool compare_cohort(qd_session *s, qd_engine *engine, qd_error *error) {
    qd_judged models[QD_MAX_MEMBERS];
    size_t count = 0;
    for (qd_session *each = s; each; each = each->next)
        models[count++] = (qd_judged){each->judged, &each->plan->quality, each->layer_errors};
    qd_pass pass;
    if (!qd_start_pass(s, engine, "evaluating", judged_tokens(s), &pass, error))
        return false;
    pass.precision = QD_FLOATS;
    return qd_compare(&pass, models, count, error);
}

bool qd_judge(void *context, qd_engine *engine, const qd_sink *sink, qd_error *error) {
    (void)sink;
    qd_session *s = context;
    const qd_option_values *values = &s->plan->options->values;
    const qd_quality *quality = &s->plan->quality;
    if (s == s->leader && !compare_cohort(s, engine, error))
        return false;
    /* A search keeps within `max_kl` by its target, and its failed attempts are no fault. */
    if (qd_given(values, QD_OPTION_MAX_KL) && !qd_given(values, QD_OPTION_TARGET_KL) &&
        quality->kl_divergence > values->max_kl)
        return qd_fail(error, QD_LOSS_TOO_HIGH,
                       "the KL divergence is %.4g +/- %.2g, which is above the `max_kl` of %g; use "
                       "more bits, or let `target_kl` find the size",
                       quality->kl_divergence, quality->kl_standard_error, values->max_kl);
    return quality->kl_divergence <= LARGE_DIVERGENCE ||
           qd_warn(&s->plan->warnings, QD_HIGH_ERROR, NULL, error,
                   "the quantized model has lost much: its KL divergence is %.2f, and its "
                   "likeliest token is the original's only %.0f%% of the time; use more bits",
                   quality->kl_divergence, 100 * quality->top1_agreement);
}
