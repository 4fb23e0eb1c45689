/* A request's query, headers and body, on their way into its order. */
#ifndef HTTP_UPLOAD_H
#define HTTP_UPLOAD_H

#include "http/exchange/request.h"

typedef struct upload upload;

enum { QUICK_BYTES = 64 << 10 }; /* a body that is sooner parsed than handed to another thread */

/* Starts the request's order from its query alone. */
bool upload_read_query(request *self, qd_operation operation, qd_error *error);

/* That, and all that can be checked before the body is read. */
bool upload_begin(request *self, qd_operation operation, qd_error *error);
bool upload_feed(request *self, const char *data, size_t bytes, qd_error *error);
/* Whether the body is yet to be finished, may be JSON, and is over QUICK_BYTES. */
bool upload_is_slow_to_parse(const request *self);
/* May parse a JSON body. A second call does nothing. */
bool upload_finish(request *self, qd_error *error);
/* Takes NULL. */
void upload_free(upload *self);

uint64_t upload_received(const request *self);
/* UNKNOWN_SIZE for a chunked body. */
uint64_t upload_length(const request *self);

#endif
