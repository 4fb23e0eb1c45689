/* URLs, as libcurl reads them. Every text returned is the caller's to free. */
#ifndef BASE_URL_H
#define BASE_URL_H

#include <curl/curl.h>

#include "base/common.h"

typedef struct origin {
    char scheme[sizeof "https"];
    char host[256]; /* an IPv6 address has its brackets */
    char port[sizeof "65535"];
    bool port_given;
} origin;

/* Fails for anything but an http:// or https:// URL, with an error that does not quote it. */
bool url_origin(const char *url, origin *found, qd_error *error);
bool url_same_origin(const char *a, const char *b);
/* An http(s) URL without its user, password, query and fragment, any of which may be a secret. */
char *url_shown(const char *url);
/* The URL without those parameters that sign it or limit its life, which are new each time that a
 * host redirects to the same object. */
char *url_unsigned(const char *url);

/* All but RFC 3986's unreserved characters become %XX. */
char *url_escape(const char *text, qd_error *error);
/* `folder` and `name` joined and escaped, but for their slashes. Refuses the steps . and .. */
char *url_escape_path(const char *folder, const char *name, qd_error *error);
/* Refuses %00. */
char *url_unescape(const char *text, size_t length, qd_error *error);

#endif
