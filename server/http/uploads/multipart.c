#include "http/uploads/multipart.h"

#include "base/url.h"
#include "http/exchange/headers.h"

#define DISPOSITION "\r\nContent-Disposition:"
enum { MAX_HEAD = 64 << 10 };

struct multipart {
    part_reader reader;
    enum { IN_PREAMBLE, IN_HEAD, IN_BODY, IN_EPILOGUE } state;
    /* CR LF, two dashes and the boundary. Its only CR is its first byte, so a match that fails
     * cannot hide the start of another. */
    char *delimiter;
    size_t length;
    size_t matched; /* its first bytes, with which the data so far ends */
    size_t head_bytes;
    char head[]; /* from a delimiter up to the empty line */
};

multipart *multipart_new(const char *content_type, part_reader reader, qd_error *error) {
    char *boundary = allocated(header_parameter(content_type, "boundary"), error);
    if (boundary && !*boundary)
        qd_fail(error, QD_MALFORMED_FILE,
                "the Content-Type is multipart/form-data, but has no boundary");
    multipart *self =
        boundary && *boundary ? allocated(malloc(sizeof *self + MAX_HEAD + 1), error) : NULL;
    if (self) /* the body may begin with the dashes */
        *self = (multipart){reader, IN_PREAMBLE, format_text("\r\n--%s", boundary), .matched = 2};
    free(boundary);
    if (self && allocated(self->delimiter, error)) {
        self->length = strlen(self->delimiter);
        return self;
    }
    free(self);
    return NULL;
}

static bool fail_malformed(qd_error *error) {
    return qd_fail(error, QD_MALFORMED_FILE, "the multipart body is malformed or cut short");
}

/* .NET writes a name that is not ASCII in a form of mail's, and as filename*=utf-8''NAME too. */
static char *filename_in(const char *disposition, qd_error *error) {
    char *extended = allocated(header_parameter(disposition, "filename*"), error);
    if (!extended)
        return NULL;
    const char *language = strchr(extended, '\''),
               *quote = language ? strchr(language + 1, '\'') : NULL;
    char *name = quote ? url_unescape(quote + 1, strlen(quote + 1), error)
                       : allocated(header_parameter(disposition, "filename"), error);
    free(extended);
    return name;
}

static bool begin_part(multipart *self, qd_error *error) {
    if (self->head[strspn(self->head, " \t")] != '\r')
        return fail_malformed(error);
    const char *found = strcasestr(self->head, DISPOSITION);
    const char *disposition = found ? found + strlen(DISPOSITION) : "";
    char *name = allocated(header_parameter(disposition, "name"), error);
    char *filename = name ? filename_in(disposition, error) : NULL;
    self->state = IN_BODY;
    bool ok = filename && self->reader.begin(self->reader.context, name, filename, error);
    free(name);
    free(filename);
    return ok;
}

static bool add_to_head(multipart *self, char byte, qd_error *error) {
    if (self->head_bytes == MAX_HEAD)
        return fail_malformed(error);
    self->head[self->head_bytes++] = byte;
    self->head[self->head_bytes] = '\0';
    if (is(self->head, "--"))
        self->state = IN_EPILOGUE;
    bool is_whole = self->state == IN_HEAD && self->head_bytes >= 4 &&
                    is(self->head + self->head_bytes - 4, "\r\n\r\n");
    return !is_whole || begin_part(self, error);
}

static bool pass_on(const multipart *self, const char *data, size_t bytes, qd_error *error) {
    return self->state != IN_BODY || !bytes ||
           self->reader.take(self->reader.context, data, bytes, error);
}

/* Where the delimiter begins, though the end of the data may cut it short; or else that end. */
static const char *find_delimiter(const multipart *self, const char *data, const char *end) {
    size_t bytes = (size_t)(end - data), tail = MIN(bytes, self->length);
    const char *found = memmem(data, bytes, self->delimiter, self->length);
    if (found)
        return found;
    found = memrchr(end - tail, '\r', tail);
    return found && !memcmp(found, self->delimiter, (size_t)(end - found)) ? found : end;
}

/* Moves `at` past the next delimiter, or as far toward it as it can tell. */
static bool scan(multipart *self, const char **at, const char *end, qd_error *error) {
    if (!self->matched) {
        const char *data = *at;
        *at = find_delimiter(self, data, end);
        if (!pass_on(self, data, (size_t)(*at - data), error))
            return false;
    }
    size_t held = self->matched, step = MIN((size_t)(end - *at), self->length - held);
    if (memcmp(*at, self->delimiter + held, step) != 0) {
        self->matched = 0;
        return pass_on(self, self->delimiter, held, error);
    }
    *at += step;
    self->matched += step;
    if (self->matched == self->length) {
        self->matched = self->head_bytes = 0;
        self->state = IN_HEAD;
    }
    return true;
}

bool multipart_feed(multipart *self, const char *data, size_t bytes, qd_error *error) {
    bool ok = true;
    for (const char *end = data + bytes; ok && data < end && self->state != IN_EPILOGUE;)
        ok = self->state == IN_HEAD ? add_to_head(self, *data++, error)
                                    : scan(self, &data, end, error);
    return ok;
}

bool multipart_finish(const multipart *self, qd_error *error) {
    return self->state == IN_EPILOGUE || fail_malformed(error);
}

void multipart_free(multipart *self) {
    if (self)
        free(self->delimiter);
    free(self);
}
