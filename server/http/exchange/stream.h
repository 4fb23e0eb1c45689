/* A reply of unknown length, printed a piece at a time as the client takes it. */
#ifndef HTTP_STREAM_H
#define HTTP_STREAM_H

#include "http/exchange/request.h"

typedef enum flow { FLOW_MORE, FLOW_PAUSED, FLOW_END, FLOW_BROKEN } flow;

/* `print` runs on an HTTP thread. It returns FLOW_PAUSED, having printed nothing, when it has
 * suspended the request. `release` is called on the context in every case. */
step reply_stream(request *self, const char *type, flow (*print)(void *context, FILE *out),
                  void (*release)(void *context), void *context);

#endif
