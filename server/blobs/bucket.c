#include "blobs/bucket.h"

#include "base/config.h"
#include "base/health.h"
#include "base/ticker.h"
#include "database/ledger.h"
#include "net/s3_upload.h"

enum {
    PIECE_BYTES = 64 << 20, /* of a download: what a broken connection costs */
    MAX_IDLE = 16,
};
#define PROBE_INTERVAL (2 * SECOND)
#define REMOVAL_DELAY (10 * SECOND)

/* One operation. Its client is kept for the next, with its open connection. */
typedef struct call {
    client client;
    bucket bucket;
    progress progress, *watch;
    moment deadline; /* of a probe; else 0 */
} call;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static client idle[MAX_IDLE];
static size_t idle_count;
static bucket ours;
static const char *folder;
static _Atomic bool stopping;

static bool goes_on(const progress *p) {
    const call *c = p->context;
    qd_error ignored;
    return !stopping && (c->deadline ? steady_now() < c->deadline
                                     : health_of(BLOB_STORE, &ignored) &&
                                           (!c->watch || c->watch->report(c->watch)));
}

static void begin_call(call *c, progress *watch) {
    pthread_mutex_lock(&lock);
    *c = (call){idle_count ? idle[--idle_count] : (client){.failure = UNAVAILABLE},
                ours,
                {goes_on, c, 0, 0},
                watch,
                0};
    pthread_mutex_unlock(&lock);
    c->client.progress = &c->progress;
    c->client.status = 0;
}

static bool end_call(call *c, bool ok, qd_error *error) {
    if (!ok && qd_error_is(error, QD_CANCELLED) && !(c->watch && !c->watch->report(c->watch)))
        qd_fail(error, UNAVAILABLE, "it does not answer");
    if (!ok && qd_error_is(error, UNAVAILABLE))
        qd_fail(error, UNAVAILABLE, "the blob store: %s", error->detail);
    pthread_mutex_lock(&lock);
    memcpy(ours.region, c->bucket.region, sizeof ours.region);
    if (idle_count < MAX_IDLE)
        idle[idle_count++] = c->client;
    else
        client_free(&c->client);
    pthread_mutex_unlock(&lock);
    return ok;
}

/* Any other 404 is a bucket's, or a proxy's. */
static bool has_no_such_key(const call *c, const qd_error *error) {
    return c->client.status == 404 && strstr(error->detail, "(NoSuchKey)");
}

static bool ask(call *c, const char *name, exchange x, qd_error *error) {
    return s3_send(&c->client, &c->bucket, &(s3_request){folder, name, .exchange = x}, NULL, error);
}

bool bucket_put(const char *name, qd_source bytes, progress *watch, qd_error *error) {
    if (!health_of(BLOB_STORE, error) || !ledger_note(name, LEDGER_GRACE, error))
        return false;
    call c;
    begin_call(&c, watch);
    return end_call(&c,
                    s3_put(&(s3_object){&c.client, &c.bucket, folder, name},
                           &(excerpt){bytes, 0, bytes.size}, error),
                    error);
}

/* An object never changes, so pieces from several replies fit together. */
typedef struct arrival {
    receiver receiver;
    const client *client;
    uint64_t offset, most, size; /* as in bucket_get() */
    spool *bytes;
    uint64_t piece, at; /* in the object: where this piece begins, and its next byte */
} arrival;

static bool begin_piece(receiver *r, qd_error *error) {
    arrival *a = (arrival *)r;
    const char *range = a->client->status == 206 ? client_header(a->client, "Content-Range") : NULL;
    const char *total = range ? strchr(range, '/') : NULL;
    a->at = total ? strtoull(range + strcspn(range, " "), NULL, 10) : 0;
    a->size = total ? strtoull(total + 1, NULL, 10) : client_length(a->client, UNKNOWN_SIZE);
    if (a->at != a->piece || a->size == UNKNOWN_SIZE || a->size < a->at)
        return qd_fail(error, QD_IO_ERROR,
                       "the blob store answered with a range that was not asked for");
    return a->bytes || (a->bytes = spool_sized(MIN(a->most, a->size - a->offset), error));
}

