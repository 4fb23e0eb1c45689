#include "http/exchange/request.h"

#include <poll.h>
#include <stdarg.h>

#include "base/config.h"
#include "base/log.h"
#include "base/problem.h"
#include "blobs/bucket.h"

/* Enough that a few long syncs leave the rest answering. */
enum { CHORE_THREADS = 8, TRANSFER_THREADS = 16, PLANNING_THREADS = 3 };
enum { MAX_KEY = 255 };

static pool *pools[POOL_KINDS];
static _Atomic size_t open_count, suspended_count;
static _Atomic bool closed;

const char *request_header(const request *self, const char *name) {
    return MHD_lookup_connection_value(self->connection, MHD_HEADER_KIND, name);
}

bool request_key(const request *self, const char **key, qd_error *error) {
    *key = request_header(self, "Idempotency-Key");
    return !*key || (**key && strlen(*key) <= MAX_KEY) ||
           qd_fail(error, QD_INVALID_OPTION, "an Idempotency-Key has 1 to %d characters", MAX_KEY);
}

typedef struct arguments {
    const char *const *names, **values;
    size_t count;
    qd_error *error;
    bool ok;
} arguments;

static enum MHD_Result take_argument(void *context, enum MHD_ValueKind kind, const char *name,
                                     const char *value) {
    (void)kind;
    arguments *a = context;
    for (size_t i = 0; i < a->count; i++) {
        if (is(name, a->names[i])) {
            a->values[i] = value && *value ? value : NULL;
            return MHD_YES;
        }
    }
    if (!*name)
        return MHD_YES;
    a->ok =
        qd_fail(a->error, QD_INVALID_OPTION, "there is no option `%.100s` here; there is", name);
    for (size_t i = 0; i < a->count; i++)
        qd_fail(a->error, QD_INVALID_OPTION, "%s `%s`", a->error->detail, a->names[i]);
    return MHD_NO;
}

bool request_arguments(const request *self, const char *const *names, const char **values,
                       size_t count, qd_error *error) {
    arguments a = {names, values, count, error, true};
    memset(values, 0, count * sizeof *values);
    MHD_get_connection_values(self->connection, MHD_GET_ARGUMENT_KIND, take_argument, &a);
    return a.ok;
}

bool parse_argument(const char *name, const char *text, double least, double most, double *value,
                    qd_error *error) {
    if (!text)
        return true;
    char *end;
    *value = strtod(text, &end);
    return (end != text && !*end && *value >= least && *value <= most) ||
           qd_fail(error, QD_INVALID_OPTION, "`%s` takes numbers from %.16g to %.16g, not '%.100s'",
                   name, least, most, text);
}

step reply(request *self, unsigned status, struct MHD_Response *response, const char *type) {
    self->status = status;
    self->response = response;
    if (type)
        reply_header(self, MHD_HTTP_HEADER_CONTENT_TYPE, "%s", type);
    return REPLIED;
}

struct MHD_Response *text_response(char *text) {
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE) : NULL;
    if (!response)
        free(text);
    return response;
}

static char *json_line(json_t *json) {
    char *text = json_to_text(json), *line = text ? format_text("%s\n", text) : NULL;
    free(text);
    return line;
}

step reply_text(request *self, unsigned status, char *text) {
    return reply(self, status, text_response(text), "application/json");
}

step reply_json(request *self, unsigned status, json_t *json) {
    return reply_text(self, status, json_line(json));
}

step reply_nothing(request *self) {
    return reply(self, MHD_HTTP_NO_CONTENT,
                 MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT), NULL);
}

step reply_error(request *self, const qd_error *error) {
    return reply_problem(self, problem_status(error), error);
}

