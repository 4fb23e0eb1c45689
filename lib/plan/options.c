/* The options table, and a parser for each kind of value. */
#include "plan/options.h"

#include <strings.h>

#include "plan/mix.h"
#include "plan/suggest.h"

#define SPACE " \t\r\n"

static json_t *refuse(const qd_option *option, const char *text, const char *wanted,
                      qd_error *error) {
    qd_fail(error, QD_INVALID_OPTION, "`%s` must be %s, not '%.100s'", option->name, wanted, text);
    return NULL;
}

static json_t *or_memory(json_t *value, qd_error *error) {
    if (!value)
        qd_fail_memory(error);
    return value;
}

static int find_choice(const char *choices, const char *text, const char **spelling) {
    for (int place = 0; *choices; place++) {
        size_t length = strcspn(choices, "|");
        *spelling = choices;
        if (strlen(text) == length && !strncasecmp(text, choices, length))
            return place;
        choices += length + (choices[length] != '\0');
    }
    return -1;
}

/* ---- Parsers ---- */

static json_t *parse_text(const qd_option *option, const qd_options *options, const char *text,
                          qd_error *error) {
    (void)options;
    json_t *value = *text ? json_string(text) : NULL;
    return value ? value : refuse(option, text, "some UTF-8 text", error);
}

static json_t *parse_flag(const qd_option *option, const qd_options *options, const char *text,
                          qd_error *error) {
    (void)options;
    const char *spelling;
    int place = find_choice(QD_FLAG "|0|1|0.0|1.0", text, &spelling); /* JSON's 1 arrives as 1.0 */
    return place < 0 ? refuse(option, text, "true or false", error) : json_boolean(place % 2);
}

static json_t *parse_choice(const qd_option *option, const qd_options *options, const char *text,
                            qd_error *error) {
    (void)options;
    const char *spelling;
    if (find_choice(option->choices, text, &spelling) < 0)
        return refuse(option, text, option->choices, error);
    return or_memory(json_stringn(spelling, strlen(text)), error);
}

static json_t *parse_real(const qd_option *option, const qd_options *options, const char *text,
                          qd_error *error) {
    (void)options;
    char *end;
    double value = strtod_l(text, &end, qd_c_locale());
    if (end != text && !*end && value >= option->least && value <= option->most)
        return or_memory(json_real(value), error);
    qd_fail(error, QD_INVALID_OPTION, "`%s` takes numbers from %.15g to %.15g, not '%.100s'",
            option->name, option->least, option->most, text);
    return NULL;
}

static json_t *parse_integer(const qd_option *option, const qd_options *options, const char *text,
                             qd_error *error) {
    json_t *real = parse_real(option, options, text, error);
    if (!real)
        return NULL;
    double value = json_real_value(real);
    json_decref(real);
    return value == floor(value) ? or_memory(json_integer((json_int_t)value), error)
                                 : refuse(option, text, "a whole number", error);
}

static json_t *parse_scale(const qd_option *option, const qd_options *options, const char *text,
                           qd_error *error) {
    (void)options;
    char *end;
    float value = (float)strtod_l(text, &end, qd_c_locale());
    if (*end)
        return refuse(option, text, "a list of numbers", error);
    if (isfinite(value) && value > 0)
        return or_memory(json_real(value), error);
    qd_fail(error, QD_INVALID_SCALE, "a scale must be a finite f32 above zero, not %.100s", text);
    return NULL;
}

static json_t *parse_list(const qd_option *item, const qd_options *options, const char *text,
                          const char *separators, qd_error *error) {
    char *copy = strdup(text), *rest = NULL;
    json_t *list = or_memory(copy ? json_array() : NULL, error);
    for (char *word = list ? strtok_r(copy, separators, &rest) : NULL; word && list;
         word = strtok_r(NULL, separators, &rest)) {
        json_t *value = item->parse(item, options, qd_trim(word), error);
        if (!value || (json_array_append_new(list, value) && !qd_fail_memory(error))) {
            json_decref(list);
            list = NULL;
        }
    }
    free(copy);
    return list;
}

static json_t *parse_scales(const qd_option *option, const qd_options *options, const char *text,
                            qd_error *error) {
    return parse_list(&(qd_option){option->name, .parse = parse_scale}, options, text, SPACE ",[]",
                      error);
}

