#include "plan/policy.h"

#include <fnmatch.h>

#include "plan/suggest.h"

#define DEFAULT_SCHEME "int8"

static bool has(const json_t *values, const char *name) {
    return json_object_get(values, name) != NULL;
}

static double number(const json_t *values, const char *name, double fallback) {
    return has(values, name) ? json_number_value(json_object_get(values, name)) : fallback;
}

static const char *scheme_name(const json_t *values) {
    return has(values, "scheme") ? json_string_value(json_object_get(values, "scheme"))
                                 : DEFAULT_SCHEME;
}

static const qd_scheme *scheme_of(const json_t *values) {
    const qd_mix *mix = qd_mix_find(scheme_name(values));
    return qd_scheme_find(mix ? mix->base : scheme_name(values));
}

static bool check_used(const json_t *values, const qd_scheme *scheme, qd_error *error) {
    for (const qd_option *option = qd_option_table; option->name; option++) {
        if (!option->uses || option->uses & scheme->uses || !has(values, option->name))
            continue;
        qd_suggestion nearest = {.word = option->name};
        for (const qd_option *other = qd_option_table; other->name; other++)
            if (other->operations & QD_QUANTIZE && (!other->uses || other->uses & scheme->uses))
                qd_suggest(&nearest, other->name);
        return qd_fail(error, QD_INVALID_OPTION,
                       "scheme %s does not use `%s`; the nearest option that it takes is `%s`",
                       scheme_name(values), option->name, nearest.best);
    }
    int method = qd_option_choice(values, "method", QD_MINMAX);
    if (!has(values, "method") || scheme->methods >> method & 1)
        return true;
    qd_fail(error, QD_INVALID_OPTION, "scheme %s has no `method` %s; it has", scheme_name(values),
            qd_method_names[method]);
    for (qd_method other = 0; other < QD_METHOD_COUNT; other++)
        if (scheme->methods >> other & 1)
            qd_fail(error, QD_INVALID_OPTION, "%s%s %s", error->detail,
                    scheme->methods & ((1u << other) - 1) ? "," : "", qd_method_names[other]);
    return false;
}

static qd_recipe recipe_of(const json_t *values) {
    qd_recipe r = qd_recipe_for(scheme_of(values));
    qd_granularity implied = has(values, "group_size") ? QD_PER_GROUP
                             : has(values, "axis")     ? QD_PER_CHANNEL
                                                       : r.granularity;
    r.granularity = (qd_granularity)qd_option_choice(values, "granularity", (int)implied);
    r.granularity_chosen =
        has(values, "granularity") || has(values, "group_size") || has(values, "axis");
    r.symmetric = has(values, "symmetric") ? json_is_true(json_object_get(values, "symmetric"))
                                           : r.symmetric && !has(values, "zero_points");
    r.axis = (int)number(values, "axis", r.axis);
    r.group_size = (uint64_t)number(values, "group_size", (double)r.group_size);
    r.method = (qd_method)qd_option_choice(values, "method", (int)r.method);
    r.percentile = number(values, "percentile", r.percentile);
    r.sigma = number(values, "sigma", r.sigma);
    r.threshold = (float)number(values, "threshold", r.threshold);
    r.storage = (qd_storage)qd_option_choice(values, "storage", (int)r.storage);
    return r;
}

