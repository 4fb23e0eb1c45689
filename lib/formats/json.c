/* JSON as the containers use it. */
#include "formats/formats.h"

json_t *qd_read_json(const qd_source *source, uint64_t offset, uint64_t bytes, size_t flags,
                     qd_error *error) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char *text = qd_allocate(bytes + sizeof byte_order_mark, 1, error);
    json_t *json = NULL;
    if (text && qd_source_read(source, offset, text, bytes, error)) {
        size_t skip = strncmp(text, byte_order_mark, 3) ? 0 : 3;
        json_error_t problem;
        json = json_loadb(text + skip, bytes - skip, flags, &problem);
        if (!json)
            qd_fail(error, QD_INVALID_JSON, "line %d, column %d: %s", problem.line, problem.column,
                    problem.text);
    }
    free(text);
    return json;
}

json_t *qd_shape_json(const qd_shape *shape) {
    json_t *list = json_array();
    for (int axis = 0; axis < shape->rank; axis++) {
        if (json_array_append_new(list, json_integer((json_int_t)shape->dims[axis]))) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

bool qd_shape_from_json(const json_t *list, qd_shape *shape, qd_error *error) {
    *shape = (qd_shape){0};
    if (!json_is_array(list))
        return qd_fail(error, QD_MALFORMED_FILE, "its shape is not a list");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *dim = json_array_get(list, i);
        if (!json_is_integer(dim) || json_integer_value(dim) < 0)
            return qd_fail(error, QD_MALFORMED_FILE, "its shape is not a list of sizes");
        if (!qd_shape_append(shape, (uint64_t)json_integer_value(dim), error))
            return false;
    }
    return true;
}
