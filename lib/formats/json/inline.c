/* Tensors written out in JSON: a nested list, or an object that has one as `data` or several by
 * name in `tensors`. The object's other members are options, and not this reader's to judge.
 *
 * A tree of a tensor would take up to sixty times its text. So jansson judges an outline, in which
 * each list of numbers is cut to its first item, and the numbers are read from the text itself. */
#include "formats/json/inline.h"

#include "codecs/strip.h"
#include "formats/json/text.h"

#define DIGITS "0123456789"
enum {
    FLAGS = JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES,
    SAFE_DIGITS = 200,      /* with an exponent of two more, they cannot overflow a double */
    PROBE_BYTES = 64 << 10, /* of an outline that is too large to parse whole */
};

static bool recognises(const uint8_t head[QD_HEAD_BYTES]) {
    size_t at = memcmp(head, "\xef\xbb\xbf", 3) ? 0 : 3;
    while (at < QD_HEAD_BYTES - 1 && head[at] && strchr(" \t\r\n", head[at]))
        at++;
    return head[at] == '{' || head[at] == '[' || at == QD_HEAD_BYTES - 1;
}

/* ---- The outline ---- */

static bool take_digits(const char **at, size_t most) {
    size_t count = strspn(*at, DIGITS);
    *at += count;
    return count > 0 && count <= most;
}

/* Whether jansson would be sure to take all from `at` to `end` as a number. */
static bool is_plain_number(const char *at, const char *end) {
    at += *at == '-';
    bool ok = take_digits(&at, *at == '0' ? 1 : SAFE_DIGITS);
    if (ok && *at == '.') {
        at++;
        ok = take_digits(&at, SIZE_MAX);
    }
    if (ok && (*at == 'e' || *at == 'E')) {
        at += 1 + (at[1] == '+' || at[1] == '-');
        ok = take_digits(&at, 2);
    }
    return ok && qd_json_past_space((char *)at) == end;
}

/* Moves past a value, and says whether it was valid and held only numbers. Such an item is blanked
 * with the comma before it, which leaves every fault as it was, and at its line and column. */
static bool thin(char **at, int depth) {
    char *start = qd_json_past_space(*at);
    if (*start != '[' || depth > QD_MAX_RANK)
        return is_plain_number(start, *at = qd_json_past_value(start));
    *at = qd_json_past_space(start + 1);
    bool plain = **at == ']' || thin(at, depth + 1);
    while (**at == ',') {
        char *comma = (*at)++;
        if (!thin(at, depth + 1))
            plain = false;
        else
            for (char *c = comma; c < *at; c++)
                *c = *c == '\n' ? '\n' : ' ';
    }
    if (**at != ']')
        return false;
    *at = qd_json_past_space(*at + 1);
    return plain;
}

static bool has_key(char *member, const char *quoted) {
    return !strncmp(qd_json_past_space(member + 1), quoted, strlen(quoted));
}

static void thin_document(char *at) {
    if (*at == '[') {
        thin(&at, 0);
        return;
    }
    for (char *value; (value = qd_json_next_member(at)); at = qd_json_past_value(value)) {
        char *list = value;
        if (has_key(at, "\"data\""))
            thin(&list, 0);
        else if (has_key(at, "\"tensors\""))
            while ((list = qd_json_next_member(list)))
                thin(&list, 0);
    }
}

/* Raw values, or a million brackets, are better called invalid than too large. */
static bool fails_early(const char *text, size_t bytes) {
    json_error_t problem;
    json_decref(json_loadb(text, QD_MIN(bytes, PROBE_BYTES), FLAGS, &problem));
    return problem.position < PROBE_BYTES / 2 || strlen(text) < bytes;
}

json_t *qd_read_inline(const qd_source *source, qd_error *error) {
    if (source->size > QD_MAX_INLINE_BYTES) {
        qd_fail(error, QD_TOO_LARGE,
                "JSON may take %u MiB; send a larger tensor as .npy or safetensors",
                QD_MAX_INLINE_BYTES >> 20);
        return NULL;
    }
    char *text = qd_read_text(source, 0, source->size, error);
    if (!text)
        return NULL;
    thin_document(qd_json_past_space(text));
    /* Options are parsed a second time, so they get half the room of other JSON. */
    bool fits = qd_json_check_tree(qd_json_tree_bytes(text), source->size / 2, error);
    json_t *outline = fits || fails_early(text, source->size)
                          ? qd_parse_json(text, source->size, FLAGS, error)
                          : NULL;
    free(text);
    return outline;
}

/* ---- The tensors, from a text whose outline is valid ---- */

static bool fail_ragged(const qd_list *values, int axis, qd_error *error) {
    return qd_fail(error, QD_DIMENSION_MISMATCH,
                   "its lists are ragged: at index %zu, depth %d differs from the first list there",
                   values->count, axis);
}

typedef struct flattening {
    char *at;
    qd_shape shape;
    qd_list values;
    locale_t numbers;
} flattening;

