/* Planning to quantize: the layout of each tensor, and where its scales will come from. */
#include "core/warnings.h"
#include "formats/compressed.h"
#include "formats/gguf.h"
#include "formats/imatrix.h"
#include "model/budget.h"
#include "model/calibration.h"
#include "model/importance.h"
#include "model/plan.h"
#include "model/policy.h"

typedef struct planner {
    qd_plan *plan;
    qd_list policy;
    qd_engine engine;
    const qd_calibration *calibration, *importance;
    qd_checkpoint *importance_sums;
    qd_roles *roles;       /* once a tensor has needed them */
    uint64_t mixed_values; /* that the request's own mix has placed */
    qd_list choices;       /* qd_choice, for scheme=auto */
} planner;

static bool take_given(const qd_rule *rule, qd_task *task, qd_error *error) {
    const qd_layout *layout = &task->target->layout;
    size_t scales = json_array_size(rule->scales), zero_points = json_array_size(rule->zero_points);
    if (scales != layout->units || (rule->zero_points && zero_points != scales))
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "granularity=%s needs %" PRIu64 " `%s`, not %zu",
                       qd_granularity_names[layout->recipe.granularity], layout->units,
                       scales != layout->units ? "scales" : "zero_points",
                       scales != layout->units ? scales : zero_points);
    if (!qd_grid_init(&task->given, scales, error))
        return false;
    for (size_t i = 0; i < scales; i++) {
        task->given.scales[i] = (float)json_real_value(json_array_get(rule->scales, i));
        task->given.zero_points[i] =
            layout->recipe.symmetric
                ? qd_symmetric_zero_point(layout->recipe.scheme)
                : (int32_t)json_integer_value(json_array_get(rule->zero_points, i));
    }
    return true;
}

/* Finds the tensor's observer, and has the recipe follow the calibration's granularity. */
static bool take_calibration(planner *p, const qd_rule *rule, qd_task *task, qd_recipe *recipe,
                             qd_error *error) {
    const qd_tensor *tensor = task->target->input;
    const qd_recipe *settings = qd_calibration_settings(p->calibration);
    task->observed =
        qd_calibration_find(p->calibration, tensor->name, p->plan->contents.count == 1);
    if (!task->observed) {
        if (recipe->method == QD_MOVING_AVERAGE ||
            (recipe->method == QD_ENTROPY && recipe->granularity == QD_PER_GROUP))
            recipe->method = QD_MINMAX;
        return qd_warn(
            &p->plan->warnings, QD_MISSING_CALIBRATION, tensor->name, error,
            "the calibration has no tensor of this name, so its own values set its scales, by %s",
            qd_method_names[recipe->method]);
    }
    int rank = QD_MAX(tensor->layout.shape.rank, 1);
    if (recipe->granularity_chosen && (recipe->granularity != settings->granularity ||
                                       (rule->has_axis && (recipe->axis - settings->axis) % rank)))
        return qd_fail(error, QD_INVALID_OPTION,
                       "the calibration fixes granularity=%s and its axis; leave them out",
                       qd_granularity_names[settings->granularity]);
    recipe->granularity = settings->granularity;
    recipe->granularity_chosen = true;
    recipe->axis = settings->axis;
    return true;
}

static bool choose_storage(planner *p, qd_task *task, qd_layout *layout, qd_error *error) {
    qd_storage wanted = layout->recipe.storage;
    layout->recipe.storage = QD_DENSE;
    uint64_t dense_bytes = qd_layout_bytes(layout);
    if (!qd_count_nonzeros(&p->engine, task, &layout->nonzeros, error))
        return false;
    layout->recipe.storage = QD_SPARSE;
    if (wanted == QD_SMALLEST && qd_layout_bytes(layout) >= dense_bytes)
        layout->recipe.storage = QD_DENSE;
    return true;
}

static bool know_roles(planner *p, qd_error *error) {
    return p->roles || ((p->roles = qd_allocate(1, sizeof *p->roles, error)) &&
                        qd_roles_init(p->roles, p->plan->contents.checkpoint, error));
}

static bool is_gguf_model(const planner *p) {
    const qd_gguf_metadata *gguf = p->plan->contents.checkpoint->gguf;
    return gguf && gguf->is_model;
}

/* In a model it is the model's error that counts, so K-quants guess where nothing was measured. */
static bool find_importance(planner *p, const qd_rule *rule, size_t index, qd_importance *found,
                            qd_list *warnings, qd_error *error) {
    const qd_tensor *tensor = p->plan->contents.tensors[index].input;
    if ((p->importance_sums || p->importance) &&
        !qd_importance_of(tensor, p->importance_sums, p->importance, found, warnings, error))
        return false;
    bool guesses = (is_gguf_model(p) && rule->recipe.scheme->methods == 1u << QD_MSE) ||
                   (rule->mix && !rule->mix->bit);
    return found->weights || !guesses ||
           (know_roles(p, error) && qd_importance_from_norm(p->roles, index, found, error));
}