static bool check_together(const json_t *values, const qd_recipe *r, bool calibrated,
                           qd_error *error) {
    bool is_auto = qd_is_auto(qd_mix_find(scheme_name(values)));
    const struct {
        const char *option;
        bool unused;
        const char *reason;
    } conflicts[] = {
        {"axis", r->granularity != QD_PER_CHANNEL, "needs granularity=channel"},
        {"group_size", r->granularity != QD_PER_GROUP, "needs granularity=group"},
        {"percentile", r->method != QD_PERCENTILE, "needs method=percentile"},
        {"sigma", r->method != QD_SIGMA, "needs method=sigma"},
        {"threshold", r->method == QD_MSE, "is chosen by method=mse"},
        {"method", has(values, "scales"), "has nothing to do when `scales` are given"},
        {"calibration", has(values, "scales"), "has nothing to do when `scales` are given"},
        {"calibration", r->granularity_chosen && r->granularity == QD_PER_GROUP,
         "is per tensor or per channel, not per group"},
        {"importance", has(values, "calibration"),
         "weighs a tensor's own values, so it cannot go with `calibration`"},
        {"importance", r->method != QD_MSE && !has(values, "rules"), "needs method=mse"},
        {"target_bpw", !is_auto, "needs scheme=auto"},
        {"scheme", is_auto && !has(values, "target_bpw"),
         "auto needs `target_bpw`, and cannot stand in a rule"},
        {"zero_points", !has(values, "scales"), "needs `scales`"},
        {"zero_points", r->symmetric, "needs symmetric=false"},
        {"symmetric", r->symmetric && r->scheme->bits == 1,
         "leaves one bit no scale; use uint1 without it, or binary"},
        {"method", r->method == QD_ENTROPY && r->granularity == QD_PER_GROUP && !calibrated,
         "entropy needs more values than a group has; add granularity=channel or tensor"},
        {"method", r->method == QD_MOVING_AVERAGE && !calibrated,
         "moving_average needs a `calibration`"},
    };
    for (size_t i = 0; i < QD_COUNT(conflicts); i++)
        if (conflicts[i].unused && has(values, conflicts[i].option))
            return qd_fail(error, QD_INVALID_OPTION, "`%s` %s", conflicts[i].option,
                           conflicts[i].reason);
    return true;
}

static bool check_zero_points(const qd_rule *rule, qd_error *error) {
    const qd_scheme *scheme = rule->recipe.scheme;
    for (size_t i = 0; i < json_array_size(rule->zero_points); i++) {
        json_int_t code = json_integer_value(json_array_get(rule->zero_points, i));
        if (code < scheme->code_min || code > scheme->code_max)
            return qd_fail(error, QD_OUT_OF_RANGE,
                           "`zero_points` has %lld, but the codes of %s are %d to %d", code,
                           scheme->name, scheme->code_min, scheme->code_max);
    }
    return true;
}

static bool add_rule(qd_list *policy, const qd_options *options, const json_t *values,
                     qd_error *error) {
    qd_rule *rule = qd_list_extend(policy, 1, sizeof *rule, error);
    if (!rule)
        return false;
    *rule = (qd_rule){.match = json_string_value(json_object_get(values, "match")),
                      .min_dims =
                          (int)number(values, "min_dims", number(options->values, "min_dims", 2)),
                      .has_axis = has(values, "axis"),
                      .recipe = recipe_of(values),
                      .mix = qd_mix_find(scheme_name(values)),
                      .scales = json_object_get(values, "scales"),
                      .zero_points = json_object_get(values, "zero_points")};
    rule->recipe.by_rule = rule->match != NULL;
    bool calibrated = options->operation == QD_FIT || has(options->values, "calibration");
    return check_used(values, rule->recipe.scheme, error) &&
           check_together(values, &rule->recipe, calibrated, error) &&
           check_zero_points(rule, error);
}

/* Takes from the request's options those that a rule's own leave no use for. */
static void drop_overridden(json_t *values, const json_t *given) {
    qd_recipe r = recipe_of(given);
    bool grid = r.granularity_chosen, method = has(given, "method"), scales = has(given, "scales");
    const struct {
        const char *option;
        bool dropped;
    } overridden[] = {
        {"granularity", grid},
        {"axis", grid && r.granularity != QD_PER_CHANNEL},
        {"group_size", grid && r.granularity != QD_PER_GROUP},
        {"method", scales},
        {"percentile", (method || scales) && r.method != QD_PERCENTILE},
        {"sigma", (method || scales) && r.method != QD_SIGMA},
        {"threshold", r.method == QD_MSE},
        {"scales", method},
        {"zero_points", method},
        {"calibration", scales},
        {"symmetric", has(given, "zero_points")},
    };
    for (size_t i = 0; i < QD_COUNT(overridden); i++)
        if (overridden[i].dropped)
            json_object_del(values, overridden[i].option);
}

