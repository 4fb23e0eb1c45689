#include "formats/gguf/gguf.h"

enum {
    MAX_HEADER_BYTES = 128 << 20, /* the largest vocabularies take some 15 MB */
    MIN_READ = 64 << 10,
    MAX_ALIGNMENT = 1 << 20,
    MAX_PAIRS = 1 << 16, /* models have some fifty */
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

/* Passes the values of a pair, and notes how many bytes they take. */
static void take_values(cursor *c, qd_pair *pair) {
    size_t start = c->at;
    if (pair->type != GGUF_STRING)
        skip(c, QD_MIN(pair->count, QD_MAX_NUMEL) * qd_gguf_sizes[pair->type]);
    for (uint64_t i = 0; c->ok && pair->type == GGUF_STRING && i < pair->count; i++)
        skip(c, take_uint(c, 8));
    pair->bytes.count = c->at - start;
}

/* The pair points into the cursor's bytes, and so lasts only until the next read. */
static bool take_pair(cursor *c, qd_pair *pair) {
    *pair = (qd_pair){.key_length = take_uint(c, 8), .count = 1};
    size_t key_at = c->at;
    skip(c, pair->key_length);
    uint64_t type = take_uint(c, 4);
    pair->is_array = type == GGUF_ARRAY;
    if (pair->is_array) {
        type = take_uint(c, 4);
        pair->count = take_uint(c, 8);
    }
    if (c->ok && (type >= GGUF_TYPE_COUNT || type == GGUF_ARRAY))
        c->ok = qd_fail(c->error, QD_MALFORMED_FILE,
                        "its metadata has an unknown or nested value, of type %" PRIu64, type);
    if (!c->ok)
        return false;
    pair->type = (qd_gguf_type)type;
    take_values(c, pair);
    pair->key = (char *)c->bytes.items + key_at;
    pair->bytes.items = (char *)c->bytes.items + c->at - pair->bytes.count;
    return c->ok;
}

/* One file's pairs. */
typedef struct summary {
    qd_metadata of_model;
    qd_metadata of_file; /* these hold for this file alone, so a writer makes them anew */
} summary;

static bool key_starts(const qd_pair *pair, const char *start) {
    return pair->key_length >= strlen(start) && !memcmp(pair->key, start, strlen(start));
}

static bool key_is(const qd_pair *pair, const char *key) {
    return pair->key_length == strlen(key) && key_starts(pair, key);
}

static void take_pairs(cursor *c, uint64_t count, summary *s) {
    qd_pair pair;
    for (uint64_t i = 0; i < QD_MIN(count, MAX_PAIRS) && take_pair(c, &pair); i++) {
        bool of_file = key_is(&pair, GGUF_FILE_TYPE) || key_is(&pair, GGUF_QUANTIZATION_VERSION) ||
                       key_starts(&pair, "split.");
        qd_put_pair(of_file ? &s->of_file : &s->of_model, &pair);
    }
    if (c->ok && count > MAX_PAIRS)
        c->ok = qd_fail(c->error, QD_TOO_LARGE, "GGUF metadata may have %d keys", MAX_PAIRS);
    if (c->ok && (s->of_model.failed || s->of_file.failed))
        c->ok = qd_fail_memory(c->error);
}

/* A value that is no number of 32 bits counts as the largest one, which no check passes. */
static int64_t number_of(const qd_metadata *m, const char *key, int64_t fallback) {
    const qd_pair *pair = qd_metadata_find(m, "", key);
    double value;
    if (!pair)
        return fallback;
    return qd_pair_number(pair, 0, &value) && value >= 0 && value < UINT32_MAX ? (int64_t)value
                                                                               : UINT32_MAX;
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
            qd_fail(error, QD_MALFORMED_FILE,
                    "its row length is not a multiple of the %s block size", recipe.scheme->name));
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

static void free_gguf(void *gguf) {
    qd_metadata_free(&((qd_gguf *)gguf)->metadata);
    free(gguf);
}

bool qd_gguf_init(qd_checkpoint *checkpoint, qd_error *error) {
    qd_gguf *gguf = qd_checkpoint_own(checkpoint, calloc(1, sizeof *gguf), free_gguf, error);
    if (!gguf)
        return false;
    gguf->alignment = GGUF_ALIGNMENT;
    gguf->file_type = GGUF_NO_FILE_TYPE;
    checkpoint->gguf = gguf;
    return true;
}

/* The metadata is the first part's. */
static bool keep_summary(qd_checkpoint *checkpoint, summary *s, uint64_t alignment,
                         qd_error *error) {
    if (alignment == 0 || alignment & (alignment - 1) || alignment > MAX_ALIGNMENT)
        return qd_fail(error, QD_MALFORMED_FILE, "its general.alignment is %" PRIu64, alignment);
    uint64_t part = (uint64_t)number_of(&s->of_file, "split.no", 0),
             parts = (uint64_t)number_of(&s->of_file, "split.count", 1);
    parts = QD_MAX(parts, 1);
    if (part >= parts || parts > UINT16_MAX)
        return qd_fail(error, QD_MALFORMED_FILE, "its split.no and split.count do not agree");
    if (!checkpoint->gguf && !qd_gguf_init(checkpoint, error))
        return false;
    qd_gguf *gguf = checkpoint->gguf;
    if (gguf->splits_seen[part] || (gguf->split_count && gguf->split_count != parts))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "it is not another part of the GGUF model before it");
    gguf->splits_seen[part] = true;
    gguf->split_count = parts;
    if (part == 0) {
        gguf->metadata = s->of_model;
        gguf->alignment = alignment;
        gguf->file_type = number_of(&s->of_file, GGUF_FILE_TYPE, GGUF_NO_FILE_TYPE);
        s->of_model = (qd_metadata){0};
    }
    return true;
}

static bool read_gguf(qd_checkpoint *checkpoint, const qd_source *source, const qd_hints *hints,
                      qd_error *error) {
    (void)hints;
    cursor c = {source, .ok = true, .error = error};
    summary s = {0};
    uint64_t version = take_uint(&c, 8) >> 32, tensors = take_uint(&c, 8), pairs = take_uint(&c, 8);
    if (c.ok && version != 2 && version != 3)
        c.ok =
            qd_fail(error, QD_UNKNOWN_FORMAT, "only little-endian GGUF of version 2 or 3 is read");
    take_pairs(&c, pairs, &s);
    uint64_t alignment = (uint64_t)number_of(&s.of_model, "general.alignment", GGUF_ALIGNMENT);
    c.ok = c.ok && keep_summary(checkpoint, &s, alignment, error);

    size_t descriptions = c.at; /* twice over: the data begins where they end */
    for (uint64_t i = 0; c.ok && i < tensors; i++)
        take_tensor(&c, NULL, 0);
    uint64_t data_start = c.ok ? qd_round_up(c.at, alignment) : 0;
    c.at = descriptions;
    for (uint64_t i = 0; c.ok && i < tensors; i++)
        take_tensor(&c, checkpoint, data_start);
    checkpoint->is_result = true;
    free(c.bytes.items);
    qd_metadata_free(&s.of_model);
    qd_metadata_free(&s.of_file);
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
