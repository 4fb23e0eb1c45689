/* Redirects are followed here and not by libcurl, so that each hop is judged as a request of its
 * own: where it may connect, whether through a proxy, and whether it gets the credentials. */
#include "net/client.h"

#include "base/config.h"
#include "net/reach.h"

enum {
    MAX_REDIRECTS = 10,
    MAX_FUTILE_ATTEMPTS = 4, /* in a row, that bring no new byte */
    MAX_ATTEMPTS = 64,
    MAX_TEXT = 16 << 20, /* a page of a listing is some hundred KiB */
    BUFFER_BYTES = 512 << 10,
    POLL_MILLISECONDS = 50,
    MAX_RATE_LIMIT_SECONDS = 600, /* twice the hub's window */
};
#define SLOWEST_REPLY (3600 * SECOND)

typedef struct hop {
    client *client;
    const exchange *x;
    origin to;
    qd_error *error;
    moment last_moved;
    moment window;  /* since when */
    uint64_t moved; /* so many bytes have */
    uint64_t sent;
    bool headed, begun; /* the headers are in; the receiver has seen them */
    bool failed;        /* in a callback, with `error` */
    bool refused_address, took_address;
    bool passing; /* the failure is one that another attempt may not meet */
} hop;

static void note_moved(hop *h, size_t bytes) {
    h->last_moved = steady_now();
    h->window = h->window ? h->window : h->last_moved;
    h->moved += bytes;
}

/* Judges each --network-timeout as it ends. Silence may be a stall, which is tried again. */
static bool keeps_pace(hop *h) {
    moment time = steady_now(), span = time - h->window;
    if (!h->moved || span <= (h->x->slow_reply ? SLOWEST_REPLY : config.network_timeout) ||
        time - h->last_moved > config.network_timeout / 2)
        return true;
    bool ok = (double)h->moved >= (double)config.min_rate * (double)span / SECOND;
    h->window = time;
    h->moved = 0;
    return ok ||
           qd_fail(h->error, h->client->failure,
                   "%.100s:%s is slower than the server's --min-rate of %" PRIu64 " bytes a second",
                   h->to.host, h->to.port, config.min_rate);
}

static bool succeeded(const client *self) { return self->status / 100 == 2; }

bool client_goes_on(const client *self, qd_error *error) {
    return self->progress->report(self->progress) ||
           qd_fail(error, QD_CANCELLED, "the transfer was cancelled");
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *at) {
    (void)purpose;
    hop *h = context;
    bool allowed = h->x->operators_own || reach_address(&h->to, &at->addr, at->addrlen);
    *(allowed ? &h->took_address : &h->refused_address) = true;
    return allowed ? socket(at->family, at->socktype | SOCK_CLOEXEC, at->protocol)
                   : CURL_SOCKET_BAD;
}

static bool keep_text(client *self, const char *data, size_t bytes, qd_error *error) {
    if (self->text_bytes + bytes > MAX_TEXT)
        return qd_fail(error, self->failure, "the reply (HTTP %ld) is over %d MiB", self->status,
                       MAX_TEXT >> 20);
    char *text = allocated(realloc(self->text, self->text_bytes + bytes + 1), error);
    if (!text)
        return false;
    *(char *)mempcpy(text + self->text_bytes, data, bytes) = '\0';
    self->text = text;
    self->text_bytes += bytes;
    return true;
}

static bool receive(hop *h, const char *data, size_t bytes) {
    receiver *r = h->x->receiver;
    curl_easy_getinfo(h->client->easy, CURLINFO_RESPONSE_CODE, &h->client->status);
    if (!r || !succeeded(h->client))
        return keep_text(h->client, data, bytes, h->error);
    r->try_again = false;
    h->begun = h->begun || r->begin(r, h->error);
    h->passing = r->try_again;
    return h->begun && r->take(r, data, bytes, h->error);
}

static size_t write_header(const char *line, size_t one, size_t bytes, void *context) {
    (void)one;
    hop *h = context;
    long status = 0;
    curl_easy_getinfo(h->client->easy, CURLINFO_RESPONSE_CODE, &status);
    h->headed |= status >= 200 && (*line == '\r' || *line == '\n');
    return bytes;
}

