/* One HTTP request, and the ways to answer it.
 *
 * HTTP threads never compute or wait. A handler that must block runs through request_defer(), and
 * one that awaits a job through waiting.h; meanwhile the connection is suspended. */
#ifndef HTTP_REQUEST_H
#define HTTP_REQUEST_H

#include <microhttpd.h>

#include "base/pool.h"
#include "http/exchange/connections.h"
#include "jobs/job.h"

typedef struct request request;

/* After PENDING, the request belongs to another thread and must not be touched. */
typedef enum step { REPLIED, PENDING } step;
typedef step (*handler)(request *);

enum { MAX_PARAMETER = 256 };

struct request {
    struct MHD_Connection *connection;
    peer *peer;
    char id[MAX_REQUEST_ID + 1], method[16], path[128]; /* for the log */
    moment began;
    const char *owner; /* see keys.h */
    int key_line;
    const struct route *route;
    char parameters[2][MAX_PARAMETER]; /* what the route's wildcards matched */
    struct upload *upload;
    order order;
    job *job;

    handler next; /* to call once the body is in, or the wait is over */
    bool suspended;
    task task, aside;
    moment deadline;
    bool client_left;
    TAILQ_ENTRY(request) link; /* among the waiting */

    struct MHD_Response *response; /* NULL with a status, if there was no memory for it */
    unsigned status;
    const char *code; /* of its problem */
    moment hangs_up;  /* once it has been answered in mid-body */
};

/* NULL if absent. */
const char *request_header(const request *self, const char *name);
/* Sets `*key` to the Idempotency-Key, or to NULL. */
bool request_key(const request *self, const char **key, qd_error *error);
/* Fills `values` with the query's arguments of these names, and refuses any other. */
bool request_arguments(const request *self, const char *const *names, const char **values,
                       size_t count, qd_error *error);
/* Leaves `*value` alone for a NULL text. */
bool parse_argument(const char *name, const char *text, double least, double most, double *value,
                    qd_error *error);

/* Each takes its response, text or JSON, which may be NULL for lack of memory. */
struct MHD_Response *text_response(char *text);
step reply(request *self, unsigned status, struct MHD_Response *response, const char *type);
step reply_text(request *self, unsigned status, char *text);
step reply_json(request *self, unsigned status, json_t *json);
step reply_nothing(request *self);
step reply_error(request *self, const qd_error *error);
/* The same with another status than the error's own. */
step reply_problem(request *self, unsigned status, const qd_error *error);
/* The same in mid-body, where libmicrohttpd sends no reply. The connection must then be closed. */
void reply_error_now(request *self, const qd_error *error);
/* Adds to the reply that has been made. */
void reply_header(request *self, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Chores wait for the disk or the database; computing is apart, so that it cannot hold them up.
 * Planning finds what a new job will cost. Large JSON bodies are parsed one at a time, for the
 * memory that each may take. The last two wait for the blob store, briefly or for a large upload,
 * and are chores where that is the data folder.
 */
typedef enum pool_kind {
    CHORES,
    COMPUTING,
    PLANNING,
    PARSING,
    BLOBS,
    STORING,
    POOL_KINDS
} pool_kind;
step request_defer(request *self, pool_kind where, handler work);

/* While a reply's body is being sent: does `work`, which waits for the blob store. True means that
 * it is being done elsewhere, with the request suspended until then. */
bool request_aside(request *self, void (*work)(void *), void *context);

/* False once the server is closing. */
bool request_suspend(request *self);
void request_resume(request *self);
bool request_client_left(const request *self);
/* For transfers that a deferred handler makes: they stop if the client or the server does. */
progress request_progress(request *self);

bool requests_start(qd_error *error);
request *request_new(struct MHD_Connection *connection);
/* Its upload must be gone by then. */
void request_free(request *self);
/* Lets no more connections be suspended. */
void requests_close(void);
/* Waits until none is suspended, and, up to a deadline, until all have had their replies. */
void requests_drain(moment deadline);
void requests_stop(void);

#endif
