/* HTTP requests of our own, each under the rule of reach.h, with timeouts and retries. No error
 * quotes more of a URL than its host, nor anything of a reply's body. */
#ifndef NET_CLIENT_H
#define NET_CLIENT_H

#include "base/url.h"

typedef struct progress {
    /* Called several times a second, even while nothing moves. False cancels. */
    bool (*report)(const struct progress *);
    void *context;
    uint64_t done_bytes, total_bytes;
} progress;

/* Keeps connections open between requests. It starts with only its first two members set. */
typedef struct client {
    progress *progress;
    const char *failure; /* the error code for what is the other side's fault */

    /* Of the latest reply. */
    long status; /* 0 if there was none */
    int redirects;
    char *text; /* the body, unless a receiver took it; may be NULL */
    size_t text_bytes;

    CURLM *multi;
    CURL *easy;
} client;

/* Takes the body of a 2xx reply. */
typedef struct receiver {
    /* Once in each attempt, when its headers are in. */
    bool (*begin)(struct receiver *, qd_error *);
    bool (*take)(struct receiver *, const char *data, size_t bytes, qd_error *);
    uint64_t held;         /* bytes so far, from all attempts */
    const char *validator; /* if set, the next attempt asks only for the rest */
    uint64_t end;          /* if not 0, it asks only for the bytes from `held` up to this one */
    bool try_again;        /* set by a `begin` that fails for this attempt only */
} receiver;

/* They go to the scheme, host and port of `endpoint`, and nowhere else. */
typedef struct credentials {
    const char *endpoint;
    const char *header;                /* a whole line, or NULL */
    const char *signing, *id, *secret; /* for CURLOPT_AWS_SIGV4, or NULL */
} credentials;

/* Bytes `offset` to `offset + bytes` of a source. */
typedef struct excerpt {
    qd_source source;
    uint64_t offset, bytes;
} excerpt;

static inline excerpt excerpt_of_text(const char *text) {
    return (excerpt){qd_source_memory(text, strlen(text)), 0, strlen(text)};
}

/* At most `bytes` of it, from byte `at` on. */
static inline excerpt excerpt_part(const excerpt *whole, uint64_t at, uint64_t bytes) {
    return (excerpt){whole->source, whole->offset + at, MIN(bytes, whole->bytes - at)};
}

typedef struct exchange {
    const char *method, *url;
    const char *header;  /* one more line, or NULL */
    const excerpt *body; /* or NULL; a PUT's counts as progress */
    receiver *receiver;  /* or NULL */
    credentials credentials;
    const char *const *headers; /* more lines, up to a NULL; or NULL */
    bool once;                  /* the caller does its own retrying */
    bool slow_reply; /* --min-rate does not hold: the other side sends spaces as it works */
    /* The operator gave the URL, so it may have any address. It is not redirected. */
    bool operators_own;
    bool refuses_redirects;
} exchange;

/* Fails unless the last reply is a 2xx. An unsigned GET or HEAD follows redirects. */
bool client_send(client *self, const exchange *x, qd_error *error);
/* Of the latest reply; NULL if absent. It lasts until the next call of either function. */
const char *client_header(const client *self, const char *name);
/* The latest reply's body, or NULL if it is not JSON. */
json_t *client_json(const client *self);
/* The URL that gave the latest reply, if a redirect led there; else NULL. */
const char *client_redirected_to(const client *self);
/* The latest reply's Content-Length, or `fallback`. */
uint64_t client_length(const client *self, uint64_t fallback);
/* Fails if its progress cancels. */
bool client_goes_on(const client *self, qd_error *error);
/* Waits, unless its progress cancels that. */
bool client_pause(const client *self, moment duration, qd_error *error);
void client_free(client *self);

/* How long a RateLimit header, such as "api";r=0;t=55, asks to wait; or 0. Takes NULL. */
moment rate_limit_delay(const char *header);

#endif
