/* Tensors written out in JSON: a nested list, or an object that has one as `data` or several by
 * name in `tensors`. The object's other members are options, and not this reader's to judge. */
#include "formats/formats.h"
#include "schemes/strip.h"

static bool recognises(const uint8_t head[QD_HEAD_BYTES]) {
    size_t at = memcmp(head, "\xef\xbb\xbf", 3) ? 0 : 3;
    while (at < QD_HEAD_BYTES - 1 && head[at] && strchr(" \t\r\n", head[at]))
        at++;
    return head[at] == '{' || head[at] == '[' || at == QD_HEAD_BYTES - 1;
}

static bool flatten(const json_t *json, const qd_shape *shape, int axis, qd_list *values,
                    qd_error *error) {
    bool leaf = axis == shape->rank;
    if (!json_is_array(json) && !json_is_number(json))
        return qd_fail(error, QD_INVALID_JSON, "the value at index %zu is not a number",
                       values->count);
    if (leaf ? json_is_array(json)
             : !json_is_array(json) || json_array_size(json) != shape->dims[axis])
        return qd_fail(
            error, QD_DIMENSION_MISMATCH,
            "its lists are ragged: at index %zu, depth %d differs from the first list there",
            values->count, axis);
    if (leaf) {
        double *value = qd_list_extend(values, 1, sizeof *value, error);
        if (value)
            *value = json_number_value(json);
        return value != NULL;
    }
    for (size_t i = 0; i < shape->dims[axis]; i++)
        if (!flatten(json_array_get(json, i), shape, axis + 1, values, error))
            return false;
    return true;
}

static bool find_shape(const json_t *json, qd_shape *shape, qd_error *error) {
    for (*shape = (qd_shape){0}; json_is_array(json); json = json_array_get(json, 0))
        if (!qd_shape_append(shape, json_array_size(json), error))
            return false;
    return true;
}

/* Turns the doubles into `dtype`, where they lie. */
static bool round_to(qd_dtype dtype, const qd_list *values, qd_error *error) {
    const qd_dtype_traits *type = &qd_dtypes[dtype];
    if (type->kind != QD_FLOAT)
        return qd_fail(error, QD_UNSUPPORTED_DTYPE, "inline data needs a float `dtype`, not %s",
                       type->name);
    for (size_t i = 0; i < values->count && dtype != QD_F64; i++) {
        double value = ((double *)values->items)[i];
        float single[QD_SLACK];
        memset(single, 0, sizeof single);
        single[0] = (float)value;
        if (fabsf(single[0]) >= type->overflows)
            return qd_fail(error, QD_OUT_OF_RANGE, "%g at index %zu is too large for %s", value, i,
                           type->name);
        qd_values[0]->narrow(dtype, single, 1, (uint8_t *)values->items + i * type->bytes);
    }
    return true;
}

static bool reshape(qd_shape *shape, const qd_hints *hints, qd_error *error) {
    if (!hints->has_shape)
        return true;
    if (qd_shape_numel(&hints->shape) != qd_shape_numel(shape))
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "`shape` has %" PRIu64 " values, but the data has %" PRIu64,
                       qd_shape_numel(&hints->shape), qd_shape_numel(shape));
    *shape = hints->shape;
    return true;
}

static bool add_tensor(qd_checkpoint *checkpoint, const char *name, const json_t *json,
                       const qd_hints *hints, qd_error *error) {
    qd_dtype dtype = hints->has_dtype ? hints->dtype : QD_F32;
    qd_shape shape;
    qd_list values = {0};
    if (!qd_list_extend(&values, 0, sizeof(double), error) || !find_shape(json, &shape, error) ||
        !flatten(json, &shape, 0, &values, error) || !reshape(&shape, hints, error) ||
        !round_to(dtype, &values, error)) {
        free(values.items);
        return qd_blame(error, "tensor", name);
    }
    qd_source memory = qd_source_memory(values.items, values.count * qd_dtypes[dtype].bytes);
    if (!qd_checkpoint_own(checkpoint, values.items, free, error))
        return false;
    qd_tensor tensor = qd_plain_tensor(
        &shape, dtype, qd_checkpoint_copy(checkpoint, &memory, sizeof memory, error), 0);
    return tensor.parts[QD_CODES].source && qd_checkpoint_add(checkpoint, name, &tensor, error);
}

static bool add_all(qd_checkpoint *checkpoint, json_t *document, const qd_hints *hints,
                    qd_error *error) {
    json_t *data = json_is_array(document) ? document : json_object_get(document, "data");
    json_t *tensors = json_object_get(document, "tensors");
    if (data && tensors)
        return qd_fail(error, QD_INVALID_OPTION, "give `data` or `tensors`, not both");
    if (data)
        return add_tensor(checkpoint, hints->name, data, hints, error);
    if (!tensors)
        return qd_fail(error, QD_EMPTY_INPUT, "it is JSON with neither `data` nor `tensors`");
    if (!json_is_object(tensors))
        return qd_fail(error, QD_INVALID_JSON, "`tensors` must be an object of lists by name");
    const char *name;
    json_object_foreach (tensors, name, data)
        if (!add_tensor(checkpoint, name, data, hints, error))
            return false;
    return true;
}

json_t *qd_read_inline(const qd_source *source, qd_error *error) {
    if (source->size > QD_MAX_INLINE_BYTES) {
        qd_fail(error, QD_TOO_LARGE,
                "JSON may take %u MiB; send a larger tensor as .npy or safetensors",
                QD_MAX_INLINE_BYTES >> 20);
        return NULL;
    }
    /* Short rows make as large a tree as any other JSON, so only the text is limited. */
    size_t flags = JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES;
    char *text = qd_read_text(source, 0, source->size, error);
    json_t *document = text ? qd_parse_json(text, source->size, flags, error) : NULL;
    free(text);
    return document;
}

static bool read_inline(qd_checkpoint *checkpoint, const qd_source *source, const qd_hints *hints,
                        qd_error *error) {
    json_t *document = qd_read_inline(source, error);
    bool ok = document && add_all(checkpoint, document, hints, error);
    json_decref(document);
    return ok;
}

const qd_reader qd_inline_reader = {.recognises = recognises, .read = read_inline};
