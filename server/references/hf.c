/* hf://[type/]owner/name[@revision][/path]: a repository on the Hugging Face hub at HF_ENDPOINT. */
#include <ctype.h>

#include "base/config.h"
#include "base/services.h"
#include "references/kind.h"

enum { COMMIT_LENGTH = 40 };

/* Past a step of a repository's name, or NULL. */
static const char *past_step(const char *text) {
    size_t length = strspn(text, NAME_CHARACTERS);
    return length && *text != '.' ? text + length : NULL;
}

/* Past the type of repository, if the text begins with one. No owner can have such a name. */
static const char *past_type(reference *self, const char *text) {
    static const char *const types[] = {HUB_MODELS, HUB_DATASETS, "spaces/"};
    self->repository_type = HUB_MODELS;
    for (size_t i = 0; i < COUNT(types); i++) {
        if (!strncmp(text, types[i], strlen(types[i]))) {
            self->repository_type = types[i];
            return text + strlen(types[i]);
        }
    }
    return text;
}

/* Two kinds of revision may be written with their slashes as they are. */
static const char *past_revision(const char *text) {
    static const char *const kinds[] = {"@refs/pr/", "@refs/convert/"};
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (!strncmp(text, kinds[i], strlen(kinds[i])))
            return strchrnul(text + strlen(kinds[i]), '/');
    return strchrnul(text, '/');
}

bool hf_is_commit(const char *revision) {
    return strspn(revision, "0123456789abcdef") == COMMIT_LENGTH && !revision[COMMIT_LENGTH];
}

static bool parse_hf(reference *self, qd_error *error) {
    const char *owner = past_type(self, self->url + strlen(HF_PREFIX)), *slash = past_step(owner);
    const char *end = slash && *slash == '/' ? past_step(slash + 1) : NULL;
    const char *path = end ? past_revision(end) : NULL;
    if (!end || (end < path && (*end != '@' || end + 1 == path)) || strpbrk(owner, "?#"))
        return qd_fail(error, QD_INVALID_OPTION,
                       "it must be of the form hf://owner/name[@revision][/path], with no query");
    char *revision = end < path ? url_unescape(end + 1, (size_t)(path - end - 1), error)
                                : allocated(strdup("main"), error);
    char *plain = revision ? url_unescape(path + !!*path, strlen(path + !!*path), error) : NULL;
    char *both = plain ? allocated(format_text("%s/%s", revision, plain), error) : NULL;
    char *checked = both ? url_escape_path(both, "", error) : NULL;
    bool ok = checked && reference_split(self, plain, error) &&
              (self->revision = url_escape(revision, error)) &&
              (self->branch =
                   allocated(strdup(hf_is_commit(revision) ? "main" : self->revision), error)) &&
              (self->repository = allocated(strndup(owner, (size_t)(end - owner)), error));
    free(revision);
    free(plain);
    free(both);
    free(checked);
    return ok;
}

/* Takes `url`, which is NULL for lack of memory. */
static bool send_to_hub(reference *self, char *url, exchange x, qd_error *error) {
    x.url = allocated(url, error);
    x.credentials =
        (credentials){config.hf_endpoint,
                      .header = self->authorization ? self->authorization : config.hf_token_header};
    bool ok = url && client_send(&self->client, &x, error);
    free(url);
    long status = ok ? 0 : self->client.status;
    const char *code = status ? client_header(&self->client, "X-Error-Code") : NULL;
    if (code)
        qd_fail(error, error->code, "%s (%.60s)", error->detail, code);
    if (status == 401 || status == 403)
        qd_fail(error, error->code, "%s; the %s is missing, private or gated, and %s",
                error->detail, is(self->repository_type, HUB_DATASETS) ? "data set" : "model",
                hub_token_advice());
    if (status == 400 && x.receiver && x.receiver->end)
        qd_fail(error, error->code,
                "%s, also for a range. The hub may serve a file over 50 GB only through Xet: "
                "fetch it with `hf download`, and give its path",
                error->detail);
    return ok;
}

bool hf_hint_at_dataset(const reference *self, qd_error *error) {
    long status = self->client.status;
    bool is_missing =
        status == 401 ||
        (status == 404 && is(client_header(&self->client, "X-Error-Code"), "RepoNotFound"));
    if (!is_missing || !is(self->repository_type, HUB_MODELS))
        return false;
    return qd_fail(error, error->code,
                   "%s; for the data set on the Hub, write " HF_PREFIX HUB_DATASETS "%.200s",
                   error->detail, self->repository);
}

