#include "plan/text/measure.h"

#include "forward/backward.h"

enum { MEASURED_TOKENS = 4096 };

typedef struct effect_list {
    size_t count;
    qd_effect items[];
} effect_list;

static void free_effects(void *object) {
    effect_list *list = object;
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].weights);
    free(list);
}

static bool is_admitted(const qd_session *s, const qd_runner *runner, double more_operations,
                        qd_error *error) {
    qd_estimate estimate = qd_plan_estimate(s->plan, runner);
    estimate.seconds *= 1 + more_operations / s->plan->cost.operations;
    return !s->job.admit || s->job.admit(s->job.context, estimate, error);
}

bool qd_session_effects(qd_session *s, const qd_runner *runner, const qd_effect **effects,
                        qd_error *error) {
    *effects = NULL;
    if (!s->network.view.output || !qd_has_gradient(&s->network))
        return true;
    size_t count = s->plan->contents.count;
    effect_list *list = qd_arena_own(
        &s->plan->arena, calloc(1, sizeof *list + count * sizeof(qd_effect)), free_effects, error);
    qd_sequences thinned;
    uint32_t *ids = list ? qd_thin_samples(&s->samples, MEASURED_TOKENS, &thinned, error) : NULL;
    if (!ids)
        return false;
    list->count = count;
    qd_pass_cost cost = qd_effects_cost(&s->network, thinned.tokens);
    double operations = cost.operations;
    cost.operations = 0; /* it is over before the run, whose progress these are for */
    qd_engine engine;
    bool ok = qd_session_start(s, runner, &engine, error) && qd_session_expect(s, cost, error) &&
              is_admitted(s, runner, operations, error) &&
              qd_session_reserve(s, cost.scratch_bytes, error);
    qd_pass pass = qd_session_pass(s, &engine, "measuring", thinned, 0);
    ok = ok && qd_measure_effects(&pass, s->plan->options->values.rounding == QD_ROUND_CORRECTED,
                                  list->items, error);
    qd_engine_stop(&engine);
    free(ids);
    *effects = list->items;
    return ok;
}
