#include "jobs/queue/queue.h"

#include "base/config.h"
#include "base/health.h"
#include "jobs/queue/queue_driver.h"
#include "jobs/queue/restore.h"
#include "jobs/scheduler/scheduler.h"

static const queue_driver *driver = &local_queue;

bool queue_start(void (*on_finish)(job *), qd_error *error) {
    driver = config.database ? &cluster_queue : &local_queue;
    return driver->start(on_finish, error);
}

void queue_stop(void) {
    scheduler_close();
    driver->stop(steady_now() + config.drain_time);
}

bool queue_is_ready(qd_error *error) { return scheduler_is_open(error) && health_of_all(error); }

bool queue_has_room(const char *owner, qd_error *error) {
    return health_of_all(error) && driver->has_room(owner, error);
}

bool queue_blocks(const job *self) { return driver->blocks(self); }

bool queue_submit(job *self, qd_error *error) {
    return queue_is_ready(error) && job_count_options(self, error) && driver->submit(self, error);
}

job *queue_peek(const char *id, const char *viewer) { return driver->peek(id, viewer); }

/* Makes `blank` into the stored job. */
static bool reopen(job *blank, const char *id, qd_error *error) {
    stored_job stored;
    bool ok = stored_job_load(&stored, id, blank->order.owner, error);
    if (ok) {
        job_become_copy(blank, JOB_SNAPSHOT);
        snprintf(blank->id, sizeof blank->id, "%s", id);
        (stored.finished ? job_adopt : driver->follow)(blank, &stored);
    }
    stored_job_free(&stored);
    return ok;
}

job *queue_rejoin(job *fresh, const char *id, qd_error *error) {
    job *live = queue_peek(id, fresh->order.owner);
    return live ? live : reopen(fresh, id, error) ? job_hold(fresh) : NULL;
}

job *queue_find(const char *id, const char *viewer, qd_error *error) {
    job *blank = job_blank(viewer, error), *found = blank ? queue_rejoin(blank, id, error) : NULL;
    job_release(blank);
    return found;
}

bool queue_cancel(job *self, qd_error *error) { return driver->cancel(self, error); }
void queue_abandon(job *self) { driver->abandon(self); }
void queue_count(size_t *queued, size_t *at_work) { driver->count(queued, at_work); }
size_t queue_count_of(const char *owner) { return driver->count_of(owner); }
