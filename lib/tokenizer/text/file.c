/* Tells by its start, and then by its name, what a user has sent as text. */
#include "tokenizer/text/file.h"

#include <fnmatch.h>

#include "tokenizer/text/columns.h"

enum { HEAD_BYTES = 512, TAR_MAGIC_AT = 257 };

#define SPACES " \t\r\n"
#define AS_UTF8 "; save it as UTF-8"
#define UNPACK "; unpack it first"
#define USE_CLIENT                                                                                 \
    "; load it with `datasets` and give that to the Python client, or save it as JSON Lines"
#define NAMED(endings) "*.@(" endings ")?(.gz)"
#define MAGIC(bytes) .magic = (bytes), .length = sizeof(bytes) - 1

static const struct {
    const char *magic;
    size_t length;
    const char *what;
} others[] = {
    {MAGIC("\xff\xfe\0\0"), .what = "UTF-32" AS_UTF8},
    {MAGIC("\0\0\xfe\xff"), .what = "UTF-32" AS_UTF8},
    {MAGIC("\xff\xfe"), .what = "UTF-16" AS_UTF8},
    {MAGIC("\xfe\xff"), .what = "UTF-16" AS_UTF8},
    {MAGIC("\x1f\x8b"), .what = "compressed with gzip twice" UNPACK},
    {MAGIC("\x28\xb5\x2f\xfd"), .what = "compressed with zstd" UNPACK},
    {MAGIC("BZh91AY&SY"), .what = "compressed with bzip2" UNPACK},
    {MAGIC("\3757zXZ"), .what = "compressed with xz" UNPACK},
    {MAGIC("PK\3\4"),
     .what = "a zip archive, as .xlsx, .npz and .pt files are; send text, CSV, or ids as .npy"},
    {MAGIC("\x93NUMPY"), .what = "an .npy in gzip" UNPACK},
    {MAGIC("PAR1\x15"), .what = "Parquet" USE_CLIENT},
    {MAGIC("ARROW1\0"), .what = "Arrow" USE_CLIENT},
    {MAGIC("\xff\xff\xff\xff"), .what = "Arrow" USE_CLIENT},
    {MAGIC("%PDF-"), .what = "a PDF; send its text"},
    {MAGIC("GGUF\3\0"), .what = "a GGUF file, not text"},
};

/* In UTF-16, every second byte of Latin text is zero. */
static bool is_unmarked_utf16(const char *head, uint64_t size) {
    size_t zeros[2] = {0}, count = QD_MIN(size, HEAD_BYTES);
    for (size_t i = 0; i < count; i++)
        zeros[i % 2] += !head[i];
    return QD_MAX(zeros[0], zeros[1]) > count / 3 && QD_MIN(zeros[0], zeros[1]) <= count / 32;
}

static bool is_named(const qd_file *file, const char *glob) {
    return file->name && !fnmatch(glob, file->name, FNM_EXTMATCH | FNM_CASEFOLD);
}

static const char *past_spaces(const char *text) { return text + strspn(text, SPACES); }

static bool opens_object(const char *text) { return *text == '{' && *past_spaces(text + 1) == '"'; }

/* Prose may open with a bracket too, as in "[1] Smith", but it seldom also ends with one. */
static bool is_array(const qd_text_stream *s, const char *text, bool *found, qd_error *error) {
    char tail[64] = "";
    size_t length = QD_MIN(s->gzip ? s->bytes.count : s->source->size, sizeof tail - 1);
    while (*text == '[')
        text = past_spaces(text + 1);
    size_t digits = strspn(text, "0123456789");
    *found = opens_object(text) || *text == '"' || (digits && text[digits] == ',');
    if (!*found || opens_object(text) || (s->gzip && !s->has_ended))
        return true;
    if (s->gzip)
        memcpy(tail, qd_text_ahead(s).end - length, length);
    else if (!qd_source_read(s->source, s->source->size - length, tail, length, error))
        return false;
    const char *last = strrchr(tail, ']');
    *found = last && !*past_spaces(last + 1);
    return true;
}

/* The delimiter is the one that gives a header with a known column, or else the most columns. */
static bool find_delimiter(qd_text_file *text, const char *field, bool *has_text, qd_error *error) {
    size_t most = 0;
    *has_text = false;
    for (const char *each = text->delimiter == '\t' ? "\t,;" : ",\t;"; *each && !*has_text;
         each++) {
        json_t *header = qd_csv_header(qd_text_ahead(&text->stream), *each, error);
        if (!header)
            return false;
        /* A line such as "Conversation" is more likely the title of prose. */
        *has_text = json_object_size(header) > 1
                        ? qd_has_known_columns(header, field)
                        : json_object_get(header, field ? field : "text") != NULL;
        if (*has_text || json_object_size(header) > most)
            text->delimiter = *each, most = json_object_size(header);
        json_decref(header);
    }
    return true;
}