static bool take_piece(receiver *r, const char *data, size_t bytes, qd_error *error) {
    arrival *a = (arrival *)r;
    qd_sink sink = spool_sink(a->bytes);
    size_t wanted = MIN(bytes, a->offset + spool_source(a->bytes).size - a->at);
    a->at += wanted;
    return !wanted || qd_sink_write(&sink, a->at - wanted - a->offset, data, wanted, error);
}

static bool get_piece(call *c, const char *name, arrival *a, qd_error *error) {
    char range[80];
    a->piece = a->at;
    snprintf(range, sizeof range, "Range: bytes=%" PRIu64 "-%" PRIu64, a->at,
             a->at + MIN(PIECE_BYTES, a->most - (a->at - a->offset)) - 1);
    if (ask(c, name,
            (exchange){"GET", .receiver = &a->receiver, .headers = (const char *[]){range, NULL}},
            error))
        return a->at > a->piece || a->at == a->size ||
               qd_fail(error, UNAVAILABLE, "its reply was empty");
    if (c->client.status == 416 && !a->bytes) { /* as for any range of an empty object */
        a->size = a->offset;
        return (a->bytes = spool_sized(0, error)) != NULL;
    }
    if (has_no_such_key(c, error))
        qd_fail(error, NOT_FOUND, "the job's file is no longer there");
    return false;
}

spool *bucket_get(const char *name, uint64_t offset, uint64_t most, uint64_t *size, progress *watch,
                  qd_error *error) {
    call c;
    begin_call(&c, watch);
    arrival a = {{begin_piece, take_piece, .held = 0}, &c.client, offset, most, .at = offset};
    bool ok = health_of(BLOB_STORE, error);
    while (ok && (!a.bytes || a.at < offset + spool_source(a.bytes).size))
        ok = get_piece(&c, name, &a, error);
    if (!end_call(&c, ok, error)) {
        spool_free(a.bytes);
        return NULL;
    }
    *size = a.size;
    return a.bytes;
}

bool bucket_remove(const char *name) {
    call c;
    qd_error error;
    begin_call(&c, NULL);
    bool ok = end_call(&c, ask(&c, name, (exchange){"DELETE", .once = true}, &error), &error);
    if (!ok)
        ledger_note(name, REMOVAL_DELAY, &error);
    return ok;
}

void bucket_sweep(const char *name) {
    qd_error error;
    if (bucket_remove(name))
        ledger_forget(name, &error);
}

/* An object that is not there, since a store may answer for a bucket from its memory alone. */
static bool probe(qd_error *error) {
    call c;
    begin_call(&c, NULL);
    c.deadline = steady_now() + probe_time();
    bool ok =
        ask(&c, "probe", (exchange){"GET", .once = true}, error) || has_no_such_key(&c, error);
    bool refuses = c.client.status / 100 == 4 && c.client.status != 408 && c.client.status != 429;
    return end_call(&c, ok, error) ||
           qd_fail(error, refuses ? QD_INVALID_OPTION : UNAVAILABLE, "%s", error->detail);
}

/* S3 fails a request now and then, and to call it lost stops every transfer. */
static void keep_probing(bool due) {
    (void)due;
    qd_error error;
    bool ok = probe(&error);
    ok = ok || probe(&error);
    if (!stopping)
        health_report(BLOB_STORE, ok ? NULL : &error);
}

static ticker prober = TICKER(keep_probing);

bool bucket_start(qd_error *error) {
    return !config.blob_store ||
           ((folder = s3_reserve(config.blob_store, &ours, error)) && await_backend(probe, error) &&
            ticker_start(&prober, PROBE_INTERVAL, error)) ||
           qd_fail(error, error->code, "--blob-store: %s", error->detail);
}

void bucket_cut_off(void) { stopping = true; }

void bucket_stop(void) {
    bucket_cut_off();
    ticker_stop(&prober);
    while (idle_count)
        client_free(&idle[--idle_count]);
}
