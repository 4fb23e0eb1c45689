#include "jobs/reports/webhooks.h"

#include <gnutls/crypto.h>
#include <pthread.h>

#include "base/config.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/pool.h"
#include "database/database.h"
#include "database/secrets.h"
#include "net/client.h"

#define SECRET_PREFIX "whsec_"

enum {
    SENDERS = 8,       /* so that a few receivers that hang leave the rest served */
    MAX_ATTEMPTS = 10, /* 1, 4, 16... seconds apart, and so over a day */
    MIN_SECRET = 24,   /* bytes, by the standard */
};
typedef enum fate { DELIVERED, RETRIED, ABANDONED } fate;
const char *const webhook_outcomes[] = {"delivered", "retried", "abandoned"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
static bool wanted;
static _Atomic bool stopping;
static pool *senders;
static gnutls_datum_t secret;

static bool load_secret(qd_error *error) {
    const char *file = config.webhook_secret_file;
    char *text = file ? read_text("--webhook-secret-file", file, error)
                      : own_secret("webhook-secret", SECRET_PREFIX, error);
    if (!text)
        return false;
    char *start = text + strspn(text, " \t\r\n");
    start += strncmp(start, SECRET_PREFIX, strlen(SECRET_PREFIX)) ? 0 : strlen(SECRET_PREFIX);
    bool ok = !gnutls_base64_decode2(
                  &(gnutls_datum_t){(void *)start, (unsigned)strcspn(start, " \t\r\n")}, &secret) &&
              secret.size >= MIN_SECRET;
    free(text);
    return ok || qd_fail(error, QD_INVALID_OPTION,
                         "--webhook-secret-file must hold " SECRET_PREFIX
                         " and at least %d bytes in base64",
                         MIN_SECRET);
}

static char *signature_header(const delivery *d, int64_t seconds) {
    unsigned char mac[32];
    gnutls_datum_t encoded = {NULL, 0};
    char *content = format_text("%s.%" PRId64 ".%s", d->job, seconds, d->body);
    bool ok = content &&
              !gnutls_hmac_fast(GNUTLS_MAC_SHA256, secret.data, secret.size, content,
                                strlen(content), mac) &&
              !gnutls_base64_encode2(&(gnutls_datum_t){mac, sizeof mac}, &encoded);
    char *line =
        ok ? format_text("webhook-signature: v1,%.*s", (int)encoded.size, (char *)encoded.data)
           : NULL;
    gnutls_free(encoded.data);
    free(content);
    return line;
}

static bool in_time(const progress *watch) {
    return !stopping && steady_now() < *(moment *)watch->context;
}

static fate post(const delivery *d, qd_error *error) {
    moment deadline = steady_now() + config.network_timeout;
    int64_t seconds = now() / SECOND;
    char id[64], stamp[64], *signature = allocated(signature_header(d, seconds), error);
    snprintf(id, sizeof id, "webhook-id: %s", d->job);
    snprintf(stamp, sizeof stamp, "webhook-timestamp: %" PRId64, seconds);
    const char *headers[] = {
        "Content-Type: application/json", "Expect:", id, stamp, signature, NULL};
    excerpt body = {qd_source_memory(d->body, strlen(d->body)), 0, strlen(d->body)};
    client c = {&(progress){in_time, &deadline, 0, 0}, DESTINATION_FAILED, .status = 0};
    bool ok = signature &&
              client_send(
                  &c, &(exchange){"POST", d->url, .body = &body, .headers = headers, .once = true},
                  error);
    bool gone = c.status == 410;
    client_free(&c);
    free(signature);
    if (ok)
        return DELIVERED;
    if (qd_error_is(error, QD_CANCELLED))
        qd_fail(error, DESTINATION_FAILED,
                stopping ? "the server is stopping" : "no answer within --network-timeout");
    bool hopeless = gone || qd_error_is(error, FORBIDDEN_SOURCE) || d->attempts >= MAX_ATTEMPTS;
    return hopeless && !stopping ? ABANDONED : RETRIED;
}

static bool deliver(const delivery *d, qd_error *error) {
    fate end = post(d, error);
    metrics.webhooks[end]++;
    log_event("webhook", json_pack("{ss sI ss so*}", "job", d->job, "attempt",
                                   (json_int_t)d->attempts, "outcome", webhook_outcomes[end],
                                   "detail", end == DELIVERED ? NULL : text_json(error->detail)));
    if (end != RETRIED)
        return database_delete_webhook(d->job, error);
    return database_postpone_webhook(d->job, stopping ? 0 : SECOND << 2 * (d->attempts - 1), error);
}

static bool await_call(void) {
    pthread_mutex_lock(&lock);
    while (!wanted && !stopping)
        pthread_cond_wait(&woken, &lock);
    wanted = false;
    pthread_mutex_unlock(&lock);
    return !stopping;
}

/* A sender that finds one calls the next, so all are at work while there is work for all. */
static void send_all(void *unused) {
    (void)unused;
    while (await_call()) {
        delivery d;
        qd_error error;
        bool ok = database_take_webhook(2 * config.network_timeout, &d, &error);
        if (ok && *d.job) {
            webhooks_wake();
            ok = deliver(&d, &error);
        }
        if (!ok && !qd_error_is(&error, UNAVAILABLE)) /* which is logged once, by its probe */
            log_error(*d.job ? d.job : NULL, &error);
        free(d.url);
        free(d.body);
    }
}

bool webhooks_start(qd_error *error) {
    static task loops[SENDERS];
    senders = load_secret(error) ? pool_start(SENDERS, error) : NULL;
    for (size_t i = 0; senders && i < SENDERS; i++) {
        loops[i].run = send_all;
        pool_submit(senders, &loops[i]);
    }
    return senders != NULL;
}

void webhooks_wake(void) {
    pthread_mutex_lock(&lock);
    wanted = true;
    pthread_cond_signal(&woken);
    pthread_mutex_unlock(&lock);
}

void webhooks_stop(void) {
    pthread_mutex_lock(&lock);
    stopping = true;
    pthread_cond_broadcast(&woken);
    pthread_mutex_unlock(&lock);
    pool_stop(senders);
}
