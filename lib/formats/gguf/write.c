#include <stdio.h>

#include "formats/archive/tar.h"
#include "formats/gguf/gguf.h"
#include "formats/writer.h"

enum { VERSION = 3, QUANTIZATION_VERSION = 2 };

#define CALIBRATION "quantd.calibration."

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

static void put_pair(header *h, const qd_pair *pair) {
    put_string(h, pair->key, pair->key_length);
    if (pair->is_array)
        put_uint(h, GGUF_ARRAY, 4);
    put_uint(h, pair->type, 4);
    if (pair->is_array)
        put_uint(h, pair->count, 8);
    put(h, pair->bytes.items, pair->bytes.count);
}

/* One of the files of a result: its tensors, and its place among the parts if it is split. */
typedef struct part {
    const qd_contents *contents;
    size_t first, end, index, count; /* `count` is 0 if the result is one file */
} part;

static void describe_calibration(const qd_provenance *p, qd_metadata *m) {
    char digest[17];
    if (p->source)
        qd_put_text(m, CALIBRATION, "source", p->source, strlen(p->source));
    if (!p->tokens)
        return;
    snprintf(digest, sizeof digest, "%016" PRIx64, p->digest);
    qd_put_text(m, CALIBRATION, "rounding", p->rounding, strlen(p->rounding));
    qd_put_number(m, CALIBRATION, "tokens", GGUF_U32, (double)p->tokens);
    qd_put_number(m, CALIBRATION, "context", GGUF_U32, (double)p->context);
    qd_put_text(m, CALIBRATION, "digest", digest, strlen(digest));
}

static bool still_holds(const qd_contents *contents, const qd_pair *pair) {
    return (!contents->name || strcmp(pair->key, "general.name") != 0) &&
           (contents->provenance.is_inherited ||
            strncmp(pair->key, CALIBRATION, strlen(CALIBRATION)) != 0);
}

/* What a first file says beside the checkpoint's own pairs. */
static void describe_model(const qd_contents *contents, qd_metadata *m) {
    const char *key;
    json_t *value;
    if (contents->name)
        qd_put_text(m, "general.", "name", contents->name, strlen(contents->name));
    describe_calibration(&contents->provenance, m);
    json_object_foreach (contents->checkpoint->metadata, key, value)
        qd_put_text(m, "safetensors.", key, json_string_value(value), json_string_length(value));
    qd_put_number(m, "", GGUF_QUANTIZATION_VERSION, GGUF_U32, QUANTIZATION_VERSION);
    int64_t file_type = file_type_of(contents);
    if (file_type != GGUF_NO_FILE_TYPE)
        qd_put_number(m, "", GGUF_FILE_TYPE, GGUF_U32, (double)file_type);
}

static uint64_t alignment_of(const qd_contents *contents) {
    return contents->checkpoint->gguf ? contents->checkpoint->gguf->alignment : GGUF_ALIGNMENT;
}

