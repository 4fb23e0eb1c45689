#include "plan/family/inner.h"

static void release_plan(void *plan) { qd_plan_free(plan); }

qd_plan *qd_adopt(qd_plan *whole, qd_plan *inner, qd_error *error) {
    if (!inner)
        return NULL;
    inner->whole = whole;
    inner->stages.outer = &whole->stages;
    return qd_arena_own(&whole->arena, inner, release_plan, error);
}

void qd_add_inner_cost(qd_stage *total, const qd_plan *inner, qd_stage_kind first,
                       qd_stage_kind last, size_t threads) {
    const qd_stages *stages = &inner->stages;
    for (const qd_listed_stage *each = stages->items; each < stages->items + stages->count;
         each++) {
        if (each->kind < first || each->kind > last || !each->cost)
            continue;
        qd_stage cost = each->cost(each->context, threads);
        total->operations += cost.operations;
        total->seconds += cost.seconds;
        total->memory_bytes = QD_MAX(total->memory_bytes, cost.memory_bytes);
        total->scratch_bytes = QD_MAX(total->scratch_bytes, cost.scratch_bytes);
    }
}

bool qd_run_inner(qd_plan *inner, qd_stage_kind kind, qd_outer_progress *progress,
                  const qd_sink *sink, const qd_runner *runner, qd_error *error) {
    qd_stages *stages = &inner->stages;
    while (qd_stages_reach(stages, kind)) {
        qd_add_up_costs(inner, runner);
        const qd_listed_stage *stage = &stages->items[stages->next];
        if (stage->kind < kind) {
            stages->next++;
            continue;
        }
        double all = fmax(progress->all, 1);
        stages->share_before = progress->done / all;
        stages->share = stage->priced.operations / all;
        progress->done += stage->priced.operations;
        if (!qd_run_next_stage(stages, sink, runner, error))
            return false;
    }
    return kind != QD_STAGE_CHOOSE || qd_plan_prepare(inner, QD_PREPARE_FULLY, runner, error);
}
