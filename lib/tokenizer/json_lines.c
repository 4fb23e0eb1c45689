/* JSON Lines: each line that is not blank is an object, whose `text` is one document. */
#include "formats/json/json.h"
#include "formats/json/settings.h"
#include "tokenizer/text_file.h"

enum { BLOCK_BYTES = 16 << 10, MAX_LINE_BYTES = 128 << 20 };

typedef struct lines {
    const qd_source *source;
    uint64_t offset; /* of the first byte that is not yet read */
    qd_list bytes;
    size_t taken; /* of `bytes` */
    size_t number;
} lines;

static bool has_more(const lines *l) {
    return l->taken < l->bytes.count || l->offset < l->source->size;
}

/* Keeps what is not yet taken, and reads at least as much again. */
static bool read_on(lines *l, qd_error *error) {
    l->bytes.count -= l->taken;
    if (l->bytes.items)
        memmove(l->bytes.items, (char *)l->bytes.items + l->taken, l->bytes.count);
    l->taken = 0;
    if (l->bytes.count >= MAX_LINE_BYTES)
        return qd_fail(error, QD_TOO_LARGE, "line %zu is longer than %d MiB", l->number,
                       MAX_LINE_BYTES >> 20);
    size_t more = QD_MIN(QD_MAX(BLOCK_BYTES, l->bytes.count), l->source->size - l->offset);
    char *room = qd_list_extend(&l->bytes, more, 1, error);
    l->offset += more;
    return room && qd_source_read(l->source, l->offset - more, room, more, error);
}

static bool take_line(lines *l, qd_span *line, qd_error *error) {
    l->number++;
    do {
        *line = qd_span_of(&l->bytes);
        line->start += l->taken;
        const char *end = memchr(line->start, '\n', qd_span_length(*line));
        if (end || l->offset == l->source->size) {
            line->end = end ? end : line->end;
            l->taken += qd_span_length(*line) + (end != NULL);
            return true;
        }
    } while (read_on(l, error));
    return false;
}

static bool is_blank(qd_span line) {
    while (line.start < line.end && *line.start && strchr(" \t\r", *line.start))
        line.start++;
    return line.start == line.end;
}

static json_t *parse(qd_span line, size_t number, qd_error *error) {
    const char *bad = qd_utf8_valid_end(line);
    if (bad != line.end) {
        qd_fail(error, QD_MALFORMED_FILE, "line %zu is not valid UTF-8: its byte %td is 0x%02x",
                number, bad - line.start, (uint8_t)*bad);
        return NULL;
    }
    qd_source source = qd_source_memory(line.start, qd_span_length(line));
    qd_error cause;
    json_t *record = qd_read_python_json(&source, JSON_ALLOW_NUL | JSON_DECODE_ANY, &cause);
    if (record)
        return record;
    const char *column = strstr(cause.detail, "column"); /* its own line is always 1 */
    qd_fail(error, cause.code, "line %zu, %.300s; JSON Lines has one whole object on each line",
            number, column ? column : cause.detail);
    return NULL;
}

static bool lacks_text(json_t *record, size_t number, qd_error *error) {
    if (!json_is_object(record))
        return qd_fail(error, QD_MALFORMED_FILE, "line %zu is not an object with a `text`", number);
    if (json_object_get(record, "text"))
        return qd_fail(error, QD_MALFORMED_FILE, "the `text` of line %zu is not a string", number);
    if (qd_setting(record, "messages") || qd_setting(record, "conversations"))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "line %zu has `%s` and no `text`; apply the model's chat template, and send "
                       "the result as `text`, or its token ids as .npy",
                       number, qd_setting(record, "messages") ? "messages" : "conversations");
    const char *key = json_object_iter_key(json_object_iter(record));
    return key ? qd_fail(error, QD_MALFORMED_FILE,
                         "line %zu has no `text`; its first field is `%.60s`", number, key)
               : qd_fail(error, QD_MALFORMED_FILE, "line %zu has no `text`", number);
}

static bool add_document(const json_t *document, qd_chunker *chunker, int64_t separator,
                         qd_error *error) {
    const char *start = json_string_value(document);
    qd_span text = {start, start + json_string_length(document)};
    if (text.start == text.end)
        return true;
    if (chunker->ids->count > 0 && separator >= 0) {
        uint32_t *room = qd_list_extend(chunker->ids, 1, sizeof *room, error);
        if (!room)
            return false;
        *room = (uint32_t)separator;
    }
    return qd_encode_rest(chunker, text, error);
}

bool qd_read_json_lines(const qd_text_file *file, qd_chunker *chunker, int64_t separator,
                        qd_error *error) {
    lines l = {.source = file->source, .offset = file->start};
    bool ok = true;
    for (qd_span line; ok && !qd_chunker_is_full(chunker) && has_more(&l);) {
        ok = qd_chunker_goes_on(chunker, error) && take_line(&l, &line, error);
        if (!ok || is_blank(line))
            continue;
        json_t *record = parse(line, l.number, error);
        const json_t *document = qd_setting(record, "text");
        ok = record && (json_is_string(document) && !qd_json_is_not_finite(document)
                            ? add_document(document, chunker, separator, error)
                            : lacks_text(record, l.number, error));
        json_decref(record);
    }
    free(l.bytes.items);
    return ok;
}