static void put_metadata(header *h, const part *p) {
    const qd_gguf *gguf = p->contents->checkpoint->gguf;
    const qd_metadata *given = gguf && p->index == 0 ? &gguf->metadata : &(qd_metadata){0};
    qd_metadata added = {0};
    if (p->index == 0)
        describe_model(p->contents, &added);
    else if (alignment_of(p->contents) != GGUF_ALIGNMENT)
        qd_put_number(&added, "general.", "alignment", GGUF_U32, (double)alignment_of(p->contents));
    if (p->count) {
        qd_put_number(&added, "split.", "no", GGUF_U16, (double)p->index);
        qd_put_number(&added, "split.", "count", GGUF_U16, (double)p->count);
        qd_put_number(&added, "split.", "tensors.count", GGUF_I32, (double)p->contents->count);
    }
    h->ok = h->ok && (!added.failed || qd_fail_memory(h->error));
    const qd_pair *pairs = given->pairs.items;
    size_t count = added.pairs.count;
    for (size_t i = 0; i < given->pairs.count; i++)
        count += still_holds(p->contents, &pairs[i]);
    put_uint(h, count, 8);
    for (size_t i = 0; i < given->pairs.count; i++)
        if (still_holds(p->contents, &pairs[i]))
            put_pair(h, &pairs[i]);
    for (size_t i = 0; i < added.pairs.count; i++)
        put_pair(h, (const qd_pair *)added.pairs.items + i);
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

static uint64_t padded_bytes(const qd_contents *contents, size_t index) {
    return qd_round_up(qd_layout_bytes(&contents->tensors[index].layout), alignment_of(contents));
}

/* The caller frees its bytes. */
static header header_of(const part *p, qd_error *error) {
    header h = {.ok = true, .error = error};
    put(&h, GGUF_MAGIC, strlen(GGUF_MAGIC));
    put_uint(&h, VERSION, 4);
    put_uint(&h, p->end - p->first, 8);
    put_metadata(&h, p);
    uint64_t offset = 0;
    for (size_t i = p->first; i < p->end; offset += padded_bytes(p->contents, i++))
        put_tensor(&h, &p->contents->tensors[i], offset);
    return h;
}

static bool place_part(const part *p, qd_image *image, qd_error *error) {
    header h = header_of(p, error);
    size_t bytes = h.bytes.count;
    bool ok =
        h.ok && qd_image_append(image, h.bytes.items, bytes, error) &&
        qd_image_append(image, NULL, qd_round_up(bytes, alignment_of(p->contents)) - bytes, error);
    free(h.bytes.items);
    for (size_t i = p->first; ok && i < p->end; i++) {
        qd_placed *tensor = &p->contents->tensors[i];
        bytes = qd_layout_bytes(&tensor->layout);
        tensor->offsets[QD_CODES] = qd_image_reserve(image, bytes);
        ok = qd_image_append(image, NULL, padded_bytes(p->contents, i) - bytes, error);
    }
    return ok;
}

/* ---- Splitting ---- */

/* Gives the part as many tensors as keep its whole file within the limit. The first part may have
 * only the metadata. */
static bool fill_part(part *p, qd_error *error) {
    const qd_contents *contents = p->contents;
    p->end = p->first;
    header h = header_of(p, error);
    uint64_t data = 0, needed = qd_round_up(h.bytes.count, alignment_of(contents));
    bool fits = needed <= contents->split_size;
    for (; h.ok && fits && p->end < contents->count; p->end++) {
        put_tensor(&h, &contents->tensors[p->end], 0);
        data += padded_bytes(contents, p->end);
        needed = qd_round_up(h.bytes.count, alignment_of(contents)) + data;
        if (needed > contents->split_size)
            break;
    }
    free(h.bytes.items);
    if (!h.ok || (fits && (p->end > p->first || p->index == 0)))
        return h.ok;
    qd_fail(error, QD_INVALID_OPTION,
            "a part with %s alone takes %" PRIu64 " bytes, which is over `split_size`",
            fits ? "it" : "the metadata", needed);
    return fits && qd_blame(error, "tensor", contents->tensors[p->first].input->name);
}

static bool place_parts(const qd_contents *contents, qd_image *image, qd_error *error) {
    enum { MAX_PARTS = 999, NAME_BYTES = 64 }; /* as many as quantd reads */
    part p = {contents, .count = 1};
    for (; p.index == 0 || p.end < contents->count; p.index++, p.first = p.end)
        if (!fill_part(&p, error))
            return false;
    if (p.index > MAX_PARTS)
        return qd_fail(error, QD_INVALID_OPTION, "`split_size` makes %zu parts, and may make %d",
                       p.index, MAX_PARTS);
    char *names = qd_arena_own(&image->names, calloc(p.index, NAME_BYTES), free, error);
    for (p = (part){contents, .count = p.index}; names && p.index < p.count;
         p.index++, p.first = p.end) {
        char *name = names + p.index * NAME_BYTES;
        snprintf(name, NAME_BYTES, "model-%05zu-of-%05zu.gguf", p.index + 1, p.count);
        if (!fill_part(&p, error) || !qd_tar_begin(image, name, error) ||
            !place_part(&p, image, error) || !qd_tar_end(image, error))
            return false;
    }
    return names && qd_tar_close(image, error);
}

bool qd_write_gguf(const qd_contents *contents, qd_image *image, qd_error *error) {
    for (size_t i = 0; i < contents->count; i++)
        if (!check_tensor(&contents->tensors[i], error))
            return qd_blame(error, "tensor", contents->tensors[i].input->name);
    return contents->split_size
               ? place_parts(contents, image, error)
               : place_part(&(part){contents, .end = contents->count}, image, error);
}
