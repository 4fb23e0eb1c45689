/* JSON Lines and JSON arrays. Both are cut into records here, and jansson parses one at a time. */
#include <stdio.h>

#include "formats/json/text.h"
#include "tokenizer/chat/chat.h"
#include "tokenizer/text/file.h"

#define SPACES " \t\r\n"

/* These give where the record at the start of `text` ends, or the end of `text`. */
typedef const char *(*end_finder)(qd_span text);

static const char *line_end(qd_span text) {
    const char *end = memchr(text.start, '\n', qd_span_length(text));
    return end ? end : text.end;
}

static const char *item_end(qd_span text) { return qd_json_past_value((char *)text.start); }

/* The record stays valid until the stream reads on. */
static bool take_record(qd_text_stream *s, end_finder find_end, const char *place, qd_span *record,
                        qd_error *error) {
    do {
        qd_span ahead = qd_text_ahead(s);
        *record = (qd_span){ahead.start, find_end(ahead)};
        if (qd_span_length(*record) >= QD_MAX_RECORD_BYTES)
            return qd_fail(error, QD_TOO_LARGE, "%s is longer than %d MiB", place,
                           QD_MAX_RECORD_BYTES >> 20);
        if (record->end < ahead.end || s->has_ended) {
            qd_text_take(s, qd_span_length(*record));
            return true;
        }
    } while (qd_text_stream_read_on(s, error));
    return false;
}

static bool ends_open(qd_span line) {
    line = qd_span_strip(line, QD_BOTH_ENDS, 0);
    return line.start < line.end && *line.start == '{' && strchr("{[", line.end[-1]);
}

static json_t *parse(qd_span text, const char *place, qd_text_kind kind, qd_error *error) {
    if (!qd_check_utf8(text, place, error))
        return NULL;
    qd_source source = qd_source_memory(text.start, qd_span_length(text));
    qd_error cause;
    json_t *record = qd_read_python_json(&source, JSON_ALLOW_NUL | JSON_DECODE_ANY, &cause);
    if (record)
        return record;
    const char *column = strstr(cause.detail, "column"); /* a line's own line is always 1 */
    if (!qd_error_is(&cause, QD_INVALID_JSON))
        qd_fail(error, cause.code, "%s: %.300s", place, cause.detail);
    else if (kind == QD_JSON_ARRAY)
        qd_fail(error, cause.code, "%s of the JSON array, at its %.300s", place, cause.detail);
    else if (ends_open(text))
        qd_fail(error, cause.code,
                "%s opens an object that is spread over several lines; write one whole object on "
                "each line, or make the file one JSON array of records",
                place);
    else
        qd_fail(error, cause.code, "%s, %.300s; JSON Lines has one whole object on each line",
                place, column ? column : cause.detail);
    return NULL;
}

bool qd_read_json_lines(qd_text_stream *s, qd_records *r, qd_error *error) {
    bool ok = true;
    for (size_t number = 1; ok && !qd_chunker_is_full(&r->chunker) && qd_text_is_left(s);
         number++) {
        qd_span line;
        snprintf(r->place, sizeof r->place, "line %zu", number);
        if (!take_record(s, line_end, r->place, &line, error))
            return false;
        qd_text_take(s, line.end < qd_text_ahead(s).end);
        if (strspn(line.start, " \t\r") >= qd_span_length(line))
            continue;
        json_t *record = parse(line, r->place, QD_JSON_LINES, error);
        ok = record && qd_add_record(r, record, error);
        json_decref(record);
    }
    return ok;
}

/* Moves past white space, and past the next character if it is this one. */
static bool take_mark(qd_text_stream *s, char mark, bool *found, qd_error *error) {
    do {
        qd_text_take(s, strspn(qd_text_ahead(s).start, SPACES));
        if (qd_span_length(qd_text_ahead(s)) || s->has_ended) {
            *found = *qd_text_ahead(s).start == mark;
            qd_text_take(s, *found);
            return true;
        }
    } while (qd_text_stream_read_on(s, error));
    return false;
}

/* An item that is a message goes to `chat`, since the whole array is then one record. */
static bool read_item(qd_text_stream *s, qd_records *r, json_t *chat, qd_error *error) {
    qd_span text;
    if (!take_record(s, item_end, r->place, &text, error))
        return false;
    json_t *item = parse(text, r->place, QD_JSON_ARRAY, error);
    bool ok = item && (!r->field && qd_is_message(item)
                           ? !json_array_append(chat, item) || qd_fail_memory(error)
                           : qd_add_record(r, item, error));
    json_decref(item);
    return ok;
}

static bool read_items(qd_text_stream *s, qd_records *r, json_t *chat, size_t *number,
                       qd_error *error) {
    bool is_closed, goes_on = true;
    for (uint64_t start = s->position; !qd_chunker_is_full(&r->chunker);) {
        if (!take_mark(s, ']', &is_closed, error))
            return false;
        if (is_closed)
            return qd_add_record(r, chat, error);
        if (!goes_on || !qd_text_is_left(s))
            return qd_fail(error, QD_INVALID_JSON, "the JSON array %s after item %zu",
                           qd_text_is_left(s) ? "lacks a comma" : "is cut short", *number);
        if (json_array_size(chat) && s->position - start >= QD_MAX_RECORD_BYTES)
            return qd_fail(error, QD_TOO_LARGE, "it is one chat of more than %d MiB",
                           QD_MAX_RECORD_BYTES >> 20);
        snprintf(r->place, sizeof r->place, "item %zu", ++*number);
        if (!read_item(s, r, chat, error) || !take_mark(s, ',', &goes_on, error))
            return false;
    }
    return true;
}

/* Several arrays may follow each other, as in JSON Lines whose lines are lists of messages. */
bool qd_read_json_array(qd_text_stream *s, qd_records *r, qd_error *error) {
    bool ok = true, is_open;
    for (size_t number = 0; ok && !qd_chunker_is_full(&r->chunker);) {
        if (!take_mark(s, '[', &is_open, error))
            return false;
        if (!is_open)
            return !qd_text_is_left(s) ||
                   qd_fail(error, QD_INVALID_JSON,
                           "other text follows the JSON array; if the file is plain text, give it "
                           "a name that ends with .txt");
        json_t *chat = json_array();
        ok = chat ? read_items(s, r, chat, &number, error) : qd_fail_memory(error);
        json_decref(chat);
    }
    return ok;
}
