/* /jobs/{id}/result and /jobs/{id}/files/{name}: stored bytes, whole or by range. */
#include "blobs/results.h"

#include "http/exchange/blob_reply.h"
#include "http/exchange/headers.h"
#include "http/routes/routes.h"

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
static step reply_stored(request *self, const char *name, place where) {
    uint64_t size = where.bytes, first = 0, end = size;
    char etag[ID_LENGTH + 32];
    snprintf(etag, sizeof etag, "\"%.*s-%" PRIx64 "\"", ID_LENGTH, self->parameters[0],
             where.offset);
    const char *known = request_header(self, MHD_HTTP_HEADER_IF_NONE_MATCH),
               *condition = request_header(self, MHD_HTTP_HEADER_IF_RANGE);
    bool unchanged = known && (strstr(known, etag) || is(known, "*"));
    bool partial = !unchanged && (!condition || is(condition, etag)) &&
                   header_range(request_header(self, MHD_HTTP_HEADER_RANGE), size, &first, &end);
    if (partial && first >= end) {
        reply_error(
            self, &(qd_error){RANGE_NOT_SATISFIABLE, "the range begins past the end of the file"});
        reply_header(self, MHD_HTTP_HEADER_CONTENT_RANGE, "bytes */%" PRIu64, size);
        return REPLIED;
    }
    qd_error error;
    blob_reader *blob = blob_open(name, where.offset + first, &error);
    if (!blob)
        return reply_error(self, &error);
    reply_blob(self,
               unchanged ? MHD_HTTP_NOT_MODIFIED
               : partial ? MHD_HTTP_PARTIAL_CONTENT
                         : MHD_HTTP_OK,
               blob, where.offset + first, end - first);
    if (partial)
        reply_header(self, MHD_HTTP_HEADER_CONTENT_RANGE, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64,
                     first, end - 1, size);
    reply_header(self, MHD_HTTP_HEADER_ETAG, "%s", etag);
    reply_header(self, MHD_HTTP_HEADER_ACCEPT_RANGES, "bytes");
    const char *slash = strrchr(where.filename, '/');
    reply_filename(self, slash ? slash + 1 : where.filename);
    return REPLIED;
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
    const char *id = self->parameters[0];
    const json_t *found = stored_job_load(&stored, id, self->owner, &error) &&
                                  stored_job_has_result(&stored, id, &error)
                              ? find_place(stored.result, name, &error)
                              : NULL;
    if (found)
        reply_stored(self, result_blob_name(id, stored.result).text, place_of(found));
    else
        reply_error(self, &error);
    stored_job_free(&stored);
    return REPLIED;
}

step get_result(request *self) { return reply_place(self, NULL); }
step get_result_file(request *self) { return reply_place(self, self->parameters[1]); }