static size_t write_body(const char *data, size_t one, size_t bytes, void *context) {
    (void)one;
    hop *h = context;
    h->failed = !receive(h, data, bytes);
    note_moved(h, bytes);
    return h->failed ? CURL_WRITEFUNC_ERROR : bytes;
}

static void set_sent(hop *h, uint64_t sent) {
    if (is(h->x->method, "PUT"))
        h->client->progress->done_bytes += sent - h->sent;
    h->sent = sent;
}

static size_t read_body(char *buffer, size_t one, size_t room, void *context) {
    (void)one;
    hop *h = context;
    const excerpt *body = h->x->body;
    size_t bytes = MIN(room, body->bytes - h->sent);
    h->failed = !qd_source_read(&body->source, body->offset + h->sent, buffer, bytes, h->error);
    set_sent(h, h->sent + bytes);
    note_moved(h, bytes);
    return h->failed ? CURL_READFUNC_ABORT : bytes;
}

/* libcurl starts over when a connection that it kept turns out to be closed. */
static int seek_body(void *context, curl_off_t offset, int whence) {
    (void)whence;
    set_sent(context, (uint64_t)offset);
    return CURL_SEEKFUNC_OK;
}

/* Takes `line`, which is NULL for lack of memory. */
static bool add_header(struct curl_slist **headers, char *line) {
    struct curl_slist *longer = line ? curl_slist_append(*headers, line) : NULL;
    *headers = longer ? longer : *headers;
    free(line);
    return longer != NULL;
}

static bool add_range(struct curl_slist **headers, const receiver *r) {
    if (!r->end && !(r->validator && r->held))
        return true;
    char *line = r->end ? format_text("Range: bytes=%" PRIu64 "-%" PRIu64, r->held, r->end - 1)
                        : format_text("Range: bytes=%" PRIu64 "-", r->held);
    return add_header(headers, line) &&
           (!r->validator || add_header(headers, format_text("If-Range: %s", r->validator)));
}

static bool set_headers(const hop *h, const char *url, struct curl_slist **headers) {
    CURL *easy = h->client->easy;
    const receiver *r = h->x->receiver;
    const credentials *c = &h->x->credentials;
    bool trusted = c->endpoint && url_same_origin(c->endpoint, url);
    if (h->x->header && !add_header(headers, strdup(h->x->header)))
        return false;
    for (const char *const *line = h->x->headers; line && *line; line++)
        if (!add_header(headers, strdup(*line)))
            return false;
    if (r && !add_range(headers, r))
        return false;
    if (trusted && c->header && !add_header(headers, strdup(c->header)))
        return false;
    if (trusted && c->signing &&
        (curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, c->signing) ||
         curl_easy_setopt(easy, CURLOPT_USERNAME, c->id) ||
         curl_easy_setopt(easy, CURLOPT_PASSWORD, c->secret)))
        return false;
    return !curl_easy_setopt(easy, CURLOPT_HTTPHEADER, *headers);
}

static bool set_options(hop *h, const char *url) {
    CURL *easy = h->client->easy;
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* cancelling does not wait for a DNS lookup */
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)(config.network_timeout / MILLISECOND));
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, h);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, write_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, h);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, write_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, h);
    curl_easy_setopt(easy, CURLOPT_NOBODY, (long)is(h->x->method, "HEAD"));
    if (h->x->body) {
        curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)h->x->body->bytes);
        curl_easy_setopt(easy, CURLOPT_READFUNCTION, read_body);
        curl_easy_setopt(easy, CURLOPT_READDATA, h);
        curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, seek_body);
        curl_easy_setopt(easy, CURLOPT_SEEKDATA, h);
    }
    /* A proxy hides the address that is reached, so only hosts allowed by name may go by one. It
     * would also read credentials that come over plain HTTP. */
    bool may_use_proxy = h->x->operators_own ? is(h->to.scheme, "https") : reach_by_name(&h->to);
    return (may_use_proxy || !curl_easy_setopt(easy, CURLOPT_PROXY, "")) &&
           (!config.ca_file || !curl_easy_setopt(easy, CURLOPT_CAINFO, config.ca_file)) &&
           !curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https") &&
           !curl_easy_setopt(easy, CURLOPT_USERAGENT, "quantd/" QD_VERSION) &&
           !curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, h->x->method) &&
           !curl_easy_setopt(easy, CURLOPT_URL, url);
}

