/* A set of options: filling it from text or JSON, and reading it back. */
#include "formats/json/inline.h"
#include "formats/open/open.h"
#include "formats/safetensors/compressed.h"
#include "plan/options.h"

bool qd_options_set(qd_options *options, const char *name, const char *value, qd_error *error) {
    qd_option option;
    if (!qd_option_find(options, name, &option, error))
        return false;
    char *text = strdup(value); /* to trim: a field read from a file ends with a newline */
    if (!text)
        return qd_fail_memory(error);
    json_t *parsed = option.parse(&option, options, qd_trim(text), error);
    free(text);
    if (!parsed)
        return false;
    const json_t *earlier = json_object_get(options->values, name);
    if (earlier && !json_equal(earlier, parsed)) {
        json_decref(parsed);
        return qd_fail(error, QD_INVALID_OPTION, "`%s` is given twice, with different values",
                       name);
    }
    return !json_object_set_new(options->values, name, parsed) || qd_fail_memory(error);
}

bool qd_options_set_members(qd_options *options, json_t *object, qd_error *error) {
    if (!json_is_object(object))
        return qd_fail(error, QD_INVALID_OPTION, "options must be a JSON object");
    const char *name;
    json_t *value;
    json_object_foreach (object, name, value) {
        qd_option known;
        char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
        const char *text = json_is_string(value) ? json_string_value(value) : dumped;
        bool ok = !text                 ? qd_fail_memory(error)
                  : json_is_null(value) ? qd_option_find(options, name, &known, error)
                                        : qd_options_set(options, name, text, error);
        free(dumped);
        if (!ok)
            return false;
    }
    return true;
}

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
        return json_object_get(options->values, "dtype") &&
                       json_object_get(options->values, "shape")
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
    *options = (qd_options){operation, extras, json_object()};
    if (options->values)
        return options;
    free(options);
    qd_fail_memory(error);
    return NULL;
}

void qd_options_free(qd_options *options) {
    if (options)
        json_decref(options->values);
    free(options);
}

const char *qd_options_get(const qd_options *options, const char *name, const char *fallback) {
    const json_t *value = json_object_get(options->values, name);
    if (json_is_boolean(value))
        return json_is_true(value) ? "true" : "false";
    return json_is_string(value) ? json_string_value(value) : fallback;
}

const qd_target *qd_option_target(const qd_options *options) {
    const char *name = qd_options_get(options, "format", "");
    const qd_target *const *format = qd_targets;
    while (*format && strcmp(name, (*format)->name) != 0)
        format++;
    return *format;
}

qd_checkpoint *qd_checkpoint_open(const qd_file *files, size_t count, const qd_options *options,
                                  qd_error *error) {
    const json_t *shape = options ? json_object_get(options->values, "shape") : NULL;
    const char *dtype = options ? qd_options_get(options, "dtype", NULL) : NULL;
    qd_hints hints = {.has_shape = shape != NULL};
    hints.has_dtype = dtype && qd_dtype_parse(dtype, &hints.dtype);
    if (shape && !qd_shape_from_json(shape, &hints.shape, error))
        return NULL;
    qd_checkpoint *checkpoint = qd_read_files(files, count, hints, error);
    /* To a quantizer, such layers are entries to copy, whether or not we can decode them. */
    if (!checkpoint || (options && options->operation == QD_QUANTIZE) ||
        qd_compressed_regroup(checkpoint, error))
        return checkpoint;
    qd_checkpoint_free(checkpoint);
    return NULL;
}
