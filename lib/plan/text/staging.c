#include "plan/text/staging.h"

#include "core/warnings.h"
#include "engine/layers/compare.h"
#include "engine/layers/experts.h"
#include "engine/layers/sequential.h"
#include "engine/layers/squares.h"
#include "plan/numbers.h"
#include "plan/text/progress_file.h"
#include "plan/text/smoothing.h"
#include "rounding/hessian.h"

typedef struct staging {
    qd_session *session;
    size_t count;
    uint64_t progress_at, states_at;
    qd_source scratch;
    qd_placed *placed; /* in the scratch file */
    qd_task *tasks;    /* the plan's, with those as their targets */
    qd_network result;
    qd_progress_file progress;
    qd_list smoothed;
} staging;

static bool corrects(const qd_session *s) {
    return s->plan->options->values.rounding == QD_ROUND_CORRECTED;
}

static bool judges(const qd_session *s) {
    return s->plan->options->values.stats && s->network.view.output;
}

/* ---- For a runtime that rounds activations too ---- */

static bool needs_peaks(const staging *st) {
    const qd_plan *plan = st->session->plan;
    for (size_t i = 0; i < st->count; i++)
        if (qd_needs_peaks(&plan->tasks[i]))
            return true;
    return st->smoothed.count > 0;
}

static bool take_peaks(staging *st, qd_engine *engine, qd_error *error) {
    qd_session *s = st->session;
    qd_pass pass = qd_session_pass(s, engine, "calibrating", s->samples.used,
                                   qd_squares_cost(&s->network, s->samples.used.tokens).operations);
    float **peaks = qd_allocate(st->count, sizeof *peaks, error);
    bool ok = peaks && qd_gather_peaks(&pass, peaks, error) &&
              qd_smooth(engine, s->plan, &st->smoothed, peaks, error);
    for (size_t i = 0; peaks && i < st->count; i++) {
        qd_task *task = &st->tasks[i];
        size_t cols = task->target->layout.cols;
        for (size_t col = 0; peaks[i] && col < cols; col++)
            task->input_peak = fmaxf(task->input_peak, peaks[i][col]);
        task->cache_peak = peaks[i] ? peaks[i][cols] : 0;
        free(peaks[i]);
    }
    free(peaks);
    return ok;
}

static bool settle_numbers(staging *st, qd_engine *engine, qd_error *error) {
    qd_sink sink = st->session->controls.scratch_sink;
    return (!needs_peaks(st) || take_peaks(st, engine, error)) &&
           qd_settle_numbers(engine, st->session->plan->contents.checkpoint, st->placed, st->tasks,
                             &sink, error);
}

/* ---- The two ways to round ---- */

static bool run_tasks_where(staging *st, qd_engine *engine, bool (*wanted)(const staging *, size_t),
                            qd_error *error) {
    qd_sink sink = st->session->controls.scratch_sink;
    for (size_t i = 0; i < st->count; i++)
        if (wanted(st, i) && !qd_run_tasks(engine, &st->tasks[i], 1, &sink, error))
            return false;
    return true;
}

static bool is_encoded(const staging *st, size_t i) { return !st->tasks[i].copies; }

static bool is_left_by_pass(const staging *st, size_t i) {
    const qd_network *n = &st->session->network;
    return is_encoded(st, i) &&
           !qd_rounds_sequentially(n, &st->tasks[i], qd_tensor_at(n->view.model.checkpoint, i));
}

static void take_squares(const staging *st, qd_task *task, float *squares) {
    const qd_layout *layout = &task->target->layout;
    size_t matrices = qd_matrices_in(layout);
    bool counts_experts =
        layout->shape.rank == 3 &&
        qd_usage_of(&st->session->network.view.model, task->target->input).role == QD_DOWN;
    for (size_t i = 0; i < matrices; i++) {
        size_t tokens = (size_t)squares[matrices * layout->cols + i];
        qd_importance_from_squares(squares + i * layout->cols, layout->cols, QD_MAX(tokens, 1));
        if (counts_experts)
            qd_cover(&task->coverage, tokens);
    }
    size_t rows = layout->shape.rank == 3 ? layout->shape.dims[1] : layout->rows;
    if (layout->recipe.method == QD_MSE && layout->recipe.scheme->uses & QD_USES_IMPORTANCE)
        task->importance = (qd_importance){.weights = squares, .rows = rows};
}

