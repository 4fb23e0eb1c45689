/* Each tensor that did not get what was asked for has a warning, which also gives the cause. */
#include "plan/unquantized.h"

#include "core/warnings.h"

static bool is_shrunk(const qd_task *task) {
    return !task->copies && qd_is_quantized(&task->target->layout);
}

/* One that quantd could decode is kept only where that serves the request. */
static bool was_passed_over(const qd_warning *warning, const qd_task *task) {
    return !is_shrunk(task) && (!strcmp(warning->code, QD_SCHEME_FALLBACK) ||
                                (!strcmp(warning->code, QD_ALREADY_QUANTIZED) && task->copies &&
                                 !qd_is_quantized(&task->target->layout)));
}

bool qd_review_unquantized(qd_plan *plan, qd_error *error) {
    uint64_t shrunk = qd_count_quantized(&plan->contents), passed_over = 0, largest = 0;
    qd_warning example = {0};
    size_t index, last = SIZE_MAX;
    for (size_t i = 0; i < plan->warnings.count; i++) {
        const qd_warning *warning = qd_plan_warning(plan, i);
        if (!warning->tensor ||
            !qd_checkpoint_find(plan->contents.checkpoint, warning->tensor, &index) ||
            index == last || !was_passed_over(warning, &plan->tasks[index]))
            continue;
        uint64_t numel = plan->contents.tensors[last = index].layout.numel;
        passed_over += numel;
        if (numel > largest) {
            largest = numel;
            example = *warning;
        }
    }
    return passed_over <= shrunk ||
           qd_warn(&plan->warnings, QD_MOSTLY_UNQUANTIZED, NULL, error,
                   "%.0f%% of the weights would not be quantized, such as '%.120s': %s",
                   100 * (double)passed_over / (double)(passed_over + shrunk), example.tensor,
                   example.detail);
}
