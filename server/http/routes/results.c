/* /jobs/{id}/result and /jobs/{id}/files/{name}: stored bytes, whole or by range. */
#include "blobs/results.h"

#include "http/exchange/blob_reply.h"
#include "http/exchange/headers.h"
#include "http/routes/routes.h"

#define TAR_ENDING ".tar"
enum { TAR_BLOCK = 512 };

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

/* A result of several files is a tar in which each has one block of header, and a folder's files
 * lie together. So a run of its bytes is a tar of that folder, less the empty blocks at the end,
 * which readers do not need. */
static bool find_folder(const json_t *files, const char *name, place *found) {
    size_t length = strlen(name) - MIN(strlen(name), strlen(TAR_ENDING));
    if (!is(name + length, TAR_ENDING))
        return false;
    *found = (place){.filename = name};
    for (size_t i = 0; i < json_array_size(files); i++) {
        place file = place_of(json_array_get(files, i));
        if (strncmp(file.filename, name, length) != 0 || file.filename[length] != '/')
            continue;
        uint64_t blocks = 1 + (file.bytes + TAR_BLOCK - 1) / TAR_BLOCK;
        if (!found->bytes)
            found->offset = file.offset - TAR_BLOCK;
        if (file.offset - TAR_BLOCK != found->offset + found->bytes)
            return false;
        found->bytes += blocks * TAR_BLOCK;
    }
    return found->bytes > 0;
}

/* The result itself for a NULL name, or else its file of that name, or FOLDER.tar for a folder. */
static bool find_place(const json_t *result, const char *name, place *found, qd_error *error) {
    *found = place_of(result);
    const json_t *files = json_object_get(result, "files");
    for (size_t i = 0; name && !is(found->filename, name); i++) {
        if (i == json_array_size(files))
            return find_folder(files, name, found) ||
                   qd_fail(error, NOT_FOUND, "the result has no file '%s'", name);
        *found = place_of(json_array_get(files, i));
    }
    return true;
}

static step reply_place(request *self, const char *name) {
    stored_job stored;
    place found;
    qd_error error;
    const char *id = self->parameters[0];
    if (stored_job_load(&stored, id, self->owner, &error) &&
        stored_job_has_result(&stored, id, &error) &&
        find_place(stored.result, name, &found, &error))
        reply_stored(self, result_blob_name(id, stored.result).text, found);
    else
        reply_error(self, &error);
    stored_job_free(&stored);
    return REPLIED;
}

step get_result(request *self) { return reply_place(self, NULL); }
step get_result_file(request *self) { return reply_place(self, self->parameters[1]); }
