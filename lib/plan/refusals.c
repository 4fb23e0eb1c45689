/* Which warnings stop a job. */
#include "plan/refusals.h"

#include "plan/options/table.h"

static bool blame(const qd_warning *warning, qd_error *error) {
    return warning->tensor && qd_blame(error, "tensor", warning->tensor);
}

/* Only a job that writes a model can write a wrong one. */
static bool check_allowed(const qd_plan *plan, const qd_warning *warning, qd_error *error) {
    int place = qd_find_choice(QD_ALLOWABLE, warning->code, NULL);
    if (place < 0 || plan->options->operation != QD_QUANTIZE ||
        plan->options->values.allow >> place & 1)
        return true;
    qd_fail(error, warning->code, "%.400s (allow=%s writes it anyway)", warning->detail,
            warning->code);
    return blame(warning, error);
}

static bool check_strict(const qd_plan *plan, const qd_warning *warning, qd_error *error) {
    int place = qd_find_choice(QD_ALLOWABLE, warning->code, NULL);
    if (!plan->options->values.strict || !strcmp(warning->code, QD_VLLM_LIMIT) ||
        (place >= 0 && plan->options->values.allow >> place & 1))
        return true;
    qd_fail(error, warning->code, "%s (strict=true makes this an error)", warning->detail);
    return blame(warning, error);
}

bool qd_check_warnings(const qd_plan *plan, qd_error *error) {
    const qd_warning *warnings = plan->warnings.items;
    bool ok = true;
    for (size_t i = 0; ok && i < plan->warnings.count; i++)
        ok = check_allowed(plan, &warnings[i], error);
    for (size_t i = 0; ok && i < plan->warnings.count; i++)
        ok = check_strict(plan, &warnings[i], error);
    return ok;
}
