/* A file of UTF-8, which is one text. Its first tokens are found from ever longer starts of it. */
#include "tokenizer/text_file.h"

enum {
    /* Cutting a text changes its last tokens. This many more are made than are kept. */
    MARGIN = 256,
    USUAL_TOKEN_BYTES = 5,
    MAX_CHARACTER_BYTES = 4,
};

static size_t line_of(const char *start, const char *at) {
    size_t line = 1;
    for (; start < at; start++)
        line += *start == '\n';
    return line;
}

/* Drops a last character that is cut short, unless the file ends there. */
static bool check_text(const qd_text_file *file, qd_span *text, bool is_whole, qd_error *error) {
    const char *nul = memchr(text->start, '\0', qd_span_length(*text));
    const char *end = qd_utf8_valid_end(*text);
    if (nul)
        return qd_fail(error, QD_UNKNOWN_FORMAT,
                       "it is binary, not text: byte %" PRIu64 " is a NUL; token ids must be .npy",
                       file->start + (uint64_t)(nul - text->start));
    if (text->end - end >= (is_whole ? 1 : MAX_CHARACTER_BYTES))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "line %zu is not valid UTF-8: byte %" PRIu64 " of the file is 0x%02x",
                       line_of(text->start, end), file->start + (uint64_t)(end - text->start),
                       (uint8_t)*end);
    text->end = end;
    return true;
}

/* Copies the text to a list of bytes, with LF for CRLF. */
static bool unify_lines(qd_span text, qd_list *bytes, qd_error *error) {
    bytes->count = 0;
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

bool qd_read_plain_text(const qd_text_file *file, qd_encoder *encoder, size_t limit, qd_list *ids,
                        qd_error *error) {
    uint64_t size = file->source->size - file->start;
    size_t wanted = QD_MIN(limit, (size_t)UINT32_MAX) + MARGIN;
    qd_list read = {0}, unified = {0};
    bool ok = true, is_whole = false;
    for (size_t goal = wanted * USUAL_TOKEN_BYTES; ok && !is_whole && ids->count < wanted;
         goal *= 2) {
        size_t had = read.count, more = QD_MIN(QD_MIN(goal, QD_MAX_TEXT_BYTES), size) - had;
        is_whole = had + more == size;
        ok = more > 0 || is_whole ||
             qd_fail(error, QD_TOO_LARGE, "that many tokens need more than %d MiB of it",
                     QD_MAX_TEXT_BYTES >> 20);
        char *room = ok ? qd_list_extend(&read, more, 1, error) : NULL;
        qd_span text = qd_span_of(&read);
        ids->count = 0;
        ok = room && qd_source_read(file->source, file->start + had, room, more, error) &&
             check_text(file, &text, is_whole, error) && unify_lines(text, &unified, error) &&
             ((is_whole && is_blank(text)) ||
              qd_encode(encoder, qd_span_of(&unified), wanted, ids, error));
    }
    ids->count = QD_MIN(ids->count, limit);
    free(read.items);
    free(unified.items);
    return ok;
}