/* Takes a shape as people print one: 2,3 or (2, 3) or [2, 3] or 2x3. */
static json_t *parse_integers(const qd_option *option, const qd_options *options, const char *text,
                              qd_error *error) {
    qd_option item = *option;
    item.parse = parse_integer;
    return parse_list(&item, options, text, SPACE ",[]()x", error);
}

static json_t *parse_globs(const qd_option *option, const qd_options *options, const char *text,
                           qd_error *error) {
    if (!qd_json_check_tree(qd_json_tree_bytes(text), 0, error))
        return NULL;
    json_t *list = json_loads(text, 0, NULL);
    bool strings = json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        strings &= json_is_string(json_array_get(list, i));
    if (strings)
        return list;
    if (!list)
        return parse_list(&(qd_option){option->name, .parse = parse_text}, options, text, ",",
                          error);
    json_decref(list);
    return refuse(option, text, "a list of globs", error);
}

static json_t *parse_scheme(const qd_option *option, const qd_options *options, const char *text,
                            qd_error *error) {
    (void)option;
    const qd_scheme *scheme = qd_scheme_find(text);
    const qd_mix *mix = options->operation == QD_FIT ? NULL : qd_mix_find(text);
    if (scheme || mix)
        return or_memory(json_string(scheme ? scheme->name : mix->name), error);
    qd_suggestion nearest = {.word = text};
    for (size_t i = 0; i < qd_scheme_count; i++)
        qd_suggest(&nearest, qd_schemes[i].name);
    for (mix = qd_mixes; mix->name; mix++)
        qd_suggest(&nearest, mix->name);
    if (!strcasecmp(text, "int1"))
        qd_fail(error, QD_INVALID_OPTION, "`scheme` int1 would have no scale; use uint1 or binary");
    else
        qd_fail(error, QD_INVALID_OPTION, "there is no `scheme` '%.100s'; the nearest is %s", text,
                nearest.best);
    return NULL;
}

static json_t *parse_dtype(const qd_option *option, const qd_options *options, const char *text,
                           qd_error *error) {
    qd_dtype dtype;
    bool any_number = options->operation != QD_DEQUANTIZE;
    if (qd_dtype_parse(text, &dtype) &&
        (qd_dtypes[dtype].kind == QD_FLOAT || (any_number && qd_dtypes[dtype].kind != QD_OPAQUE)))
        return or_memory(json_string(qd_dtypes[dtype].name), error);
    return refuse(option, text, "f64, f32, f16, bf16, f8_e4m3 or f8_e5m2", error);
}

static json_t *parse_format(const qd_option *option, const qd_options *options, const char *text,
                            qd_error *error) {
    char names[128] = "";
    for (const qd_target *const *format = qd_targets; *format; format++) {
        if (!((*format)->operations & options->operation))
            continue;
        if (!strcasecmp(text, (*format)->name))
            return or_memory(json_string((*format)->name), error);
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", used ? "|" : "", (*format)->name);
    }
    return refuse(option, text, names, error);
}

static json_t *parse_rules(const qd_option *option, const qd_options *options, const char *text,
                           qd_error *error) {
    (void)options;
    if (!qd_json_check_tree(qd_json_tree_bytes(text), 0, error))
        return NULL;
    json_t *list = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    bool ok = json_is_array(list) || refuse(option, text, "a JSON list of objects", error);
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        qd_options rule = {(qd_operation)QD_IN_RULE, NULL, json_object()};
        ok = qd_options_set_members(&rule, json_array_get(list, i), error) &&
             (json_object_get(rule.values, "match") ||
              qd_fail(error, QD_INVALID_OPTION, "it needs a `match`"));
        json_array_set_new(list, i, rule.values);
        if (!ok)
            qd_fail(error, error->code, "`rules`, rule %zu: %s", i + 1, error->detail);
    }
    if (ok)
        return list;
    json_decref(list);
    return NULL;
}

/* ---- The table. Choices are in the order of their enums. ---- */

enum {
    PER_TENSOR = QD_QUANTIZE | QD_IN_RULE,
    FITTING = PER_TENSOR | QD_FIT,
    READING = QD_QUANTIZE | QD_OBSERVE,
    WRITING = QD_QUANTIZE | QD_DEQUANTIZE,
};

