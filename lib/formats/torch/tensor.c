/* A tensor in a pickle is a call that would rebuild it, perhaps inside calls that would wrap it:
 *
 *     _rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks[, metadata])
 *     _rebuild_tensor_v3(storage, offset, shape, strides, requires_grad, hooks, dtype[, metadata])
 *     _rebuild_parameter(tensor, ...)
 *     _rebuild_from_type_v2(function, type, arguments, state)
 *
 * A storage is the persistent id ("storage", type, key, device, length). The offset and the strides
 * count elements. */
#include <stdio.h>

#include "formats/torch/torch.h"

enum { STORAGE, OFFSET, SHAPE, STRIDES, V2_METADATA = 6, V3_DTYPE = 6, V3_METADATA };
enum { MAX_WRAPPERS = 8, FREE_BYTES = 64 << 20, SIGN = 0x80 };

typedef struct rebuilder {
    const char *module, *name;
    enum { V2, V3, WRAPS, FORWARDS, REFUSED } form;
    const char *advice;
} rebuilder;

#define UTILS "torch._utils"
static const rebuilder rebuilders[] = {
    {UTILS, "_rebuild_tensor_v2", V2, NULL},
    {UTILS, "_rebuild_tensor", V2, NULL},
    {UTILS, "_rebuild_tensor_v3", V3, NULL},
    {UTILS, "_rebuild_parameter", WRAPS, NULL},
    {UTILS, "_rebuild_parameter_with_state", WRAPS, NULL},
    {UTILS, "_rebuild_device_tensor_from_cpu_tensor", WRAPS, NULL},
    {"torch.nn.parameter", "Parameter", WRAPS, NULL},
    {"torch._tensor", "_rebuild_from_type_v2", FORWARDS, NULL},
    {"torch._tensor", "_rebuild_from_type", FORWARDS, NULL},
    {UTILS, "_rebuild_sparse_tensor", REFUSED, "it is sparse; save its .to_dense()"},
    {UTILS, "_rebuild_qtensor", REFUSED, "PyTorch has quantized it; save its .dequantize()"},
    {UTILS, "_rebuild_nested_tensor", REFUSED, "it is nested; save its .unbind()"},
    {UTILS, "_rebuild_meta_tensor_no_storage", REFUSED, "it is on the meta device, without values"},
    {UTILS, "_rebuild_device_tensor_from_numpy", REFUSED, "it is saved by numpy; save its .cpu()"},
    {UTILS, "_rebuild_wrapper_subclass", REFUSED,
     "it is a wrapper such as DTensor; save a plain tensor, such as its .full_tensor()"},
};

static const struct {
    const char *name;
    size_t bytes;
    qd_dtype dtype;
} storage_types[] = {
    {"FloatStorage", 4, QD_F32},
    {"HalfStorage", 2, QD_F16},
    {"BFloat16Storage", 2, QD_BF16},
    {"DoubleStorage", 8, QD_F64},
    {"CharStorage", 1, QD_I8},
    {"ByteStorage", 1, QD_U8},
    {"ShortStorage", 2, QD_I16},
    {"IntStorage", 4, QD_I32},
    {"LongStorage", 8, QD_I64},
    {"BoolStorage", 1, QD_BOOL},
    {"ComplexFloatStorage", 8, QD_C64},
    {"UntypedStorage", 1, QD_U8},
    {"ComplexDoubleStorage", 16, QD_DTYPE_COUNT},
    {"QInt8Storage", 1, QD_DTYPE_COUNT},
    {"QUInt8Storage", 1, QD_DTYPE_COUNT},
    {"QInt32Storage", 4, QD_DTYPE_COUNT},
};

static const rebuilder *rebuilder_of(const qd_py *callable) {
    for (size_t i = 0; callable && i < QD_COUNT(rebuilders); i++)
        if (qd_py_is_global(callable, rebuilders[i].module, rebuilders[i].name))
            return &rebuilders[i];
    return NULL;
}

bool qd_torch_is_tensor(const qd_py *value) {
    return rebuilder_of(qd_py_item(value, QD_PY_OBJECT, QD_PY_CALLABLE)) != NULL;
}

static const qd_py *argument(const qd_py *arguments, size_t index) {
    return qd_py_item(arguments, QD_PY_TUPLE, index);
}

