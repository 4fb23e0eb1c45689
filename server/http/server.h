#ifndef HTTP_SERVER_H
#define HTTP_SERVER_H

#include "http/listener.h"

bool http_start(const listener *on, qd_error *error);
/* Call it once the queue has stopped. Replies under way get --drain-time to finish. */
void http_stop(void);

#endif
