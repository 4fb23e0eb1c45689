/* The request headers that libmicrohttpd does not read for us, or not well enough. */
#ifndef HTTP_HEADERS_H
#define HTTP_HEADERS_H

#include "base/common.h"

enum { MIN_BOUNDARY = 2, MAX_BOUNDARY = 32 << 10 };

/* Reads a Range, which may be NULL. False for one to ignore, as RFC 9110 allows for anything but
 * one well-formed range. `first` may lie past `end`. */
bool header_range(const char *header, uint64_t size, uint64_t *first, uint64_t *end);
/* libmicrohttpd takes all that follows "boundary=" for the boundary, and knows that word only in
 * lower case. So a form's Content-Type is mended where it lies. */
bool header_mend_boundary(char *content_type, qd_error *error);

#endif