static bool plan_encoding(planner *p, const qd_rule *rule, qd_recipe recipe, size_t index,
                          qd_error *error) {
    qd_task *task = &p->plan->tasks[index];
    qd_layout *layout = &p->plan->contents.tensors[index].layout;
    const qd_tensor *tensor = task->target->input;
    const json_t *values = p->plan->options->values;
    qd_dtype dtype = tensor->layout.code_dtype;
    if (qd_dtypes[dtype].kind == QD_OPAQUE)
        return qd_fail(error, QD_UNSUPPORTED_DTYPE, "%s values cannot be quantized",
                       qd_dtypes[dtype].name);
    if (tensor->layout.numel == 0)
        return qd_fail(error, QD_EMPTY_INPUT, "it has no values to quantize");
    task->copies = false;
    task->measures = !json_is_false(json_object_get(values, "stats"));
    task->replaces_nonfinite = qd_option_choice(values, "nonfinite", 0);
    if (p->calibration && recipe.scheme->uses & QD_USES_GRID && !rule->scales &&
        !take_calibration(p, rule, task, &recipe, error))
        return false;
    if (!qd_layout_init(layout, &recipe, &tensor->layout.shape, dtype, error))
        return false;
    if (task->observed && task->observed->units != layout->units)
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "it has %" PRIu64 " channels, and its calibration %zu", layout->units,
                       task->observed->units);
    if (rule->scales && !take_given(rule, task, error))
        return false;
    bool weighs =
        recipe.method == QD_MSE && recipe.scheme->uses & QD_USES_IMPORTANCE && !task->observed;
    if (weighs && !find_importance(p, rule, index, &task->importance, &p->plan->warnings, error))
        return false;
    return layout->recipe.granularity != QD_PER_GROUP || layout->cols % layout->run == 0 ||
           qd_warn(&p->plan->warnings, QD_GROUP_SIZE_MISMATCH, tensor->name, error,
                   "rows of %" PRIu64 " values are no multiple of group_size %" PRIu64
                   ", so each ends in a group of %" PRIu64,
                   layout->cols, layout->run, layout->cols % layout->run);
}

static bool plan_recipe(planner *p, const qd_rule *rule, qd_recipe recipe, size_t index,
                        qd_error *error) {
    qd_placed *target = &p->plan->contents.tensors[index];
    const qd_writer *writer = p->plan->writer;
    if (writer->adapt && !writer->adapt(p->plan->contents.checkpoint, target->input, &recipe,
                                        &p->plan->warnings, error))
        return false;
    if (recipe.scheme == qd_keep)
        return true;
    if (!plan_encoding(p, rule, recipe, index, error))
        return qd_blame(error, "tensor", target->input->name);
    return target->layout.recipe.storage == QD_DENSE ||
           choose_storage(p, &p->plan->tasks[index], &target->layout, error);
}

/* ---- Mixes ---- */

static bool plan_mixed(planner *p, const qd_rule *rule, size_t index, qd_error *error) {
    const qd_checkpoint *checkpoint = p->plan->contents.checkpoint;
    if (!is_gguf_model(p))
        return qd_scheme_find(rule->mix->name)
                   ? plan_recipe(p, rule, rule->recipe, index, error)
                   : qd_fail(error, QD_INVALID_OPTION,
                             "`scheme` %s is a mix for GGUF models; send one, or a model folder "
                             "with format=gguf, or use %s or auto",
                             rule->mix->name, rule->mix->base);
    if (!know_roles(p, error))
        return false;
    qd_recipe recipe = qd_recipe_for(qd_mix_scheme(rule->mix, p->roles, index));
    recipe.method = QD_MSE;
    p->mixed_values += rule->mix == qd_policy_default(&p->policy)->mix
                           ? qd_tensor_at(checkpoint, index)->layout.numel
                           : 0;
    return plan_recipe(p, rule, recipe, index, error);
}

static bool add_choice(planner *p, const qd_rule *rule, size_t index, qd_error *error) {
    const qd_tensor *tensor = p->plan->contents.tensors[index].input;
    if (qd_dtypes[tensor->layout.code_dtype].kind == QD_OPAQUE || tensor->layout.numel == 0)
        return plan_recipe(p, rule, rule->recipe, index, error); /* which says why not */
    qd_importance importance = {0};
    qd_list warnings = {0}; /* they come again when the tensor is planned */
    qd_choice *choice = qd_list_extend(&p->choices, 1, sizeof *choice, error);
    if (choice)
        choice->index = index;
    bool ok = choice && know_roles(p, error) &&
              find_importance(p, rule, index, &importance, &warnings, error) &&
              qd_list_choice(&p->engine, p->plan->writer, p->roles, &importance, choice, error);
    p->choices.count -= ok && choice->count == 0;
    qd_warnings_free(&warnings);
    free(importance.weights);
    return ok || qd_blame(error, "tensor", tensor->name);
}

