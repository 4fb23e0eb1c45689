/* A file of UTF-8, which is one text. It is read a block at a time, as far as its tokens are
 * needed.
 */
#include "tokenizer/text_file.h"

enum { BLOCK_BYTES = 16 << 10, MAX_CHARACTER_BYTES = 4 };

typedef struct reading {
    const qd_source *source;
    uint64_t offset; /* of the first byte that is not yet read */
    size_t line;     /* of that byte */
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
static bool check_block(reading *r, qd_span *block, bool is_last, qd_error *error) {
    const char *nul = memchr(block->start, '\0', qd_span_length(*block));
    const char *end = qd_utf8_valid_end(*block);
    if (nul)
        return qd_fail(error, QD_UNKNOWN_FORMAT,
                       "it is binary, not text: byte %" PRIu64 " is a NUL; token ids must be .npy",
                       r->offset + (uint64_t)(nul - block->start));
    r->line += count_line_ends((qd_span){block->start, end});
    if (block->end - end >= (is_last ? 1 : MAX_CHARACTER_BYTES))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "line %zu is not valid UTF-8: byte %" PRIu64 " of the file is 0x%02x",
                       r->line, r->offset + (uint64_t)(end - block->start), (uint8_t)*end);
    block->end = end;
    return true;
}

/* Adds the text to a list of bytes, with LF for CRLF. */
static bool unify_lines(qd_span text, qd_list *bytes, qd_error *error) {
    for (const char *end; (end = memmem(text.start, qd_span_length(text), "\r\n", 2));
         text.start = end + 1)
        if (!qd_span_append(bytes, (qd_span){text.start, end}, error))
            return false;
    return qd_span_append(bytes, text, error);
}

static bool is_blank(qd_span text) {
    while (text.start < text.end)
        if (!qd_is_white_space(qd_take_first(&text)))
            return false;
    return true;
}

static bool read_block(reading *r, qd_error *error) {
    char bytes[BLOCK_BYTES];
    size_t length = QD_MIN(sizeof bytes, r->source->size - r->offset);
    bool is_last = r->offset + length == r->source->size;
    qd_span block = {bytes, bytes + length};
    if (!qd_source_read(r->source, r->offset, bytes, length, error) ||
        !check_block(r, &block, is_last, error))
        return false;
    block.end -= !is_last && block.end[-1] == '\r'; /* the next block may begin with its LF */
    r->offset += qd_span_length(block);
    r->has_words = r->has_words || !is_blank(block);
    return unify_lines(block, &r->pending, error);
}

static bool encode_pending(reading *r, qd_chunker *chunker, qd_error *error) {
    qd_span rest = qd_span_of(&r->pending);
    if (r->offset == r->source->size)
        return qd_encode_rest(chunker, rest, error);
    bool ok = qd_encode_chunks(chunker, &rest, error);
    r->pending.count = qd_span_length(rest);
    memmove(r->pending.items, rest.start, r->pending.count);
    return ok;
}

bool qd_read_plain_text(const qd_text_file *file, qd_chunker *chunker, qd_error *error) {
    reading r = {.source = file->source, .offset = file->start, .line = 1};
    bool ok = true;
    while (ok && r.offset < r.source->size && !qd_chunker_is_full(chunker))
        ok = read_block(&r, error) && encode_pending(&r, chunker, error);
    if (!r.has_words && r.offset == r.source->size)
        chunker->ids->count = 0;
    free(r.pending.items);
    return ok;
}
