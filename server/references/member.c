/* What is known of a remote file: its size, its version, and whether the cache has that. */
#include <unistd.h>

#include "base/config.h"
#include "base/disk.h"
#include "references/kind.h"

/* A smaller file is fetched whole in the time that a few ranges take. */
enum { MIN_RANGED_BYTES = 1 << 20 };

bool member_changed(qd_error *error) {
    return qd_fail(error, QD_SOURCE_FAILED, "it changed while it was being read");
}

bool member_expect(reference *self, uint64_t bytes, qd_error *error) {
    if (bytes > config.max_upload - self->expected_bytes)
        return qd_fail(error, QD_TOO_LARGE,
                       "the reference is larger than the server's --max-upload of %" PRIu64
                       " bytes",
                       config.max_upload);
    self->expected_bytes += bytes;
    return true;
}

/* A weak ETag or a time may stay the same while the bytes change. */
const char *member_version(const reference *self, const member *file) {
    return file->size == UNKNOWN_SIZE ? NULL
           : *file->version == '"'    ? file->version
           : self->pin == PINNED      ? self->revision
                                      : NULL;
}

/* An http(s) URL counts with its password and its query, either of which may choose the content. */
bool member_id(const reference *self, const member *file, char id[ID_LENGTH + 1], qd_error *error) {
    const char *type = self->repository_type;
    char *text = format_text("%s %s %s %s %s %s %zu %s%s%s", self->kind->prefix, config.hf_endpoint,
                             config.s3_endpoint ? config.s3_endpoint : "", type ? type : "",
                             type ? self->repository : "", self->bucket.name,
                             strlen(self->folder) + strlen(file->name), self->folder, file->name,
                             self->url + strcspn(self->url, "?"));
    bool ok = allocated(text, error) && id_of_text(id, text, error);
    free(text);
    return ok;
}

bool member_is_cached(const reference *self, const member *file, cached_file *copy) {
    char id[ID_LENGTH + 1];
    qd_error ignored;
    const char *version = member_version(self, file);
    if (!version || !member_id(self, file, id, &ignored) || !cache_open(id, copy))
        return false;
    if (copy->size == file->size && is(copy->label.version, version) &&
        is(copy->label.location, file->location))
        return true;
    close(copy->fd);
    return false;
}

/* Other formats, such as a zip, are read whole as they are opened. */
bool member_suits_ranges(const reference *self, const member *file) {
    const char *ending = strrchr(file->name, '.');
    return self->in_ranges && self->kind->serves_ranges && file->size >= MIN_RANGED_BYTES &&
           (self->is_text || is(ending, ".safetensors") || is(ending, ".gguf") ||
            is(ending, ".npy"));
}

/* A cache on the way may weaken an ETag in one reply and not in the next. */
static const char *past_weakness(const char *version) {
    return version + (strncmp(version, "W/", 2) ? 0 : 2);
}

static bool find_room(reference *self, member *file, qd_error *error) {
    cached_file copy;
    if (member_suits_ranges(self, file))
        return true;
    self->watch.total_bytes += file->size;
    if (member_is_cached(self, file, &copy)) {
        close(copy.fd);
        return true;
    }
    file->missing = true;
    self->missing_bytes += file->size;
    return disk_has_room(self->missing_bytes, error);
}

/* Text that is read in ranges may have any size. */
bool member_set_size(reference *self, member *file, uint64_t size, qd_error *error) {
    file->size = size;
    return (self->is_text && member_suits_ranges(self, file)) ||
           (member_expect(self, size, error) && find_room(self, file, error));
}

/* A commit fixes the content, whichever host of the hub's delivers it. */
bool member_locate(const reference *self, char location[ID_LENGTH + 1], qd_error *error) {
    const char *url = self->pin == PINNED ? NULL : client_redirected_to(&self->client);
    char *text = allocated(url_unsigned(url ? url : ""), error);
    bool ok = text && id_of_text(location, text, error);
    free(text);
    return ok;
}

bool member_learn(reference *self, member *file, uint64_t size, qd_error *error) {
    if (!member_locate(self, file->location, error))
        return false;
    const char *version = client_header(&self->client, "ETag");
    version = version ? version : client_header(&self->client, "Last-Modified");
    if (version && strlen(version) < sizeof file->version && !strpbrk(version, "\r\n")) {
        if (*file->version && !is(past_weakness(version), past_weakness(file->version)))
            return member_changed(error);
        snprintf(file->version, sizeof file->version, "%s", version);
    }
    if (size == UNKNOWN_SIZE || file->size != UNKNOWN_SIZE)
        return size == UNKNOWN_SIZE || size == file->size || member_changed(error);
    return member_set_size(self, file, size, error);
}

bool member_look_ahead(reference *self, member *file, qd_error *error) {
    /* Some servers refuse a HEAD, or give it a length of 0, and yet serve a GET. */
    if (!self->kind->send(self, file->name, (exchange){.method = "HEAD"}, error))
        return self->client.status >= 400 && self->client.status != 404 &&
               !qd_error_is(error, QD_CANCELLED);
    uint64_t size = client_length(&self->client, 0);
    return member_learn(self, file, size ? size : UNKNOWN_SIZE, error);
}
