/* The PostgreSQL driver: a small pool of sessions, opened as they are needed. */
#include "database/postgres.h"

#include <pthread.h>

#include "base/health.h"

/* The server's connections are what a large cluster runs out of first. */
enum { MAX_SESSIONS = 4 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;
static session sessions[MAX_SESSIONS];
static bool lent[MAX_SESSIONS];
static _Thread_local session *pinned;

void postgres_pin(session *own) { pinned = own; }

static void give_back(const session *used) {
    pthread_mutex_lock(&lock);
    lent[used - sessions] = false;
    pthread_cond_signal(&returned);
    pthread_mutex_unlock(&lock);
}

static session *borrow(qd_error *error) {
    bool *spare;
    pthread_mutex_lock(&lock);
    while (!(spare = memchr(lent, false, sizeof lent)))
        pthread_cond_wait(&returned, &lock);
    *spare = true;
    pthread_mutex_unlock(&lock);
    session *taken = &sessions[spare - lent];
    if (health_of(DATABASE, error) && (session_is_open(taken) || session_open(taken, error)))
        return taken;
    give_back(taken);
    return NULL;
}

static bool run(const query *q, qd_error *error) {
    session *on = pinned ? pinned : borrow(error);
    if (!on)
        return false;
    bool commits = strncmp(q->sql, "SELECT", strlen("SELECT")) != 0 &&
                   PQtransactionStatus(on->connection) == PQTRANS_IDLE;
    bool ok = (!commits || session_promise(on, q->promise, error)) && session_run(on, q, error);
    if (!pinned)
        give_back(on);
    return ok;
}

static bool transaction(sql_work work, void *context, qd_error *error) {
    session *on = pinned = borrow(error);
    if (!on)
        return false;
    qd_error ignored;
    bool ok = session_promise(on, DURABLE, error) && session_execute(on, "BEGIN", error) &&
              work(context, error) && session_execute(on, "COMMIT", error);
    if (!ok)
        session_execute(on, "ROLLBACK", &ignored);
    pinned = NULL;
    give_back(on);
    return ok;
}

static bool migrate(void *unused, qd_error *error) {
    (void)unused;
    return postgres_migrate(pinned, error);
}

/* A server that is up and refuses twice will go on refusing. */
static bool reach(qd_error *error) {
    if (transaction(migrate, NULL, error))
        return true;
    if (!qd_error_is(error, UNAVAILABLE) ||
        PQpingParams((const char *[]){"connect_timeout", "dbname", NULL},
                     (const char *[]){"2", config.database, NULL}, true) != PQPING_OK)
        return false;
    return transaction(migrate, NULL, error) ||
           qd_fail(error, QD_INVALID_OPTION, "%s", error->detail);
}

/* libpq's own message would quote the URL, and so its password. It takes an @ in a password for the
 * start of the host, which later messages name. */
static bool check_url(qd_error *error) {
    PQconninfoOption *parsed = PQconninfoParse(config.database, NULL);
    const char *host = strstr(config.database, "://"),
               *at = host ? strchr(host += strlen("://"), '@') : NULL;
    bool ok = parsed && host && !strncmp(config.database, "postgres", strlen("postgres"));
    if (ok && at && at < strchrnul(host, '?'))
        ok = !memchr(host, '/', (size_t)(at - host)) && !memchr(at + 1, '@', strcspn(at + 1, "?"));
    PQconninfoFree(parsed);
    return ok || qd_fail(error, QD_INVALID_OPTION,
                         "it must be a URL such as postgres://user:password@host:5432/name, with "
                         "any of @ / ? %% in the password written as %%40 %%2F %%3F %%25");
}

static bool start(qd_error *error) {
    return (check_url(error) && await_backend(reach, error)) ||
           qd_fail(error, error->code, "--database: %s", error->detail);
}

static void stop(void) {
    for (size_t i = 0; i < MAX_SESSIONS; i++)
        session_close(&sessions[i]);
}

const sql_driver postgres_driver = {
    .start = start, .run = run, .transaction = transaction, .stop = stop};
