#include "net/reach.h"

#include <netdb.h>
#include <strings.h>

#include "base/config.h"
#include "net/address.h"

bool reach_by_name(const origin *to) {
    char with_port[sizeof to->host + sizeof to->port];
    snprintf(with_port, sizeof with_port, "%s:%s", to->host, to->port);
    for (size_t i = 0; i < config.allowed_hosts.count; i++)
        if (!strcasecmp(config.allowed_hosts.items[i], to->host) ||
            !strcasecmp(config.allowed_hosts.items[i], with_port))
            return true;
    return false;
}

bool reach_address(const origin *to, const struct sockaddr *address, socklen_t size) {
    char digits[128] = "";
    origin reached = *to;
    getnameinfo(address, size, digits, sizeof digits, NULL, 0, NI_NUMERICHOST);
    snprintf(reached.host, sizeof reached.host, address->sa_family == AF_INET6 ? "[%s]" : "%s",
             digits);
    return address_is_public(address) || reach_by_name(to) || reach_by_name(&reached);
}

/* It does not say what a name resolved to, which would map the operator's network. */
bool reach_refuse(const origin *to, qd_error *error) {
    return qd_fail(error, FORBIDDEN_SOURCE,
                   "%.200s:%s is not a public address, and the server was not given it with "
                   "--allow-host",
                   to->host, to->port);
}

bool reach_check(const char *url, qd_error *error) {
    origin to;
    if (!url_origin(url, &to, error))
        return false;
    char bare[sizeof to.host];
    const char *start = to.host + (*to.host == '[');
    snprintf(bare, sizeof bare, "%.*s", (int)strcspn(start, "]"), start);
    struct addrinfo *found;
    if (getaddrinfo(bare, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found))
        return true;
    bool ok = reach_address(&to, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return ok || reach_refuse(&to, error);
}