/* A rule with a scheme starts from that scheme's defaults. One without amends the request. */
static bool add_given_rule(qd_list *policy, const qd_options *options, json_t *given,
                           qd_error *error) {
    json_t *values = has(given, "scheme") ? json_object() : json_copy(options->values);
    drop_overridden(values, given);
    bool ok = (!json_object_update(values, given) || qd_fail_memory(error)) &&
              add_rule(policy, options, values, error);
    json_decref(values);
    qd_rule *rule = ok ? (qd_rule *)policy->items + policy->count - 1 : NULL;
    if (rule && has(given, "scheme") && qd_scheme_find(scheme_name(given)))
        rule->mix = NULL; /* here q4_k is the type, and not the mix of that name */
    return ok || qd_blame(error, "rule", json_string_value(json_object_get(given, "match")));
}

bool qd_policy_init(qd_list *policy, const qd_options *options, qd_error *error) {
    const json_t *exclude = json_object_get(options->values, "exclude");
    const json_t *rules = json_object_get(options->values, "rules");
    for (size_t i = 0; i < json_array_size(exclude); i++) {
        qd_rule *rule = qd_list_extend(policy, 1, sizeof *rule, error);
        if (!rule)
            return false;
        *rule = (qd_rule){json_string_value(json_array_get(exclude, i)), .excludes = true,
                          .recipe = qd_recipe_for(qd_keep)};
    }
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (!add_given_rule(policy, options, json_array_get(rules, i), error))
            return false;
    return add_rule(policy, options, options->values, error);
}

static bool takes(const qd_rule *rule, const qd_layout *layout, bool lone) {
    return lone || rule->recipe.scheme == qd_keep ||
           (qd_dtypes[layout->dtype].kind == QD_FLOAT && layout->shape.rank >= rule->min_dims &&
            layout->numel > 0);
}

const qd_rule *qd_policy_match(const qd_list *policy, const qd_tensor *tensor, bool lone) {
    const qd_rule *first = NULL;
    for (size_t i = 0; i < policy->count; i++) {
        qd_rule *rule = (qd_rule *)policy->items + i;
        /* A glob that an earlier one shadows has still matched something. */
        if ((first && rule->matched) || (rule->match && fnmatch(rule->match, tensor->name, 0) != 0))
            continue;
        rule->matched |= takes(rule, &tensor->layout, lone);
        first = first ? first : rule;
    }
    return first && first->recipe.scheme != qd_keep && takes(first, &tensor->layout, lone) ? first
                                                                                           : NULL;
}

bool qd_options_check(const qd_options *options, qd_error *error) {
    qd_list policy = {0};
    bool ok = qd_policy_init(&policy, options, error);
    free(policy.items);
    return ok;
}

bool qd_options_check_so_far(const qd_options *options, qd_error *error) {
    return !has(options->values, "scheme") ||
           check_used(options->values, scheme_of(options->values), error);
}

char *qd_options_json(const qd_options *options, qd_error *error) {
    qd_recipe r = recipe_of(options->values);
    bool calibrates = r.scheme->uses & QD_USES_METHOD && !has(options->values, "scales");
    json_t *all =
        options->operation & (QD_QUANTIZE | QD_FIT)
            ? json_pack("{ss so* ss*}", "scheme", scheme_name(options->values), "symmetric",
                        r.scheme->uses & QD_USES_AFFINE ? json_boolean(r.symmetric) : NULL,
                        "method", calibrates ? qd_method_names[r.method] : NULL)
            : json_object();
    char *text = json_object_update(all, options->values)
                     ? NULL
                     : json_dumps(all, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_decref(all);
    if (!text)
        qd_fail_memory(error);
    return text;
}
