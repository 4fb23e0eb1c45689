#include "jobs/claims.h"

#include "base/config.h"
#include "base/health.h"
#include "base/log.h"
#include "base/problem.h"
#include "base/ticker.h"
#include "jobs/queue.h"
#include "jobs/record.h"
#include "jobs/restore.h"
#include "store/notices.h"
#include "store/shared_queue.h"

/* A seat for each of --workers, and then one for a small job. The last is for a second small job,
 * when the first has taken so long that queue_judge() should hear of it. */
enum { MOST_SEATS = MOST_THREADS + 2 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static job *seats[MOST_SEATS];

/* Every replica hears of every job, and only one gets it. One that keeps finding nothing leaves
 * ever more time between its looks, up to this. */
#define LONGEST_REST (250 * MILLISECOND)
static _Atomic moment rests_until;

static size_t seat_count(void) { return config.workers + 2; }

/* A job that is being taken. */
typedef struct taking {
    char claim[ID_LENGTH + 1];
    job *job;
    qd_error unreadable; /* if it has a code */
} taking;

static void restore(const job_row *row, void *context) {
    taking *t = context;
    qd_error error;
    if (!(t->job = job_restore(row, &error))) {
        t->unreadable = error;
        t->job = job_restore_bare(row, &error);
    }
    if (!t->job)
        return;
    memcpy(t->job->claim, t->claim, sizeof t->claim);
    t->job->small = row->small;
    t->job->stop = row->unwanted ? STOP_CANCELLED : GO_ON;
}

/* Returns the job, unless it could be ended at once. One that came before a failure is left to its
 * lease. */
static job *sift(taking *t, bool ok) {
    if (ok && t->job && t->job->stop == GO_ON && !t->unreadable.code)
        return t->job;
    if (ok && t->job)
        job_conclude(t->job, t->job->stop == GO_ON ? &t->unreadable : &job_cancelled);
    job_release(t->job);
    return NULL;
}

/* Returns whether there was one; `*taken` is as from sift(). */
static bool take(pick which, job **taken) {
    taking t = {.job = NULL};
    qd_error error;
    bool ok = make_id(t.claim, &error) && shared_take(which, t.claim, restore, &t, &error);
    if (!ok)
        log_error(NULL, &error);
    bool any = ok && t.job;
    *taken = sift(&t, ok);
    return any;
}

bool claims_cancel(const char *id, qd_error *error) {
    taking t = {.job = NULL};
    bool ok = shared_cancel(id, DURABLE, error) && make_id(t.claim, error) &&
              shared_take_job(id, t.claim, restore, &t, error);
    job_release(sift(&t, ok));
    return ok;
}

/* Returns a free seat, and what it may take; or NULL. Only this thread fills seats. */
static job **free_seat(pick *which) {
    job **seat = NULL, **small = &seats[config.workers];
    *which = OLDEST;
    pthread_mutex_lock(&lock);
    for (job **each = seats; each < small; each++) {
        seat = *each ? seat : each;
        *which = *each && (*each)->crashes >= SUSPECT_CRASHES ? OLDEST_TRUSTED : *which;
    }
    const job *only = small[0] ? small[0] : small[1];
    if (!seat && !(small[0] && small[1]) &&
        (!only || (only->started && now() - only->started > SMALL_TIME))) {
        seat = small + (small[0] != NULL);
        *which = OLDEST_SMALL;
    }
    pthread_mutex_unlock(&lock);
    return seat;
}

static bool fill_seat(void) {
    pick which;
    qd_error error;
    job **seat = queue_is_open(&error) && health_of_all(&error) ? free_seat(&which) : NULL;
    job *taken = NULL;
    bool any = seat && take(which, &taken);
    if (!taken)
        return any;
    pthread_mutex_lock(&lock);
    *seat = job_hold(taken);
    pthread_mutex_unlock(&lock);
    if (!queue_resume(taken, &error)) {
        log_error(taken->id, &error);
        claims_release(taken);
    }
    job_release(taken);
    return true;
}

static bool take_over(pick which) {
    qd_error error;
    job *taken = NULL;
    bool any = queue_is_open(&error) && health_of(DATABASE, &error) && take(which, &taken);
    if (taken)
        job_count_crash(taken);
    job_release(taken);
    return any;
}

static void take_jobs(bool due) {
    static moment rest;
    while (due && (take_over(LAPSED) || take_over(UNWANTED)))
        continue;
    rest = MIN(2 * rest + MILLISECOND / 4, LONGEST_REST);
    while (config.role & WORKS && fill_seat())
        rest = 0;
    rests_until = due ? rests_until : steady_now() + rest;
}

static ticker taker = TICKER(take_jobs);

bool claims_start(qd_error *error) { return ticker_start(&taker, beat_time(), error); }
void claims_stop(void) { ticker_stop(&taker); }

void claims_hear_queued(const char *id) {
    (void)id;
    ticker_wake(&taker, rests_until);
}

void claims_hear_cancelled(const char *id) {
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < seat_count(); i++)
        if (seats[i] && is(id, seats[i]->id))
            seats[i]->stop = STOP_CANCELLED;
    pthread_mutex_unlock(&lock);
}

void claims_release(job *self) {
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < seat_count(); i++)
        seats[i] = seats[i] == self ? NULL : seats[i];
    pthread_mutex_unlock(&lock);
    job_release(self);
    ticker_wake(&taker, 0);
}

static bool describe(const job *held, json_t *list) {
    char *summary = held->started ? job_summary_as(held, RUNNING) : NULL;
    bool ok = !json_array_append_new(
        list, json_pack("{ss ss ss?}", "id", held->id, "claim", held->claim, "summary", summary));
    free(summary);
    return ok;
}

static bool is_among(const char *claim, const text_list *good) {
    for (size_t i = 0; i < good->count; i++)
        if (is(claim, good->items[i]))
            return true;
    return false;
}

/* A job that was lost stops as if it were cancelled, and then finds that it may not say so. */
void claims_renew(void) {
    job *held[MOST_SEATS];
    size_t count = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < seat_count(); i++)
        if (seats[i])
            held[count++] = job_hold(seats[i]);
    pthread_mutex_unlock(&lock);

    json_t *list = json_array();
    text_list good = {0};
    qd_error error;
    bool ok = count > 0;
    for (size_t i = 0; i < count; i++)
        ok = ok && describe(held[i], list);
    ok = ok && shared_renew(list, &good, &error);
    for (size_t i = 0; i < count; i++) {
        if (ok && !is_among(held[i]->claim, &good))
            held[i]->stop = STOP_CANCELLED;
        job_release(held[i]);
    }
    text_list_free(&good);
    json_decref(list);
}