step reply_problem(request *self, unsigned status, const qd_error *error) {
    json_t *problem = problem_json(error);
    json_integer_set(json_object_get(problem, "status"), status);
    reply(self, status, text_response(json_line(problem)), "application/problem+json");
    if (self->status == MHD_HTTP_TOO_MANY_REQUESTS || self->status == MHD_HTTP_SERVICE_UNAVAILABLE)
        reply_header(self, MHD_HTTP_HEADER_RETRY_AFTER, "1");
    if (self->status == MHD_HTTP_UNAUTHORIZED)
        reply_header(self, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (qd_error_is(error, TOO_MANY_CONNECTIONS))
        reply_header(self, MHD_HTTP_HEADER_CONNECTION, "close");
    if (self->status == MHD_HTTP_INTERNAL_SERVER_ERROR)
        log_event("error",
                  json_pack("{ss so}", "request", self->id, "detail", text_json(error->detail)));
    self->code = error->code;
    return REPLIED;
}

void reply_error_now(request *self, const qd_error *error) {
    reply_error(self, error);
    char *body = json_line(problem_json(error));
    char *text =
        body
            ? format_text("HTTP/1.1 %u %s\r\nConnection: close\r\nX-Request-Id: %s\r\n"
                          "Content-Type: application/problem+json\r\nContent-Length: %zu\r\n\r\n%s",
                          self->status, MHD_get_reason_phrase_for(self->status), self->id,
                          strlen(body), body)
            : NULL;
    if (text)
        connection_write(self->connection, text);
    free(text);
    free(body);
}

void reply_header(request *self, const char *name, const char *format, ...) {
    char value[512];
    va_list rest;
    va_start(rest, format);
    vsnprintf(value, sizeof value, format, rest);
    va_end(rest);
    if (self->response)
        MHD_add_response_header(self->response, name, value);
}

bool request_suspend(request *self) {
    if (self->suspended)
        return true;
    suspended_count++; /* before the test, so that requests_drain() cannot miss it */
    if (closed) {
        suspended_count--;
        return false;
    }
    self->suspended = true;
    peer_pause(self->peer);
    MHD_suspend_connection(self->connection);
    return true;
}

void request_resume(request *self) {
    self->suspended = false;
    peer_renew(self->peer);
    MHD_resume_connection(self->connection);
    suspended_count--;
}

bool request_client_left(const request *self) {
    struct pollfd socket = {
        MHD_get_connection_info(self->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        POLLRDHUP, 0};
    return poll(&socket, 1, 0) > 0;
}

static bool still_wanted(const progress *watch) {
    return !closed && !request_client_left(watch->context);
}

progress request_progress(request *self) { return (progress){still_wanted, self, 0, 0}; }

static pool *pool_for(pool_kind where) { return pools[where] ? pools[where] : pools[CHORES]; }

static void run_deferred(void *context) {
    request *self = context;
    if (self->next(self) == REPLIED)
        request_resume(self);
}

step request_defer(request *self, pool_kind where, handler work) {
    if (!request_suspend(self))
        return reply_error(self, &shutting_down);
    self->next = work;
    self->task = (task){run_deferred, self, .owner = self->owner};
    pool_submit(pool_for(where), &self->task);
    return PENDING;
}

static void run_aside(void *context) {
    request *self = context;
    self->aside.run(self->aside.context);
    request_resume(self);
}

/* A server that is closing lets replies finish, and has no others to hold up. */
bool request_aside(request *self, void (*work)(void *), void *context) {
    if (!pools[BLOBS] || !request_suspend(self)) {
        work(context);
        return false;
    }
    self->aside = (task){work, .context = context};
    self->task = (task){run_aside, self, .owner = self->owner};
    pool_submit(pools[BLOBS], &self->task);
    return true;
}

request *request_new(struct MHD_Connection *connection) {
    request *self = peer_of(connection) ? calloc(1, sizeof *self) : NULL;
    if (self) {
        self->connection = connection;
        self->peer = peer_of(connection);
        self->owner = "";
        peer_renew(self->peer);
        open_count++;
    }
    return self;
}

static void dispose(void *context) {
    request *self = context;
    order_free(&self->order);
    job_release(self->job);
    free(self);
    open_count--;
}

void request_free(request *self) {
    peer_renew(self->peer);
    if (self->response)
        MHD_destroy_response(self->response);
    self->task = (task){dispose, .context = self};
    /* Removing a file of gigabytes takes a while. */
    if (order_upload_bytes(&self->order) || (self->job && !self->job->small))
        pool_submit(pool_for(BLOBS), &self->task);
    else
        dispose(self);
}

bool requests_start(qd_error *error) {
    return (pools[CHORES] = pool_start(CHORE_THREADS, error)) &&
           (pools[COMPUTING] = pool_start(config.workers + 1, error)) &&
           (pools[PLANNING] = pool_start(PLANNING_THREADS, error)) &&
           (pools[PARSING] = pool_start(1, error)) &&
           (!config.blob_store || ((pools[STORING] = pool_start(TRANSFER_THREADS, error)) &&
                                   (pools[BLOBS] = pool_start(TRANSFER_THREADS, error))));
}

void requests_close(void) { closed = true; }

void requests_drain(moment deadline) {
    while (suspended_count || (open_count && steady_now() < deadline)) {
        if (steady_now() >= deadline)
            bucket_cut_off();
        pause_for(5 * MILLISECOND);
    }
}

void requests_stop(void) {
    for (pool_kind where = POOL_KINDS; where-- > CHORES;)
        pool_stop(pools[where]);
}
