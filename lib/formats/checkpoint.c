#include "formats/checkpoint.h"

#include "core/warnings.h"

qd_checkpoint *qd_checkpoint_new(qd_error *error) {
    qd_checkpoint *checkpoint = qd_allocate(1, sizeof *checkpoint, error);
    if (!checkpoint)
        return NULL;
    checkpoint->index = json_object();
    checkpoint->metadata = json_object();
    if (checkpoint->index && checkpoint->metadata)
        return checkpoint;
    qd_checkpoint_free(checkpoint);
    qd_fail_memory(error);
    return NULL;
}

qd_checkpoint *qd_checkpoint_derive(const qd_checkpoint *parent, qd_error *error) {
    qd_checkpoint *child = qd_checkpoint_new(error);
    qd_file *extras =
        child ? qd_list_extend(&child->extras, parent->extras.count, sizeof *extras, error) : NULL;
    if (!extras || !qd_warn_all(&child->warnings, &parent->warnings, error)) {
        qd_checkpoint_free(child);
        return NULL;
    }
    for (size_t i = 0; i < parent->extras.count; i++)
        extras[i] = ((const qd_file *)parent->extras.items)[i];
    json_decref(child->metadata);
    child->metadata = json_incref(parent->metadata);
    child->config = json_incref(parent->config);
    child->config_fault = parent->config_fault;
    child->gguf = parent->gguf;
    child->is_result = parent->is_result;
    child->held_bytes = parent->held_bytes;
    child->reading_bytes = parent->reading_bytes;
    return child;
}

void qd_checkpoint_free(qd_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    qd_arena_free(&checkpoint->arena);
    free(checkpoint->tensors.items);
    free(checkpoint->extras.items);
    qd_warnings_free(&checkpoint->warnings);
    json_decref(checkpoint->index);
    json_decref(checkpoint->metadata);
    json_decref(checkpoint->config);
    free(checkpoint);
}

/* From a strided tensor's first byte to its last, or UINT64_MAX. */
static uint64_t strided_bytes(const qd_tensor *tensor) {
    uint64_t elements = 1, reach, bytes;
    for (int axis = 0; axis < tensor->strides->shape.rank; axis++)
        if (__builtin_mul_overflow(tensor->strides->shape.dims[axis] - 1,
                                   tensor->strides->steps[axis], &reach) ||
            __builtin_add_overflow(elements, reach, &elements))
            return UINT64_MAX;
    return __builtin_mul_overflow(elements, qd_dtypes[tensor->layout.code_dtype].bytes, &bytes)
               ? UINT64_MAX
               : bytes;
}

static bool check_bounds(const qd_tensor *tensor, qd_error *error) {
    qd_entry entry;
    for (qd_part part = 0; part < QD_PART_COUNT; part++) {
        if (!qd_layout_entry(&tensor->layout, part, &entry) || entry.bytes == 0)
            continue;
        uint64_t bytes = tensor->strides ? strided_bytes(tensor) : entry.bytes;
        uint64_t size = tensor->parts[part].source->size;
        uint64_t room = size - QD_MIN(tensor->parts[part].offset, size);
        if (bytes > room)
            return qd_fail(error, QD_MALFORMED_FILE,
                           "the file is cut short: it has %" PRIu64 " of its %" PRIu64 " bytes",
                           room, bytes);
    }
    return true;
}

bool qd_checkpoint_add(qd_checkpoint *checkpoint, const char *name, const qd_tensor *tensor,
                       qd_error *error) {
    size_t count = checkpoint->tensors.count;
    if (count == QD_MAX_TENSORS)
        return qd_fail(error, QD_TOO_LARGE, "a checkpoint may have at most %d tensors",
                       QD_MAX_TENSORS);
    if (json_object_get(checkpoint->index, name))
        return qd_fail(error, QD_MALFORMED_FILE, "there are two tensors called '%.200s'", name);
    if (!check_bounds(tensor, error))
        return qd_blame(error, "tensor", name);
    if (json_object_set_new(checkpoint->index, name, json_integer((json_int_t)count)))
        return qd_fail(error, QD_MALFORMED_FILE, "the tensor name '%.200s' is not UTF-8", name);
    qd_tensor copy = *tensor;
    copy.name = qd_checkpoint_copy(checkpoint, name, strlen(name) + 1, error);
    if (tensor->strides)
        copy.strides =
            qd_checkpoint_copy(checkpoint, tensor->strides, sizeof *tensor->strides, error);
    if (!copy.name || (tensor->strides && !copy.strides) ||
        !qd_list_extend(&checkpoint->tensors, 1, sizeof copy, error))
        return false;
    *qd_tensor_at(checkpoint, count) = copy;
    return true;
}

qd_tensor qd_plain_tensor(const qd_shape *shape, qd_dtype dtype, const qd_source *source,
                          uint64_t offset) {
    return (qd_tensor){.layout = qd_layout_plain(shape, dtype), .parts = {{source, offset}}};
}

size_t qd_checkpoint_count(const qd_checkpoint *checkpoint) { return checkpoint->tensors.count; }

bool qd_checkpoint_find(const qd_checkpoint *checkpoint, const char *name, size_t *index) {
    const json_t *place = json_object_get(checkpoint->index, name);
    *index = (size_t)json_integer_value(place);
    return place != NULL;
}

qd_tensor *qd_tensor_named(const qd_checkpoint *checkpoint, const char *name) {
    size_t index;
    return qd_checkpoint_find(checkpoint, name, &index) ? qd_tensor_at(checkpoint, index) : NULL;
}

void qd_describe(const char *name, const qd_layout *layout, qd_tensor_info *info) {
    const qd_recipe *recipe = &layout->recipe;
    const qd_scheme *scheme = recipe->scheme;
    bool by_row = recipe->granularity == QD_PER_GROUP || recipe->granularity == QD_PER_BLOCK;
    *info = (qd_tensor_info){
        .name = name,
        .original_dtype = qd_dtypes[layout->dtype].name,
        .scheme = scheme->name,
        .granularity = qd_granularity_names[recipe->granularity],
        .method = scheme->uses & QD_USES_METHOD ? qd_method_names[recipe->method] : NULL,
        .storage = scheme->uses & QD_USES_TRITS ? qd_storage_names[recipe->storage] : NULL,
        .rank = layout->shape.rank,
        .bits = scheme->bits ? scheme->bits : (int)layout->block_bits,
        .axis = recipe->axis,
        .scales_rank = by_row ? 2 : qd_is_quantized(layout),
        .symmetric = recipe->symmetric,
        .has_offsets = recipe->granularity == QD_PER_BLOCK && !recipe->symmetric,
        .scales_shape = {by_row ? qd_ceil_div(layout->rows, QD_MAX(recipe->group_rows, 1))
                                : layout->units,
                         layout->row_units},
        .numel = layout->numel,
        .group_size = by_row ? recipe->group_size : 0,
        .scale_count = layout->units,
        .original_bytes = layout->numel * qd_dtypes[layout->dtype].bytes,
        .size_bytes = qd_layout_bytes(layout),
    };
    memcpy(info->shape, layout->shape.dims, sizeof info->shape);
}

void qd_checkpoint_tensor(const qd_checkpoint *checkpoint, size_t index, qd_tensor_info *info) {
    const qd_tensor *tensor = qd_tensor_at(checkpoint, index);
    qd_describe(tensor->name, &tensor->layout, info);
}
