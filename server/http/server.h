#ifndef HTTP_SERVER_H
#define HTTP_SERVER_H

#include "base/common.h"

/* Binds --listen, so that a port in use stops the start before any job runs. */
bool http_bind(qd_error *error);
bool http_start(qd_error *error);
/* Call it once the queue has stopped. Replies under way get --drain-time to finish. */
void http_stop(void);

#endif