/* Not curl_easy_perform(), which looks up only once a second. */
static CURLcode drive(hop *h) {
    client *c = h->client;
    CURLcode code = CURLE_OK;
    int running = 1, left;
    if (curl_multi_add_handle(c->multi, c->easy))
        return CURLE_OUT_OF_MEMORY;
    for (h->last_moved = steady_now(); running && !code;) {
        if (!client_goes_on(c, h->error) || !keeps_pace(h) || (h->headed && !receive(h, "", 0))) {
            h->failed = true;
            code = CURLE_ABORTED_BY_CALLBACK;
        } else if (curl_multi_poll(c->multi, NULL, 0, POLL_MILLISECONDS, NULL) ||
                   curl_multi_perform(c->multi, &running)) {
            code = CURLE_OUT_OF_MEMORY;
        } else if (running && steady_now() - h->last_moved > config.network_timeout) {
            code = CURLE_OPERATION_TIMEDOUT;
        }
    }
    code = code ? code : curl_multi_info_read(c->multi, &left)->data.result;
    curl_multi_remove_handle(c->multi, c->easy);
    return code;
}

static bool fail_transport(hop *h, CURLcode code) {
    static const struct {
        CURLcode code;
        const char *cause;
    } passing[] = {
        {CURLE_COULDNT_RESOLVE_HOST, "is not a known host"},
        {CURLE_COULDNT_CONNECT, "takes no connection"},
        {CURLE_SSL_CONNECT_ERROR, "failed the TLS handshake"},
        {CURLE_OPERATION_TIMEDOUT, "stalled for longer than the server's --network-timeout"},
        {CURLE_GOT_NOTHING, "closed the connection with no reply"},
        {CURLE_SEND_ERROR, "closed the connection during the request"},
        {CURLE_PARTIAL_FILE, "cut its reply short"},
        {CURLE_RECV_ERROR, "cut its reply short"},
        {CURLE_HTTP2, "cut its reply short"},
        {CURLE_HTTP2_STREAM, "cut its reply short"},
    };
    if (h->refused_address && !h->took_address)
        return reach_refuse(&h->to, h->error);
    const char *cause = NULL;
    for (size_t i = 0; i < COUNT(passing); i++)
        cause = passing[i].code == code ? passing[i].cause : cause;
    h->passing = cause != NULL;
    return qd_fail(h->error, h->client->failure, "%.100s:%s %s%s", h->to.host, h->to.port,
                   cause ? cause : "cannot be read: ", cause ? "" : curl_easy_strerror(code));
}

/* True if a whole reply came, of any status. */
static bool run_hop(hop *h, const char *url) {
    client *c = h->client;
    struct curl_slist *headers = NULL;
    curl_easy_reset(c->easy);
    free(c->text);
    c->text = NULL;
    c->text_bytes = 0;
    CURLcode code =
        set_options(h, url) && set_headers(h, url, &headers) ? drive(h) : CURLE_OUT_OF_MEMORY;
    curl_slist_free_all(headers);
    bool whole = !h->failed && (code ? fail_transport(h, code) : receive(h, "", 0));
    if (!whole)
        c->status = 0;
    if (!succeeded(c))
        set_sent(h, 0);
    return whole;
}

static const char *redirection(const client *self, const exchange *x) {
    char *location = NULL;
    if (!x->credentials.signing && !x->operators_own && !x->refuses_redirects &&
        (is(x->method, "GET") || is(x->method, "HEAD")))
        curl_easy_getinfo(self->easy, CURLINFO_REDIRECT_URL, &location);
    return location;
}

static bool judge_status(hop *h) {
    long status = h->client->status;
    const char *text = h->client->text; /* S3 has a 400 for what others call 408 */
    bool timed_out = status == 400 && text && strstr(text, "<Code>RequestTimeout</Code>");
    h->passing = timed_out || status == 408 || status == 429 || status == 500 ||
                 (status >= 502 && status <= 504);
    return succeeded(h->client) ||
           qd_fail(h->error, h->client->failure, "%.100s:%s answered HTTP %ld", h->to.host,
                   h->to.port, status);
}