static bool round_nearest(staging *st, qd_engine *engine, qd_error *error) {
    qd_session *s = st->session;
    size_t tokens = s->samples.used.tokens;
    qd_pass pass = qd_session_pass(s, engine, "calibrating", s->samples.used,
                                   qd_squares_cost(&s->network, tokens).operations);
    float **squares = qd_allocate(st->count, sizeof *squares, error);
    bool ok = squares && qd_gather_squares(&pass, squares, error);
    for (size_t i = 0; ok && i < st->count; i++)
        if (squares[i])
            take_squares(st, &st->tasks[i], squares[i]);
    ok = ok && run_tasks_where(st, engine, is_encoded, error);
    for (size_t i = 0; squares && i < st->count; i++)
        free(squares[i]);
    free(squares);
    return ok;
}

static bool save(void *context, size_t next, qd_error *error) {
    const staging *st = context;
    return !st->session->job.resumable || qd_progress_save(&st->progress, next, error);
}

static bool round_corrected(staging *st, qd_engine *engine, qd_error *error) {
    qd_session *s = st->session;
    qd_sequential job = {.result = &st->result, .tasks = st->tasks, .save = save, .context = st};
    qd_pass pass =
        qd_session_pass(s, engine, "rounding", s->samples.used,
                        qd_sequential_cost(&s->network, s->samples.used.tokens, 1).operations);
    pass.scratch = st->states_at;
    st->progress = (qd_progress_file){.fd = s->job.scratch_fd,
                                      .sink = s->controls.scratch_sink,
                                      .offset = st->progress_at,
                                      .tasks = st->tasks,
                                      .count = st->count};
    return (!s->job.resumable ||
            qd_progress_open(&st->progress, s, engine, &job.first_block, error)) &&
           (job.first_block > 0 || run_tasks_where(st, engine, is_left_by_pass, error)) &&
           qd_quantize_sequentially(&pass, &job, error);
}

/* ---- The run ---- */

static bool copy_out(const staging *st, qd_engine *engine, const qd_sink *sink, qd_error *error) {
    qd_plan *plan = st->session->plan;
    for (size_t i = 0; i < st->count; i++) {
        qd_placed target = plan->contents.tensors[i];
        qd_task copy = st->tasks[i].copies ? plan->tasks[i] : (qd_task){.copies = true};
        target.input =
            st->tasks[i].copies ? target.input : qd_tensor_at(st->result.view.model.checkpoint, i);
        copy.target = &target;
        if (!qd_run_tasks(engine, &copy, 1, sink, error))
            return false;
        plan->tasks[i].replaced += copy.replaced;
        plan->tasks[i].sums = st->tasks[i].sums;
        plan->tasks[i].faults = st->tasks[i].faults | copy.faults;
    }
    return true;
}

static bool report_coverage(const staging *st, qd_error *error) {
    qd_plan *plan = st->session->plan;
    qd_coverage *all = &plan->quality.coverage;
    for (const qd_task *task = st->tasks; task < st->tasks + st->count; task++) {
        all->experts += task->coverage.experts;
        all->rare += task->coverage.rare;
        all->unreached += task->coverage.unreached;
    }
    return 4 * all->rare <= all->experts ||
           qd_warn(&plan->warnings, QD_LITTLE_TEXT, NULL, error,
                   "%" PRIu64 " of the %" PRIu64 " experts got under %d tokens, and so little "
                   "more than nearest rounding; more `tokens`, of more varied text, reach them",
                   all->rare, all->experts, QD_RARE_TOKENS);
}

