#include "formats/gguf/gguf.h"

enum {
    MAX_HEADER_BYTES = 128 << 20, /* the largest vocabularies take some 15 MB */
    MIN_READ = 64 << 10,
    MAX_ALIGNMENT = 1 << 20,
};

/* The header's length is known only once it is parsed, so it is read as far as it is needed. After
 * a failure all reads give zeros, and `ok` stays false. */
typedef struct cursor {
    const qd_source *source;
    qd_list bytes;
    size_t at;
    bool ok;
    qd_error *error;
} cursor;

static bool skip(cursor *c, uint64_t count) {
    if (c->ok && count > c->source->size - c->at)
        c->ok = qd_fail(c->error, QD_MALFORMED_FILE, "it is cut short inside its GGUF header");
    if (c->ok && c->at + count > MAX_HEADER_BYTES)
        c->ok = qd_fail(c->error, QD_TOO_LARGE, "a GGUF header may take %d MiB",
                        MAX_HEADER_BYTES >> 20);
    if (c->ok && c->at + count > c->bytes.count) {
        size_t have = c->bytes.count,
               more = QD_MIN(c->at + count + MIN_READ, c->source->size) - have;
        void *room = qd_list_extend(&c->bytes, more, 1, c->error);
        c->ok = room && qd_source_read(c->source, have, room, more, c->error);
    }
    c->at += c->ok ? count : 0;
    return c->ok;
}

static const char *bytes_at(const cursor *c, size_t at) {
    return (const char *)c->bytes.items + at;
}

static uint64_t take_uint(cursor *c, size_t size) {
    return skip(c, size) ? qd_load_uint(bytes_at(c, c->at - size), size) : 0;
}

/* Copies as much of a string as fits, and returns its whole length. */
static uint64_t take_string(cursor *c, char *text, size_t room) {
    uint64_t length = take_uint(c, 8);
    memset(text, 0, room);
    if (skip(c, length))
        memcpy(text, bytes_at(c, c->at - length), QD_MIN(length, room - 1));
    return length;
}

/* Passes `count` values of a type, and returns the last if it is a number. */
static uint64_t take_values(cursor *c, uint64_t type, uint64_t count) {
    static const uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    if (c->ok && (type >= QD_COUNT(sizes) || type == GGUF_ARRAY))
        c->ok = qd_fail(c->error, QD_MALFORMED_FILE,
                        "its metadata has a value of type %" PRIu64 " where none can be", type);
    if (c->ok && type != GGUF_STRING && count > 0)
        return skip(c, QD_MIN(count - 1, QD_MAX_NUMEL) * sizes[type]) ? take_uint(c, sizes[type])
                                                                      : 0;
    while (c->ok && count-- > 0)
        skip(c, take_uint(c, 8));
    return 0;
}

/* What one file's pairs say. */
typedef struct summary {
    qd_list pairs;
    uint64_t pair_count, alignment, split_number, split_count;
    int64_t file_type;
    bool is_model;
} summary;

static void take_pair(cursor *c, summary *s) {
    char key[64];
    size_t start = c->at;
    take_string(c, key, sizeof key);
    uint64_t type = take_uint(c, 4), count = 1;
    if (type == GGUF_ARRAY) {
        type = take_uint(c, 4);
        count = take_uint(c, 8);
    }
    uint64_t value = take_values(c, type, count);
    s->is_model |= !strcmp(key, "general.architecture");
    s->alignment = strcmp(key, "general.alignment") ? s->alignment : value;
    s->split_number = strcmp(key, "split.no") ? s->split_number : value;
    s->split_count = strcmp(key, "split.count") ? s->split_count : value;
    if (!strcmp(key, GGUF_FILE_TYPE)) {
        s->file_type = (uint32_t)value;
    } else if (c->ok && strcmp(key, GGUF_QUANTIZATION_VERSION) != 0 &&
               strncmp(key, "split.", strlen("split.")) != 0) {
        void *copy = qd_list_extend(&s->pairs, c->at - start, 1, c->error);
        c->ok = copy && memcpy(copy, bytes_at(c, start), c->at - start);
        s->pair_count++;
    }
}

static bool make_layout(const uint64_t *dims, uint64_t rank, uint64_t id, qd_layout *layout,
                        qd_error *error) {
    const qd_ggml_type *type = qd_ggml_type_by_id(id);
    if (!type)
        return qd_fail(error, QD_UNSUPPORTED_DTYPE, "its ggml type %" PRIu64 " is unknown", id);
    qd_shape shape = {0};
    while (rank > 0)
        if (!qd_shape_append(&shape, dims[--rank], error))
            return false;
    qd_recipe recipe = qd_recipe_for(qd_ggml_scheme(type));
    return qd_layout_init(layout, &recipe, &shape, type->dtype, error) &&
           (layout->cols % recipe.scheme->block_values == 0 ||
            qd_fail(error, QD_MALFORMED_FILE, "its rows are no whole number of %s blocks",
                    recipe.scheme->name));
}

