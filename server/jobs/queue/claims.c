#include "jobs/queue/claims.h"

#include "base/config.h"
#include "base/disk.h"
#include "base/health.h"
#include "base/log.h"
#include "base/problem.h"
#include "base/ticker.h"
#include "database/notices.h"
#include "database/shared_queue.h"
#include "jobs/queue/restore.h"
#include "jobs/reports/record.h"
#include "jobs/scheduler/scheduler.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct job_list claimed = TAILQ_HEAD_INITIALIZER(claimed);

/* Every replica hears of every job, and only one gets it. One that keeps finding nothing leaves
 * ever more time between its looks, up to this. */
#define LONGEST_REST (250 * MILLISECOND)
static _Atomic moment rests_until;

/* A claim that got no answer may still be carried out, as when the database was frozen. Its job
 * would lapse, and count as having crashed. So the latest such claims are looked for, for two
 * leases. */
enum { MAX_UNHEARD = 16 };
static struct {
    char claims[MAX_UNHEARD * ID_LENGTH + 1];
    size_t count;
    moment looks_left;
} unheard;

/* A job that is being taken. */
typedef struct taking {
    char claim[ID_LENGTH + 1];
    job *job;
} taking;

static void restore(const job_row *row, void *context) {
    taking *t = context;
    if (!(t->job = job_restore(row)))
        return;
    t->job->kind = JOB_CLAIMED;
    memcpy(t->job->run->claim, t->claim, sizeof t->claim);
    job_ask_stop(t->job, row->unwanted ? STOP_CANCELLED : GO_ON);
}

/* Returns the job, unless it could be ended at once. One that came before a failure is left to its
 * lease. */
static job *sift(taking *t, bool ok) {
    if (ok && t->job && t->job->stop == GO_ON && !t->job->error.code)
        return t->job;
    if (ok && t->job) {
        qd_error why = t->job->stop == GO_ON ? t->job->error : job_cancelled;
        job_conclude(t->job, &why);
    }
    job_release(t->job);
    return NULL;
}

/* Returns whether there was one; `*taken` is as from sift(). */
static bool take(pick which, const wish *wanted, job **taken) {
    taking t = {.job = NULL};
    qd_error error;
    bool ok = make_id(t.claim, &error) && shared_take(which, wanted, t.claim, restore, &t, &error);
    if (!ok) {
        log_error(NULL, &error);
        memcpy(unheard.claims + unheard.count++ % MAX_UNHEARD * ID_LENGTH, t.claim, ID_LENGTH);
        unheard.looks_left = 2 * config.lease / beat_time();
    }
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

static void hand_on(job *taken) {
    qd_error error;
    pthread_mutex_lock(&lock);
    TAILQ_INSERT_TAIL(&claimed, taken, run->among_claims);
    job_hold(taken);
    pthread_mutex_unlock(&lock);
    if (scheduler_accept(taken, false, &error)) {
        scheduler_enter(taken);
    } else {
        log_error(taken->id, &error);
        claims_release(taken);
    }
    job_release(taken);
}

/* Only at a beat does it take a job that may not start at once: one that would wait for memory, or
 * whose cost is yet to be found out. Until then, a replica with more room can have it. */
static bool take_next(bool at_beat) {
    static wish wanted;
    qd_error error;
    if (!scheduler_is_open(&error) || !health_of_all(&error) || disk_is_exhausted())
        return false;
    vacancy room = scheduler_vacancy();
    char *busy_owners = json_to_text(room.busy_owners);
    wanted.busy_owners = busy_owners;
    wanted.takes_suspects = room.passing.takes_suspects;
    wanted.max_memory = at_beat && room.has_worker ? UINT64_MAX : room.passing.memory;
    wanted.max_cost = room.may_pass ? room.passing.time : 0;
    wanted.takes_unknown = at_beat && room.may_download;
    job *taken = NULL;
    bool any = busy_owners && (room.has_worker || wanted.max_cost || wanted.takes_unknown) &&
               take(room.has_worker ? NEXT_IN_TURN : SHORTEST, &wanted, &taken);
    free(busy_owners);
    if (taken) {
        memcpy(wanted.latest_owner, taken->order.owner, sizeof wanted.latest_owner);
        taken->run->turn.borrowed = !room.has_worker;
        hand_on(taken);
    }
    return any;
}

static bool take_over(pick which) {
    qd_error error;
    job *taken = NULL;
    bool any = scheduler_is_open(&error) && health_of(DATABASE, &error) &&
               take(which, &(wish){.busy_owners = "[]", .unheard = unheard.claims}, &taken);
    if (taken)
        (which == UNHEARD ? job_put_back : job_count_crash)(taken);
    job_release(taken);
    return any;
}

/* All claimed jobs, each to be released. */
static job **hold_all(size_t *count) {
    job *each;
    size_t total = 0;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (each, &claimed, run->among_claims)
        total++;
    job **held = total ? calloc(total, sizeof(job *)) : NULL;
    *count = 0;
    for (each = TAILQ_FIRST(&claimed); each && held; each = TAILQ_NEXT(each, run->among_claims))
        held[(*count)++] = job_hold(each);
    pthread_mutex_unlock(&lock);
    return held;
}

/* A job that waits in this replica's line has no worker to find out that it should stop. */
static void end_cancelled(void) {
    size_t count;
    job **held = hold_all(&count);
    for (size_t i = 0; i < count; i++) {
        if (held[i]->stop == STOP_CANCELLED)
            scheduler_cancel(held[i]);
        job_release(held[i]);
    }
    free((void *)held);
}

static void take_jobs(bool due) {
    static moment rest;
    end_cancelled();
    if (due && unheard.looks_left > 0 && health_of(DATABASE, &(qd_error){0})) {
        unheard.looks_left--;
        while (take_over(UNHEARD))
            continue;
    }
    while (due && (take_over(LAPSED) || take_over(UNWANTED)))
        continue;
    rest = MIN(2 * rest + MILLISECOND / 4, LONGEST_REST);
    while (config.role & WORKS && take_next(due))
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
    job *each;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (each, &claimed, run->among_claims)
        job_ask_stop(each, is(id, each->id) ? STOP_CANCELLED : GO_ON);
    pthread_mutex_unlock(&lock);
    ticker_wake(&taker, 0);
}

void claims_release(job *self) {
    pthread_mutex_lock(&lock);
    TAILQ_REMOVE(&claimed, self, run->among_claims);
    pthread_mutex_unlock(&lock);
    job_release(self);
    ticker_wake(&taker, 0);
}

static bool describe(const job *held, json_t *list) {
    char *summary = held->started ? job_summary_as(held, RUNNING) : NULL;
    bool ok = !json_array_append_new(list, json_pack("{ss ss ss?}", "id", held->id, "claim",
                                                     held->run->claim, "summary", summary));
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
    size_t count;
    job **held = hold_all(&count);
    json_t *list = json_array();
    text_list good = {0};
    qd_error error;
    bool ok = count > 0;
    for (size_t i = 0; i < count; i++)
        ok = ok && describe(held[i], list);
    ok = ok && shared_renew(list, &good, &error);
    for (size_t i = 0; i < count; i++) {
        if (ok && !is_among(held[i]->run->claim, &good))
            job_ask_stop(held[i], STOP_CANCELLED);
        job_release(held[i]);
    }
    free((void *)held);
    text_list_free(&good);
    json_decref(list);
}
