#include "service.h"

#include <assert.h>
#include <strings.h>

#include "base/config.h"
#include "base/keys.h"
#include "base/values.h"
#include "http/exchange/headers.h"
#include "http/uploads/multipart.h"
#include "net/xml.h"
#include "references/references.h"

/* An address to listen on is left out, since its name would be looked up. */
static void settings_values(const char *given) {
    static parser *const numbers[] = {parse_size, parse_size_or_zero, parse_count, parse_threads,
                                      parse_time, parse_timeout,      parse_lease};
    char *text = ini_value(given), *kept = NULL;
    assert(strstr(given, text));
    for (size_t i = 0; i < COUNT(numbers); i++) {
        int64_t number = -1;
        const char *wanted = numbers[i](text, &number);
        assert(wanted || number >= 0);
    }
    text_list list = {0};
    parse_path(text, (void *)&kept);
    parse_url(text, (void *)&kept);
    parse_host(text, &list);
    parse_bucket(text, &list);
    text_list_free(&list);
    free(kept);
    free(text);
}

static void headers(const char *text) {
    enum { SIZE = 1000 };
    uint64_t first, end;
    bool is_range = header_range(text, SIZE, &first, &end);
    moment delay = rate_limit_delay(text);
    assert((!is_range || end <= SIZE) && delay >= 0 && delay <= 3600 * SECOND);
    char *boundary = header_parameter(text, "boundary");
    assert(strlen(boundary) <= strlen(text) && !strpbrk(boundary, "\r\n"));
    free(boundary);
}

static bool begin_part(void *out, const char *name, const char *filename, qd_error *error) {
    (void)error;
    return fprintf(out, "[%s][%s]", name, filename) > 0;
}

static bool take_part(void *out, const char *data, size_t bytes, qd_error *error) {
    (void)error;
    return fwrite(data, 1, bytes, out) == bytes;
}

static char *parts_of(const char *text, size_t step) {
    char *parts;
    qd_error error;
    size_t length = strlen(text), bytes;
    FILE *out = open_memstream(&parts, &bytes);
    multipart *parser =
        multipart_new("; boundary=b", (part_reader){begin_part, take_part, out}, &error);
    bool ok = true;
    for (size_t at = 0; ok && at < length; at += step)
        ok = multipart_feed(parser, text + at, MIN(step, length - at), &error);
    fputc(ok && multipart_finish(parser, &error) ? '+' : '-', out);
    multipart_free(parser);
    fclose(out);
    return parts;
}

/* A form has the same parts, wherever it is cut as it arrives. */
static void form_text(const char *text) {
    char *whole = parts_of(text, strlen(text)), *cut = parts_of(text, 3);
    assert(is(whole, cut));
    free(whole);
    free(cut);
}

static void keys(const char *text) {
    qd_error error;
    char *lines = strdup(text);
    bool any = keys_read(lines, &error);
    assert(!any || keys_required());
    free(lines);
}

/* job:// would ask the database. */
static void reference_text(const char *text) {
    qd_error error = {0};
    bool ok = !strncasecmp(text, "job://", strlen("job://")) || reference_check(text, "", &error);
    assert(ok || (error.code && *error.detail));
    json_decref(reference_shown(text));
}

void parse_as_service(const char *bytes, size_t size) {
    static char region[] = "us-east-1";
    char *text = calloc(size + 1, 1);
    memcpy(text, bytes, size);
    config.s3_region = region;
    settings_values(text);
    headers(text);
    form_text(text);
    keys(text);
    reference_text(text);
    json_decref(xml_read(text, size));
    free(text);
}
