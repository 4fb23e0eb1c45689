/* The framing of protobuf's fields. protobuf-c takes and gives only whole messages in memory, so
 * this much is needed to go around the values of large tensors. */
#ifndef QD_FORMATS_ONNX_WIRE_H
#define QD_FORMATS_ONNX_WIRE_H

#include <protobuf-c/protobuf-c.h>

#include "core/base.h"

enum { QD_VARINT_BYTES = 10, QD_FIELD_HEAD_BYTES = 2 * QD_VARINT_BYTES };

typedef struct qd_field {
    uint32_t number;
    bool has_length;
    uint64_t head_bytes, body_bytes; /* A number is all head. */
} qd_field;

/* Returns how many bytes it took, or 0 if it does not end within `room`. */
static inline size_t qd_read_varint(const uint8_t *at, uint64_t room, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < QD_MIN(room, QD_VARINT_BYTES); i++) {
        *value |= (uint64_t)(at[i] & 0x7f) << 7 * i;
        if (at[i] < 0x80)
            return i + 1;
    }
    return 0;
}

/* Reads at most QD_FIELD_HEAD_BYTES. False unless a whole field lies within `room`. */
static inline bool qd_read_field(const uint8_t *at, uint64_t room, qd_field *field) {
    uint64_t tag, value = 0;
    size_t tag_bytes = qd_read_varint(at, room, &tag), type = tag & 7;
    size_t more = type == PROTOBUF_C_WIRE_TYPE_64BIT   ? sizeof(uint64_t)
                  : type == PROTOBUF_C_WIRE_TYPE_32BIT ? sizeof(uint32_t)
                  : type <= PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED
                      ? qd_read_varint(at + tag_bytes, room - tag_bytes, &value)
                      : 0;
    bool has_length = type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
    *field = (qd_field){.number = (uint32_t)(tag >> 3),
                        .has_length = has_length,
                        .head_bytes = tag_bytes + more,
                        .body_bytes = has_length ? value : 0};
    return tag_bytes && more && field->number && tag <= UINT32_MAX && field->head_bytes <= room &&
           field->body_bytes <= room - field->head_bytes;
}

/* Takes at least `least` bytes, and returns how many. */
static inline size_t qd_put_varint(uint8_t *at, uint64_t value, size_t least) {
    size_t count = 0;
    for (; value >= 0x80 || count + 1 < least; value >>= 7)
        at[count++] = (uint8_t)(value | 0x80);
    at[count] = (uint8_t)value;
    return count + 1;
}

/* The head of a field that has a length. Returns how many bytes it took. */
static inline size_t qd_put_head(uint8_t at[QD_FIELD_HEAD_BYTES], uint32_t number, uint64_t length,
                                 size_t length_bytes) {
    size_t used =
        qd_put_varint(at, (uint64_t)number << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, 1);
    return used + qd_put_varint(at + used, length, length_bytes);
}

#endif
