/* scheme=auto: from `target_bpw` to a number of bytes, and from what they buy to a plan. */
#include "core/warnings.h"
#include "plan/budget.h"
#include "plan/planner.h"

static void free_choice(qd_choice *choice) {
    free(choice->candidates);
    qd_warnings_free(&choice->warnings);
}

bool qd_add_choice(qd_planner *p, const qd_rule *rule, size_t index, qd_error *error) {
    const qd_tensor *tensor = p->plan->contents.tensors[index].input;
    if (qd_dtypes[tensor->layout.code_dtype].kind == QD_OPAQUE || tensor->layout.numel == 0)
        return qd_plan_recipe(p, rule, rule->recipe, index, error); /* which says why not */
    qd_choice choice = {.index = index}, *kept = NULL;
    bool ok = qd_take_census(p, error) &&
              qd_find_importance(p, rule, index, &choice.warnings, error) &&
              qd_list_choice(&p->engine, p->plan->format, p->census,
                             &p->plan->tasks[index].importance, &choice, error) &&
              (!choice.count || (kept = qd_list_extend(&p->choices, 1, sizeof *kept, error)));
    if (kept)
        *kept = choice;
    else
        free_choice(&choice);
    return ok || qd_blame(error, "tensor", tensor->name);
}

bool qd_plan_choices(qd_planner *p, double target, qd_error *error) {
    const qd_contents *contents = &p->plan->contents;
    qd_choice *choices = p->choices.items;
    uint64_t least = 0, numel = qd_count_values(contents);
    for (size_t i = 0; i < contents->count; i++)
        least += qd_layout_bytes(&contents->tensors[i].layout);
    for (size_t i = 0; i < p->choices.count; i++)
        least += choices[i].candidates->bytes -
                 qd_layout_bytes(&contents->tensors[choices[i].index].layout);
    uint64_t allowed = (uint64_t)(target * (double)numel / 8);
    allowed += 8 * (double)(allowed + 1) / (double)numel <= target; /* as the job works it out */
    if (least > allowed)
        return qd_fail(error, QD_OUT_OF_RANGE,
                       "`target_bpw` %g cannot be met; the nearest is %.3f, or %" PRIu64
                       " bytes of tensors",
                       target, ceil(8000 * (double)least / (double)numel) / 1000, least);
    bool ok = qd_spend(choices, p->choices.count, allowed - least, error);
    for (size_t i = 0; ok && i < p->choices.count; i++) {
        const qd_choice *c = &choices[i];
        qd_recipe recipe = c->candidates[c->chosen].recipe;
        ok = qd_plan_recipe(p, qd_policy_default(&p->policy), recipe, c->index, error) &&
             (recipe.method != QD_MSE || qd_warn_all(&p->plan->warnings, &c->warnings, error));
    }
    return ok;
}

void qd_choices_free(qd_list *choices) {
    for (size_t i = 0; i < choices->count; i++)
        free_choice((qd_choice *)choices->items + i);
    free(choices->items);
}
