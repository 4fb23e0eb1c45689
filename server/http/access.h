/* Who may make a request. */
#ifndef HTTP_ACCESS_H
#define HTTP_ACCESS_H

#include "http/exchange/request.h"

/* Sets the request's owner, or refuses it. Its route may be NULL. */
bool access_check(request *self, qd_error *error);

#endif
