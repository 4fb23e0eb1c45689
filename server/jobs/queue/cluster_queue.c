/* The queue of a cluster: the unfinished rows of its database. */
#include "base/config.h"
#include "database/notices.h"
#include "database/shared_queue.h"
#include "jobs/limits/quotas.h"
#include "jobs/queue/claims.h"
#include "jobs/queue/mirrors.h"
#include "jobs/queue/queue_driver.h"
#include "jobs/reports/record.h"
#include "jobs/scheduler/scheduler.h"

static void (*notify)(job *);
/* As last counted, for those that may not wait for the database. */
static _Atomic size_t shared_queued, shared_running;

static bool count_shared(qd_error *error) {
    size_t queued, at_work;
    if (!shared_count(&queued, &at_work, error))
        return false;
    shared_queued = queued;
    shared_running = at_work;
    return true;
}

static void on_leave(job *self) {
    if (self->kind == JOB_CLAIMED)
        claims_release(self);
    else if (job_finished(self))
        notify(self);
}

static void on_beat(void) {
    qd_error ignored;
    claims_renew();
    if (config.role & SERVES)
        count_shared(&ignored);
}

/* Any blobs in a replica's folder are from its time as a single server, and are left alone. */
static bool start(void (*on_finish)(job *), qd_error *error) {
    bool works = config.role & WORKS, serves = config.role & SERVES;
    notify = on_finish;
    hearers given = {{[JOB_QUEUED] = works ? claims_hear_queued : NULL,
                      [JOB_CANCELLED] = works ? claims_hear_cancelled : NULL,
                      [JOB_ENDED] = serves ? mirrors_hear_ended : NULL},
                     on_beat};
    return folder_sweep(NULL, error) && (!works || scheduler_start(on_leave, error)) &&
           mirrors_start(on_finish, error) && notices_start(&given, error) && claims_start(error);
}

static void stop(moment deadline) {
    claims_stop();
    scheduler_stop(deadline);
    mirrors_stop(deadline);
    notices_stop();
}

static bool has_room(const char *owner, qd_error *error) {
    return scheduler_has_room(owner, error) && scheduler_allows(owner, shared_queued, 0, error);
}

/* A small waiting job takes less time than it would to hand it over. */
static bool is_shared(const job *self) {
    return !(config.role & WORKS) || !self->small || order_flag(&self->order, "async") ||
           order_webhook(&self->order) || *self->idempotency;
}

static size_t count_of(const char *owner) { return account_of(owner)->queued; }

/* An owner cannot have more jobs queued than there are, so its own are seldom counted. */
static bool check_room(const char *owner, qd_error *error) {
    if (!count_shared(error))
        return false;
    bool is_near = shared_queued >= quota_limit(QUOTA_JOBS);
    return (!is_near || quotas_read(owner, error)) &&
           scheduler_allows(owner, shared_queued, is_near ? count_of(owner) : 0, error);
}

static bool submit(job *self, qd_error *error) {
    if (!is_shared(self)) {
        bool ok = scheduler_accept(self, true, error);
        if (ok)
            scheduler_enter(self);
        return ok;
    }
    if (!check_room(self->order.owner, error) || !job_store(self, error))
        return false;
    shared_queued++;
    if (!order_flag(&self->order, "async"))
        mirrors_add(self, NULL);
    return true;
}

static job *peek(const char *id, const char *viewer) {
    (void)id, (void)viewer;
    return NULL;
}

static bool cancel(job *self, qd_error *error) {
    return claims_cancel(self->id, error) && count_shared(error);
}

static void abandon(job *self) {
    if (self->kind == JOB_MIRROR)
        mirrors_abandon(self);
    else
        job_ask_stop(self, STOP_CANCELLED); /* and its worker records that */
}

static void count(size_t *queued, size_t *at_work) {
    qd_error ignored;
    count_shared(&ignored);
    *queued = shared_queued;
    *at_work = shared_running;
}

const queue_driver cluster_queue = {
    .start = start,
    .stop = stop,
    .has_room = has_room,
    .blocks = is_shared,
    .submit = submit,
    .peek = peek,
    .follow = mirrors_add,
    .cancel = cancel,
    .abandon = abandon,
    .count = count,
    .count_of = count_of,
};
