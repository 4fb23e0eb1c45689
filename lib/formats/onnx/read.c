/* The tensors of an ONNX model: the graph's initializers, its larger constants, and whatever else
 * has values that are not in memory. */
#include "formats/folder/names.h"
#include "formats/onnx/onnx.h"

typedef struct reader {
    qd_checkpoint *checkpoint;
    const qd_source *source;
    const qd_hints *hints;
    qd_error *error;
} reader;

/* ---- External data ---- */

/* NULL if there is none. */
static const char *external_entry(const Qd__Tensor *tensor, const char *key) {
    for (size_t i = tensor->n_external_data; i-- > 0;)
        if (tensor->external_data[i]->key && !strcmp(tensor->external_data[i]->key, key))
            return tensor->external_data[i]->value;
    return NULL;
}

static const char *location_of(const Qd__Tensor *tensor, qd_error *error) {
    const char *given = external_entry(tensor, "location"), *path = given ? given : "";
    while (!strncmp(path, "./", 2))
        path += 2;
    if (qd_stays_inside(path))
        return path;
    qd_fail(error, QD_MALFORMED_FILE,
            "its external data is in '%.200s', which is not a file inside the model's folder",
            path);
    return NULL;
}

/* Leaves `number` as it is if there is no such entry. */
static bool external_number(const Qd__Tensor *tensor, const char *key, uint64_t *number,
                            qd_error *error) {
    const char *text = external_entry(tensor, key);
    if (text && (!*text || text[strspn(text, "0123456789")]))
        return qd_fail(error, QD_MALFORMED_FILE, "the %s of its external data is '%.50s'", key,
                       text);
    *number = text ? strtoull(text, NULL, 10) : *number;
    return true;
}

/* `bytes` comes in as what the shape needs, or UINT64_MAX if that is not known. */
static bool find_external(const reader *r, const Qd__Tensor *tensor, qd_extent *start,
                          uint64_t *bytes) {
    const char *path = location_of(tensor, r->error);
    if (!path)
        return false;
    const qd_source *file = r->hints->beside(r->hints, path);
    if (!file)
        return qd_fail(
            r->error, QD_MALFORMED_FILE,
            "its values are in '%.200s', which is missing; send that file with the model", path);
    *start = (qd_extent){qd_checkpoint_copy(r->checkpoint, file, sizeof *file, r->error), 0};
    if (!start->source || !external_number(tensor, "offset", &start->offset, r->error))
        return false;
    if (*bytes == UINT64_MAX)
        *bytes = file->size - QD_MIN(start->offset, file->size);
    return external_number(tensor, "length", bytes, r->error);
}

typedef struct data_list {
    json_t *companions;
    qd_error *error;
} data_list;

static bool add_location(void *context, void *tensor) {
    const data_list *list = context;
    if (!qd_onnx_is_external(tensor))
        return true;
    const char *path = location_of(tensor, list->error);
    return path &&
           (!json_object_set_new(list->companions, path, json_array()) ||
            qd_fail(list->error, QD_MALFORMED_FILE, "the name '%.200s' is not UTF-8", path));
}

bool qd_onnx_list_data(const qd_file *file, json_t *companions, qd_error *error) {
    qd_onnx onnx = {0};
    uint8_t head[QD_HEAD_BYTES];
    bool ok = qd_read_head(&file->source, head, error) &&
              (!qd_onnx_reader.recognises(head) ||
               (qd_onnx_load(&onnx, &file->source, error) &&
                qd_onnx_each(onnx.model, &qd__tensor__descriptor, add_location,
                             &(data_list){companions, error})));
    qd_arena_free(&onnx.arena);
    return ok || qd_blame(error, "file", file->name);
}

/* ---- Tensors ---- */

/* A field of numbers has a wider one for each value of a narrow type. */
static bool find_in_memory(const reader *r, const Qd__Tensor *t, qd_dtype dtype, qd_extent *start,
                           uint64_t *bytes) {
    const struct {
        void *data;
        size_t count, size;
    } fields[] = {
        {t->float_data, t->n_float_data, sizeof(float)},
        {t->int32_data, t->n_int32_data, sizeof(int32_t)},
        {t->int64_data, t->n_int64_data, sizeof(int64_t)},
        {t->double_data, t->n_double_data, sizeof(double)},
        {t->uint64_data, t->n_uint64_data, sizeof(uint64_t)},
        {t->raw_data.data, t->raw_data.len, 1},
    };
    size_t used = QD_COUNT(fields) - 1;
    while (used > 0 && !fields[used].count)
        used--;
    size_t wide = fields[used].size, size = QD_MIN(wide, qd_dtypes[dtype].bytes);
    uint8_t *data = fields[used].data;
    *bytes = fields[used].count * size;
    if (size < wide || !data) {
        const uint8_t *from = data;
        if (!(data = qd_checkpoint_own(r->checkpoint, malloc(*bytes + 1), free, r->error)))
            return false;
        for (size_t i = 0; from && i < fields[used].count; i++)
            memcpy(data + i * size, from + i * wide, size);
    }
    qd_source memory = qd_source_memory(data, *bytes);
    *start = (qd_extent){qd_checkpoint_copy(r->checkpoint, &memory, sizeof memory, r->error), 0};
    return start->source != NULL;
}