/* Passes a tensor's description and, unless `checkpoint` is NULL, adds the tensor. */
static void take_tensor(cursor *c, qd_checkpoint *checkpoint, uint64_t data_start) {
    char name[256];
    uint64_t length = take_string(c, name, sizeof name), rank = take_uint(c, 4),
             dims[GGUF_MAX_RANK] = {0};
    if (c->ok && (length != strlen(name) || rank > GGUF_MAX_RANK))
        c->ok =
            qd_fail(c->error, QD_MALFORMED_FILE,
                    "tensor '%.64s' has a bad name, or over %d dimensions", name, GGUF_MAX_RANK);
    for (size_t axis = 0; c->ok && axis < rank; axis++)
        dims[axis] = take_uint(c, 8);
    uint64_t type = take_uint(c, 4), offset = take_uint(c, 8);
    if (!c->ok || !checkpoint)
        return;
    qd_tensor tensor = {.parts = {{c->source, data_start + QD_MIN(offset, c->source->size)}}};
    c->ok = (make_layout(dims, rank, type, &tensor.layout, c->error) ||
             qd_blame(c->error, "tensor", name)) &&
            qd_checkpoint_add(checkpoint, name, &tensor, c->error);
}

static void free_metadata(void *metadata) {
    free(((qd_gguf_metadata *)metadata)->pairs.items);
    free(metadata);
}

bool qd_gguf_metadata_init(qd_checkpoint *checkpoint, qd_error *error) {
    checkpoint->gguf =
        qd_checkpoint_own(checkpoint, calloc(1, sizeof(qd_gguf_metadata)), free_metadata, error);
    return checkpoint->gguf != NULL;
}

/* The metadata is the first part's. */
static bool keep_summary(qd_checkpoint *checkpoint, summary *s, qd_error *error) {
    if (s->alignment == 0 || s->alignment & (s->alignment - 1) || s->alignment > MAX_ALIGNMENT)
        return qd_fail(error, QD_MALFORMED_FILE, "its general.alignment is %" PRIu64, s->alignment);
    s->split_count = QD_MAX(s->split_count, 1);
    if (s->split_number >= s->split_count || s->split_count > UINT16_MAX)
        return qd_fail(error, QD_MALFORMED_FILE, "its split.no and split.count do not agree");
    if (!checkpoint->gguf && !qd_gguf_metadata_init(checkpoint, error))
        return false;
    qd_gguf_metadata *m = checkpoint->gguf;
    if (m->splits_seen[s->split_number] || (m->split_count && m->split_count != s->split_count))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "it is not another part of the GGUF model before it");
    m->splits_seen[s->split_number] = true;
    m->split_count = s->split_count;
    if (s->split_number == 0) {
        m->pairs = s->pairs;
        m->pair_count = s->pair_count;
        m->alignment = s->alignment;
        m->file_type = s->file_type;
        m->is_model = s->is_model;
        s->pairs = (qd_list){0};
    }
    return true;
}

static bool read_gguf(qd_checkpoint *checkpoint, const qd_source *source, const qd_hints *hints,
                      qd_error *error) {
    (void)hints;
    cursor c = {source, .ok = true, .error = error};
    summary s = {.alignment = GGUF_ALIGNMENT, .file_type = GGUF_NO_FILE_TYPE};
    uint64_t version = take_uint(&c, 8) >> 32, tensors = take_uint(&c, 8), pairs = take_uint(&c, 8);
    if (c.ok && version != 2 && version != 3)
        c.ok =
            qd_fail(error, QD_UNKNOWN_FORMAT, "only little-endian GGUF of version 2 or 3 is read");
    for (uint64_t i = 0; c.ok && i < pairs; i++)
        take_pair(&c, &s);
    c.ok = c.ok && keep_summary(checkpoint, &s, error);

    size_t descriptions = c.at; /* twice over: the data begins where they end */
    for (uint64_t i = 0; c.ok && i < tensors; i++)
        take_tensor(&c, NULL, 0);
    uint64_t data_start = c.ok ? qd_round_up(c.at, s.alignment) : 0;
    c.at = descriptions;
    for (uint64_t i = 0; c.ok && i < tensors; i++)
        take_tensor(&c, checkpoint, data_start);
    checkpoint->is_result = true;
    free(c.bytes.items);
    free(s.pairs.items);
    return c.ok;
}

static bool check_parts(const qd_checkpoint *checkpoint, qd_error *error) {
    for (uint64_t part = 0; checkpoint->gguf && part < checkpoint->gguf->split_count; part++)
        if (!checkpoint->gguf->splits_seen[part])
            return qd_fail(error, QD_MALFORMED_FILE,
                           "the GGUF model's part %05" PRIu64 "-of-%05" PRIu64
                           " is missing; send each part as a `file` field",
                           part + 1, checkpoint->gguf->split_count);
    return true;
}

static bool recognises(const uint8_t head[QD_HEAD_BYTES]) {
    return !memcmp(head, GGUF_MAGIC, strlen(GGUF_MAGIC));
}

const qd_reader qd_gguf_reader = {recognises, read_gguf, check_parts};
