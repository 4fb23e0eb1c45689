/* Writing the strings and pairs of a GGUF header. */
#include "formats/gguf/gguf.h"

void qd_put(qd_header *h, const void *data, size_t count) {
    void *room = h->ok ? qd_list_extend(&h->bytes, count, 1, h->error) : NULL;
    h->ok = room != NULL;
    if (room && count)
        memcpy(room, data, count);
}

void qd_put_uint(qd_header *h, uint64_t value, size_t size) { qd_put(h, &value, size); }

void qd_put_string(qd_header *h, const char *prefix, const char *text, size_t length) {
    qd_put_uint(h, strlen(prefix) + length, 8);
    qd_put(h, prefix, strlen(prefix));
    qd_put(h, text, length);
}

static void put_key(qd_header *h, const char *prefix, const char *key, unsigned type) {
    qd_put_string(h, prefix, key, strlen(key));
    qd_put_uint(h, type, 4);
    h->pair_count++;
}

void qd_put_number(qd_header *h, const char *prefix, const char *key, unsigned type, double value) {
    put_key(h, prefix, key, type);
    qd_put_uint(h, type == GGUF_F32 ? qd_float_bits((float)value) : (uint64_t)(int64_t)value,
                type == GGUF_BOOL ? 1 : 4);
}

void qd_put_text(qd_header *h, const char *prefix, const char *key, const char *text,
                 size_t length) {
    put_key(h, prefix, key, GGUF_STRING);
    qd_put_string(h, "", text, length);
}

void qd_put_array(qd_header *h, const char *prefix, const char *key, unsigned type,
                  uint64_t count) {
    put_key(h, prefix, key, GGUF_ARRAY);
    qd_put_uint(h, type, 4);
    qd_put_uint(h, count, 8);
}
