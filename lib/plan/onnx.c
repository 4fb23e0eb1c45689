/* Planning an ONNX model, whose graph says what each weight may become. Here a calibration is not
 * of the weights: it has the ranges of the graph's values, and may have the products of their
 * inputs.
 */
#include "core/warnings.h"
#include "engine/prepass.h"
#include "export/onnx/graph.h"
#include "plan/calibration.h"
#include "plan/importance.h"
#include "plan/planner.h"
#include "plan/warning_groups.h"
#include "tensor/lazy.h"

/* A runtime stores a convolution's bias as an int32, in steps of the product of both scales. This
 * leaves half of that range for the sum. */
#define MAX_BIAS_STEPS 0x1p30f

static qd_onnx_graph *graph_of(const qd_planner *p) {
    return qd_onnx_graph_of(p->plan->contents.checkpoint);
}

bool qd_start_onnx(qd_planner *p, qd_error *error) {
    p->activations = p->calibration;
    p->calibration = NULL;
    if (p->activations && qd_calibration_settings(p->activations)->granularity != QD_PER_TENSOR)
        return qd_fail(error, QD_INVALID_OPTION,
                       "format=onnx needs a `calibration` with granularity=tensor");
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

/* The first input of the weight's nodes that has no range, or NULL. */
static const char *uncalibrated_input(const qd_planner *p, const qd_onnx_weight *weight) {
    for (size_t i = 0; i < weight->nodes.count; i++)
        if (!qd_calibration_find(p->activations, qd_onnx_user(weight, i)->input[0], false))
            return qd_onnx_user(weight, i)->input[0];
    return NULL;
}

/* Only a linear layer has importance, which the calibration may give too. */
static bool plan_weight(qd_planner *p, const qd_rule *rule, qd_recipe recipe, size_t index,
                        bool is_linear, qd_error *error) {
    const qd_calibration *importance = p->importance;
    qd_checkpoint *sums = p->importance_sums;
    qd_products found = {0};
    if (is_linear && p->activations &&
        !qd_products_of(p->plan->contents.tensors[index].input, NULL, p->activations, &found,
                        error))
        return qd_blame(error, "tensor", p->plan->contents.tensors[index].input->name);
    p->importance = found.size ? p->activations : is_linear ? importance : NULL;
    p->importance_sums = is_linear ? sums : NULL;
    if (p->activations) /* The request's method is for their ranges. */
        recipe.method = found.size && recipe.granularity == QD_PER_GROUP ? QD_MSE : QD_MINMAX;
    bool ok = qd_plan_recipe(p, rule, recipe, index, error);
    p->importance = importance;
    p->importance_sums = sums;
    return ok;
}

bool qd_plan_onnx_tensor(qd_planner *p, const qd_rule *rule, size_t index, qd_error *error) {
    const qd_onnx_graph *g = graph_of(p);
    qd_placed *target = &p->plan->contents.tensors[index];
    qd_onnx_weight *weight = qd_onnx_weight_for(g, target->input);
    qd_recipe recipe = rule->recipe;
    bool wants_ranges = p->activations && qd_onnx_can_be_static(g, weight, &recipe);
    const char *lacking = wants_ranges ? uncalibrated_input(p, weight) : NULL;
    if (lacking && !qd_warn(&p->plan->warnings, QD_MISSING_CALIBRATION, target->input->name, error,
                            "the calibration has no range for its input '%.200s', so it is not "
                            "static",
                            lacking))
        return false;
    size_t warned = p->plan->warnings.count;
    if (!qd_onnx_choose_form(g, weight, wants_ranges && !lacking, &recipe, &p->plan->warnings,
                             error))
        return false;
    if (weight->transposed.is_transposed)
        target->input = &weight->transposed;
    if (p->plan->warnings.count > warned && !qd_note_fallback(p->plan, index, &rule->recipe, error))
        return false;
    return plan_weight(p, rule, recipe, index, weight->role == QD_ONNX_LINEAR, error);
}

static bool fit_activation(void *context, const char *name, qd_onnx_activation *activation,
                           qd_error *error) {
    qd_planner *p = context;
    const qd_observer *seen = qd_calibration_find(p->activations, name, false);
    if (!seen)
        return true;
    qd_recipe recipe = qd_policy_default(&p->policy)->recipe;
    recipe.scheme = qd_scheme_find("uint8");
    recipe.symmetric = false;
    if (!qd_given(&p->plan->options->values, QD_OPTION_METHOD) && seen->precision)
        recipe.method = QD_MSE;
    qd_grid grid = {0};
    bool ok = qd_grid_init(&grid, seen->units, error) &&
              qd_fit_observed_units(&p->engine, &recipe, seen, &grid, error);
    if (ok) {
        activation->scale = grid.scales[0];
        activation->zero_point = grid.zero_points[0];
    }
    qd_grid_free(&grid);
    return ok;
}

/* A channel that training has all but switched off has a tiny scale, and its bias would overflow.
 */
static bool make_room_for_bias(qd_planner *p, qd_task *task, const Qd__Node *conv,
                               qd_error *error) {
    const qd_onnx_graph *g = graph_of(p);
    const qd_onnx_weight *bias =
        conv->n_input > 2 ? qd_onnx_weight_named(g, conv->input[2], NULL) : NULL;
    if (!bias)
        return true;
    uint64_t units = task->target->layout.units, count = bias->stored->layout.numel;
    if (!task->least_scales && !(task->least_scales = qd_arena_own(
                                     &p->plan->arena, calloc(units, sizeof(float)), free, error)))
        return false;
    float *values = qd_allocate(count, sizeof *values, error),
          reach = qd_onnx_activation_named(g, conv->input[0])->scale * MAX_BIAS_STEPS;
    bool ok = values && qd_read_floats(bias->stored, 0, count, values, error);
    for (size_t i = 0; ok && i < count; i++)
        task->least_scales[i % units] =
            fmaxf(task->least_scales[i % units], fminf(fabsf(values[i]) / reach, FLT_MAX));
    free(values);
    return ok;
}

bool qd_finish_onnx(qd_planner *p, qd_error *error) {
    qd_onnx_graph *g = graph_of(p);
    if (!p->activations)
        return true;
    bool ok = qd_onnx_choose_activations(g, fit_activation, p, error);
    for (size_t i = 0; ok && i < p->plan->contents.count; i++) {
        qd_task *task = &p->plan->tasks[i];
        const qd_onnx_weight *w = qd_onnx_weight_for(g, task->target->input);
        bool is_static_conv = w->form == QD_ONNX_STATIC && w->role == QD_ONNX_CONV;
        for (size_t k = 0; ok && is_static_conv && k < w->nodes.count; k++)
            ok = make_room_for_bias(p, task, qd_onnx_user(w, k), error);
    }
    return ok && (g->rounded.count || p->has_products ||
                  qd_fail(error, QD_MISSING_CALIBRATION,
                          "nothing in the `calibration` serves this model and scheme; gather it "
                          "from this ONNX file, as the Python client's calibrate_onnx() does"));
}