const qd_option qd_option_table[] = {
    {"scheme", FITTING, .parse = parse_scheme},
    {"symmetric", FITTING, parse_flag, .uses = QD_USES_AFFINE},
    {"granularity", PER_TENSOR | QD_OBSERVE, parse_choice, QD_USES_GRID,
     .choices = "tensor|channel|group"},
    {"axis", PER_TENSOR | QD_OBSERVE, parse_integer, QD_USES_GRID, .least = -QD_MAX_RANK,
     .most = QD_MAX_RANK - 1},
    {"group_size", PER_TENSOR, parse_integer, QD_USES_GRID, .least = 1, .most = QD_MAX_NUMEL},
    {"method", FITTING, parse_choice, QD_USES_METHOD,
     .choices = "minmax|percentile|sigma|mse|entropy|moving_average"},
    {"percentile", FITTING, parse_real, QD_USES_AFFINE, .least = 50, .most = 100},
    {"sigma", FITTING, parse_real, QD_USES_AFFINE, .least = 0.001, .most = 1000},
    {"scales", PER_TENSOR, parse_scales, .uses = QD_USES_SCALES},
    {"zero_points", PER_TENSOR, parse_integers, QD_USES_AFFINE, .least = INT32_MIN,
     .most = INT32_MAX},
    {"threshold", PER_TENSOR, parse_real, QD_USES_TRITS, .least = 0, .most = 1000},
    {"storage", PER_TENSOR, parse_choice, QD_USES_TRITS, .choices = "dense|sparse|auto"},
    {"calibration", QD_QUANTIZE, parse_text, .uses = QD_USES_GRID},
    {"importance", QD_QUANTIZE, parse_text, .uses = QD_USES_IMPORTANCE},
    {"target_bpw", QD_QUANTIZE, parse_real, .least = 0.001, .most = 1000},
    {"min_dims", PER_TENSOR, parse_integer, .least = 0, .most = QD_MAX_RANK},
    {"match", QD_IN_RULE, .parse = parse_text},
    {"exclude", QD_QUANTIZE, .parse = parse_globs},
    {"rules", QD_QUANTIZE, .parse = parse_rules},
    {"dtype", READING, .parse = parse_dtype},
    {"shape", READING, parse_integers, .least = 0, .most = QD_MAX_NUMEL},
    {"to", QD_DEQUANTIZE, .parse = parse_dtype},
    {"format", WRITING, .parse = parse_format},
    {"nonfinite", QD_QUANTIZE, parse_choice, .choices = "error|replace"},
    {"strict", WRITING, .parse = parse_flag},
    {"stats", QD_QUANTIZE, .parse = parse_flag},
    {0},
};

bool qd_option_find(const qd_options *options, const char *name, qd_option *found,
                    qd_error *error) {
    for (const qd_option *option = qd_option_table; option->name; option++) {
        if (option->operations & options->operation && !strcmp(name, option->name)) {
            *found = *option;
            return true;
        }
    }
    qd_suggestion nearest = {.word = name};
    for (const qd_extra_option *extra = options->extras; extra && extra->name; extra++) {
        if (!(extra->operations & options->operation))
            continue;
        *found = (qd_option){extra->name, .choices = extra->choices};
        found->parse = !extra->choices                   ? parse_text
                       : strcmp(extra->choices, QD_FLAG) ? parse_choice
                                                         : parse_flag;
        if (!strcmp(name, extra->name))
            return true;
        qd_suggest(&nearest, extra->name);
    }
    for (const qd_option *option = qd_option_table; option->name; option++)
        if (option->operations & options->operation)
            qd_suggest(&nearest, option->name);
    qd_fail(error, QD_INVALID_OPTION, "there is no option `%.100s` here; the nearest is `%s`", name,
            nearest.best);
    return false;
}

int qd_option_choice(const json_t *values, const char *name, int fallback) {
    const char *text = json_string_value(json_object_get(values, name)), *spelling;
    for (const qd_option *option = qd_option_table; text && option->name; option++)
        if (!strcmp(name, option->name))
            return find_choice(option->choices, text, &spelling);
    return fallback;
}
