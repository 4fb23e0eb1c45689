/* Tells by its start, and then by its name, what a user has sent as text. */
#include "tokenizer/text_file.h"

#include <fnmatch.h>

enum { HEAD_BYTES = 512 };

#define SPACES " \t\r\n"
#define AS_UTF8 "; save it as UTF-8"
#define UNPACK "; unpack it first"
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
    {MAGIC("\x1f\x8b"), .what = "compressed with gzip" UNPACK},
    {MAGIC("\x28\xb5\x2f\xfd"), .what = "compressed with zstd" UNPACK},
    {MAGIC("\3757zXZ"), .what = "compressed with xz" UNPACK},
    {MAGIC("PK\3\4"),
     .what = "a zip archive, as .npz and .pt files are; send text, or ids as .npy"},
    {MAGIC("PAR1\x15"), .what = "Parquet; save its text as JSON Lines"},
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
static bool is_array(const qd_source *source, const char *text, bool *found, qd_error *error) {
    char tail[64] = "";
    size_t length = QD_MIN(source->size, sizeof tail - 1);
    while (*text == '[')
        text = past_spaces(text + 1);
    size_t digits = strspn(text, "0123456789");
    *found = false;
    if (!opens_object(text) && *text != '"' && !(digits && text[digits] == ','))
        return true;
    if (!qd_source_read(source, source->size - length, tail, length, error))
        return false;
    const char *last = strrchr(tail, ']');
    *found = last && !*past_spaces(last + 1);
    return true;
}

bool qd_text_file_open(const qd_file *file, qd_text_file *text, qd_error *error) {
    const qd_source *source = &file->source;
    char head[HEAD_BYTES + 1] = "";
    if (source->size && !qd_source_read(source, 0, head, QD_MIN(source->size, HEAD_BYTES), error))
        return false;
    *text = (qd_text_file){.source = source, .kind = QD_TOKEN_IDS};
    if (!memcmp(head, "\x93NUMPY", 6))
        return true;
    for (size_t i = 0; i < QD_COUNT(others); i++)
        if (source->size >= others[i].length && !memcmp(head, others[i].magic, others[i].length))
            return qd_fail(error, QD_UNKNOWN_FORMAT, "it is %s", others[i].what);
    if (is_unmarked_utf16(head, source->size))
        return qd_fail(error, QD_UNKNOWN_FORMAT, "it looks like UTF-16" AS_UTF8);
    text->start = memcmp(head, "\xef\xbb\xbf", 3) ? 0 : 3;
    text->kind = QD_PLAIN_TEXT;
    if (is_named(file, "*.txt"))
        return true;
    const char *first = past_spaces(head + text->start);
    bool is_json = is_named(file, "*.@(json|jsonl|ndjson)"), is_list = is_json && *first == '[';
    if (!is_json && *first == '[' && !is_array(source, first, &is_list, error))
        return false;
    if (is_list)
        return qd_fail(
            error, QD_UNKNOWN_FORMAT,
            "it is a JSON array; send JSON Lines, with one {\"text\": ...} on each line, "
            "or token ids as .npy");
    if (is_json || opens_object(first))
        text->kind = QD_JSON_LINES;
    return true;
}
