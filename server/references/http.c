/* http:// and https:// references. They have no folder to list, and get none of the operator's
 * credentials. A companion's URL is the given one with another last step, and the same query. */
#include "net/reach.h"
#include "references/kind.h"

/* The folder is the URL as it was written, up to the last slash of its path. */
static bool parse_http(reference *self, qd_error *error) {
    if (!reach_check(self->url, error))
        return false;
    const char *host = strstr(self->url, "//") + 2, *end = host + strcspn(host, "?#");
    const char *slash = memrchr(host, '/', (size_t)(end - host));
    const char *step = slash && slash + 1 < end ? slash + 1 : NULL;
    self->folder = format_text("%.*s/", (int)((slash ? slash : end) - self->url), self->url);
    return allocated(self->folder, error) &&
           (self->name = step ? url_unescape(step, (size_t)(end - step), error)
                              : allocated(strdup("source"), error));
}

static bool send_http(reference *self, const char *name, exchange x, qd_error *error) {
    char *path = NULL, *url = NULL;
    if (!is(name, self->name) && (path = url_escape_path("", name, error)))
        url = allocated(
            format_text("%s%s%s", self->folder, path, self->url + strcspn(self->url, "?#")), error);
    x.url = is(name, self->name) ? self->url : url;
    bool ok = x.url && client_send(&self->client, &x, error);
    free(path);
    free(url);
    return ok;
}

const reference_kind http_references = {"http://", parse_http, NULL, download, .send = send_http};
const reference_kind https_references = {"https://", parse_http, NULL, download, .send = send_http};
