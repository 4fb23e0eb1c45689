/* Where a URL that a client gave may lead: to public addresses, and to the operator's hosts. */
#ifndef NET_REACH_H
#define NET_REACH_H

#include <sys/socket.h>

#include "base/url.h"

/* Whether the operator has named this host, wherever it may be. */
bool reach_by_name(const origin *to);
/* Whether a connection for `to` may be made to this address. */
bool reach_address(const origin *to, const struct sockaddr *address, socklen_t size);
/* Refuses what is plain from the URL alone. A name is judged only when it is connected to. */
bool reach_check(const char *url, qd_error *error);
bool reach_refuse(const origin *to, qd_error *error);

#endif
