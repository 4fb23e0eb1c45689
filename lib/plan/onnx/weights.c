/* Each weight's form, its view and its guides. */
#include "core/warnings.h"
#include "plan/onnx/onnx.h"
#include "plan/statistics/calibration.h"
#include "plan/statistics/loaders.h"
#include "plan/warning_groups.h"

bool qd_start_onnx(qd_planner *p, qd_error *error) {
    const qd_recipe *settings = p->calibration ? qd_calibration_settings(p->calibration) : NULL;
    if (settings && settings->granularity == QD_PER_CHANNEL && settings->axis != -1)
        return qd_fail(error, QD_INVALID_OPTION,
                       "format=onnx needs a `calibration` with axis=-1 or granularity=tensor");
    for (const qd_rule *rule = p->policy.items; rule <= qd_policy_default(&p->policy); rule++) {
        if (rule->recipe.scheme == qd_keep)
            continue;
        if (rule->mix || rule->preset)
            return qd_fail(error, QD_INVALID_OPTION,
                           "format=onnx takes no `scheme` %s; use int8 or int4, and `rules`",
                           rule->mix ? rule->mix->name : rule->preset->name);
        if (rule->has_axis || rule->has_scales)
            return qd_fail(error, QD_INVALID_OPTION,
                           "format=onnx takes no `%s`, since the graph decides each weight's axis",
                           rule->has_axis ? "axis" : "scales");
        if (!qd_onnx_check_recipe(&rule->recipe, error))
            return false;
    }
    return true;
}

/* Leaves `is_static` false, with a warning, if an input of the weight has no range. */
static bool find_ranges(qd_planner *p, const qd_onnx_weight *weight, const qd_recipe *recipe,
                        bool *is_static, qd_error *error) {
    *is_static = p->calibration && qd_onnx_can_be_static(qd_graph_of(p), weight, recipe);
    for (size_t i = 0; *is_static && i < weight->nodes.count; i++) {
        const char *input = qd_onnx_user(weight, i)->input[0];
        const qd_observer *seen = qd_calibration_find(p->calibration, input, false);
        uint64_t channels = weight->stored->layout.shape.dims[1 - weight->axis];
        if (seen && weight->role == QD_ONNX_LINEAR && seen->units != 1 && seen->units != channels)
            return qd_fail(error, QD_DIMENSION_MISMATCH,
                           "'%.200s' has %" PRIu64 " channels, and its `calibration` %zu; was that "
                           "gathered from another model?",
                           input, channels, seen->units);
        if (!(*is_static = seen != NULL))
            return qd_warn(&p->plan->warnings, QD_MISSING_CALIBRATION, weight->stored->name, error,
                           "the calibration has no range for its input '%.200s', so it is not "
                           "static",
                           input);
    }
    return true;
}

/* Either guide may have a Gram matrix. Only a linear layer is sure to have one, so only there is
 * its lack worth a warning. */
static bool plan_guided(qd_planner *p, const qd_rule *rule, qd_recipe recipe,
                        const qd_onnx_weight *weight, size_t index, qd_error *error) {
    const qd_loader importance = p->importance;
    const qd_tensor *view = p->plan->contents.tensors[index].input;
    qd_statistics *found = &p->plan->statistics[index];
    bool is_linear = weight->role == QD_ONNX_LINEAR;
    if ((is_linear || weight->role == QD_ONNX_CONV) &&
        !(qd_load_gram(importance, view, found, error) &&
          (qd_has_gram(found) ||
           qd_load_gram(qd_calibration_loader(p->calibration), view, found, error))))
        return qd_blame(error, "tensor", weight->stored->name);
    found->gram.divisors = weight->smoothing ? weight->smoothing->factors : NULL;
    /* A search of scales pays only in groups, and beside ranges the method is theirs. */
    if (p->calibration || (importance.kind && recipe.method == QD_MSE))
        recipe.method = weight->form == QD_ONNX_GROUPS ? QD_MSE : QD_MINMAX;
    p->importance_was_sought |= weight->smoothing || is_linear;
    p->importance = (qd_loader){0}; /* a graph's guides have nothing else for a weight */
    bool ok = qd_plan_recipe(p, rule, recipe, index, error);
    p->importance = importance;
    return ok && (qd_has_gram(found) || weight->smoothing || !is_linear || !importance.kind ||
                  qd_warn(&p->plan->warnings, QD_MISSING_IMPORTANCE, weight->stored->name, error,
                          "`importance` has no products for it, so it gets nearest rounding"));
}

bool qd_plan_onnx_tensor(qd_planner *p, const qd_rule *rule, size_t index, qd_error *error) {
    const qd_onnx_graph *g = qd_graph_of(p);
    qd_placed *target = &p->plan->contents.tensors[index];
    qd_onnx_weight *weight = qd_onnx_weight_for(g, target->input);
    qd_recipe recipe = rule->recipe;
    bool is_static;
    if (!find_ranges(p, weight, &recipe, &is_static, error))
        return false;
    size_t warned = p->plan->warnings.count;
    if (!qd_onnx_choose_form(g, weight, is_static, &recipe, &p->plan->warnings, error))
        return false;
    if (!weight->form)
        return true;
    target->input = &weight->view;
    bool takes_integers = weight->role == QD_ONNX_LINEAR &&
                          (weight->form == QD_ONNX_DYNAMIC || weight->form == QD_ONNX_STATIC);
    return (p->plan->warnings.count == warned ||
            qd_note_fallback(p->plan, index, &rule->recipe, error)) &&
           (!takes_integers || qd_smooth_onnx_weight(p, weight, &target->input, error)) &&
           plan_guided(p, rule, recipe, weight, index, error);
}
