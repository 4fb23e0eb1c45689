/* Open connections: how many there may be, and how slow. */
#ifndef HTTP_CONNECTIONS_H
#define HTTP_CONNECTIONS_H

#include <microhttpd.h>

#include "base/common.h"

/* So many more than --max-connections are accepted, to be told so, or for a health check. */
enum { SPARE_CONNECTIONS = 256 };

typedef struct peer peer;

/* For MHD_OPTION_NOTIFY_CONNECTION. */
void connections_notify(void *unused, struct MHD_Connection *connection, void **context,
                        enum MHD_ConnectionNotificationCode what);
/* Drops the clients that are too slow. Call it several times a second. */
void connections_judge(void);
size_t connections_count(void);

/* NULL if there was no memory for it. */
peer *peer_of(struct MHD_Connection *connection);
/* Fails for one that is past --max-connections. */
bool peer_admit(peer *self, qd_error *error);
/* Its time starts anew: a request has begun or ended, or the server has stopped keeping it waiting.
 */
void peer_renew(peer *self);
/* Its time stands still until then. */
void peer_pause(peer *self);

/* Writes past libmicrohttpd, as much as the socket takes at once. */
void connection_write(struct MHD_Connection *connection, const char *text);

#endif