static bool run(void *context, const qd_sink *sink, const qd_runner *runner, qd_error *error) {
    staging *st = context;
    qd_session *s = st->session;
    qd_engine engine;
    bool ok =
        qd_session_start(s, runner, &engine, error) &&
        qd_session_reserve(s, s->plan->cost.scratch_bytes, error) &&
        settle_numbers(st, &engine, error) &&
        (corrects(s) ? round_corrected : round_nearest)(st, &engine, error) &&
        (!judges(s) || qd_session_compare(s, &engine, &st->result, s->samples.held_out, error)) &&
        report_coverage(st, error) && copy_out(st, &engine, sink, error) &&
        qd_session_finish(s, error);
    qd_engine_stop(&engine);
    return ok;
}

/* ---- Planning ---- */

static void free_staging(void *object) {
    staging *st = object;
    qd_network_free(&st->result);
    free(st->smoothed.items);
    free(st->placed);
    free(st->tasks);
    free(st);
}

bool qd_expect_staging(qd_session *s, int threads, qd_error *error) {
    const qd_network *n = &s->network;
    size_t tokens = s->samples.used.tokens;
    qd_pass_cost cost = corrects(s) ? qd_sequential_cost(n, tokens, (size_t)QD_MAX(threads, 1))
                                    : qd_squares_cost(n, tokens);
    if (corrects(s))
        cost.scratch_bytes = 0; /* its states come after the room that the other passes share */
    return qd_session_expect(s, cost, error) &&
           (!judges(s) ||
            qd_session_expect(s, qd_comparison_cost(n, s->samples.held_out.tokens), error));
}

/* The quantized model, as it will be once its tensors are in the scratch file. */
static bool place_result(staging *st, qd_error *error) {
    qd_plan *plan = st->session->plan;
    const qd_checkpoint *original = st->session->network.view.model.checkpoint;
    qd_checkpoint *result = qd_checkpoint_derive(original, error);
    if (!result || !qd_plan_own(plan, result, error))
        return false;
    for (size_t i = 0; i < st->count; i++) {
        const qd_tensor *given = qd_tensor_at(original, i);
        st->placed[i] = plan->contents.tensors[i];
        st->tasks[i] = plan->tasks[i];
        st->tasks[i].target = &st->placed[i];
        if (is_encoded(st, i))
            plan->cost.scratch_bytes = qd_place_parts(&st->placed[i], plan->cost.scratch_bytes);
        qd_tensor tensor = is_encoded(st, i) ? qd_as_written(&st->placed[i], &st->scratch) : *given;
        if (!qd_checkpoint_add(result, given->name, &tensor, error))
            return false;
    }
    return qd_network_init(&st->result, result, error) &&
           qd_network_set_context(&st->result, st->session->samples.context, error);
}

bool qd_stage_plan(qd_session *s, qd_error *error) {
    qd_plan *plan = s->plan;
    staging *st = qd_arena_own(&plan->arena, calloc(1, sizeof *st), free_staging, error);
    if (!st)
        return false;
    *st = (staging){.session = s,
                    .count = plan->contents.count,
                    .scratch = qd_source_fd(s->job.scratch_fd, UINT64_MAX),
                    .placed = qd_allocate(plan->contents.count, sizeof *st->placed, error),
                    .tasks = qd_allocate(plan->contents.count, sizeof *st->tasks, error)};
    if (!qd_plan_smoothing(s, &st->smoothed, error) ||
        (needs_peaks(st) &&
         !qd_session_expect(s, qd_squares_cost(&s->network, s->samples.used.tokens), error)))
        return false;
    st->progress_at = plan->cost.scratch_bytes;
    st->states_at = st->progress_at + qd_progress_bytes(st->count);
    if (corrects(s))
        plan->cost.scratch_bytes =
            st->states_at +
            qd_sequential_cost(&s->network, s->samples.used.tokens, 1).scratch_bytes;
    plan->run = run;
    plan->run_context = st;
    return st->placed && st->tasks && place_result(st, error);
}