typedef struct first_row {
    size_t names; /* that are not empty */
    bool is_known;
} first_row;

static bool read_first_row(qd_span head, char delimiter, const char *field, first_row *row,
                           qd_error *error) {
    json_t *header = qd_csv_header(head, delimiter, error);
    if (!header)
        return false;
    *row = (first_row){json_object_size(header) - (json_object_get(header, "") != NULL),
                       qd_has_known_columns(header, field)};
    json_decref(header);
    return true;
}

/* A sole column of any name is taken for documents, so whole rows of a table could pass for them.
 */
static bool check_sole_column(qd_span head, const char *field, qd_error *error) {
    first_row row;
    if (!read_first_row(head, '|', field, &row, error))
        return false;
    if (row.is_known)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "it has `|` between its columns; add a first line `sep=|`, or save it with "
                       "commas, tabs or semicolons");
    head.start = past_spaces(head.start);
    head.start += strcspn(head.start, "\r\n");
    for (const char *each = ",\t;|"; *each; each++) {
        if (!read_first_row(head, *each, field, &row, error))
            return false;
        if (row.is_known && row.names > 1)
            return qd_fail(error, QD_MALFORMED_FILE,
                           "it has a title above the names of its columns; remove that line");
    }
    return true;
}

/* Under a header that is one known name, a comma is part of the text. */
static bool settle_sole_column(qd_text_file *text, const char *field, qd_error *error) {
    qd_span head = qd_text_ahead(&text->stream);
    first_row whole, cut;
    if (!read_first_row(head, '\0', field, &whole, error) ||
        !read_first_row(head, text->delimiter, field, &cut, error))
        return false;
    if (whole.is_known)
        text->delimiter = '\0';
    return cut.is_known || cut.names > 1 || check_sole_column(head, field, error);
}

/* Excel takes a first line such as `sep=;` for the delimiter. */
static bool take_sep_line(qd_text_file *text) {
    const char *line = qd_text_ahead(&text->stream).start;
    size_t length = strcspn(line, "\r\n");
    if (length != strlen("sep=;") || strncmp(line, "sep=", length - 1) != 0)
        return false;
    text->kind = QD_CSV, text->delimiter = line[length - 1];
    qd_text_take(&text->stream, length);
    return true;
}

static bool tell_kind(const qd_file *file, const char *field, qd_text_file *text, qd_error *error) {
    const char *first = past_spaces(qd_text_ahead(&text->stream).start);
    bool is_json = is_named(file, NAMED("json|jsonl|ndjson")),
         is_table = is_named(file, NAMED("csv|tsv")), found = false;
    text->kind = QD_PLAIN_TEXT;
    if (is_named(file, NAMED("txt"))) {
        text->is_json_named_txt = opens_object(*first == '[' ? past_spaces(first + 1) : first);
        return true;
    }
    if (!is_json && take_sep_line(text))
        return true;
    if (!is_json && !is_table && *first == '[' && !is_array(&text->stream, first, &found, error))
        return false;
    if (is_json || found || opens_object(first)) {
        text->kind = *first == '[' ? QD_JSON_ARRAY : QD_JSON_LINES;
        return true;
    }
    text->delimiter = is_named(file, NAMED("tsv")) ? '\t' : ',';
    if (!find_delimiter(text, field, &found, error))
        return false;
    text->kind = is_table || found ? QD_CSV : QD_PLAIN_TEXT;
    return text->kind != QD_CSV || settle_sole_column(text, field, error);
}

bool qd_text_file_open(const qd_file *file, const char *field, const qd_runner *runner,
                       qd_text_file *text, qd_error *error) {
    *text = (qd_text_file){.kind = QD_TOKEN_IDS};
    if (!qd_text_stream_open(&text->stream, &file->source, runner, error))
        return false;
    qd_span head = qd_text_ahead(&text->stream);
    if (!text->stream.gzip && qd_span_starts_with(head, "\x93NUMPY"))
        return true;
    for (size_t i = 0; i < QD_COUNT(others); i++)
        if (qd_span_length(head) >= others[i].length &&
            !memcmp(head.start, others[i].magic, others[i].length))
            return qd_fail(error, QD_UNKNOWN_FORMAT, "it is %s", others[i].what);
    if (qd_span_length(head) >= HEAD_BYTES && !memcmp(head.start + TAR_MAGIC_AT, "ustar", 5) &&
        memchr(head.start, '\0', TAR_MAGIC_AT))
        return qd_fail(error, QD_UNKNOWN_FORMAT, "it is a tar archive" UNPACK);
    if (is_unmarked_utf16(head.start, qd_span_length(head)))
        return qd_fail(error, QD_UNKNOWN_FORMAT, "it looks like UTF-16" AS_UTF8);
    if (qd_span_starts_with(head, "\xef\xbb\xbf"))
        qd_text_take(&text->stream, 3);
    return tell_kind(file, field, text, error);
}
