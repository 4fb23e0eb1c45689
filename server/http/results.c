/* /jobs/{id}/result and /jobs/{id}/files/{name}: stored bytes, whole or by range. */
#include "store/results.h"

#include <unistd.h>

#include "http/routes.h"

step reply_blob(request *self, unsigned status, const spool *blob, uint64_t offset,
                uint64_t bytes) {
    qd_source source = spool_source(blob);
    int fd = source.memory ? -1 : dup(source.fd);
    struct MHD_Response *response =
        source.memory ? MHD_create_response_from_buffer(bytes, (char *)source.memory + offset,
                                                        MHD_RESPMEM_PERSISTENT)
        : fd >= 0     ? MHD_create_response_from_fd_at_offset64(bytes, fd, offset)
                      : NULL;
    if (!response && fd >= 0)
        close(fd);
    return reply(self, status, response, "application/octet-stream");
}

/* False for a header to ignore, as RFC 9110 allows for anything but one well-formed range. */
static bool parse_range(const char *header, uint64_t size, uint64_t *first, uint64_t *end) {
    char from[20] = "", to[20] = "", extra;
    if (header && sscanf(header, "bytes=-%19[0-9]%c", to, &extra) == 1) {
        *first = size - MIN(strtoull(to, NULL, 10), size);
        *end = size;
        return true;
    }
    int fields = header ? sscanf(header, "bytes=%19[0-9]-%19[0-9]%c", from, to, &extra) : 0;
    if (fields != 2 && (fields != 1 || !is(header + strlen("bytes=") + strlen(from), "-")))
        return false;
    uint64_t last = *to ? strtoull(to, NULL, 10) : UINT64_MAX;
    *first = strtoull(from, NULL, 10);
    *end = last < size ? last + 1 : size;
    return *first <= last;
}

/* A file's name may have come from a client's folder. */
static void reply_filename(request *self, const char *name) {
    qd_error error;
    char *escaped = url_escape(name, &error);
    if (escaped)
        reply_header(self, "Content-Disposition",
                     is(escaped, name) ? "attachment; filename=\"%s\""
                                       : "attachment; filename*=UTF-8''%s",
                     escaped);
    free(escaped);
}

/* A result never changes, so its place is its ETag. */
static void reply_stored(request *self, const spool *blob, place where) {
    uint64_t offset = where.offset, size = where.bytes, first, end;
    char etag[ID_LENGTH + 32];
    snprintf(etag, sizeof etag, "\"%.*s-%" PRIx64 "\"", ID_LENGTH, self->parameters[0], offset);
    const char *known = request_header(self, MHD_HTTP_HEADER_IF_NONE_MATCH),
               *condition = request_header(self, MHD_HTTP_HEADER_IF_RANGE);
    if (known && (strstr(known, etag) || is(known, "*"))) {
        reply_blob(self, MHD_HTTP_NOT_MODIFIED, blob, offset, size);
    } else if ((condition && !is(condition, etag)) ||
               !parse_range(request_header(self, MHD_HTTP_HEADER_RANGE), size, &first, &end)) {
        reply_blob(self, MHD_HTTP_OK, blob, offset, size);
    } else if (first < end) {
        reply_blob(self, MHD_HTTP_PARTIAL_CONTENT, blob, offset + first, end - first);
        reply_header(self, MHD_HTTP_HEADER_CONTENT_RANGE, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64,
                     first, end - 1, size);
    } else {
        reply_error(
            self, &(qd_error){RANGE_NOT_SATISFIABLE, "the range begins past the end of the file"});
        reply_header(self, MHD_HTTP_HEADER_CONTENT_RANGE, "bytes */%" PRIu64, size);
        return;
    }
    reply_header(self, MHD_HTTP_HEADER_ETAG, "%s", etag);
    reply_header(self, MHD_HTTP_HEADER_ACCEPT_RANGES, "bytes");
    reply_filename(self, where.filename);
}

/* The result itself for a NULL name, or else its file of that name. */
static const json_t *find_place(const json_t *result, const char *name, qd_error *error) {
    if (!name || is(place_of(result).filename, name))
        return result;
    const json_t *files = json_object_get(result, "files");
    for (size_t i = 0; i < json_array_size(files); i++)
        if (is(place_of(json_array_get(files, i)).filename, name))
            return json_array_get(files, i);
    qd_fail(error, NOT_FOUND, "the result has no file '%s'", name);
    return NULL;
}

static step reply_place(request *self, const char *name) {
    stored_job stored;
    qd_error error;
    spool *blob = stored_job_load(&stored, self->parameters[0], self->owner, &error)
                      ? stored_job_open_result(&stored, self->parameters[0], &error)
                      : NULL;
    const json_t *found = blob ? find_place(stored.result, name, &error) : NULL;
    if (found)
        reply_stored(self, blob, place_of(found));
    else
        reply_error(self, &error);
    spool_free(blob);
    stored_job_free(&stored);
    return REPLIED;
}

step get_result(request *self) { return reply_place(self, NULL); }
step get_result_file(request *self) { return reply_place(self, self->parameters[1]); }
