#include "plan/text/measure.h"

#include "engine/layers/sensitivity.h"

enum { MEASURED_TOKENS = 4096 };

static size_t measured_tokens(const qd_samples *samples) {
    return QD_MIN(qd_round_up(MEASURED_TOKENS, samples->context), samples->used.tokens);
}

/* Takes the sequences from all over the samples. */
static uint32_t *thin_out(const qd_samples *samples, qd_error *error) {
    size_t context = samples->context, available = samples->used.tokens / context,
           taken = measured_tokens(samples) / context;
    uint32_t *ids = qd_allocate(taken * context, sizeof *ids, error);
    for (size_t i = 0; ids && i < taken; i++)
        memcpy(ids + i * context, samples->used.ids + i * available / taken * context,
               context * sizeof *ids);
    return ids;
}

static qd_stage cost(const void *context, size_t threads) {
    const qd_session *s = context;
    return qd_cost_of_pass(s, qd_sensitivity_cost(&s->network, measured_tokens(&s->samples)),
                           threads);
}

static bool measure(void *context, qd_engine *engine, const qd_sink *sink, qd_error *error) {
    (void)sink;
    qd_session *s = context;
    qd_plan *plan = s->plan;
    if (s->job.admit &&
        !s->job.admit(s->job.context,
                      qd_plan_estimate(plan->whole ? plan->whole : plan, &engine->runner), error))
        return false;
    uint32_t *ids = thin_out(&s->samples, error);
    qd_pass pass;
    bool is_recalled, corrects = plan->options->values.rounding == QD_ROUND_CORRECTED;
    bool ok = ids &&
              qd_start_pass(s, engine, "measuring",
                            (qd_sequences){ids, measured_tokens(&s->samples)}, &pass, error) &&
              qd_recall_statistics(&s->progress, engine, &is_recalled, error) &&
              (is_recalled || (qd_measure_sensitivity(&pass, corrects, plan->statistics, error) &&
                               qd_keep_statistics(&s->progress, error)));
    free(ids);
    return ok;
}

void qd_add_measuring(qd_session *s) {
    if (qd_is_auto(s->plan->options->values.scheme.mix) && s->network.view.output)
        qd_add_stage(&s->plan->stages, QD_STAGE_MEASURE, measure, cost, s)->is_kept = true;
}
