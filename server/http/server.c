/* The daemon, and the life of a request in it: libmicrohttpd calls one function for the headers,
 * for each piece of the body, for its end, and after each suspension. */
#include "http/server.h"

#include "base/config.h"
#include "base/log.h"
#include "http/access.h"
#include "http/exchange/waiting.h"
#include "http/routes/journal.h"
#include "http/routes/routes.h"
#include "http/uploads/upload.h"

enum {
    MIN_THREADS = 4,              /* one that is writing an upload to a busy disk accepts nothing */
    CONNECTION_BYTES = 256 << 10, /* for the headers, and for each read of the body */
    /* A refused body of up to this size is read and dropped, which keeps the connection open. */
    DRAINED_BYTES = 1 << 20,
};
/* After a refusal in mid-body, for a client that reads only once it has sent. */
#define LINGER (5 * SECOND)

static struct MHD_Daemon *server;

static enum MHD_Result send_reply(request *self) {
    if (self->response && *self->id)
        MHD_add_response_header(self->response, "X-Request-Id", self->id);
    return self->response ? MHD_queue_response(self->connection, self->status, self->response)
                          : MHD_NO;
}

static step run_route(request *self);

static step parse_body(request *self) {
    qd_error error;
    if (!upload_finish(self, &error))
        return reply_error(self, &error);
    self->next = run_route;
    request_resume(self);
    return PENDING;
}

static step run_route(request *self) {
    static const pool_kind pools[] = {
        [AS_CHORE] = CHORES, [AS_COMPUTING] = COMPUTING, [WITH_BLOBS] = BLOBS};
    const route *r = self->route;
    if (upload_is_slow_to_parse(self))
        return request_defer(self, PARSING, parse_body);
    return r->runs == AT_ONCE ? r->handle(self) : request_defer(self, pools[r->runs], r->handle);
}

static enum MHD_Result take_headers(request *self, const char *method, const char *path) {
    qd_error error;
    self->next = run_route;
    journal_begin(self, method, path);
    route_request(self, method, path);
    if (!access_check(self, &error) ||
        (self->route && self->route->begin && !self->route->begin(self, &error)))
        reply_error(self, &error);
    else if (!self->route)
        reply_no_route(self, method, path);
    bool refuses_body =
        request_header(self, MHD_HTTP_HEADER_EXPECT) || upload_length(self) > DRAINED_BYTES;
    return self->status && refuses_body ? send_reply(self) : MHD_YES;
}

/* After an error, the rest is dropped. */
static void take_body(request *self, const char *data, size_t bytes) {
    qd_error error;
    if (self->status || !self->upload || upload_feed(self, data, bytes, &error))
        return;
    if (upload_length(self) > DRAINED_BYTES) {
        reply_error_now(self, &error);
        self->hangs_up = steady_now() + LINGER;
    } else {
        reply_error(self, &error);
    }
    upload_free(self->upload);
    self->upload = NULL;
    order_free(&self->order);
}

static enum MHD_Result serve(void *unused, struct MHD_Connection *connection, const char *path,
                             const char *method, const char *version, const char *data,
                             size_t *bytes, void **state) {
    (void)unused, (void)version;
    request *self = *state;
    if (!self) {
        *state = self = request_new(connection);
        return self ? take_headers(self, method, path) : MHD_NO;
    }
    if (self->hangs_up && (!*bytes || steady_now() > self->hangs_up))
        return MHD_NO;
    if (*bytes) {
        take_body(self, data, *bytes);
        *bytes = 0;
        return MHD_YES;
    }
    return self->status || self->next(self) == REPLIED ? send_reply(self) : MHD_YES;
}

static void complete(void *unused, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode why) {
    (void)unused, (void)connection;
    if (!*state)
        return;
    journal_end(*state, why == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    upload_free(((request *)*state)->upload);
    request_free(*state);
    *state = NULL;
}

bool http_start(const listener *on, qd_error *error) {
    if (!requests_start(error) || !waiting_start(error))
        return false;
    struct MHD_OptionItem tls[] = {
        {on->certificate ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, on->certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, on->key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL}};
    /* Not epoll: with it, libmicrohttpd 0.9.75 misses a hang-up that arrives together with data,
     * and the abandoned upload stays until it times out. */
    server = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME |
            (on->certificate ? MHD_USE_TLS : 0),
        0, NULL, NULL, serve, NULL, MHD_OPTION_LISTEN_SOCKET, on->socket, MHD_OPTION_ARRAY, tls,
        MHD_OPTION_THREAD_POOL_SIZE, (unsigned)MAX(MIN_THREADS, config.threads / 2),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES, MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)MIN(config.max_connections + SPARE_CONNECTIONS, INT32_MAX),
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)MIN(config.idle_timeout / SECOND + 1, INT32_MAX),
        MHD_OPTION_NOTIFY_CONNECTION, connections_notify, NULL, MHD_OPTION_NOTIFY_COMPLETED,
        complete, NULL, MHD_OPTION_END);
    if (!server)
        return qd_fail(error, QD_IO_ERROR, "cannot start the HTTP server");
    log_event("listening",
              json_pack("{ss ss sI sI so}", "url", on->url, "isa", config.isa, "workers",
                        (json_int_t)config.workers, "threads", (json_int_t)config.threads,
                        "data_dir", text_json(config.data_dir)));
    return true;
}

void http_stop(void) {
    requests_close();
    waiting_stop();
    requests_drain(steady_now() + MAX(config.drain_time, SECOND));
    if (server)
        MHD_stop_daemon(server);
    requests_stop();
}
