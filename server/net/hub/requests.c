#include "base/config.h"
#include "base/services.h"
#include "net/hub/hub.h"

#define LFS_TYPE "application/vnd.git-lfs+json"

char *hub_route(const hub *self, const char *route) {
    return format_text("%s/api/models/%s/%s/%s", config.hf_endpoint, self->repository, route,
                       self->branch);
}

const char *hub_quote(const hub *self, const char *said) {
    return strstr(said, self->authorization + strlen(BEARER)) ? "its reason quotes the token"
                                                              : said;
}

/* The Hub's own words tell of such things as a full quota or an invalid model card. */
static bool explain(const hub *self, qd_error *error) {
    long status = self->client.status;
    if (!status || qd_error_is(error, QD_CANCELLED))
        return false;
    if (status == 401)
        return qd_fail(error, error->code,
                       "the Hub does not accept the token for writing (HTTP 401); it may have "
                       "expired or been revoked");
    if (status / 100 == 3)
        return qd_fail(error, error->code,
                       "the Hub redirects %s (HTTP %ld); give the repository's present name, in "
                       "its exact case",
                       self->repository, status);
    const char *said = client_header(&self->client, "X-Error-Message");
    if (said)
        qd_fail(error, error->code, "%s (%.200s)", error->detail, hub_quote(self, said));
    return false;
}

bool hub_send(hub *self, char *url, hub_body type, const excerpt *body, qd_error *error) {
    static const char *const headers[][3] = {
        [HUB_JSON] = {"Content-Type: application/json"},
        [HUB_LFS_JSON] = {"Content-Type: " LFS_TYPE, "Accept: " LFS_TYPE},
        [HUB_NDJSON] = {"Content-Type: application/x-ndjson"},
        [HUB_FORM] = {"Content-Type: application/x-www-form-urlencoded"},
    };
    exchange x = {body ? "POST" : "GET",
                  url,
                  .body = body,
                  .credentials = {config.hf_endpoint, self->authorization},
                  .headers = body ? headers[type] : NULL,
                  .refuses_redirects = true};
    self->client.status = 0;
    bool ok =
        allocated(url, error) && (client_send(&self->client, &x, error) || explain(self, error));
    free(url);
    return ok;
}

bool hub_post(hub *self, char *url, hub_body type, json_t *body, qd_error *error) {
    char *text = json_to_text(body);
    if (!text) {
        free(url);
        self->client.status = 0;
        return qd_fail_memory(error);
    }
    excerpt bytes = excerpt_of_text(text);
    bool ok = hub_send(self, url, type, &bytes, error);
    free(text);
    return ok;
}

json_t *hub_reply(const hub *self, qd_error *error) {
    json_t *reply = client_json(&self->client);
    if (!reply)
        qd_fail(error, self->client.failure, "the Hub's reply is not JSON; check HF_ENDPOINT");
    return reply;
}
