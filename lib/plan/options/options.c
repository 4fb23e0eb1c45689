/* A set of options: making one, filling it from JSON, and giving it back as text. */
#include "plan/options/options.h"

#include "formats/json/inline.h"
#include "formats/open/open.h"
#include "plan/options/parse.h"
#include "plan/options/recipe.h"

bool qd_options_set_json(qd_options *options, const char *json, qd_error *error) {
    qd_source text = qd_source_memory(json, strlen(json));
    json_t *object = qd_read_json(&text, 0, text.size, JSON_REJECT_DUPLICATES, error);
    bool ok = object && qd_options_set_members(options, object, error);
    json_decref(object);
    return ok;
}

qd_body_kind qd_options_read_body(qd_options *options, const qd_source *body, qd_error *error) {
    uint8_t head[QD_HEAD_BYTES];
    if (!qd_read_head(body, head, error))
        return QD_BODY_INVALID;
    if (!qd_is_inline(head))
        return QD_BODY_OTHER;
    json_t *document = qd_read_inline(body, error);
    if (!document) /* raw values can begin like JSON */
        return qd_given(&options->values, QD_OPTION_DTYPE) &&
                       qd_given(&options->values, QD_OPTION_SHAPE)
                   ? QD_BODY_OTHER
                   : QD_BODY_INVALID;
    bool has_data = json_is_array(document);
    has_data |= !json_object_del(document, "data");
    has_data |= !json_object_del(document, "tensors");
    bool ok = json_is_array(document) || qd_options_set_members(options, document, error);
    json_decref(document);
    return !ok ? QD_BODY_INVALID : has_data ? QD_BODY_DATA : QD_BODY_OPTIONS;
}

qd_options *qd_options_new(qd_operation operation, const qd_extra_option *extras, qd_error *error) {
    qd_options *options = qd_allocate(1, sizeof *options, error);
    if (!options)
        return NULL;
    *options = (qd_options){.operation = operation,
                            .extras = extras,
                            .values = qd_default_values(),
                            .spelled = json_object()};
    if (options->spelled)
        return options;
    free(options);
    qd_fail_memory(error);
    return NULL;
}

void qd_options_free(qd_options *options) {
    if (!options)
        return;
    json_decref(options->spelled);
    qd_arena_free(&options->lists);
    free(options);
}

const char *qd_options_get(const qd_options *options, const char *name, const char *fallback) {
    const json_t *value = json_object_get(options->spelled, name);
    if (!strcmp(name, "format") && options->values.target)
        return options->values.target->name;
    if (!strcmp(name, "scheme") && !value && qd_has_target(&options->values))
        return options->values.scheme.name;
    if (json_is_boolean(value))
        return json_is_true(value) ? "true" : "false";
    return json_is_string(value) ? json_string_value(value) : fallback;
}

static char *text_of(const json_t *options, qd_error *error) {
    char *text = json_dumps(options, JSON_COMPACT | JSON_REAL_PRECISION(15));
    if (!text)
        qd_fail_memory(error);
    return text;
}

char *qd_options_given_json(const qd_options *options, qd_error *error) {
    return text_of(options->spelled, error);
}

char *qd_options_json(const qd_options *options, qd_error *error) {
    const qd_option_values *values = &options->values;
    const qd_preset *preset = values->scheme.preset;
    qd_recipe r = qd_recipe_of(values);
    bool calibrates = r.scheme->uses & QD_USES_METHOD && !qd_given(values, QD_OPTION_SCALES);
    json_t *all =
        options->operation & (QD_QUANTIZE | QD_FIT) && !values->scheme.family.count
            ? json_pack("{ss so* ss* ss*}", "scheme", values->scheme.name, "symmetric",
                        r.scheme->uses & QD_USES_AFFINE && !preset ? json_boolean(r.symmetric)
                                                                   : NULL,
                        "method", calibrates ? qd_method_names[r.method] : NULL, "format",
                        preset ? values->target->name : NULL)
            : json_object();
    char *text = text_of(json_object_update(all, options->spelled) ? NULL : all, error);
    json_decref(all);
    return text;
}
