/* With keys, a browser adds nothing of its own to a request, so its origin does not matter. Without
 * them, a page of another site is known by its Origin, or, if its name has been pointed at this
 * machine, by its Host. */
#include "http/access.h"

#include <arpa/inet.h>
#include <strings.h>

#include "base/config.h"
#include "base/keys.h"
#include "http/routes/routes.h"
#include "jobs/limits/quotas.h"
#include "net/address.h"

#define BEARER "Bearer "

static bool is_local(const char *host) {
    char name[256];
    bool bracketed = *host == '[';
    size_t length = strcspn(host + bracketed, bracketed ? "]" : ": \t");
    if (length >= sizeof name)
        return false;
    *(char *)mempcpy(name, host + bracketed, length) = '\0';
    struct sockaddr_in four = {.sin_family = AF_INET};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6};
    return !strcasecmp(name, config.listen.name) || !strcasecmp(name, "localhost") ||
           (inet_pton(AF_INET, name, &four.sin_addr) == 1 &&
            address_is_loopback((struct sockaddr *)&four)) ||
           (inet_pton(AF_INET6, name, &six.sin6_addr) == 1 &&
            address_is_loopback((struct sockaddr *)&six));
}

static bool check_site(const request *self, qd_error *error) {
    const char *host = request_header(self, MHD_HTTP_HEADER_HOST),
               *site = request_header(self, MHD_HTTP_HEADER_ORIGIN);
    if (host && !config.no_auth && !is_local(host))
        return qd_fail(
            error, FORBIDDEN_ORIGIN,
            "the Host '%.100s' is not this machine's loopback; to be reached by another name, "
            "the server needs --api-keys-file or --no-auth",
            host);
    const char *rest = site ? strstr(site, "://") : NULL;
    return !site || (host && rest && !strcasecmp(rest + strlen("://"), host)) ||
           qd_fail(error, FORBIDDEN_ORIGIN, "a page of the Origin '%.100s' may not use this server",
                   site);
}

static bool check_key(request *self, qd_error *error) {
    const char *given = request_header(self, MHD_HTTP_HEADER_AUTHORIZATION);
    if (!given || strncasecmp(given, BEARER, strlen(BEARER)) != 0)
        return qd_fail(error, UNAUTHORIZED,
                       "this server needs a key: send Authorization: Bearer KEY");
    given += strlen(BEARER);
    const api_key *key = key_find(given + strspn(given, " "));
    if (!key)
        return qd_fail(error, UNAUTHORIZED, "the key is not one of this server's");
    self->owner = key->owner;
    self->key_line = key->line;
    return true;
}

bool access_check(request *self, qd_error *error) {
    bool open = self->route && self->route->open;
    return (open || peer_admit(self->peer, error)) &&
           (keys_required() ? open || check_key(self, error) : check_site(self, error)) &&
           (open || quota_allows_request(self->owner, error));
}