static bool find_values(const reader *r, const Qd__Tensor *tensor, qd_dtype dtype, qd_extent *start,
                        uint64_t *bytes) {
    if (qd_onnx_is_external(tensor))
        return find_external(r, tensor, start, bytes);
    if (!tensor->has_gap)
        return find_in_memory(r, tensor, dtype, start, bytes);
    qd_onnx_gap gap;
    memcpy(&gap, tensor->gap.data, sizeof gap);
    *start = (qd_extent){r->source, gap.offset};
    *bytes = gap.bytes;
    return true;
}

/* QD_DTYPE_COUNT for strings, for types of under eight bits, and for those yet to come. */
static qd_dtype dtype_of(const Qd__Tensor *tensor) {
    qd_dtype dtype = 0;
    while (dtype < QD_DTYPE_COUNT && qd_onnx_type(dtype) != tensor->data_type)
        dtype++;
    return dtype;
}

static bool is_elsewhere(const Qd__Tensor *tensor) {
    return tensor->has_gap || qd_onnx_is_external(tensor);
}

/* One of a type that we do not know is listed as its bytes. */
static bool describe(const reader *r, const Qd__Tensor *t, qd_tensor *found) {
    qd_dtype dtype = dtype_of(t);
    bool is_known = dtype < QD_DTYPE_COUNT;
    qd_shape shape = {0};
    for (size_t i = 0; is_known && i < t->n_dims; i++)
        if (!qd_shape_append(&shape, (uint64_t)t->dims[i], r->error))
            return false;
    uint64_t needed = is_known ? qd_shape_numel(&shape) * qd_dtypes[dtype].bytes : UINT64_MAX,
             bytes = needed;
    qd_extent start = {0};
    dtype = is_known ? dtype : QD_U8;
    if (!find_values(r, t, dtype, &start, &bytes) ||
        (!is_known && !qd_shape_append(&shape, bytes, r->error)))
        return false;
    *found = qd_plain_tensor(&shape, dtype, start.source, start.offset);
    return !is_known || bytes == needed ||
           qd_fail(r->error, QD_MALFORMED_FILE,
                   "its shape needs %" PRIu64 " bytes, and it has %" PRIu64, needed, bytes);
}

static bool list(const reader *r, Qd__Tensor *tensor, const char *name) {
    qd_tensor found;
    if (dtype_of(tensor) == QD_DTYPE_COUNT && !is_elsewhere(tensor))
        return true;
    tensor->has_listed = true;
    tensor->listed = r->checkpoint->tensors.count;
    return (describe(r, tensor, &found) || qd_blame(r->error, "tensor", name)) &&
           qd_checkpoint_add(r->checkpoint, name, &found, r->error);
}

/* Outside the main graph a tensor needs no name, and two may have the same. */
static bool list_inner(void *context, void *message) {
    const reader *r = context;
    Qd__Tensor *tensor = message;
    if (tensor->has_listed || !is_elsewhere(tensor))
        return true;
    char *name = qd_format(r->error, "%s#%zu", tensor->name ? tensor->name : "",
                           r->checkpoint->tensors.count);
    bool ok = name && list(r, tensor, name);
    free(name);
    return ok;
}

static bool list_tensors(reader *r, Qd__Model *model) {
    const Qd__Graph *graph = model->graph;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (graph->initializer[i]->name &&
            !list(r, graph->initializer[i], graph->initializer[i]->name))
            return false;
    for (size_t i = 0; i < graph->n_node; i++) {
        Qd__Tensor *value = qd_onnx_constant(graph->node[i]);
        if (value && (is_elsewhere(value) || (value->n_dims && dtype_of(value) <= QD_BF16)) &&
            !list(r, value, graph->node[i]->output[0]))
            return false;
    }
    return qd_onnx_each(model, &qd__tensor__descriptor, list_inner, r);
}

static void release(void *onnx) {
    qd_arena_free(&((qd_onnx *)onnx)->arena);
    free(onnx);
}

static bool read_onnx(qd_checkpoint *checkpoint, const qd_source *source, const qd_hints *hints,
                      qd_error *error) {
    if (checkpoint->onnx)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "it is a second ONNX model; send one at a time");
    qd_onnx *onnx = qd_checkpoint_own(checkpoint, calloc(1, sizeof *onnx), release, error);
    if (!onnx || !qd_onnx_load(onnx, source, error))
        return false;
    /* Writers put the operator sets after the graph, so only they show that it is all there. */
    if (!onnx->model->n_opset_import)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "the ONNX model names no operator set; it may be cut short");
    checkpoint->onnx = onnx;
    checkpoint->held_bytes += onnx->used_bytes;
    return list_tensors(&(reader){checkpoint, source, hints, error}, onnx->model);
}

/* There is no magic number. A model begins with its small version number, and another of its first
 * fields follows. */
static bool recognises(const uint8_t head[QD_HEAD_BYTES]) {
    return head[0] == 0x08 && head[1] >= 1 && head[1] < 64 && head[2] &&
           strchr("\x12\x1a\x22\x28\x32\x3a\x42", head[2]);
}

const qd_reader qd_onnx_reader = {.recognises = recognises, .read = read_onnx};
