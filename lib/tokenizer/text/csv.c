/* CSV and TSV. libcsv cuts the cells, and each row becomes an object under the header's names. */
#include <csv.h>
#include <stdio.h>

#include "tokenizer/text/file.h"

enum { GROWTH_BYTES = 256 << 10, MAX_COLUMNS = 4096 };

typedef struct table {
    struct csv_parser parser;
    qd_records *records; /* NULL if only the header is wanted */
    json_t *header;      /* names; empty until the first row has been read */
    json_t *cells;       /* of the current row */
    qd_list text;        /* of the current cell */
    size_t rows, row_bytes;
    bool has_failed;
    qd_error *error;
} table;

static bool wants_more(const table *t) {
    return !t->has_failed &&
           (t->records ? !qd_chunker_is_full(&t->records->chunker) : !json_array_size(t->header));
}

static void on_cell(void *bytes, size_t length, void *context) {
    table *t = context;
    const char *start = length ? bytes : "";
    if (!wants_more(t))
        return;
    qd_span cell = {start, start + length};
    /* Only a file that is known to be CSV may have spaces around its names, as prose has those. */
    if (t->records && !json_array_size(t->header) && qd_utf8_valid_end(cell) == cell.end)
        cell = qd_span_strip(cell, QD_BOTH_ENDS, 0);
    t->text.count = 0;
    t->has_failed =
        !qd_append_replaced(&t->text, cell, "\r\n", "\n", t->error) ||
        (json_array_append_new(t->cells, json_stringn_nocheck(t->text.items, t->text.count)) &&
         !qd_fail_memory(t->error));
}

/* The first of two columns with one name counts. A cell that the row lacks is empty. */
static json_t *record_of(const json_t *header, const json_t *cells, qd_error *error) {
    json_t *record = json_object();
    for (size_t i = 0; record && i < json_array_size(header); i++) {
        const char *name = json_string_value(json_array_get(header, i));
        json_t *cell = json_array_get(cells, i);
        if (!json_object_get(record, name) &&
            json_object_set_new_nocheck(record, name, cell ? json_incref(cell) : json_string(""))) {
            json_decref(record);
            record = NULL;
        }
    }
    if (!record)
        qd_fail_memory(error);
    return record;
}

static bool add_row(table *t, size_t width) {
    const char *place = t->records->place;
    for (size_t i = 0; i < width; i++)
        if (!qd_check_utf8(qd_span_of_json(json_array_get(t->cells, i)), place, t->error))
            return false;
    if (json_array_size(t->header) > MAX_COLUMNS)
        return qd_fail(t->error, QD_TOO_LARGE,
                       "it has more than %d columns; send only the one with the text", MAX_COLUMNS);
    if (width > json_array_size(t->header))
        return qd_fail(t->error, QD_MALFORMED_FILE,
                       "%s has %zu cells, but the header has %zu; start the file with the names "
                       "of its columns, and quote each cell that holds the delimiter",
                       place, width, json_array_size(t->header));
    json_t *record = record_of(t->header, t->cells, t->error);
    bool ok = record && qd_add_record(t->records, record, t->error);
    json_decref(record);
    return ok;
}

static void on_row(int end, void *context) {
    (void)end;
    table *t = context;
    if (!wants_more(t))
        return;
    size_t width = json_array_size(t->cells);
    while (width && !json_string_length(json_array_get(t->cells, width - 1)))
        width--;
    t->rows++, t->row_bytes = 0;
    if (width && !json_array_size(t->header)) {
        t->has_failed = json_array_extend(t->header, t->cells) && !qd_fail_memory(t->error);
    } else if (width) {
        snprintf(t->records->place, sizeof t->records->place, "row %zu", t->rows);
        t->has_failed = !add_row(t, width);
    }
    json_array_clear(t->cells);
}

/* libcsv would trim the cells. */
static int is_no_space(unsigned char byte) {
    (void)byte;
    return 0;
}

/* The caller closes the table even if this fails. */
static bool open_table(table *t, char delimiter, qd_records *records, qd_error *error) {
    *t = (table){.records = records, .header = json_array(), .cells = json_array(), .error = error};
    csv_init(&t->parser, CSV_STRICT | CSV_STRICT_FINI);
    csv_set_delim(&t->parser, (unsigned char)delimiter);
    csv_set_space_func(&t->parser, is_no_space);
    csv_set_blk_size(&t->parser, GROWTH_BYTES);
    csv_set_realloc_func(&t->parser, realloc); /* ours, so that a job's meter counts it */
    csv_set_free_func(&t->parser, free);
    return (t->header && t->cells) || qd_fail_memory(error);
}

static void close_table(table *t) {
    csv_free(&t->parser);
    json_decref(t->header);
    json_decref(t->cells);
    free(t->text.items);
}

/* Returns false if the parser stops. Strict parsing finds the quote that would swallow later rows.
 * It also objects to a quote within an unquoted cell, which is only a character, so that passes. */
static bool feed(table *t, qd_span text) {
    struct csv_parser *p = &t->parser;
    while ((text.start += csv_parse(p, text.start, qd_span_length(text), on_cell, on_row, t)) <
           text.end) {
        if (csv_error(p) != CSV_EPARSE || p->quoted)
            return false;
        csv_set_opts(p, 0);
        text.start += csv_parse(p, text.start, 1, on_cell, on_row, t);
        csv_set_opts(p, CSV_STRICT | CSV_STRICT_FINI);
    }
    return true;
}

json_t *qd_csv_header(qd_span head, char delimiter, qd_error *error) {
    table t;
    json_t *header = NULL;
    if (open_table(&t, delimiter, NULL, error)) {
        feed(&t, head); /* what is wrong with the table shows when it is read */
        header = t.has_failed ? NULL : record_of(t.header, NULL, error);
    }
    close_table(&t);
    return header;
}

static bool read_rows(table *t, qd_text_stream *s) {
    do {
        qd_span block = qd_text_ahead(s);
        qd_text_take(s, qd_span_length(block));
        t->row_bytes += qd_span_length(block);
        bool is_parsed =
            feed(t, block) && (!s->has_ended || !csv_fini(&t->parser, on_cell, on_row, t));
        if (!wants_more(t) || (is_parsed && s->has_ended))
            return !t->has_failed;
        if (!is_parsed && csv_error(&t->parser) != CSV_EPARSE)
            return qd_fail_memory(t->error);
        if (!is_parsed)
            return qd_fail(t->error, QD_MALFORMED_FILE,
                           "a cell of row %zu opens with a quote and does not end with it; put "
                           "the whole cell in quotes, and double those within it",
                           t->rows + 1);
        if (t->row_bytes >= QD_MAX_RECORD_BYTES)
            return qd_fail(t->error, QD_TOO_LARGE, "row %zu is longer than %d MiB", t->rows + 1,
                           QD_MAX_RECORD_BYTES >> 20);
    } while (qd_text_stream_read_on(s, t->error));
    return false;
}

bool qd_read_csv(qd_text_stream *s, char delimiter, qd_records *records, qd_error *error) {
    table t;
    bool ok = open_table(&t, delimiter, records, error) && read_rows(&t, s);
    close_table(&t);
    return ok;
}
