#include "formats/json/json.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>

#include "formats/json/text.h"

/* What jansson allocates for each. An object of two bytes takes a hundred times that. */
enum { OBJECT_BYTES = 224, LIST_BYTES = 128, STRING_BYTES = 80, NUMBER_BYTES = 40 };
enum {
    MAX_GROWTH = 20,            /* the densest safetensors header takes 19 times its text */
    ANY_TREE_BYTES = 96 << 20,  /* which text of any length may take */
    SHORTEST_HUGE_INTEGER = 19, /* digits */
};

/* Of a string, a number or else one byte. `text` ends with a NUL, which it does not start with. */
static size_t token_length(const char *text) {
    if (qd_json_is_number(text))
        return strspn(text, "0123456789.eE+-");
    size_t length = 1;
    while (*text == '"' && text[length] && text[length++] != '"')
        length += text[length - 1] == '\\' && text[length];
    return length;
}

static int depth_change(char c) { return (c == '{' || c == '[') - (c == '}' || c == ']'); }

char *qd_json_past_value(char *at) {
    for (int64_t depth = 0; *at && (depth > 0 || !strchr(",:]}", *at)); at += token_length(at))
        depth += depth_change(*at);
    return at;
}

char *qd_json_next_member(char *at) {
    if (*at != '{' && *at != ',')
        return NULL;
    at = qd_json_past_value(at + 1);
    return *at == ':' ? qd_json_past_space(at + 1) : NULL;
}

size_t qd_json_count_members(char *text) {
    size_t count = 0;
    for (char *at = qd_json_past_space(text); (at = qd_json_next_member(at)); count++)
        at = qd_json_past_value(at);
    return count;
}

size_t qd_json_tree_bytes(const char *text) {
    size_t bytes = 0;
    for (int64_t depth = 0; *text && (depth > 0 || !bytes); text += token_length(text)) {
        depth += depth_change(*text);
        /* Of true, false and null, only a list's room for them counts. */
        bytes += *text == '{'              ? OBJECT_BYTES
                 : *text == '['            ? LIST_BYTES
                 : *text == '"'            ? STRING_BYTES
                 : qd_json_is_number(text) ? NUMBER_BYTES
                                           : isalpha((unsigned char)*text) != 0;
    }
    return bytes;
}

bool qd_json_check_tree(size_t tree_bytes, size_t text_bytes, qd_error *error) {
    size_t most = QD_MAX(ANY_TREE_BYTES, MAX_GROWTH * text_bytes);
    return tree_bytes <= most ||
           qd_fail(error, QD_TOO_LARGE,
                   "its JSON has so many values that they would take over %zu MiB", most >> 20);
}

/* Python writes integers of any size, such as 10^30 for no limit, and jansson takes those only as
 * reals. Two last digits that no double would keep make way for an exponent. */
static void make_huge_integers_real(char *text) {
    for (size_t length; *text; text += length) {
        char *end = text;
        length = token_length(text);
        errno = 0;
        if (length >= SHORTEST_HUGE_INTEGER && strtoll(text, &end, 10) && errno == ERANGE &&
            end == text + length)
            end[-2] = 'e', end[-1] = '2';
    }
}

char *qd_read_text(const qd_source *source, uint64_t offset, uint64_t bytes, qd_error *error) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char *text = qd_allocate(bytes + 1, 1, error);
    if (!text || !qd_source_read(source, offset, text, bytes, error)) {
        free(text);
        return NULL;
    }
    if (!strncmp(text, byte_order_mark, strlen(byte_order_mark)))
        memset(text, ' ', strlen(byte_order_mark));
    return text;
}

json_t *qd_parse_json(const char *text, size_t bytes, size_t flags, qd_error *error) {
    json_error_t problem;
    size_t length = strnlen(text, bytes);
    if (length < bytes) { /* jansson would pass one after a number, and so outrun the estimate */
        qd_fail(error, QD_INVALID_JSON, "byte %zu is a NUL; JSON must be text in UTF-8", length);
        return NULL;
    }
    json_t *json = json_loadb(text, bytes, flags, &problem);
    if (!json)
        qd_fail(error, QD_INVALID_JSON, "line %d, column %d: %s", problem.line, problem.column,
                problem.text);
    return json;
}

json_t *qd_check_and_parse_json(char *text, size_t bytes, size_t flags, qd_error *error) {
    if (!qd_json_check_tree(qd_json_tree_bytes(text), bytes, error))
        return NULL;
    make_huge_integers_real(text);
    return qd_parse_json(text, bytes, flags, error);
}

