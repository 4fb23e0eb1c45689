/* A multipart/form-data body: files become the order's uploads, and other fields its options. */
#ifndef HTTP_FORM_H
#define HTTP_FORM_H

#include <microhttpd.h>

#include "jobs/order.h"

typedef struct form form;

/* `length` is the body's, or UNKNOWN_SIZE. */
form *form_new(struct MHD_Connection *connection, order *target, uint64_t length, qd_error *error);
bool form_feed(form *self, const char *data, size_t bytes, qd_error *error);
bool form_finish(form *self, qd_error *error);
/* Takes NULL. */
void form_free(form *self);

#endif
