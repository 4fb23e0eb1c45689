/* The queue of a single server: its scheduler, and rows for what must outlast a crash. */
#include "base/log.h"
#include "jobs/queue/queue_driver.h"
#include "jobs/queue/restore.h"
#include "jobs/queue/upkeep.h"
#include "jobs/reports/record.h"
#include "jobs/scheduler/scheduler.h"

enum { ROW_BYTES = 1024 };

static void (*notify)(job *);

static void on_leave(job *self) {
    if (job_finished(self))
        notify(self);
}

/* A visitor may not use the database, so rows are gathered first. */
typedef struct unfinished {
    struct job_list jobs;
    text_list waiting; /* ids of those whose clients went with the old process */
    bool is_whole;
} unfinished;

static void gather(const job_row *row, void *context) {
    unfinished *u = context;
    if (!row->request) {
        u->is_whole &= text_list_add(&u->waiting, strdup(row->id));
        return;
    }
    job *again = job_restore(row);
    u->is_whole &= again != NULL;
    if (again && is(row->status, status_names[RUNNING]))
        job_move(again, RUNNING, NULL);
    if (again)
        TAILQ_INSERT_TAIL(&u->jobs, again, run->link);
}

static bool resume(job *again, qd_error *error) {
    qd_error unreadable = again->error;
    if (unreadable.code)
        job_conclude(again, &unreadable);
    else if (again->status == RUNNING)
        job_count_crash(again);
    if (job_finished(again))
        return true;
    if (!scheduler_accept(again, false, error))
        return false;
    scheduler_enter(again);
    return true;
}

static bool requeue(qd_error *error) {
    unfinished u = {TAILQ_HEAD_INITIALIZER(u.jobs), .is_whole = true};
    bool ok = database_unfinished_jobs(gather, &u, error) && (u.is_whole || qd_fail_memory(error));
    for (size_t i = 0; ok && i < u.waiting.count; i++)
        if (!database_delete_job(u.waiting.items[i], error))
            log_error(u.waiting.items[i], error);
    for (job *again; (again = TAILQ_FIRST(&u.jobs)); job_release(again)) {
        TAILQ_REMOVE(&u.jobs, again, run->link);
        ok = ok && resume(again, error);
    }
    text_list_free(&u.waiting);
    return ok;
}

static bool start(void (*on_finish)(job *), qd_error *error) {
    notify = on_finish;
    return folder_sweep(belongs_to_a_job, error) && scheduler_start(on_leave, error) &&
           requeue(error);
}

static bool blocks(const job *self) { return order_flag(&self->order, "async"); }

/* A small job is over before anyone could ask for it, so it gets its row only at its end. */
static bool submit(job *self, qd_error *error) {
    bool is_async = order_flag(&self->order, "async");
    self->run->has_early_row =
        is_async || !self->small || *self->idempotency || order_webhook(&self->order);
    if (!scheduler_accept(self, true, error))
        return false;
    bool ok =
        !self->run->has_early_row || (database_has_room(ROW_BYTES, error) &&
                                      (is_async ? job_store(self, error) : job_save(self, error)));
    (ok ? scheduler_enter : scheduler_withdraw)(self);
    return ok;
}

static bool cancel(job *self, qd_error *error) {
    (void)error;
    scheduler_cancel(self);
    return true;
}

const queue_driver local_queue = {
    .start = start,
    .stop = scheduler_stop,
    .has_room = scheduler_has_room,
    .blocks = blocks,
    .submit = submit,
    .peek = scheduler_find,
    .follow = job_adopt, /* only a server that is stopping has such a row and not its job */
    .cancel = cancel,
    .abandon = scheduler_cancel,
    .count = scheduler_count,
    .count_of = scheduler_queued_by,
};
