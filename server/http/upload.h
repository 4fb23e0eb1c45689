/* A request's query, headers and body, on their way into its order. */
#ifndef HTTP_UPLOAD_H
#define HTTP_UPLOAD_H

#include "http/request.h"

typedef struct upload upload;

/* Starts the request's order from its query alone. */
bool upload_read_query(request *self, qd_operation operation, qd_error *error);

/* That, and all that can be checked before the body is read. */
bool upload_begin(request *self, qd_operation operation, qd_error *error);
bool upload_feed(request *self, const char *data, size_t bytes, qd_error *error);
/* May parse a JSON body. */
bool upload_finish(request *self, qd_error *error);
/* Takes NULL. */
void upload_free(upload *self);

/* UNKNOWN_SIZE for a chunked body. */
uint64_t upload_length(const request *self);

#endif
