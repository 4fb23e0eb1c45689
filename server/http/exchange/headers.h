/* The request headers that libmicrohttpd does not read for us, or not well enough. */
#ifndef HTTP_HEADERS_H
#define HTTP_HEADERS_H

#include "base/common.h"

/* Reads a Range, which may be NULL. False for one to ignore, as RFC 9110 allows for anything but
 * one well-formed range. `first` may lie past `end`. */
bool header_range(const char *header, uint64_t size, uint64_t *first, uint64_t *end);
/* The value of `; name=value` in a header, which ends with its line, to be freed. It is empty if
 * there is none, and NULL for lack of memory. */
char *header_parameter(const char *header, const char *name);

#endif