static bool take_number(flattening *f, qd_error *error) {
    double *value = qd_list_extend(&f->values, 1, sizeof *value, error);
    if (value)
        *value = strtod_l(f->at, &f->at, f->numbers);
    f->at = qd_json_past_space(f->at);
    return value != NULL;
}

static bool flatten(flattening *f, int axis, qd_error *error) {
    bool leaf = axis == f->shape.rank;
    if (*f->at != '[' && !qd_json_is_number(f->at))
        return qd_fail(error, QD_INVALID_JSON, "the value at index %zu is not a number",
                       f->values.count);
    if (leaf == (*f->at == '['))
        return fail_ragged(&f->values, axis, error);
    if (leaf)
        return take_number(f, error);
    qd_list before = f->values;
    uint64_t count = 0;
    for (f->at = qd_json_past_space(f->at + 1); *f->at != ']'; count++) {
        if (count == f->shape.dims[axis])
            return fail_ragged(&before, axis, error);
        if (!flatten(f, axis + 1, error))
            return false;
        f->at = qd_json_past_space(f->at + (*f->at == ','));
    }
    f->at = qd_json_past_space(f->at + 1);
    return count == f->shape.dims[axis] || fail_ragged(&before, axis, error);
}

static uint64_t count_items(char *list) {
    uint64_t count = *qd_json_past_space(list + 1) != ']';
    while (*(list = qd_json_past_value(list + 1)) == ',')
        count++;
    return count;
}

static bool find_shape(char *at, qd_shape *shape, qd_error *error) {
    for (; *at == '['; at = qd_json_past_space(at + 1))
        if (!qd_shape_append(shape, count_items(at), error))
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
        qd_values[QD_SCALAR]->narrow(dtype, single, 1, (uint8_t *)values->items + i * type->bytes);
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

static bool add_tensor(qd_checkpoint *checkpoint, const char *name, char *text,
                       const qd_hints *hints, qd_error *error) {
    qd_dtype dtype = hints->has_dtype ? hints->dtype : QD_F32;
    flattening f = {text, .numbers = qd_c_locale()};
    bool ok = qd_list_extend(&f.values, 0, sizeof(double), error) &&
              find_shape(text, &f.shape, error) && flatten(&f, 0, error) &&
              reshape(&f.shape, hints, error) && round_to(dtype, &f.values, error);
    if (!ok) {
        free(f.values.items);
        return qd_blame(error, "tensor", name);
    }
    qd_source memory = qd_source_memory(f.values.items, f.values.count * qd_dtypes[dtype].bytes);
    if (!qd_checkpoint_own(checkpoint, f.values.items, free, error))
        return false;
    qd_tensor tensor = qd_plain_tensor(
        &f.shape, dtype, qd_checkpoint_copy(checkpoint, &memory, sizeof memory, error), 0);
    return tensor.parts[QD_CODES].source && qd_checkpoint_add(checkpoint, name, &tensor, error);
}

/* jansson keeps members in the order of the text. NULL if there is none of that name. */
static char *text_of_member(json_t *object, char *at, const char *wanted) {
    for (void *i = json_object_iter(object); i && (at = qd_json_next_member(at));
         i = json_object_iter_next(object, i), at = qd_json_past_value(at))
        if (!strcmp(json_object_iter_key(i), wanted))
            return at;
    return NULL;
}

static bool add_all(qd_checkpoint *checkpoint, json_t *outline, char *text, const qd_hints *hints,
                    qd_error *error) {
    char *data = json_is_array(outline) ? text : text_of_member(outline, text, "data");
    char *at = text_of_member(outline, text, "tensors");
    json_t *tensors = json_object_get(outline, "tensors");
    if (data && at)
        return qd_fail(error, QD_INVALID_OPTION, "give `data` or `tensors`, not both");
    if (data)
        return add_tensor(checkpoint, hints->name, data, hints, error);
    if (!at)
        return qd_fail(error, QD_EMPTY_INPUT, "it is JSON with neither `data` nor `tensors`");
    if (!json_is_object(tensors))
        return qd_fail(error, QD_INVALID_JSON, "`tensors` must be an object of lists by name");
    for (void *i = json_object_iter(tensors); i && (at = qd_json_next_member(at));
         i = json_object_iter_next(tensors, i), at = qd_json_past_value(at))
        if (!add_tensor(checkpoint, json_object_iter_key(i), at, hints, error))
            return false;
    return true;
}

static bool read_inline(qd_checkpoint *checkpoint, const qd_source *source, const qd_hints *hints,
                        qd_error *error) {
    json_t *outline = qd_read_inline(source, error);
    char *text = outline ? qd_read_text(source, 0, source->size, error) : NULL;
    bool ok = text && add_all(checkpoint, outline, qd_json_past_space(text), hints, error);
    free(text);
    json_decref(outline);
    return ok;
}

const qd_reader qd_inline_reader = {.recognises = recognises, .read = read_inline};
