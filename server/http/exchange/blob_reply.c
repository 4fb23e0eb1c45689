#include "http/exchange/blob_reply.h"

#include <unistd.h>

#include "base/log.h"

#define OCTETS "application/octet-stream"
enum { BLOCK_BYTES = 256 << 10 };

typedef struct body {
    request *request;
    char *frame;
    size_t head_bytes, frame_bytes;
    blob_reader *blob;
    uint64_t offset, bytes;
    uint64_t next; /* in the blob */
    bool broken;
} body;

static void bring_next(void *context) {
    body *b = context;
    qd_error error;
    b->broken = !blob_bring(b->blob, b->next, b->offset + b->bytes, &error);
    if (b->broken)
        log_error(NULL, &error);
}

static ssize_t read_blob(body *b, uint64_t at, char *buffer, size_t room) {
    b->next = b->offset + at;
    if (!b->broken && !blob_at_hand(b->blob, b->next) && request_aside(b->request, bring_next, b))
        return 0;
    qd_error error;
    qd_source source = blob_source(b->blob);
    room = MIN(room, MIN(b->bytes - at, blob_at_hand(b->blob, b->next)));
    return !b->broken && qd_source_read(&source, b->next, buffer, room, &error)
               ? (ssize_t)room
               : MHD_CONTENT_READER_END_WITH_ERROR;
}

static ssize_t read_body(void *context, uint64_t at, char *buffer, size_t room) {
    body *b = context;
    if (at >= b->head_bytes && at < b->head_bytes + b->bytes)
        return read_blob(b, at - b->head_bytes, buffer, room);
    size_t from = at < b->head_bytes ? at : at - b->bytes,
           end = at < b->head_bytes ? b->head_bytes : b->frame_bytes;
    room = MIN(room, end - from);
    memcpy(buffer, b->frame + from, room);
    return (ssize_t)room;
}

static void free_body(void *context) {
    body *b = context;
    blob_close(b->blob);
    free(b->frame);
    free(b);
}

static struct MHD_Response *read_response(body given) {
    body *b = malloc(sizeof *b);
    if (b)
        *b = given;
    struct MHD_Response *response =
        b ? MHD_create_response_from_callback(given.frame_bytes + given.bytes, BLOCK_BYTES,
                                              read_body, b, free_body)
          : NULL;
    if (!response) {
        blob_close(given.blob);
        free(given.frame);
        free(b);
    }
    return response;
}

static void close_blob(void *blob) { blob_close(blob); }

/* What is on this machine is sent from where it lies. */
static struct MHD_Response *blob_response(request *self, blob_reader *blob, uint64_t offset,
                                          uint64_t bytes) {
    qd_source source = blob_source(blob);
    if (!source.memory && source.fd < 0)
        return read_response((body){self, .blob = blob, .offset = offset, .bytes = bytes});
    int fd = source.memory ? -1 : dup(source.fd);
    struct MHD_Response *response =
        source.memory ? MHD_create_response_from_buffer_with_free_callback_cls(
                            bytes, (char *)source.memory + offset, close_blob, blob)
        : fd >= 0 ? MHD_create_response_from_fd_at_offset64(bytes, fd, offset)
                  : NULL;
    if (!response && fd >= 0)
        close(fd);
    if (!response || !source.memory)
        blob_close(blob);
    return response;
}

step reply_blob(request *self, unsigned status, blob_reader *blob, uint64_t offset,
                uint64_t bytes) {
    return reply(self, status, blob_response(self, blob, offset, bytes), OCTETS);
}

step reply_framed(request *self, const char *type, char *frame, size_t head_bytes,
                  blob_reader *blob, uint64_t offset, uint64_t bytes) {
    return reply(self, MHD_HTTP_OK,
                 read_response((body){self, frame, head_bytes, strlen(frame), blob, offset, bytes,
                                      .broken = false}),
                 type);
}
