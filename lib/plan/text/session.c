#include "plan/text/session.h"

#include <sys/stat.h>
#include <unistd.h>

#include "arch/folder/unwrap.h"
#include "core/warnings.h"
#include "engine/layers/compare.h"
#include "plan/estimate.h"

/* In nats. Past it, the model's likeliest token is another about a third of the time. */
#define LARGE_DIVERGENCE 0.5

void qd_options_control_text(qd_options *options, qd_text_controls controls) {
    options->text_controls = controls;
}

static void free_session(void *object) {
    qd_session *s = object;
    qd_network_free(&s->network);
    free(s->samples.ids);
    free(s->layer_errors);
    free(s);
}

static bool take_samples(qd_session *s, const qd_checkpoint *folder, qd_sampling sampling,
                         qd_error *error) {
    const qd_option_values *options = &s->plan->options->values;
    return s->controls.only_estimates
               ? qd_guess_samples(&s->network, &s->job.text, options, sampling, &s->samples, error)
               : qd_take_samples(folder, &s->network,
                                 (qd_text_source){&s->job.text, s->controls.runner}, options,
                                 sampling, &s->samples, &s->plan->warnings, error);
}

qd_session *qd_session_new(qd_plan *plan, const qd_text_job *job, const qd_checkpoint *model,
                           const qd_checkpoint *folder, qd_sampling sampling, qd_error *error) {
    qd_session *s = qd_arena_own(&plan->arena, calloc(1, sizeof *s), free_session, error);
    if (!s)
        return NULL;
    s->plan = plan;
    s->job = *job;
    s->controls = plan->options->text_controls;
    if (!s->controls.scratch_sink.write)
        s->controls.scratch_sink = qd_sink_fd(job->scratch_fd);
    if (!qd_network_init(&s->network, model, error) || !take_samples(s, folder, sampling, error) ||
        !qd_network_set_context(&s->network, s->samples.context, error) ||
        !(s->layer_errors =
              qd_allocate(qd_size_of(&s->network, QD_LAYERS), sizeof *s->layer_errors, error)))
        return NULL;
    plan->cost = (qd_cost){.tokens = s->samples.used.tokens, .context = s->samples.context};
    return s;
}

const qd_checkpoint *qd_session_unwrap(qd_plan *plan, const qd_checkpoint *checkpoint,
                                       qd_error *error) {
    if (!checkpoint->config || checkpoint->gguf)
        return checkpoint;
    qd_checkpoint *unwrapped = qd_unwrap(checkpoint, error);
    return unwrapped ? qd_plan_own(plan, unwrapped, error) : NULL;
}

/* ---- Room ---- */

bool qd_session_expect(qd_session *s, qd_pass_cost cost, qd_error *error) {
    qd_cost *total = &s->plan->cost;
    /* The estimate knows the plan's own tensors, which are the model's only when it quantizes. */
    if (s->plan->options->operation != QD_QUANTIZE)
        cost.memory_bytes += qd_reading_bytes(s->network.view.model.checkpoint, s->controls.runner);
    total->operations += cost.operations;
    total->memory_bytes = QD_MAX(total->memory_bytes, QD_TEXT_HELD_BYTES + cost.memory_bytes);
    total->scratch_bytes = QD_MAX(total->scratch_bytes, cost.scratch_bytes);
    return !s->job.max_memory || total->memory_bytes <= s->job.max_memory ||
           qd_fail(error, QD_TOO_LARGE,
                   "to run this model on `text` takes %" PRIu64 " MiB of memory, and only %" PRIu64
                   " MiB may be used; rounding=nearest and fewer threads take less",
                   qd_ceil_div(total->memory_bytes, 1 << 20), s->job.max_memory >> 20);
}

bool qd_session_reserve(const qd_session *s, uint64_t bytes, qd_error *error) {
    struct stat status;
    if (s->job.reserve && !s->job.reserve(s->job.context, bytes, error))
        return false;
    return (!fstat(s->job.scratch_fd, &status) &&
            ((uint64_t)status.st_size >= bytes || !ftruncate(s->job.scratch_fd, (off_t)bytes))) ||
           qd_fail_errno(error, "make room in the scratch file");
}

/* ---- Progress. The runner counts the input's bytes, so those are shared out by operations. ----
 */

static bool tell(qd_session *s, double operations, qd_error *error) {
    uint64_t all = qd_plan_work_bytes(s->plan);
    uint64_t bytes = operations > 0
                         ? (uint64_t)(fmin(operations / s->plan->cost.operations, 1) * (double)all)
                         : 0;
    uint64_t more = bytes - QD_MIN(bytes, s->bytes_told);
    s->bytes_told += more;
    return !s->runner || qd_count_progress(s->runner, more, error);
}

static bool report(void *context, size_t layer, double share, qd_error *error) {
    qd_session *s = context;
    s->phase.layer = layer;
    if (s->job.on_phase)
        s->job.on_phase(s->job.context, &s->phase);
    return tell(s, s->operations_done + share * s->operations_of_pass, error);
}

static bool advance_by_nothing(void *context, uint64_t bytes) {
    (void)bytes;
    const qd_runner *runner = context;
    return !runner->advance || runner->advance(runner->context, 0);
}

static int acquire(void *context, int wanted) {
    const qd_runner *runner = context;
    return runner->acquire(runner->context, wanted);
}

static void release(void *context, int granted) {
    const qd_runner *runner = context;
    runner->release(runner->context, granted);
}

bool qd_session_start(qd_session *s, const qd_runner *runner, qd_engine *engine, qd_error *error) {
    s->runner = runner;
    if (!runner)
        return qd_engine_start(engine, NULL, error);
    qd_runner silent = {.isa = runner->isa,
                        .threads = runner->threads,
                        .acquire = runner->acquire ? acquire : NULL,
                        .release = runner->release ? release : NULL,
                        .advance = advance_by_nothing,
                        .context = (void *)runner};
    return qd_engine_start(engine, &silent, error);
}

qd_pass qd_session_pass(qd_session *s, qd_engine *engine, const char *phase, qd_sequences sequences,
                        double operations) {
    s->operations_done += s->operations_of_pass;
    s->operations_of_pass = operations;
    s->phase = (qd_phase){.name = phase, .layers = qd_size_of(&s->network, QD_LAYERS)};
    return (qd_pass){.engine = engine,
                     .network = &s->network,
                     .sequences = sequences,
                     .precision = QD_FIXED_POINT,
                     .source = qd_source_fd(s->job.scratch_fd, UINT64_MAX),
                     .sink = s->controls.scratch_sink,
                     .report = report,
                     .context = s};
}

bool qd_session_finish(qd_session *s, qd_error *error) { return tell(s, INFINITY, error); }

/* ---- Quality ---- */

bool qd_session_compare(qd_session *s, qd_engine *engine, const qd_network *other,
                        qd_sequences sequences, qd_error *error) {
    qd_quality *quality = &s->plan->quality;
    qd_pass pass = qd_session_pass(s, engine, "evaluating", sequences,
                                   qd_comparison_cost(&s->network, sequences.tokens).operations);
    pass.precision = QD_FLOATS;
    return qd_compare(&pass, other, quality, s->layer_errors, error) &&
           (quality->kl_divergence <= LARGE_DIVERGENCE ||
            qd_warn(&s->plan->warnings, QD_HIGH_ERROR, NULL, error,
                    "the quantized model has lost much: its KL divergence is %.2f, and its "
                    "likeliest token is the original's only %.0f%% of the time; use more bits",
                    quality->kl_divergence, 100 * quality->top1_agreement));
}