static bool attempt(hop *h, const char *url, int redirects) {
    *h = (hop){h->client, h->x, .error = h->error};
    h->client->status = 0;
    h->client->redirects = redirects;
    if (!url_origin(url, &h->to, h->error))
        return qd_fail(h->error, FORBIDDEN_SOURCE, "it leads to another URL, and %s",
                       h->error->detail);
    if (!run_hop(h, url))
        return false;
    const char *location = redirection(h->client, h->x);
    if (!location)
        return judge_status(h);
    if (redirects == MAX_REDIRECTS)
        return qd_fail(h->error, h->client->failure, "it redirects more than %d times", redirects);
    char *next = allocated(strdup(location), h->error);
    bool ok = next && attempt(h, next, redirects + 1);
    free(next);
    return ok;
}

bool client_pause(const client *self, moment duration, qd_error *error) {
    for (moment end = steady_now() + duration, left; (left = end - steady_now()) > 0;
         pause_for(MIN(left, POLL_MILLISECONDS * MILLISECOND)))
        if (!client_goes_on(self, error))
            return false;
    return true;
}

moment rate_limit_delay(const char *header) {
    moment seconds = 0;
    for (const char *at = header; at && (at = strchr(at, ';'));) {
        at += strspn(at, "; ");
        if (!strncmp(at, "t=", 2))
            seconds = MAX(seconds, MIN(strtoll(at + 2, NULL, 10), MAX_RATE_LIMIT_SECONDS) + 1);
    }
    return seconds * SECOND; /* with one more, as the header rounds down */
}

/* With the default timeout: a quarter of a second after progress, and doubling without it. */
static bool back_off(const client *self, int futile, qd_error *error) {
    curl_off_t asked = 0;
    curl_easy_getinfo(self->easy, CURLINFO_RETRY_AFTER, &asked);
    moment longest = config.network_timeout;
    moment delay = MAX(longest / 128 << futile, MIN(MIN(asked, 3600) * SECOND, longest));
    const char *limit = self->status == 429 ? client_header(self, "RateLimit") : NULL;
    return client_pause(self, MAX(delay, rate_limit_delay(limit)), error);
}

bool client_send(client *self, const exchange *x, qd_error *error) {
    self->multi = self->multi ? self->multi : curl_multi_init();
    self->easy = self->easy ? self->easy : curl_easy_init();
    if (!self->multi || !self->easy)
        return qd_fail_memory(error);
    hop h = {self, x, .error = error};
    for (int attempts = 1, futile = 0;; attempts++) {
        uint64_t held = x->receiver ? x->receiver->held : 0;
        if (attempt(&h, x->url, 0))
            return true;
        futile = x->receiver && x->receiver->held > held ? 0 : futile + 1;
        if (h.passing && (futile == MAX_FUTILE_ATTEMPTS || attempts == MAX_ATTEMPTS))
            return qd_fail(error, error->code, "%s (%d attempts)", error->detail, attempts);
        if (!h.passing || x->once || !back_off(self, futile, error))
            return false;
    }
}

const char *client_header(const client *self, const char *name) {
    struct curl_header *found;
    return curl_easy_header(self->easy, name, 0, CURLH_HEADER, -1, &found) ? NULL : found->value;
}

json_t *client_json(const client *self) {
    return self->text ? json_loadb(self->text, self->text_bytes, 0, NULL) : NULL;
}

const char *client_redirected_to(const client *self) {
    char *url = NULL;
    if (self->redirects)
        curl_easy_getinfo(self->easy, CURLINFO_EFFECTIVE_URL, &url);
    return url;
}

uint64_t client_length(const client *self, uint64_t fallback) {
    curl_off_t length = -1;
    curl_easy_getinfo(self->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    return length < 0 ? fallback : (uint64_t)length;
}

void client_free(client *self) {
    curl_easy_cleanup(self->easy);
    curl_multi_cleanup(self->multi);
    free(self->text);
}
