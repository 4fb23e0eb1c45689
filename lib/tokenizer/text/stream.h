/* A file's bytes from first to last, inflated if it is gzip. */
#ifndef QD_TOKENIZER_TEXT_STREAM_H
#define QD_TOKENIZER_TEXT_STREAM_H

#include "tokenizer/unicode.h"

enum { QD_MAX_RECORD_BYTES = 128 << 20 };

typedef struct qd_text_stream {
    const qd_source *source;
    const qd_runner *runner;  /* may cancel between reads; may be NULL */
    struct qd_inflater *gzip; /* NULL if the file is not compressed */
    uint64_t offset;          /* in the source, of the first byte that is not yet read */
    qd_list bytes;            /* what has been read; a NUL follows it */
    size_t taken;             /* of `bytes` */
    uint64_t position;        /* in the inflated file, of the first byte that is not yet taken */
    bool has_ended;           /* `bytes` reach to the end of the file */
} qd_text_stream;

/* Reads the first block. The caller closes the stream even if this fails. */
bool qd_text_stream_open(qd_text_stream *s, const qd_source *source, const qd_runner *runner,
                         qd_error *error);
void qd_text_stream_close(qd_text_stream *s);

/* Keeps what is not yet taken, and reads at least as much again. Earlier spans become invalid. */
bool qd_text_stream_read_on(qd_text_stream *s, qd_error *error);

/* What has been read and not yet taken. */
static inline qd_span qd_text_ahead(const qd_text_stream *s) {
    qd_span all = qd_span_of(&s->bytes);
    return (qd_span){all.start + s->taken, all.end};
}

static inline void qd_text_take(qd_text_stream *s, size_t bytes) {
    s->taken += bytes;
    s->position += bytes;
}

static inline bool qd_text_is_left(const qd_text_stream *s) {
    return !s->has_ended || s->taken < s->bytes.count;
}

/* About how many bytes a stream of this source gives. It reads only a few. */
uint64_t qd_guess_stream_bytes(const qd_source *source);

#endif