static bool fail_type(const qd_py *name, qd_error *error) {
    if (!name || name->kind != QD_PY_TEXT)
        return qd_fail(error, QD_MALFORMED_FILE, "it has no dtype");
    return qd_fail(error, QD_UNSUPPORTED_DTYPE, "its type '%.*s' is not one that quantd reads",
                   (int)QD_MIN(name->count, 40), name->text);
}

bool qd_torch_key(const qd_py *text, char key[QD_STORAGE_KEY_BYTES], qd_error *error) {
    if (!text || text->kind != QD_PY_TEXT || text->count >= QD_STORAGE_KEY_BYTES)
        return qd_fail(error, QD_MALFORMED_FILE, "a storage has no key");
    snprintf(key, QD_STORAGE_KEY_BYTES, "%.*s", (int)text->count, text->text);
    return true;
}

bool qd_torch_storage(const qd_py *persistent, qd_storage_id *storage, qd_error *error) {
    const qd_py *id = qd_py_item(persistent, QD_PY_PERSISTENT, 0), *view = argument(id, 5);
    *storage = (qd_storage_id){.type = qd_py_item(argument(id, 1), QD_PY_GLOBAL, 1)};
    if (!qd_py_is_text(argument(id, 0), "storage"))
        return qd_fail(error, QD_MALFORMED_FILE, "it has no storage");
    if (view && view->kind != QD_PY_NONE)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "it has a storage view from before PyTorch 1.0; load it and save it again");
    for (size_t i = 0; i < QD_COUNT(storage_types); i++)
        if (qd_py_is_text(storage->type, storage_types[i].name)) {
            storage->element_bytes = storage_types[i].bytes;
            storage->dtype = storage_types[i].dtype;
            return qd_torch_key(argument(id, 2), storage->key, error);
        }
    return fail_type(storage->type, error);
}

/* Finds the call within any wrappers, and its arguments. */
static const rebuilder *unwrap(const qd_py *value, const qd_py **arguments, qd_error *error) {
    const rebuilder *how = &(rebuilder){.form = WRAPS};
    for (int depth = 0; how && depth < MAX_WRAPPERS; depth++) {
        bool wraps = how->form == WRAPS;
        const qd_py *callable = wraps ? qd_py_item(value, QD_PY_OBJECT, QD_PY_CALLABLE) : value;
        *arguments =
            wraps ? qd_py_item(value, QD_PY_OBJECT, QD_PY_ARGUMENTS) : argument(*arguments, 2);
        value = argument(*arguments, 0);
        how = rebuilder_of(callable);
        if (how && how->form != WRAPS && how->form != FORWARDS)
            return how;
    }
    qd_fail(error, QD_MALFORMED_FILE, "it wraps something that is not a tensor");
    return NULL;
}

static bool parse_dtype(const qd_py *global, qd_dtype *dtype, qd_error *error) {
    for (qd_dtype each = 0; each < QD_DTYPE_COUNT; each++)
        if (qd_py_is_global(global, "torch", qd_dtypes[each].long_name)) {
            *dtype = each;
            return true;
        }
    return fail_type(qd_py_item(global, QD_PY_GLOBAL, 1), error);
}

static bool parse_view(const qd_py *arguments, uint64_t *offset, qd_strides *strides,
                       qd_error *error) {
    const qd_py *dims = argument(arguments, SHAPE), *steps = argument(arguments, STRIDES);
    bool ok = qd_py_size(argument(arguments, OFFSET), offset) && *offset <= QD_MAX_NUMEL && dims &&
              steps && dims->kind == QD_PY_TUPLE && steps->kind == QD_PY_TUPLE &&
              dims->count == steps->count;
    for (size_t axis = 0; ok && axis < dims->count; axis++) {
        uint64_t dim, step;
        ok = qd_py_size(dims->items[axis], &dim) && qd_py_size(steps->items[axis], &step);
        if (ok && !qd_shape_append(&strides->shape, dim, error))
            return false;
        if (ok)
            strides->steps[axis] = dim > 1 ? step : 0;
    }
    return ok || qd_fail(error, QD_MALFORMED_FILE, "its offset, shape or strides are not valid");
}

static bool is_row_major(const qd_strides *strides) {
    const qd_shape *shape = &strides->shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] > 1 &&
            strides->steps[axis] != qd_shape_product(shape, axis + 1, shape->rank))
            return qd_shape_numel(shape) == 0;
    return true;
}

