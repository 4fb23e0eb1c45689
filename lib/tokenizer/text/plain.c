/* A file of UTF-8, which is one text. It is read a block at a time, as far as its tokens are
 * needed.
 */
#include "tokenizer/text/file.h"

enum { MAX_CHARACTER_BYTES = 4 };

typedef struct reading {
    qd_text_stream *s;
    size_t line;     /* of the first byte that is not yet taken */
    bool has_words;  /* anything but white space, so far */
    qd_list pending; /* bytes that are read and not yet encoded, with LF for CRLF */
} reading;

static size_t count_line_ends(qd_span text) {
    size_t count = 0;
    for (; text.start < text.end; text.start++)
        count += *text.start == '\n';
    return count;
}

/* Drops a last character that is cut short, unless the file ends there. */
static bool check_block(reading *r, qd_span *block, qd_error *error) {
    const char *nul = memchr(block->start, '\0', qd_span_length(*block));
    const char *end = qd_utf8_valid_end(*block);
    if (nul)
        return qd_fail(error, QD_UNKNOWN_FORMAT,
                       "it is binary, not text: byte %" PRIu64 " is a NUL; token ids must be .npy",
                       r->s->position + (uint64_t)(nul - block->start));
    r->line += count_line_ends((qd_span){block->start, end});
    if (block->end - end >= (r->s->has_ended ? 1 : MAX_CHARACTER_BYTES))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "line %zu is not valid UTF-8: byte %" PRIu64 " of the file is 0x%02x",
                       r->line, r->s->position + (uint64_t)(end - block->start), (uint8_t)*end);
    block->end = end;
    return true;
}

static bool is_blank(qd_span text) {
    while (text.start < text.end)
        if (!qd_is_white_space(qd_take_first(&text)))
            return false;
    return true;
}

static bool take_block(reading *r, qd_error *error) {
    qd_span block = qd_text_ahead(r->s);
    if (!check_block(r, &block, error))
        return false;
    /* The next block may begin with its LF. */
    block.end -= !r->s->has_ended && block.end > block.start && block.end[-1] == '\r';
    qd_text_take(r->s, qd_span_length(block));
    r->has_words = r->has_words || !is_blank(block);
    return qd_append_replaced(&r->pending, block, "\r\n", "\n", error);
}

static bool encode_pending(reading *r, qd_chunker *chunker, qd_error *error) {
    qd_span rest = qd_span_of(&r->pending);
    if (r->s->has_ended)
        return qd_encode_rest(chunker, rest, error);
    bool ok = qd_encode_chunks(chunker, &rest, error);
    r->pending.count = qd_span_length(rest);
    memmove(r->pending.items, rest.start, r->pending.count);
    return ok;
}

bool qd_read_plain_text(qd_text_stream *s, qd_chunker *chunker, qd_error *error) {
    reading r = {.s = s, .line = 1};
    bool ok = take_block(&r, error) && encode_pending(&r, chunker, error);
    while (ok && !s->has_ended && !qd_chunker_is_full(chunker))
        ok = qd_text_stream_read_on(s, error) && take_block(&r, error) &&
             encode_pending(&r, chunker, error);
    if (!r.has_words && s->has_ended)
        chunker->ids->count = 0;
    free(r.pending.items);
    return ok;
}
