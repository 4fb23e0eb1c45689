/* protobuf-c packs the model with its gaps. Each gap is then widened to the size of its values, and
 * each message around it gets its new length. */
#include <assert.h>
#include <stdio.h>

#include "formats/archive/tar.h"
#include "formats/folder/names.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/wire.h"

#define MODEL_NAME "model.onnx"

/* Protobuf's parsers take under 2 GiB. Runtimes map external data, in pages where it is large. */
enum { MAX_FILE_BYTES = INT32_MAX - 1024, PAGE_BYTES = 4096, LINE_BYTES = 64 };

static qd_onnx_gap gap_of(const uint8_t *stored) {
    qd_onnx_gap gap;
    return *(qd_onnx_gap *)memcpy(&gap, stored, sizeof gap);
}

void qd_onnx_leave_gap(qd_onnx *onnx, Qd__Tensor *t, uint64_t bytes, uint64_t *place) {
    bool was_inline = t->has_gap && !qd_onnx_is_external(t);
    qd_onnx_gap *gap = qd_onnx_allocate(onnx, sizeof *gap);
    if (!gap)
        return;
    *gap = (qd_onnx_gap){.field = was_inline ? gap_of(t->gap.data).field : QD_ONNX_RAW_DATA,
                         .bytes = bytes};
    gap->place = place;
    t->n_float_data = t->n_int32_data = t->n_int64_data = t->n_double_data = t->n_uint64_data = 0;
    t->has_raw_data = false;
    t->has_data_location &= !qd_onnx_is_external(t);
    t->n_external_data = 0;
    t->data_location = 0;
    t->has_gap = true;
    t->gap = (ProtobufCBinaryData){sizeof *gap, (uint8_t *)gap};
}

/* ---- The model's own file ---- */

typedef struct filler {
    qd_image *image;
    qd_list pending; /* the bytes since the last gap */
    qd_error *error;
} filler;

/* The type of the field's message, or NULL. */
static const ProtobufCMessageDescriptor *inner_type(const ProtobufCMessageDescriptor *type,
                                                    const qd_field *field) {
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(type, field->number);
    return known && known->type == PROTOBUF_C_TYPE_MESSAGE ? known->descriptor : NULL;
}

static bool is_gap(const ProtobufCMessageDescriptor *type, const qd_field *field) {
    return type == &qd__tensor__descriptor && field->number == QD_ONNX_GAP;
}

static uint64_t filled_bytes(const ProtobufCMessageDescriptor *type, const uint8_t *at,
                             const uint8_t *end) {
    uint64_t total = 0;
    for (qd_field field; at < end && qd_read_field(at, (uint64_t)(end - at), &field);) {
        const ProtobufCMessageDescriptor *inner = inner_type(type, &field);
        const uint8_t *body = at + field.head_bytes;
        uint8_t head[QD_FIELD_HEAD_BYTES];
        at = body + field.body_bytes;
        if (is_gap(type, &field)) {
            qd_onnx_gap gap = gap_of(body);
            total += qd_put_head(head, (uint32_t)gap.field, gap.bytes, 1) + gap.bytes;
        } else if (inner) {
            uint64_t bytes = filled_bytes(inner, body, at);
            total += qd_put_head(head, field.number, bytes, 1) + bytes;
        } else {
            total += field.head_bytes + field.body_bytes;
        }
    }
    return total;
}

static bool append(filler *f, const void *data, size_t bytes) {
    uint8_t *to = qd_list_extend(&f->pending, bytes, 1, f->error);
    return to && memcpy(to, data, bytes);
}

static bool append_head(filler *f, uint64_t number, uint64_t length) {
    uint8_t head[QD_FIELD_HEAD_BYTES];
    return append(f, head, qd_put_head(head, (uint32_t)number, length, 1));
}

static bool flush(filler *f) {
    size_t bytes = f->pending.count;
    f->pending.count = 0;
    return qd_image_append(f->image, f->pending.items, bytes, f->error);
}

static bool fill(filler *f, const ProtobufCMessageDescriptor *type, const uint8_t *at,
                 const uint8_t *end) {
    bool ok = true;
    for (qd_field field; ok && at < end && qd_read_field(at, (uint64_t)(end - at), &field);) {
        const ProtobufCMessageDescriptor *inner = inner_type(type, &field);
        const uint8_t *body = at + field.head_bytes;
        at = body + field.body_bytes;
        if (is_gap(type, &field)) {
            qd_onnx_gap gap = gap_of(body);
            ok = append_head(f, gap.field, gap.bytes) && flush(f);
            *gap.place = qd_image_reserve(f->image, gap.bytes);
        } else if (inner) {
            ok = append_head(f, field.number, filled_bytes(inner, body, at)) &&
                 fill(f, inner, body, at);
        } else {
            ok = append(f, body - field.head_bytes, field.head_bytes + field.body_bytes);
        }
    }
    assert(!ok || at == end);
    return ok;
}

