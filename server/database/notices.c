#include <poll.h>
#include <stdatomic.h>

#include "base/health.h"
#include "base/pool.h"
#include "database/notices.h"
#include "database/postgres.h"

#define CHANNEL(name)                                                                              \
    { "quantd_" name, "LISTEN quantd_" name }
static const struct {
    const char *name, *listen;
} channels[] = {CHANNEL("queued"), CHANNEL("cancelled"), CHANNEL("ended")};

/* How soon the thread sees that it should stop. */
enum { SLICE_MILLISECONDS = 100 };

static hearers hearing;
static session own = {.probes = true};
static pool *thread;
static _Atomic bool stopping;
static moment steady_from, last_probe;
static _Atomic moment trusted;

/* A statement of its own: a commit that notifies holds a lock of the whole server, and this one has
 * no disk to wait for. */
void notice_send(notice what, const char *id) {
    qd_error ignored;
    sql_run(&(query){"SELECT pg_notify($1, $2)",
                     .values = {SQL_TEXT(channels[what].name), SQL_TEXT(id)}},
            &ignored);
}

/* So that a lease outlasts three beats that fail. */
moment beat_time(void) { return MIN(SECOND, config.lease / 4); }

moment trusted_time(void) { return trusted; }

static bool open_and_listen(qd_error *error) {
    bool ok = session_open(&own, error);
    for (notice what = 0; ok && what < NOTICE_COUNT; what++)
        ok = !hearing.on_notice[what] || session_execute(&own, channels[what].listen, error);
    if (!ok)
        session_close(&own);
    return ok;
}

/* The silence is counted from the probe before, since a replica that was paused between two probes
 * cannot know that the database was up meanwhile. */
static void update_trust(bool unbroken, moment database_time) {
    moment time = steady_now();
    if (!unbroken || time - last_probe > beat_time() + config.lease / 2)
        steady_from = time + config.lease;
    last_probe = time;
    trusted = time >= steady_from ? database_time : 0;
}

static bool probe(void) {
    qd_error error;
    moment time = 0;
    bool unbroken =
        session_is_open(&own) &&
        sql_run(&(query){"SELECT clock() WHERE current_setting('transaction_read_only') = 'off'",
                         .on_row = sql_take_number, .context = &time},
                &error) &&
        time;
    if (!unbroken)
        session_close(&own);
    bool ok = unbroken || open_and_listen(&error);
    update_trust(unbroken, time);
    health_report(DATABASE, ok ? NULL : &error);
    return ok;
}

static void pass_on_notices(void) {
    for (PGnotify *heard; (heard = PQnotifies(own.connection)); PQfreemem(heard))
        for (notice what = 0; what < NOTICE_COUNT; what++)
            if (is(heard->relname, channels[what].name))
                hearing.on_notice[what](heard->extra);
}

/* A connection that breaks cuts it short. */
static void listen_until(moment end) {
    bool was_open = own.connection != NULL;
    for (moment left;
         !stopping && (left = end - steady_now()) > 0 && session_is_open(&own) == was_open;) {
        pass_on_notices();
        poll(&(struct pollfd){PQsocket(own.connection), POLLIN, 0}, 1,
             (int)MIN(SLICE_MILLISECONDS, left / MILLISECOND + 1));
    }
}

static void keep_listening(void *unused) {
    (void)unused;
    postgres_pin(&own);
    while (!stopping) {
        moment next = steady_now() + beat_time();
        if (probe())
            hearing.on_beat();
        pass_on_notices();
        listen_until(next);
    }
}

bool notices_start(const hearers *given, qd_error *error) {
    static task listening = {.run = keep_listening};
    hearing = *given;
    update_trust(false, 0);
    thread = open_and_listen(error) ? pool_start(1, error) : NULL;
    if (thread)
        pool_submit(thread, &listening);
    return thread != NULL;
}

void notices_stop(void) {
    stopping = true;
    pool_stop(thread);
    session_close(&own);
}
