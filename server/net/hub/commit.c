/* A commit is lines of JSON: a header, and a line for each file. The header names the parent, so a
 * request that is sent twice commits once; and a random id, by which a commit whose reply was lost
 * is found again. */
#include <fnmatch.h>

#include "net/digest.h"
#include "net/hub/hub.h"

#define TITLE_START "Upload "
#define TITLE_END " with quantd"

enum {
    MAX_ATTEMPTS = 8,
    /* The Hub asks for LFS from 10 MB on. This bounds the memory if it should not. */
    MAX_INLINE_BYTES = 64 << 20,
};
#define PAUSE (50 * MILLISECOND)

bool hub_is_foreign(hub *self, const char *path, bool *is_foreign, qd_error *error) {
    char *escaped = url_escape(path, error);
    char *form = escaped ? allocated(format_text("paths=%s&expand=true", escaped), error) : NULL;
    excerpt body = excerpt_of_text(form ? form : "");
    json_t *found = form && hub_send(self, hub_route(self, "paths-info"), HUB_FORM, &body, error)
                        ? hub_reply(self, error)
                        : NULL;
    const char *title = "";
    json_unpack(found, "[{s{ss}}]", "lastCommit", "title", &title);
    *is_foreign = !json_is_array(found) ||
                  (json_array_size(found) && fnmatch(TITLE_START "*" TITLE_END, title, 0));
    json_decref(found);
    free(form);
    free(escaped);
    return found != NULL;
}

/* Takes `value`. */
static bool print_line(FILE *out, const char *key, json_t *value, qd_error *error) {
    json_t *line = json_pack("{ss so}", "key", key, "value", value);
    bool ok = line && !json_dumpf(line, out, JSON_COMPACT) && fputc('\n', out) != EOF;
    json_decref(line);
    return ok || qd_fail_memory(error);
}

static bool print_file(FILE *out, const hub_file *file, qd_error *error) {
    const excerpt *whole = &file->bytes;
    if (*file->oid)
        return print_line(out, "lfsFile",
                          json_pack("{so ss ss sI}", "path", text_json(file->path), "algo",
                                    "sha256", "oid", file->oid, "size", (json_int_t)whole->bytes),
                          error);
    if ((uint64_t)ftell(out) + whole->bytes > MAX_INLINE_BYTES)
        return qd_fail(error, QD_TOO_LARGE,
                       "the files that the Hub wants outside LFS are over %d MiB; add their "
                       "endings to the repository's .gitattributes",
                       MAX_INLINE_BYTES >> 20);
    char *data = allocated(malloc(whole->bytes + 1), error);
    char *content = data && qd_source_read(&whole->source, whole->offset, data, whole->bytes, error)
                        ? base64_of(data, whole->bytes, error)
                        : NULL;
    free(data);
    bool ok = content && print_line(out, "file",
                                    json_pack("{so ss ss}", "path", text_json(file->path),
                                              "encoding", "base64", "content", content),
                                    error);
    free(content);
    return ok;
}

static json_t *header_of(const hub_file *files, size_t count, const char *id, const char *parent) {
    char *title = count == 1 ? format_text(TITLE_START "%s" TITLE_END, basename(files->path))
                             : format_text(TITLE_START "%zu files" TITLE_END, count);
    json_t *header =
        json_pack("{so so ss}", "summary", title ? text_json(title) : NULL, "description",
                  json_sprintf("quantd " QD_VERSION ", upload %s", id), "parentCommit", parent);
    free(title);
    return header;
}

/* Takes `header`. */
static bool send_commit(hub *self, json_t *header, const hub_file *files, size_t count,
                        qd_error *error) {
    char *text = NULL;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    if (!out) {
        json_decref(header);
        return qd_fail_memory(error);
    }
    bool ok = print_line(out, "header", header, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = print_file(out, &files[i], error);
    ok = (!fclose(out) || qd_fail_memory(error)) && ok;
    excerpt body = excerpt_of_text(ok ? text : "");
    ok = ok && hub_send(self, hub_route(self, "commit"), HUB_NDJSON, &body, error);
    free(text);
    return ok;
}

static bool has_landed(hub *self, const char *id) {
    qd_error ignored;
    return hub_send(self, hub_route(self, "commits"), HUB_JSON, NULL, &ignored) &&
           self->client.text && strstr(self->client.text, id);
}

bool hub_commit(hub *self, const hub_file *files, size_t count, qd_error *error) {
    char id[ID_LENGTH + 1];
    if (!make_id(id, error))
        return false;
    for (int attempt = 1;; attempt++) {
        char *parent = hub_head(self, error);
        if (!parent)
            return false;
        bool ok = send_commit(self, header_of(files, count, id, parent), files, count, error);
        bool was_overtaken = self->client.status == 409 || self->client.status == 412;
        free(parent);
        if (ok || has_landed(self, id))
            return true;
        if (!was_overtaken || attempt == MAX_ATTEMPTS ||
            !client_pause(&self->client, PAUSE << attempt, error))
            return false;
    }
}
