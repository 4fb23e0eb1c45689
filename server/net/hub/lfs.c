/* Git LFS as the Hub speaks it. The Hub says which files belong in LFS storage, and gives signed
 * URLs for each: one, or one for each part. Those get no token. */
#include "base/config.h"
#include "base/services.h"
#include "net/digest.h"
#include "net/hub/hub.h"

enum { SAMPLE_BYTES = 512, FILES_AT_ONCE = 256, SHA256_BYTES = 32 };

static bool malformed(const hub *self, qd_error *error) {
    return qd_fail(error, self->client.failure, "the Hub's instructions for LFS are malformed");
}

/* A mirror passes on the Hub's own URLs. */
static char *by_endpoint(const char *href) {
    return strncmp(href, DEFAULT_HUB "/", strlen(DEFAULT_HUB "/"))
               ? strdup(href)
               : format_text("%s%s", config.hf_endpoint, href + strlen(DEFAULT_HUB));
}

static bool put(hub *self, const char *href, const excerpt *bytes, qd_error *error) {
    char *url = allocated(by_endpoint(href), error);
    bool ok = url && client_send(&self->client, &(exchange){"PUT", url, .body = bytes}, error);
    free(url);
    return ok;
}

/* A part's key is its number, with any count of zeros before it. */
static const char *url_of_part(json_t *header, uint64_t number) {
    const char *key;
    json_t *url;
    json_object_foreach (header, key, url)
        if (!key[strspn(key, "0123456789")] && strtoull(key, NULL, 10) == number)
            return json_string_value(url);
    return NULL;
}

static bool put_part(hub *self, json_t *header, const excerpt *bytes, json_t *parts,
                     qd_error *error) {
    json_int_t number = (json_int_t)json_array_size(parts) + 1;
    const char *url = url_of_part(header, (uint64_t)number);
    if (!url)
        return malformed(self, error);
    if (!put(self, url, bytes, error))
        return false;
    const char *tag = client_header(&self->client, "ETag");
    if (!tag)
        return qd_fail(error, self->client.failure, "LFS storage gave part %lld no ETag", number);
    return !json_array_append_new(
               parts, json_pack("{sI so}", "partNumber", number, "etag", text_json(tag))) ||
           qd_fail_memory(error);
}

static bool put_parts(hub *self, const hub_file *file, const char *href, json_t *header,
                      qd_error *error) {
    const json_t *size = json_object_get(header, "chunk_size");
    json_int_t step = json_is_string(size) ? strtoll(json_string_value(size), NULL, 10)
                                           : json_integer_value(size);
    if (step <= 0)
        return malformed(self, error);
    json_t *parts = allocated(json_array(), error);
    bool ok = parts != NULL;
    for (uint64_t at = 0; ok && at < file->bytes.bytes; at += (uint64_t)step) {
        excerpt part = excerpt_part(&file->bytes, at, (uint64_t)step);
        ok = put_part(self, header, &part, parts, error);
    }
    ok = ok && hub_post(self, by_endpoint(href), HUB_LFS_JSON,
                        json_pack("{ss sO}", "oid", file->oid, "parts", parts), error);
    json_decref(parts);
    return ok;
}

static json_t *object_of(const hub_file *file) {
    return json_pack("{ss sI}", "oid", file->oid, "size", (json_int_t)file->bytes.bytes);
}

/* An object that the Hub has already comes with no actions. */
static bool follow(hub *self, const hub_file *file, json_t *object, qd_error *error) {
    const char *refusal, *upload, *verify = NULL;
    json_t *header = NULL;
    if (!json_unpack(object, "{s{ss}}", "error", "message", &refusal))
        return qd_fail(error, self->client.failure, "the Hub refuses it (%.200s)",
                       hub_quote(self, refusal));
    if (!is(json_string_value(json_object_get(object, "oid")), file->oid))
        return malformed(self, error);
    json_t *actions = json_object_get(object, "actions");
    if (!json_object_size(actions)) {
        self->client.progress->done_bytes += file->bytes.bytes;
        return true;
    }
    if (json_unpack(actions, "{s{ss s?o} s?{ss}}", "upload", "href", &upload, "header", &header,
                    "verify", "href", &verify))
        return malformed(self, error);
    return (json_object_get(header, "chunk_size") ? put_parts(self, file, upload, header, error)
                                                  : put(self, upload, &file->bytes, error)) &&
           (!verify || hub_post(self, by_endpoint(verify), HUB_JSON, object_of(file), error));
}