/* Turns the revision into its commit, so that a push cannot come between two files. If the hub will
 * not say, the request that follows finds out whether anything is wrong. */
static bool pin(reference *self, qd_error *error) {
    if (self->pin != UNPINNED)
        return true;
    self->pin = UNPINNABLE;
    if (!send_to_hub(self,
                     format_text("%s/api/%s%s/revision/%s", config.hf_endpoint,
                                 self->repository_type, self->repository, self->revision),
                     (exchange){.method = "GET"}, error))
        return self->client.status / 100 == 4 && self->client.status != 429 &&
               !qd_error_is(error, QD_CANCELLED);
    json_t *model = client_json(&self->client);
    const char *commit = json_string_value(json_object_get(model, "sha"));
    if (commit && hf_is_commit(commit)) {
        free(self->revision);
        self->revision = allocated(strdup(commit), error);
        self->pin = PINNED;
    }
    json_decref(model);
    return self->revision != NULL;
}

static bool send_hf(reference *self, const char *name, exchange x, qd_error *error) {
    char *path = url_escape_path(self->folder, name, error);
    bool ok =
        path && pin(self, error) &&
        send_to_hub(self,
                    format_text("%s/%s%s/resolve/%s/%s", config.hf_endpoint,
                                is(self->repository_type, HUB_MODELS) ? "" : self->repository_type,
                                self->repository, self->revision, path),
                    x, error);
    free(path);
    return ok;
}

static bool read_page(const reference *self, listing *found, qd_error *error) {
    json_t *page = client_json(&self->client);
    bool ok = json_is_array(page) ||
              qd_fail(error, QD_SOURCE_FAILED, "the hub's listing is not a JSON list");
    size_t skip = strlen(self->folder);
    for (size_t i = 0; ok && i < json_array_size(page); i++) {
        const char *type, *path;
        json_t *entry = json_array_get(page, i);
        json_int_t size = json_integer_value(json_object_get(entry, "size"));
        if (!json_unpack(entry, "{ss ss}", "type", &type, "path", &path) &&
            !strncmp(path, self->folder, skip) && !strchr(path + skip, '/'))
            ok =
                listing_add(found, path + skip, is(type, "file") ? "" : "/", (uint64_t)size, error);
    }
    json_decref(page);
    return ok;
}

/* From a header such as: <URL>; rel="next". Its length is 0 if there is none. */
static const char *next_page(const client *from, size_t *length) {
    const char *links = client_header(from, "Link");
    const char *relation = links ? strstr(links, "rel=\"next\"") : NULL;
    const char *start = relation ? memrchr(links, '<', (size_t)(relation - links)) : NULL;
    *length = start ? strcspn(start + 1, ">") : 0;
    return start ? start + 1 : NULL;
}

static bool list_hf(reference *self, int max_pages, listing *found, qd_error *error) {
    char *path = pin(self, error) ? url_escape_path(self->folder, "", error) : NULL;
    if (!path)
        return false;
    char *url = format_text("%s/api/%s%s/tree/%s/%s", config.hf_endpoint, self->repository_type,
                            self->repository, self->revision, path);
    free(path);
    if (url)
        url[strlen(url) - 1] = '\0'; /* the folder's slash */
    for (int page = 1;; page++) {
        if (!send_to_hub(self, url, (exchange){.method = "GET"}, error) ||
            !read_page(self, found, error))
            return false;
        size_t length;
        const char *next = next_page(&self->client, &length);
        if (!next || page == max_pages)
            return !next || qd_fail(error, QD_TOO_LARGE, "its listing has over %d pages", page);
        url = strndup(next, length);
    }
}

/* The Hub ignores the case of a repository's name. */
static char *hf_folder_url(const reference *self) {
    const char *type = is(self->repository_type, HUB_MODELS) ? "" : self->repository_type;
    char *url =
        format_text(HF_PREFIX "%s%s@%s/%s", type, self->repository, self->branch, self->folder);
    for (char *at = url; at && *at != '@'; at++)
        *at = (char)tolower((unsigned char)*at);
    return url;
}

const reference_kind hf_references = {HF_PREFIX,
                                      parse_hf,
                                      list_hf,
                                      open_remote,
                                      send_hf,
                                      .serves_ranges = true,
                                      .folder_url = hf_folder_url};