/* ---- A view may be negated or conjugated without its storage ---- */

typedef struct flipped {
    qd_source source;
    qd_extent stored;
    uint8_t signs[8]; /* to flip in each eight bytes */
} flipped;

static bool read_flipped(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                         qd_error *error) {
    const flipped *f = (const flipped *)self;
    if (!qd_source_read(f->stored.source, f->stored.offset + offset, buffer, bytes, error))
        return false;
    for (size_t i = 0; i < bytes; i++)
        ((uint8_t *)buffer)[i] ^= f->signs[(offset + i) % sizeof f->signs];
    return true;
}

static bool has_bit(const qd_py *metadata, const char *name) {
    uint64_t set;
    return qd_py_size(qd_py_field(metadata, name), &set) && set;
}

static bool flip_signs(qd_checkpoint *checkpoint, const qd_py *metadata, qd_error *error) {
    qd_tensor *tensor = qd_tensor_at(checkpoint, checkpoint->tensors.count - 1);
    qd_dtype dtype = tensor->layout.dtype;
    bool negative = has_bit(metadata, "neg"), conjugate = has_bit(metadata, "conj");
    if ((!negative && !conjugate) || tensor->layout.numel == 0)
        return true;
    if (dtype != QD_C64 && (conjugate || qd_dtypes[dtype].kind != QD_FLOAT))
        return qd_fail(error, QD_UNSUPPORTED_DTYPE,
                       "it is a negated view of %s; save its .resolve_neg()",
                       qd_dtypes[dtype].name);
    qd_extent stored = tensor->parts[QD_CODES];
    flipped f = {
        {stored.source->size - stored.offset, .read = read_flipped, .fd = -1}, stored, {0}};
    size_t word = dtype == QD_C64 ? sizeof(float) : qd_dtypes[dtype].bytes;
    for (size_t at = 0; at < sizeof f.signs; at += word)
        f.signs[tensor->big_endian ? at : at + word - 1] = negative != (conjugate && at) ? SIGN : 0;
    tensor->parts[QD_CODES] = (qd_extent){qd_checkpoint_copy(checkpoint, &f, sizeof f, error), 0};
    return tensor->parts[QD_CODES].source != NULL;
}

/* Tied and expanded tensors take more room in a result than in their file. */
static bool count_bytes(qd_torch *torch, const qd_tensor *tensor, qd_error *error) {
    torch->bytes += qd_layout_bytes(&tensor->layout);
    return torch->bytes <= FREE_BYTES + QD_MAX_EXPANSION * torch->file->size ||
           qd_fail(error, QD_TOO_LARGE,
                   "a checkpoint's tensors may expand to at most %d MiB and %d times its size",
                   FREE_BYTES >> 20, QD_MAX_EXPANSION);
}

bool qd_torch_add(qd_torch *torch, const qd_py *value, const char *name, qd_error *error) {
    const qd_py *arguments = NULL;
    const rebuilder *how = unwrap(value, &arguments, error);
    qd_storage_id storage;
    qd_strides strides = {0};
    uint64_t offset;
    if (how && how->form == REFUSED)
        qd_fail(error, QD_UNSUPPORTED_DTYPE, "%s", how->advice);
    if (!how || how->form == REFUSED ||
        !qd_torch_storage(argument(arguments, STORAGE), &storage, error) ||
        (how->form == V3 && !parse_dtype(argument(arguments, V3_DTYPE), &storage.dtype, error)) ||
        (storage.dtype == QD_DTYPE_COUNT && !fail_type(storage.type, error)) ||
        !parse_view(arguments, &offset, &strides, error))
        return qd_blame(error, "tensor", name);
    qd_tensor tensor = qd_plain_tensor(&strides.shape, storage.dtype, NULL, 0);
    tensor.parts[QD_CODES].offset =
        tensor.layout.numel ? offset * qd_dtypes[storage.dtype].bytes : 0;
    tensor.big_endian = torch->big_endian;
    tensor.strides = is_row_major(&strides) ? NULL : &strides;
    const qd_py *metadata = argument(arguments, how->form == V3 ? V3_METADATA : V2_METADATA);
    return (count_bytes(torch, &tensor, error) || qd_blame(error, "tensor", name)) &&
           torch->add(torch, storage.key, name, &tensor, error) &&
           (flip_signs(torch->checkpoint, metadata, error) || qd_blame(error, "tensor", name));
}
