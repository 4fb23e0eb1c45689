/* Where the server listens, and with what certificate. */
#ifndef HTTP_LISTENER_H
#define HTTP_LISTENER_H

#include "base/common.h"

typedef struct listener {
    int socket;
    char url[128];
    char *certificate, *key; /* PEM; NULL without TLS */
} listener;

/* Whether --listen lets other machines in. */
bool listener_is_exposed(void);
/* Apart from serving, so that a port in use or a bad certificate stops the start before any job
 * runs. */
bool listener_open(listener *self, qd_error *error);
/* Whether a server with these settings answers /healthz. */
bool listener_probe(qd_error *error);

#endif
