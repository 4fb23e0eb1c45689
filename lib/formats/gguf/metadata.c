#include "formats/gguf/metadata.h"

#include <assert.h>
#include <malloc.h>

const uint8_t qd_gguf_sizes[GGUF_TYPE_COUNT] = {
    [GGUF_U8] = 1,  [GGUF_I8] = 1,   [GGUF_U16] = 2, [GGUF_I16] = 2, [GGUF_U32] = 4, [GGUF_I32] = 4,
    [GGUF_F32] = 4, [GGUF_BOOL] = 1, [GGUF_U64] = 8, [GGUF_I64] = 8, [GGUF_F64] = 8};

void qd_metadata_free(qd_metadata *m) {
    enum { TRIM_BYTES = 4 << 20 };
    size_t freed = 0;
    qd_pair *pairs = m->pairs.items;
    for (size_t i = 0; i < m->pairs.count; i++) {
        freed += pairs[i].bytes.count;
        free(pairs[i].key);
        free(pairs[i].bytes.items);
    }
    free(pairs);
    /* Otherwise the heap of every thread that has held a large vocabulary would stay that size. */
    if (freed >= TRIM_BYTES)
        malloc_trim(0);
    *m = (qd_metadata){0};
}

/* ---- Reading ---- */

const qd_pair *qd_metadata_find(const qd_metadata *m, const char *prefix, const char *key) {
    const qd_pair *pairs = m->pairs.items;
    size_t split = strlen(prefix), length = split + strlen(key);
    for (size_t i = 0; !m->failed && i < m->pairs.count; i++)
        if (pairs[i].key_length == length && !memcmp(pairs[i].key, prefix, split) &&
            !strcmp(pairs[i].key + split, key))
            return &pairs[i];
    return NULL;
}

bool qd_pair_number(const qd_pair *pair, uint64_t index, double *value) {
    if (!pair || pair->type == GGUF_STRING || index >= pair->count)
        return false;
    size_t size = qd_gguf_sizes[pair->type], spare = 64 - 8 * size;
    uint64_t bits = qd_load_uint((const uint8_t *)pair->bytes.items + index * size, size);
    switch (pair->type) {
    case GGUF_F32:
        *value = qd_bits_float((uint32_t)bits);
        break;
    case GGUF_F64:
        memcpy(value, &bits, sizeof bits);
        break;
    case GGUF_I8:
    case GGUF_I16:
    case GGUF_I32:
    case GGUF_I64:
        *value = (double)((int64_t)(bits << spare) >> spare);
        break;
    default:
        *value = (double)bits;
    }
    return true;
}

bool qd_pair_next_text(const qd_pair *pair, size_t *at, qd_text *text) {
    if (!pair || pair->type != GGUF_STRING || *at == pair->bytes.count)
        return false;
    const char *start = (const char *)pair->bytes.items + *at;
    *text = (qd_text){start + sizeof(uint64_t), qd_load_uint(start, sizeof(uint64_t))};
    *at += sizeof(uint64_t) + text->length;
    assert(*at <= pair->bytes.count);
    return true;
}

bool qd_pair_is(const qd_pair *pair, const char *text) {
    qd_text value;
    return qd_pair_next_text(pair, &(size_t){0}, &value) && !pair->is_array &&
           value.length == strlen(text) && !memcmp(value.bytes, text, value.length);
}

/* ---- Adding ---- */

/* NULL once anything has failed. */
static qd_pair *last_pair(const qd_metadata *m) {
    assert(m->failed || m->pairs.count > 0);
    return m->failed ? NULL : (qd_pair *)m->pairs.items + m->pairs.count - 1;
}

static void start_pair(qd_metadata *m, const char *prefix, qd_text key, qd_gguf_type type,
                       bool is_array) {
    assert(type < GGUF_TYPE_COUNT && type != GGUF_ARRAY);
    qd_error error;
    size_t split = strlen(prefix);
    qd_pair *pair = m->failed ? NULL : qd_list_extend(&m->pairs, 1, sizeof *pair, &error);
    if (pair)
        *pair = (qd_pair){.key = calloc(split + key.length + 1, 1),
                          .key_length = split + key.length,
                          .type = type,
                          .is_array = is_array};
    m->failed = !pair || !pair->key;
    if (!m->failed)
        memcpy(mempcpy(pair->key, prefix, split), key.bytes, key.length);
}

/* Adds bytes that complete `count` values of the last pair. */
static void append(qd_metadata *m, const void *data, size_t bytes, uint64_t count) {
    qd_error error;
    qd_pair *pair = last_pair(m);
    void *room = pair ? qd_list_extend(&pair->bytes, bytes, 1, &error) : NULL;
    m->failed = !room;
    if (!room)
        return;
    memcpy(room, data, bytes);
    pair->count += count;
}

void qd_add_number(qd_metadata *m, double value) {
    const qd_pair *pair = last_pair(m);
    if (!pair)
        return;
    assert(pair->type <= GGUF_BOOL);
    uint32_t bits = pair->type == GGUF_F32 ? qd_float_bits((float)value) : (uint32_t)(int64_t)value;
    append(m, &bits, qd_gguf_sizes[pair->type], 1);
}

void qd_add_text(qd_metadata *m, const char *text, size_t length) {
    assert(m->failed || last_pair(m)->type == GGUF_STRING);
    append(m, &(uint64_t){length}, sizeof(uint64_t), 0);
    append(m, text, length, 1);
}

void qd_put_number(qd_metadata *m, const char *prefix, const char *key, qd_gguf_type type,
                   double value) {
    start_pair(m, prefix, (qd_text){key, strlen(key)}, type, false);
    qd_add_number(m, value);
}

void qd_put_text(qd_metadata *m, const char *prefix, const char *key, const char *text,
                 size_t length) {
    start_pair(m, prefix, (qd_text){key, strlen(key)}, GGUF_STRING, false);
    qd_add_text(m, text, length);
}

void qd_put_array(qd_metadata *m, const char *prefix, const char *key, qd_gguf_type type) {
    start_pair(m, prefix, (qd_text){key, strlen(key)}, type, true);
}

void qd_put_pair(qd_metadata *m, const qd_pair *pair) {
    start_pair(m, "", (qd_text){pair->key, pair->key_length}, pair->type, pair->is_array);
    if (pair->bytes.count)
        append(m, pair->bytes.items, pair->bytes.count, pair->count);
}