/* Leaves the image as it is, and `fits` false, if the file would be too large. */
static bool place_model(const qd_onnx *onnx, qd_image *image, bool *fits, qd_error *error) {
    size_t bytes = qd__model__get_packed_size(onnx->model);
    uint8_t *packed = qd_allocate(bytes, 1, error);
    if (!packed)
        return false;
    qd__model__pack(onnx->model, packed);
    *fits = filled_bytes(&qd__model__descriptor, packed, packed + bytes) <= MAX_FILE_BYTES;
    filler f = {.image = image, .error = error};
    bool ok = !*fits || (fill(&f, &qd__model__descriptor, packed, packed + bytes) && flush(&f));
    free(f.pending.items);
    free(packed);
    return ok;
}

/* ---- External data ---- */

typedef struct data_file {
    qd_onnx *onnx;
    char *name;
    uint64_t bytes;
    qd_list gaps; /* qd_onnx_gap, in the order of the file */
} data_file;

static uint64_t start_after(uint64_t end, uint64_t bytes) {
    return qd_round_up(end, bytes >= 64 * PAGE_BYTES ? PAGE_BYTES : LINE_BYTES);
}

static bool stays_inline(void *context, void *message) {
    (void)context;
    const Qd__Tensor *tensor = message;
    return !tensor->has_gap || gap_of(tensor->gap.data).bytes < QD_ONNX_GAP_BYTES;
}

static bool move_out(void *context, void *message) {
    enum { COUNT = 3, DIGITS = 24 };
    typedef struct entries {
        Qd__Entry *list[COUNT], each[COUNT];
        char offset[DIGITS], length[DIGITS];
    } entries;
    data_file *file = context;
    Qd__Tensor *tensor = message;
    if (stays_inline(NULL, tensor))
        return true;
    entries *e = qd_onnx_allocate(file->onnx, sizeof *e);
    qd_onnx_gap *gap = e ? qd_list_extend(&file->gaps, 1, sizeof *gap, &file->onnx->fault) : NULL;
    if (!gap)
        return false;
    *gap = gap_of(tensor->gap.data);
    uint64_t offset = start_after(file->bytes, gap->bytes);
    file->bytes = offset + gap->bytes;
    snprintf(e->offset, DIGITS, "%" PRIu64, offset);
    snprintf(e->length, DIGITS, "%" PRIu64, gap->bytes);
    char *pairs[COUNT][2] = {
        {"location", file->name}, {"offset", e->offset}, {"length", e->length}};
    for (size_t i = 0; i < COUNT; i++) {
        qd__entry__init(e->list[i] = &e->each[i]);
        e->each[i].key = pairs[i][0];
        e->each[i].value = pairs[i][1];
    }
    tensor->has_gap = false;
    tensor->has_data_location = true;
    tensor->data_location = QD_ONNX_EXTERNAL;
    tensor->n_external_data = COUNT;
    tensor->external_data = e->list;
    return true;
}

static bool place_data(const data_file *file, qd_image *image, qd_error *error) {
    const qd_onnx_gap *gaps = file->gaps.items;
    uint64_t start = image->bytes;
    for (size_t i = 0; i < file->gaps.count; i++) {
        uint64_t end = image->bytes - start;
        if (!qd_image_append(image, NULL, start_after(end, gaps[i].bytes) - end, error))
            return false;
        *gaps[i].place = qd_image_reserve(image, gaps[i].bytes);
    }
    return true;
}

static bool place_apart(qd_onnx *onnx, const char *name, qd_image *image, qd_error *error) {
    if (!qd_is_portable(name) || strchr(name, '/') || !strcmp(name, MODEL_NAME))
        return qd_fail(error, QD_INVALID_OPTION,
                       "`data_file` is '%.200s', but it must be a plain name of under 100 bytes, "
                       "and not the model's",
                       name);
    data_file file = {onnx, .name = qd_arena_copy(&image->names, name, strlen(name) + 1, error)};
    bool fits = false, ok = file.name != NULL;
    if (ok && !(ok = qd_onnx_each(onnx->model, &qd__tensor__descriptor, move_out, &file)))
        *error = onnx->fault;
    ok =
        ok && qd_tar_begin(image, MODEL_NAME, error) && place_model(onnx, image, &fits, error) &&
        (fits || qd_fail(error, QD_TOO_LARGE, "the graph and its small tensors take over 2 GiB")) &&
        qd_tar_end(image, error) && qd_tar_begin(image, file.name, error) &&
        place_data(&file, image, error) && qd_tar_end(image, error) && qd_tar_close(image, error);
    free(file.gaps.items);
    return ok;
}

static bool unlist(void *context, void *tensor) {
    (void)context;
    ((Qd__Tensor *)tensor)->has_listed = false;
    return true;
}

bool qd_onnx_place(qd_onnx *onnx, bool external, const char *data_name, qd_image *image,
                   qd_error *error) {
    bool fits = false;
    if (onnx->fault.code) {
        *error = onnx->fault;
        return false;
    }
    qd_onnx_each(onnx->model, &qd__tensor__descriptor, unlist, NULL);
    external = external && !qd_onnx_each(onnx->model, &qd__tensor__descriptor, stays_inline, NULL);
    return (external || place_model(onnx, image, &fits, error)) &&
           (fits || place_apart(onnx, data_name ? data_name : MODEL_NAME ".data", image, error));
}
