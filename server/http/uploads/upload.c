#include "http/uploads/upload.h"

#include <strings.h>

#include "base/config.h"
#include "base/disk.h"
#include "http/uploads/form.h"

struct upload {
    form *form; /* NULL if the body is the file */
    uint64_t received;
    bool like_json, finished;
};

typedef struct query_reader {
    qd_options *options;
    qd_error *error;
    bool ok;
} query_reader;

static enum MHD_Result take_option(void *context, enum MHD_ValueKind kind, const char *name,
                                   size_t name_bytes, const char *value, size_t value_bytes) {
    (void)kind;
    query_reader *q = context;
    if (strlen(name) != name_bytes || (value && strlen(value) != value_bytes))
        q->ok = qd_fail(q->error, QD_INVALID_OPTION, "`%.100s` holds a NUL byte", name);
    else if (*name) /* a stray & gives an empty one */
        q->ok = qd_options_set(q->options, name, value ? value : "true", q->error);
    return q->ok ? MHD_YES : MHD_NO;
}

bool upload_read_query(request *self, qd_operation operation, qd_error *error) {
    if (!order_init(&self->order, operation, error))
        return false;
    memcpy(self->order.request_id, self->id, sizeof self->id);
    memcpy(self->order.owner, self->owner, strlen(self->owner) + 1);
    query_reader q = {self->order.options, error, true};
    MHD_get_connection_values_n(self->connection, MHD_GET_ARGUMENT_KIND, take_option, &q);
    return q.ok;
}

uint64_t upload_length(const request *self) {
    const char *length = request_header(self, MHD_HTTP_HEADER_CONTENT_LENGTH);
    if (request_header(self, MHD_HTTP_HEADER_TRANSFER_ENCODING))
        return UNKNOWN_SIZE;
    return length ? MIN(strtoull(length, NULL, 10), UNKNOWN_SIZE - 1) : 0;
}

uint64_t upload_received(const request *self) { return self->upload->received; }

static bool has_type(const request *self, const char *type) {
    const char *declared = request_header(self, MHD_HTTP_HEADER_CONTENT_TYPE);
    return declared && !strncasecmp(declared, type, strlen(type)) &&
           strchr("; ", declared[strlen(type)]);
}

static bool check_size(const request *self, uint64_t bytes, qd_error *error) {
    if (bytes > config.max_upload)
        return qd_fail(error, QD_TOO_LARGE,
                       "the body is larger than the server's --max-upload of %" PRIu64 " bytes",
                       config.max_upload);
    return bytes <= QD_MAX_INLINE_BYTES || !has_type(self, "application/json") ||
           qd_fail(error, QD_TOO_LARGE,
                   "JSON may take %u MiB; send a larger tensor as .npy or safetensors",
                   QD_MAX_INLINE_BYTES >> 20);
}

bool upload_begin(request *self, qd_operation operation, qd_error *error) {
    uint64_t length = upload_length(self);
    bool is_form = has_type(self, "multipart/form-data");
    bool large = length != UNKNOWN_SIZE && length > QD_MAX_INLINE_BYTES;
    const char *encoding = request_header(self, MHD_HTTP_HEADER_CONTENT_ENCODING);
    if (!upload_read_query(self, operation, error) ||
        (length != UNKNOWN_SIZE && !check_size(self, length, error)))
        return false;
    if (encoding && strcasecmp(encoding, "identity") != 0)
        return qd_fail(error, QD_UNKNOWN_FORMAT,
                       "the body has Content-Encoding %.40s; send it as it is", encoding);
    /* A form can bring more options, and so can any body that is small enough to be JSON. */
    if (large && !is_form ? !order_check_options(&self->order, error)
                          : !qd_options_check_so_far(self->order.options, error))
        return false;
    if ((large && !disk_has_room(length, error)) ||
        !(self->upload = allocated(calloc(1, sizeof(upload)), error)))
        return false;
    return !is_form ||
           (self->upload->form = form_new(self->connection, &self->order, length, error));
}

bool upload_feed(request *self, const char *data, size_t bytes, qd_error *error) {
    upload *u = self->upload;
    file_set *body = &self->order.uploads[INPUT];
    if (!u->received) /* which may follow spaces or a byte order mark */
        u->like_json = *data && strchr("{[ \t\r\n\xef", *data);
    u->received += bytes;
    if (!check_size(self, u->received, error))
        return false;
    if (u->form)
        return form_feed(u->form, data, bytes, error);
    return (body->count ||
            files_add_spool(body, "body", spool_new(upload_length(self), error), error)) &&
           spool_append(body->items->bytes, data, bytes, error);
}

bool upload_is_slow_to_parse(const request *self) {
    const upload *u = self->upload;
    return u && u->like_json && !u->form && !u->finished && u->received > QUICK_BYTES &&
           u->received <= QD_MAX_INLINE_BYTES;
}

bool upload_finish(request *self, qd_error *error) {
    if (self->upload->finished)
        return true;
    self->upload->finished = true;
    if (self->upload->form)
        return form_finish(self->upload->form, error);
    return !self->upload->received ||
           order_read_body(&self->order, has_type(self, "application/json"), error);
}

void upload_free(upload *self) {
    if (self)
        form_free(self->form);
    free(self);
}
