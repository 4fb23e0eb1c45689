#include "http/exchange/stream.h"

enum { BLOCK_BYTES = 64 << 10 };

typedef struct stream {
    flow (*print)(void *context, FILE *out);
    void (*release)(void *context);
    void *context;
    char *piece;
    size_t bytes, sent;
    flow state;
} stream;

static ssize_t read_stream(void *context, uint64_t position, char *buffer, size_t room) {
    (void)position;
    stream *s = context;
    if (s->sent == s->bytes) {
        if (s->state == FLOW_END)
            return MHD_CONTENT_READER_END_OF_STREAM;
        free(s->piece);
        s->piece = NULL;
        s->sent = 0;
        FILE *out = open_memstream(&s->piece, &s->bytes);
        s->state = out ? s->print(s->context, out) : FLOW_BROKEN;
        if (!out || fclose(out) || s->state == FLOW_BROKEN)
            return MHD_CONTENT_READER_END_WITH_ERROR;
        if (s->state == FLOW_END && !s->bytes)
            return MHD_CONTENT_READER_END_OF_STREAM;
    }
    room = MIN(room, s->bytes - s->sent);
    memcpy(buffer, s->piece + s->sent, room);
    s->sent += room;
    return (ssize_t)room;
}

static void free_stream(void *context) {
    stream *s = context;
    s->release(s->context);
    free(s->piece);
    free(s);
}

step reply_stream(request *self, const char *type, flow (*print)(void *context, FILE *out),
                  void (*release)(void *context), void *context) {
    stream *s = malloc(sizeof *s);
    if (s)
        *s = (stream){.print = print, .release = release, .context = context};
    struct MHD_Response *response =
        s ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_stream, s,
                                              free_stream)
          : NULL;
    if (!response) {
        release(context);
        free(s);
    }
    return reply(self, MHD_HTTP_OK, response, type);
}