static uint64_t count_values(const qd_contents *contents) {
    uint64_t numel = 0;
    for (size_t i = 0; i < contents->count; i++)
        numel += contents->tensors[i].layout.numel;
    return numel;
}

static bool plan_choices(planner *p, double target, qd_error *error) {
    const qd_contents *contents = &p->plan->contents;
    qd_choice *choices = p->choices.items;
    uint64_t least = 0, numel = count_values(contents);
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
    for (size_t i = 0; ok && i < p->choices.count; i++)
        ok = plan_recipe(p, qd_policy_default(&p->policy),
                         choices[i].candidates[choices[i].chosen].recipe, choices[i].index, error);
    return ok;
}

/* ---- The whole ---- */

static bool plan_tensor(planner *p, size_t index, qd_error *error) {
    const qd_tensor *tensor = p->plan->contents.tensors[index].input;
    const qd_rule *rule = qd_policy_match(&p->policy, tensor, p->plan->contents.count == 1);
    if (!rule)
        return true;
    if (qd_is_quantized(&tensor->layout))
        return qd_warn(&p->plan->warnings, QD_ALREADY_QUANTIZED, tensor->name, error,
                       "it is already %s, and is kept as it is",
                       tensor->layout.recipe.scheme->name);
    if (qd_is_foreign_part(p->plan->contents.checkpoint, tensor))
        return qd_warn(&p->plan->warnings, QD_ALREADY_QUANTIZED, tensor->name, error,
                       "its layer is already quantized, so it is kept as it is");
    if (!rule->mix)
        return plan_recipe(p, rule, rule->recipe, index, error);
    return rule->mix->bit ? plan_mixed(p, rule, index, error) : add_choice(p, rule, index, error);
}

static bool warn_unmatched(planner *p, qd_error *error) {
    for (const qd_rule *rule = p->policy.items; rule->match; rule++)
        if (!rule->matched &&
            !qd_warn(&p->plan->warnings, QD_UNMATCHED_PATTERN, NULL, error,
                     "'%.200s' in `%s` matches no tensor%s", rule->match,
                     rule->excludes ? "exclude" : "rules",
                     rule->recipe.scheme == qd_keep ? "" : " of floats with `min_dims` dimensions"))
            return false;
    return true;
}

static bool take_guides(planner *p, const qd_guides *guides, qd_error *error) {
    p->importance = guides->importance;
    if (guides->importance_file &&
        !(p->importance_sums = qd_imatrix_open(guides->importance_file, error)))
        return false;
    if (guides->samples) {
        p->plan->from_samples = qd_calibration_of(
            &p->engine, &qd_policy_default(&p->policy)->recipe, guides->samples, error);
        p->calibration = p->plan->from_samples;
        return p->calibration || qd_fail(error, error->code, "`calibration`: %s", error->detail);
    }
    p->calibration = guides->calibration;
    return true;
}

qd_plan *qd_plan_quantize(const qd_checkpoint *checkpoint, const qd_options *options,
                          const qd_guides *guides, const qd_runner *runner, qd_error *error) {
    planner p = {.plan = qd_plan_start(checkpoint, options, error)};
    if (!p.plan)
        return NULL;
    bool ok = qd_engine_start(&p.engine, runner, error) &&
              qd_policy_init(&p.policy, options, error) &&
              (!guides || take_guides(&p, guides, error));
    for (size_t i = 0; ok && i < p.plan->contents.count; i++)
        ok = plan_tensor(&p, i, error);
    const json_t *target = json_object_get(options->values, "target_bpw");
    ok = ok && (!target || plan_choices(&p, json_real_value(target), error)) &&
         warn_unmatched(&p, error);
    if (ok && 2 * p.mixed_values > count_values(&p.plan->contents))
        p.plan->contents.file_type = qd_policy_default(&p.policy)->mix->file_type;
    for (size_t i = 0; i < p.choices.count; i++)
        free(((qd_choice *)p.choices.items)[i].candidates);
    free(p.choices.items);
    free(p.roles ? p.roles->of : NULL);
    free(p.roles);
    qd_engine_stop(&p.engine);
    qd_checkpoint_free(p.importance_sums);
    free(p.policy.items);
    return qd_plan_finish(p.plan, ok, error);
}