json_t *qd_read_json(const qd_source *source, uint64_t offset, uint64_t bytes, size_t flags,
                     qd_error *error) {
    char *text = qd_read_text(source, offset, bytes, error);
    json_t *json = text ? qd_check_and_parse_json(text, bytes, flags, error) : NULL;
    free(text);
    return json;
}

/* ---- Python's numbers that are not finite ---- */

/* The mark is U+FDD0, which Unicode sets aside for a program's own use. */
#define MARKED(word) "\"" word "\xef\xb7\x90\""
typedef enum spelling { AS_NUMBER, AS_STRING } spelling;
static const char *const not_finite[][2] = {
    {[AS_NUMBER] = "NaN", [AS_STRING] = MARKED("NaN")},
    {[AS_NUMBER] = "Infinity", [AS_STRING] = MARKED("Infinity")},
    {[AS_NUMBER] = "-Infinity", [AS_STRING] = MARKED("-Infinity")},
};

bool qd_json_is_not_finite(const json_t *value) {
    size_t length = json_string_length(value);
    for (size_t i = 0; i < QD_COUNT(not_finite); i++) {
        const char *quoted = not_finite[i][AS_STRING];
        if (length == strlen(quoted) - 2 && !memcmp(json_string_value(value), quoted + 1, length))
            return true;
    }
    return false;
}

/* Copies `text` to `out` with those numbers spelled the other way, and returns the copy's length.
 * With a NULL `out` it only measures. */
static size_t respell(const char *text, spelling from, char *out) {
    size_t used = 0;
    for (size_t length; *text; text += length) {
        const char *token = text;
        size_t bytes = length = token_length(text);
        for (size_t i = 0; i < QD_COUNT(not_finite); i++) {
            const char *word = not_finite[i][from];
            if (*text == *word && !strncmp(text, word, strlen(word))) {
                token = not_finite[i][!from];
                length = strlen(word), bytes = strlen(token);
            }
        }
        if (out)
            memcpy(out + used, token, bytes);
        used += bytes;
    }
    return used;
}

/* Frees `text`, and returns the copy. */
static char *respelled(char *text, spelling from, qd_error *error) {
    char *copy = qd_allocate(respell(text, from, NULL) + 1, 1, error);
    if (copy)
        respell(text, from, copy);
    free(text);
    return copy;
}

json_t *qd_read_python_json(const qd_source *source, size_t flags, qd_error *error) {
    size_t bytes = source->size;
    char *text = qd_read_text(source, 0, bytes, error);
    bool has_nul = text && strlen(text) < bytes; /* which the parser refuses by name */
    if (text && !has_nul && (strstr(text, "NaN") || strstr(text, "Infinity"))) {
        text = respelled(text, AS_NUMBER, error);
        bytes = text ? strlen(text) : 0;
    }
    json_t *json = text ? qd_check_and_parse_json(text, bytes, flags, error) : NULL;
    free(text);
    return json;
}

char *qd_dump_python_json(const json_t *json, size_t flags, qd_error *error) {
    assert(!(flags & JSON_ENSURE_ASCII)); /* it would escape the mark */
    char *text = json_dumps(json, flags);
    if (!text)
        qd_fail_memory(error);
    return text ? respelled(text, AS_STRING, error) : NULL;
}

/* ---- Writing a member at a time ---- */

bool qd_json_put_text(qd_list *text, const char *more, qd_error *error) {
    size_t bytes = strlen(more);
    void *room = qd_list_extend(text, bytes, 1, error);
    if (room)
        memcpy(room, more, bytes);
    return room != NULL;
}

bool qd_json_put_member(qd_list *text, const char *key, json_t *value, size_t flags,
                        qd_error *error) {
    assert(text->count > 0); /* The object has been opened. */
    json_t *object = json_pack("{so}", key, value);
    char *member = object ? json_dumps(object, flags | JSON_COMPACT | JSON_EMBED) : NULL;
    bool is_first = ((const char *)text->items)[text->count - 1] == '{';
    bool ok = member ? (is_first || qd_json_put_text(text, ",", error)) &&
                           qd_json_put_text(text, member, error)
                     : qd_fail_memory(error);
    free(member);
    json_decref(object);
    return ok;
}

/* ---- Shapes ---- */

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

const char *qd_shape_text(const qd_shape *shape, char text[QD_SHAPE_TEXT]) {
    json_t *list = qd_shape_json(shape);
    memset(text, 0, QD_SHAPE_TEXT);
    json_dumpb(list, text, QD_SHAPE_TEXT - 1, 0);
    json_decref(list);
    return text;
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
