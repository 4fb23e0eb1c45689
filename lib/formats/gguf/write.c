#include "formats/gguf/gguf.h"
#include "formats/writer.h"

enum { VERSION = 3, QUANTIZATION_VERSION = 2 };

static const qd_ggml_type *type_of(const qd_placed *tensor) {
    return qd_ggml_type_for(tensor->layout.recipe.scheme, tensor->layout.code_dtype);
}

static bool check_tensor(const qd_placed *tensor, qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    const qd_scheme *scheme = layout->recipe.scheme;
    if (strlen(tensor->input->name) > GGUF_MAX_NAME)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "a name in GGUF may have %d bytes",
                       GGUF_MAX_NAME);
    if (layout->shape.rank > GGUF_MAX_RANK)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "a tensor in GGUF may have %d dimensions",
                       GGUF_MAX_RANK);
    if (!type_of(tensor) || layout->cols % scheme->block_values)
        return qd_fail(error, QD_UNSUPPORTED_DTYPE, "GGUF cannot hold it as %s",
                       scheme == qd_keep ? qd_dtypes[layout->dtype].name : scheme->name);
    return true;
}

/* A named mix's, or that of the type which holds most values, if it has one. */
static int64_t file_type_of(const qd_contents *contents) {
    uint64_t values[GGUF_TYPE_IDS] = {0}, most = 0;
    if (contents->file_type > 0)
        return contents->file_type;
    for (size_t i = 0; i < contents->count; i++) {
        uint32_t id = type_of(&contents->tensors[i])->id;
        values[id] += contents->tensors[i].layout.numel;
        most = values[id] > values[most] ? id : most;
    }
    const qd_gguf *given = contents->checkpoint->gguf;
    int file_type = qd_ggml_type_by_id(most)->file_type;
    return file_type == GGUF_NO_FILE_TYPE && given ? given->file_type : file_type;
}

/* The header as it grows. After a failure nothing is added, and `ok` is false. */
typedef struct header {
    qd_list bytes;
    bool ok;
    qd_error *error;
} header;

static void put(header *h, const void *data, size_t count) {
    void *room = h->ok ? qd_list_extend(&h->bytes, count, 1, h->error) : NULL;
    h->ok = room != NULL;
    if (room && count)
        memcpy(room, data, count);
}

static void put_uint(header *h, uint64_t value, size_t size) { put(h, &value, size); }

static void put_string(header *h, const char *text, size_t length) {
    put_uint(h, length, 8);
    put(h, text, length);
}

static void put_pairs(header *h, const qd_metadata *metadata) {
    for (size_t i = 0; i < metadata->pairs.count; i++) {
        const qd_pair *pair = (const qd_pair *)metadata->pairs.items + i;
        put_string(h, pair->key, pair->key_length);
        if (pair->is_array)
            put_uint(h, GGUF_ARRAY, 4);
        put_uint(h, pair->type, 4);
        if (pair->is_array)
            put_uint(h, pair->count, 8);
        put(h, pair->bytes.items, pair->bytes.count);
    }
}

/* The checkpoint's own pairs, then its safetensors metadata, then what describes this file. */
static void put_metadata(header *h, const qd_contents *contents) {
    const qd_gguf *gguf = contents->checkpoint->gguf;
    const qd_metadata *given = gguf ? &gguf->metadata : &(qd_metadata){0};
    qd_metadata added = {0};
    const char *key;
    json_t *value;
    json_object_foreach (contents->checkpoint->metadata, key, value)
        qd_put_text(&added, "safetensors.", key, json_string_value(value),
                    json_string_length(value));
    qd_put_number(&added, "", GGUF_QUANTIZATION_VERSION, GGUF_U32, QUANTIZATION_VERSION);
    int64_t file_type = file_type_of(contents);
    if (file_type != GGUF_NO_FILE_TYPE)
        qd_put_number(&added, "", GGUF_FILE_TYPE, GGUF_U32, (double)file_type);
    h->ok = h->ok && (!added.failed || qd_fail_memory(h->error));
    put_uint(h, given->pairs.count + added.pairs.count, 8);
    put_pairs(h, given);
    put_pairs(h, &added);
    qd_metadata_free(&added);
}

static void put_tensor(header *h, const qd_placed *tensor, uint64_t offset) {
    qd_shape shape = tensor->layout.shape.rank ? tensor->layout.shape : (qd_shape){1, {1}};
    put_string(h, tensor->input->name, strlen(tensor->input->name));
    put_uint(h, (uint64_t)shape.rank, 4);
    while (shape.rank > 0)
        put_uint(h, shape.dims[--shape.rank], 8);
    put_uint(h, type_of(tensor)->id, 4);
    put_uint(h, offset, 8);
}

static bool align(qd_image *image, uint64_t alignment, qd_error *error) {
    return qd_image_append(image, NULL, qd_round_up(image->bytes, alignment) - image->bytes, error);
}

bool qd_write_gguf(const qd_contents *contents, qd_image *image, qd_error *error) {
    for (size_t i = 0; i < contents->count; i++)
        if (!check_tensor(&contents->tensors[i], error))
            return qd_blame(error, "tensor", contents->tensors[i].input->name);
    uint64_t alignment = contents->checkpoint->gguf ? contents->checkpoint->gguf->alignment
                                                    : GGUF_ALIGNMENT,
             offset = 0;
    header h = {.ok = true, .error = error};
    put(&h, GGUF_MAGIC, strlen(GGUF_MAGIC));
    put_uint(&h, VERSION, 4);
    put_uint(&h, contents->count, 8);
    put_metadata(&h, contents);
    for (size_t i = 0; i < contents->count; i++) {
        put_tensor(&h, &contents->tensors[i], offset);
        offset += qd_round_up(qd_layout_bytes(&contents->tensors[i].layout), alignment);
    }
    bool ok = h.ok && qd_image_append(image, h.bytes.items, h.bytes.count, error) &&
              align(image, alignment, error);
    free(h.bytes.items);
    for (size_t i = 0; ok && i < contents->count; i++) {
        contents->tensors[i].offsets[QD_CODES] =
            qd_image_reserve(image, qd_layout_bytes(&contents->tensors[i].layout));
        ok = align(image, alignment, error);
    }
    return ok;
}
