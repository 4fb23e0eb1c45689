/* Cutting a multipart body into its parts as it arrives. libmicrohttpd's own parser loses a name
 * that has no quotes. */
#ifndef HTTP_MULTIPART_H
#define HTTP_MULTIPART_H

#include "base/common.h"

typedef struct multipart multipart;

typedef struct part_reader {
    /* A name that the part lacks is empty. */
    bool (*begin)(void *context, const char *name, const char *filename, qd_error *);
    bool (*take)(void *context, const char *data, size_t bytes, qd_error *);
    void *context;
} part_reader;

multipart *multipart_new(const char *content_type, part_reader reader, qd_error *error);
bool multipart_feed(multipart *self, const char *data, size_t bytes, qd_error *error);
/* Fails unless the closing boundary has come. */
bool multipart_finish(const multipart *self, qd_error *error);
/* Takes NULL. */
void multipart_free(multipart *self);

#endif
