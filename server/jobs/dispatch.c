#include "jobs/dispatch.h"

#include "base/config.h"
#include "base/health.h"
#include "jobs/claims.h"
#include "jobs/mirrors.h"
#include "jobs/queue.h"
#include "jobs/record.h"
#include "jobs/restore.h"
#include "jobs/upkeep.h"
#include "store/notices.h"
#include "store/shared_queue.h"

static void (*notify)(job *);
/* The shared queue as last counted, for those that may not wait for the database. */
static _Atomic size_t shared_queued, shared_running;

static bool count_shared(qd_error *error) {
    size_t queued, running;
    if (!shared_count(&queued, &running, error))
        return false;
    shared_queued = queued;
    shared_running = running;
    return true;
}

static void on_leave(job *self) {
    if (*self->claim)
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

bool dispatch_start(void (*on_finish)(job *), qd_error *error) {
    bool works = config.role & WORKS, serves = config.role & SERVES;
    notify = on_finish;
    if (!upkeep_recover(error) || (works && !queue_start(on_leave, error)))
        return false;
    hearers given = {{[JOB_QUEUED] = works ? claims_hear_queued : NULL,
                      [JOB_CANCELLED] = works ? claims_hear_cancelled : NULL,
                      [JOB_ENDED] = serves ? mirrors_hear_ended : NULL},
                     on_beat};
    return !config.database ||
           (mirrors_start(on_finish, error) && notices_start(&given, error) && claims_start(error));
}

void dispatch_stop(void) {
    moment deadline = now() + config.drain_time;
    queue_close();
    claims_stop();
    queue_stop(deadline);
    mirrors_stop(deadline);
    notices_stop();
}

bool dispatch_is_ready(qd_error *error) { return queue_is_open(error) && health_of_all(error); }

bool dispatch_has_room(qd_error *error) {
    return health_of_all(error) && queue_has_room(error) && queue_allows(shared_queued, error);
}

/* A small waiting job takes less time than it would to hand it over. */
bool dispatch_shares(const order *wanted) {
    return config.database && (!(config.role & WORKS) || !order_is_small(wanted) ||
                               order_flag(wanted, "async") || order_webhook(wanted));
}

bool dispatch_submit(job *self, qd_error *error) {
    if (!dispatch_shares(&self->order) && !(config.database && *self->idempotency))
        return health_of_all(error) && queue_submit(self, error);
    if (!dispatch_is_ready(error) || !count_shared(error) || !dispatch_has_room(error) ||
        !job_store(self, error))
        return false;
    shared_queued++;
    if (!order_flag(&self->order, "async"))
        mirrors_add(self, NULL);
    return true;
}

job *dispatch_peek(const char *id, const char *viewer) {
    return config.database ? NULL : queue_find(id, viewer);
}

/* Makes `blank` into the stored job, and keeps it in step if that is unfinished. */
static bool reopen(job *blank, const char *id, qd_error *error) {
    stored_job stored;
    bool ok = stored_job_load(&stored, id, blank->order.owner, error);
    if (ok) {
        blank->stands_in = true;
        snprintf(blank->id, sizeof blank->id, "%s", id);
        if (config.database && !stored.finished)
            mirrors_add(blank, &stored);
        else
            job_adopt(blank, &stored);
    }
    stored_job_free(&stored);
    return ok;
}

job *dispatch_rejoin(job *fresh, const char *id, qd_error *error) {
    job *live = dispatch_peek(id, fresh->order.owner);
    return live ? live : reopen(fresh, id, error) ? job_hold(fresh) : NULL;
}

job *dispatch_find(const char *id, const char *viewer, qd_error *error) {
    job *blank = job_blank(viewer, error),
        *found = blank ? dispatch_rejoin(blank, id, error) : NULL;
    job_release(blank);
    return found;
}

bool dispatch_cancel(job *self, qd_error *error) {
    if (!self->mirror) {
        queue_cancel(self);
        return true;
    }
    return claims_cancel(self->id, error) && count_shared(error);
}

void dispatch_abandon(job *self) {
    if (self->mirror)
        mirrors_abandon(self);
    else if (config.database)
        self->stop = STOP_CANCELLED; /* and its worker records that */
    else
        queue_cancel(self);
}

void dispatch_count(size_t *queued, size_t *running) {
    qd_error ignored;
    if (!config.database) {
        queue_count(queued, running);
        return;
    }
    count_shared(&ignored);
    *queued = shared_queued;
    *running = shared_running;
}
