/* A model's file is first copied to memory without the values of its tensors, and protobuf-c
 * unpacks that copy. The same pass refuses what protobuf-c would mishandle: nesting that would
 * overflow its stack, names that it would cut short, and messages that it would merge. */
#include "formats/onnx/onnx.h"
#include "formats/onnx/wire.h"

enum {
    MAX_DEPTH = 100, /* of messages, as in Google's parsers */
    MAX_COPY_BYTES = 128 << 20,
    WINDOW_BYTES = 16 << 10,
    LENGTH_BYTES = 4, /* kept free for a message's length, which is known only after it */
};

typedef struct skimmer {
    const qd_source *source;
    qd_list copy;
    uint64_t window_start, window_end;
    uint8_t window[WINDOW_BYTES];
    qd_error *error;
} skimmer;

static bool fail_at(const skimmer *s, uint64_t at, const char *fault) {
    return qd_fail(s->error, QD_MALFORMED_FILE, "the ONNX model %s at byte %" PRIu64, fault, at);
}

/* The bytes must lie within the source, and fit the window. */
static const uint8_t *look_at(skimmer *s, uint64_t at, size_t bytes) {
    if (at < s->window_start || at + bytes > s->window_end) {
        s->window_start = at;
        s->window_end = QD_MIN(at + WINDOW_BYTES, s->source->size);
        if (!qd_source_read(s->source, at, s->window, s->window_end - at, s->error))
            return NULL;
    }
    return s->window + (at - s->window_start);
}

static uint8_t *extend(skimmer *s, uint64_t bytes) {
    if (bytes <= MAX_COPY_BYTES - s->copy.count)
        return qd_list_extend(&s->copy, bytes, 1, s->error);
    qd_fail(s->error, QD_TOO_LARGE,
            "its graph takes over %d MiB without the tensors that are stored as raw_data",
            MAX_COPY_BYTES >> 20);
    return NULL;
}

static bool append(skimmer *s, const void *data, size_t bytes) {
    uint8_t *to = extend(s, bytes);
    return to && memcpy(to, data, bytes);
}

static bool copy_field(skimmer *s, uint64_t at, const qd_field *field, bool is_text) {
    uint64_t bytes = field->head_bytes + field->body_bytes;
    if (bytes <= WINDOW_BYTES) {
        const uint8_t *from = look_at(s, at, bytes);
        if (!from || !append(s, from, bytes))
            return false;
    } else {
        uint8_t *to = extend(s, bytes);
        if (!to || !qd_source_read(s->source, at, to, bytes, s->error))
            return false;
    }
    const uint8_t *body = (uint8_t *)s->copy.items + s->copy.count - field->body_bytes;
    return !is_text || !memchr(body, 0, field->body_bytes) ||
           fail_at(s, at, "has a name with a zero byte");
}

static bool leave_gap(skimmer *s, uint64_t at, const qd_field *field) {
    qd_onnx_gap gap = {
        .field = field->number, .bytes = field->body_bytes, .offset = at + field->head_bytes};
    uint8_t head[QD_FIELD_HEAD_BYTES];
    return append(s, head, qd_put_head(head, QD_ONNX_GAP, sizeof gap, 1)) &&
           append(s, &gap, sizeof gap);
}

static bool skim(skimmer *s, const ProtobufCMessageDescriptor *type, uint64_t at, uint64_t end,
                 int depth);

static bool skim_inner(skimmer *s, const ProtobufCFieldDescriptor *known, uint64_t at,
                       const qd_field *field, int depth) {
    uint8_t head[QD_FIELD_HEAD_BYTES];
    uint64_t body = at + field->head_bytes;
    if (depth == MAX_DEPTH)
        return fail_at(s, at, "has subgraphs that are nested too deeply");
    if (!append(s, head, qd_put_head(head, field->number, 0, LENGTH_BYTES)))
        return false;
    size_t start = s->copy.count;
    if (!skim(s, known->descriptor, body, body + field->body_bytes, depth + 1))
        return false;
    qd_put_varint((uint8_t *)s->copy.items + start - LENGTH_BYTES, s->copy.count - start,
                  LENGTH_BYTES);
    return true;
}

static bool skim(skimmer *s, const ProtobufCMessageDescriptor *type, uint64_t at, uint64_t end,
                 int depth) {
    uint32_t seen = 0; /* a bit for each of the type's fields */
    for (qd_field field; at < end; at += field.head_bytes + field.body_bytes) {
        const uint8_t *head = look_at(s, at, QD_MIN(end - at, QD_FIELD_HEAD_BYTES));
        if (!head)
            return false;
        if (!qd_read_field(head, end - at, &field))
            return fail_at(s, at, "is damaged or cut short");
        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(type, field.number);
        bool is_message = known && known->type == PROTOBUF_C_TYPE_MESSAGE && field.has_length;
        bool is_gap = type == &qd__tensor__descriptor && field.body_bytes >= QD_ONNX_GAP_BYTES &&
                      (field.number == QD_ONNX_RAW_DATA || field.number == QD_ONNX_FLOAT_DATA);
        uint32_t bit = known ? 1u << (known - type->fields) : 0;
        if (known && field.number >= QD_ONNX_GAP)
            return fail_at(s, at, "is damaged");
        if (seen & bit && (is_gap || (is_message && known->label != PROTOBUF_C_LABEL_REPEATED)))
            return fail_at(s, at, "has one field in several pieces");
        seen |= bit;
        if (!(is_gap ? leave_gap(s, at, &field)
              : is_message
                  ? skim_inner(s, known, at, &field, depth)
                  : copy_field(s, at, &field, known && known->type == PROTOBUF_C_TYPE_STRING)))
            return false;
    }
    return true;
}

static void *allocate(void *onnx, size_t bytes) { return qd_onnx_allocate(onnx, bytes); }

static void leave_to_arena(void *onnx, void *memory) { (void)onnx, (void)memory; }

static bool unpack(qd_onnx *onnx, const uint8_t *data, size_t bytes, qd_error *error) {
    ProtobufCAllocator arena = {.alloc = allocate, .free = leave_to_arena, .allocator_data = onnx};
    onnx->model = qd__model__unpack(&arena, bytes, data);
    if (onnx->fault.code)
        *error = onnx->fault;
    else if (!onnx->model)
        qd_fail(error, QD_MALFORMED_FILE, "the ONNX model is damaged");
    else if (!onnx->model->graph)
        qd_fail(error, QD_MALFORMED_FILE, "the ONNX model has no graph; it may be cut short");
    else
        return true;
    return false;
}

bool qd_onnx_load(qd_onnx *onnx, const qd_source *source, qd_error *error) {
    skimmer s = {.source = source, .error = error};
    bool ok = skim(&s, &qd__model__descriptor, 0, source->size, 0) &&
              unpack(onnx, s.copy.items, s.copy.count, error);
    free(s.copy.items);
    return ok;
}

bool qd_onnx_copy(qd_onnx *copy, const qd_onnx *onnx, qd_error *error) {
    uint8_t *packed = qd_allocate(qd__model__get_packed_size(onnx->model), 1, error);
    bool ok = packed && unpack(copy, packed, qd__model__pack(onnx->model, packed), error);
    free(packed);
    return ok;
}