/* Each file has a batch of its own, so that its URLs do not expire while others are sent. */
static bool upload(hub *self, hub_file *file, qd_error *error) {
    unsigned char digest[SHA256_BYTES];
    if (!digest_of(&self->client, &file->bytes, GNUTLS_DIG_SHA256, digest, error))
        return false;
    gnutls_hex_encode(&(gnutls_datum_t){digest, sizeof digest}, file->oid,
                      &(size_t){sizeof file->oid});
    char *branch = url_unescape(self->branch, strlen(self->branch), error);
    bool ok =
        branch && hub_post(self,
                           format_text("%s/%s.git/info/lfs/objects/batch", config.hf_endpoint,
                                       self->repository),
                           HUB_LFS_JSON,
                           json_pack("{ss s[ss] s[o] ss s{so}}", "operation", "upload", "transfers",
                                     "basic", "multipart", "objects", object_of(file), "hash_algo",
                                     "sha256", "ref", "name", text_json(branch)),
                           error);
    json_t *reply = ok ? hub_reply(self, error) : NULL;
    ok = reply && follow(self, file, json_array_get(json_object_get(reply, "objects"), 0), error);
    json_decref(reply);
    free(branch);
    return ok;
}

static bool describe(const hub_file *file, json_t *list, qd_error *error) {
    char start[SAMPLE_BYTES];
    size_t bytes = MIN(sizeof start, file->bytes.bytes);
    char *sample = qd_source_read(&file->bytes.source, file->bytes.offset, start, bytes, error)
                       ? base64_of(start, bytes, error)
                       : NULL;
    bool ok = sample && (!json_array_append_new(
                             list, json_pack("{so ss sI}", "path", text_json(file->path), "sample",
                                             sample, "size", (json_int_t)file->bytes.bytes)) ||
                         qd_fail_memory(error));
    free(sample);
    return ok;
}

/* Returns the Hub's reply, which has a mode for each file; or NULL. */
static json_t *ask_modes(hub *self, const hub_file *files, size_t count, qd_error *error) {
    json_t *list = allocated(json_array(), error);
    bool ok = list != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = describe(&files[i], list, error);
    ok = ok && hub_post(self, hub_route(self, "preupload"), HUB_JSON,
                        json_pack("{sO}", "files", list), error);
    json_decref(list);
    return ok ? hub_reply(self, error) : NULL;
}

static bool upload_if_wanted(hub *self, hub_file *file, const json_t *modes, qd_error *error) {
    json_t *entry;
    size_t i;
    json_array_foreach (json_object_get(modes, "files"), i, entry) {
        const char *mode = json_string_value(json_object_get(entry, "uploadMode"));
        if (!is(json_string_value(json_object_get(entry, "path")), file->path))
            continue;
        if (json_is_true(json_object_get(entry, "shouldIgnore")))
            return qd_fail(error, self->client.failure,
                           "the repository's .gitignore would leave it out; remove that rule");
        if (is(mode, "regular") || !file->bytes.bytes) {
            self->client.progress->done_bytes += file->bytes.bytes;
            return true;
        }
        if (is(mode, "lfs"))
            return upload(self, file, error);
    }
    return qd_fail(error, self->client.failure,
                   "the Hub does not take it through Git or LFS; upload it with `hf upload`");
}

bool hub_upload(hub *self, hub_file *files, size_t count, qd_error *error) {
    bool ok = true;
    for (size_t first = 0; ok && first < count; first += FILES_AT_ONCE) {
        size_t end = MIN(count, first + FILES_AT_ONCE);
        json_t *modes = ask_modes(self, files + first, end - first, error);
        ok = modes != NULL;
        for (size_t i = first; ok && i < end; i++)
            ok = upload_if_wanted(self, &files[i], modes, error) ||
                 qd_fail(error, error->code, "file '%.100s': %s", files[i].path, error->detail);
        json_decref(modes);
    }
    return ok;
}
