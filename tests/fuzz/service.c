#include "service.h"

#include <assert.h>
#include <strings.h>

#include "base/config.h"
#include "base/keys.h"
#include "base/values.h"
#include "http/headers.h"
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
    qd_error error;
    char *type = strdup(text);
    bool has_boundary = header_mend_boundary(type, &error);
    assert(!has_boundary || !strpbrk(strstr(type, "boundary="), "\";"));
    free(type);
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
    keys(text);
    reference_text(text);
    json_decref(xml_read(text, size));
    free(text);
}
