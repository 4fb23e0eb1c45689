/* NumPy's .npy:
 *
 *     "\x93NUMPY"  major  minor  length (u16; u32 from version 2)  header  values
 *
 * The header is a Python literal, {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), },
 * padded with spaces and a newline so that the values are aligned. */
#include <ctype.h>
#include <stdio.h>

#include "formats/formats.h"
#include "formats/writer.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, ALIGNMENT = 64, MAX_HEADER_BYTES = 1 << 16 };

static bool recognises(const uint8_t head[QD_HEAD_BYTES]) {
    return !memcmp(head, MAGIC, MAGIC_BYTES);
}

/* The text after `key` and its colon, or an empty string. */
static const char *value_of(const char *header, const char *key) {
    const char *at = strstr(header, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": \t") : "";
}

static bool parse_dtype(const char *text, qd_dtype *dtype, bool *big_endian, qd_error *error) {
    size_t length = strcspn(text, "'\"");
    if (length == 0)
        return qd_fail(error, QD_MALFORMED_FILE, "its .npy header has no dtype");
    *big_endian = text[0] == '>';
    size_t order = strchr("<>|=", text[0]) ? 1 : 0;
    for (*dtype = 0; *dtype < QD_DTYPE_COUNT; ++*dtype) {
        const char *name = qd_dtypes[*dtype].numpy;
        if (name && strlen(name) == length - order && !memcmp(name, text + order, length - order))
            return true;
    }
    const char *advice =
        text[0] == '['       ? "it is a structured array"
        : text[order] == 'O' ? "it is an array of Python objects"
        : text[order] == 'V'
            ? "numpy does not record bf16 or fp8; use safetensors, or raw values with `dtype`"
            : "it is not a type of real numbers that quantd reads";
    return qd_fail(error, QD_UNSUPPORTED_DTYPE, "its dtype is '%.*s': %s", (int)QD_MIN(length, 20),
                   text, advice);
}

static bool parse_shape(const char *text, qd_shape *shape, qd_error *error) {
    *shape = (qd_shape){0};
    if (*text++ != '(')
        return qd_fail(error, QD_MALFORMED_FILE, "its .npy header has no shape");
    for (text += strspn(text, " "); isdigit((unsigned char)*text);) {
        char *end;
        if (!qd_shape_append(shape, strtoull(text, &end, 10), error))
            return false;
        text = end + strspn(end, "L, "); /* Python 2 wrote 3L */
    }
    return *text == ')' || qd_fail(error, QD_MALFORMED_FILE, "its .npy header has a bad shape");
}

static bool add_array(qd_checkpoint *checkpoint, const char *header, qd_extent data,
                      const char *name, qd_error *error) {
    qd_dtype dtype = QD_F32;
    bool big_endian = false;
    qd_strides strides;
    const char *order = value_of(header, "fortran_order");
    bool fortran = !strncmp(order, "True", 4);
    if (!parse_dtype(value_of(header, "descr"), &dtype, &big_endian, error) ||
        !parse_shape(value_of(header, "shape"), &strides.shape, error))
        return false;
    if (!fortran && strncmp(order, "False", 5) != 0)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "its .npy header does not give the order of its values");
    qd_tensor tensor = qd_plain_tensor(&strides.shape, dtype, data.source, data.offset);
    tensor.big_endian = big_endian;
    for (int axis = 0; axis < strides.shape.rank; axis++)
        strides.steps[axis] = qd_shape_product(&strides.shape, 0, axis);
    if (fortran && strides.shape.rank > 1)
        tensor.strides = &strides;
    uint64_t end = data.offset + qd_layout_bytes(&tensor.layout);
    if (end < data.source->size)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "%" PRIu64 " bytes follow its array; save one array to a file",
                       data.source->size - end);
    return qd_checkpoint_add(checkpoint, name, &tensor, error);
}

static bool read_npy(qd_checkpoint *checkpoint, const qd_source *source, const qd_hints *hints,
                     qd_error *error) {
    uint8_t start[MAGIC_BYTES + 6];
    if (!qd_source_read(source, 0, start, sizeof start, error))
        return false;
    if (memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        return qd_fail(error, QD_MALFORMED_FILE, "it lacks the .npy magic bytes");
    if (start[MAGIC_BYTES] < 1 || start[MAGIC_BYTES] > 3)
        return qd_fail(error, QD_MALFORMED_FILE, "its .npy version is %d; 1 to 3 are known",
                       start[MAGIC_BYTES]);
    size_t length_bytes = start[MAGIC_BYTES] == 1 ? 2 : 4, offset = MAGIC_BYTES + 2 + length_bytes;
    size_t length = qd_load_uint(start + MAGIC_BYTES + 2, length_bytes);
    if (length > MAX_HEADER_BYTES)
        return qd_fail(error, QD_MALFORMED_FILE, "its .npy header claims %zu bytes", length);
    char *header = qd_allocate(length + 1, 1, error);
    bool ok =
        header && qd_source_read(source, offset, header, length, error) &&
        add_array(checkpoint, header, (qd_extent){source, offset + length}, hints->name, error);
    free(header);
    return ok;
}

const qd_reader qd_npy_reader = {.recognises = recognises, .read = read_npy};

bool qd_write_npy(const qd_contents *contents, qd_image *image, qd_error *error) {
    if (contents->count != 1)
        return qd_fail(error, QD_INVALID_OPTION,
                       "format=npy holds one tensor, not %zu; use safetensors", contents->count);
    const qd_layout *layout = &contents->tensors->layout;
    const qd_dtype_traits *type = &qd_dtypes[layout->dtype];
    if (!type->numpy)
        return qd_fail(error, QD_UNSUPPORTED_DTYPE,
                       ".npy has no %s; add to=f32, or use safetensors", type->name);
    enum { TEXT = MAGIC_BYTES + 4, DIM_BYTES = 20 };
    char header[3 * ALIGNMENT + QD_MAX_RANK * DIM_BYTES] = MAGIC "\1";
    int length = TEXT + sprintf(header + TEXT,
                                "{'descr': '<%s', 'fortran_order': False, 'shape': (", type->numpy);
    for (int axis = 0; axis < layout->shape.rank; axis++)
        length += sprintf(header + length, "%" PRIu64 ", ", layout->shape.dims[axis]);
    size_t bytes = qd_round_up((size_t)length + 3, ALIGNMENT);
    sprintf(header + length, "%-*s\n", (int)bytes - length - 1, ")}");
    memcpy(header + TEXT - 2, &(uint16_t){(uint16_t)(bytes - TEXT)}, 2);
    if (!qd_image_append(image, header, bytes, error))
        return false;
    contents->tensors->offsets[QD_CODES] = qd_image_reserve(image, qd_layout_bytes(layout));
    return true;
}
