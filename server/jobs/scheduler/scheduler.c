#include "jobs/scheduler/scheduler.h"

#include <pthread.h>
#include <search.h>

#include "base/config.h"
#include "base/disk.h"
#include "base/keys.h"
#include "base/log.h"
#include "base/problem.h"
#include "jobs/limits/memory.h"
#include "jobs/limits/quotas.h"
#include "jobs/reports/record.h"
#include "jobs/work/work.h"

/* Beside the workers', for jobs that pass. Any more threads are made as they are needed. */
enum { SPARE_THREADS = 2 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *unfinished; /* a tree by id, which is a job's first member */
static size_t waiting;   /* in the lines, or about to be */
static _Atomic bool stopping;
static void (*notify)(job *);
static pool *threads;

static int by_id(const void *a, const void *b) { return strcmp(a, b); }

static void count_waiting(job *self, int change) {
    waiting += (size_t)change;
    self->run->turn.line->waiting += (size_t)change;
}

/* ---- Starting jobs. These need the lock. ---- */

static void run_jobs(void *first);

/* If `keeps_one`, the first job is returned for the caller to run. */
static job *start_jobs(bool keeps_one) {
    job *kept = NULL;
    for (job *next; !stopping && (next = places_fill());) {
        count_waiting(next, -1);
        job_move(next, RUNNING, NULL);
        next->run->turn.task = (task){run_jobs, .context = next};
        if (keeps_one && !kept)
            kept = next;
        else
            pool_submit_now(threads, &next->run->turn.task);
    }
    return kept;
}

static void join_line(job *self) {
    bool downloads = self->run->downloads && !self->run->has_inputs;
    if (downloads)
        ticket_return(self);
    line_join(self, !downloads                             ? line_list_for(self)
                    : self->run->turn.list == NEEDS_TICKET ? NEEDS_TICKET
                                                           : TO_DOWNLOAD);
    if (stopping)
        job_ask_stop(self, STOP_SHUTDOWN);
}

static void forget(job *self) {
    ticket_return(self);
    tdelete(self, &unfinished, by_id);
}

/* ---- What a running job asks for ---- */

static void before_large_download(job *self, job_cost guess) {
    pthread_mutex_lock(&lock);
    /* A replica that is busy looks at a job of unknown cost, but leaves a large one to others. */
    bool is_trial = self->run->turn.borrowed && !self->run->cost.time;
    if (self->run->turn.place == IN_TRANSFER && (is_trial || !ticket_take(self))) {
        self->run->cost = self->run->cost.time ? self->run->cost : guess;
        job_ask_stop(self, STOP_POSTPONED);
    }
    pthread_mutex_unlock(&lock);
}

static bool finds_place(void *self) { return place_for_computing(self); }

static void before_computing(job *self, job_cost cost) {
    pthread_mutex_lock(&lock);
    self->run->cost = cost;
    if (!meter_hand_over(finds_place, self))
        job_ask_stop(self, STOP_POSTPONED);
    start_jobs(false);
    pthread_mutex_unlock(&lock);
}

static void before_copying(job *self) {
    pthread_mutex_lock(&lock);
    place_for_transfer(self);
    start_jobs(false);
    pthread_mutex_unlock(&lock);
}

static const work_gates gates = {before_large_download, before_computing, before_copying};

/* ---- Running and ending jobs ---- */

/* A kept job that a shutdown stops keeps its uploads, and its row; which would count as a crash if
 * it still said `running`. */
static void record_end(job *self, const qd_error *error) {
    bool interrupted = error && self->stop == STOP_SHUTDOWN &&
                       (qd_error_is(error, QD_CANCELLED) || qd_error_is(error, UNAVAILABLE));
    if (!interrupted || !self->run->kept)
        job_conclude(self, interrupted ? &shutting_down : error);
    else if (self->started || self->kind == JOB_CLAIMED)
        job_put_back(self);
}

static void let_go(job *self) {
    notify(self);
    job_release(self);
}

/* Ends a job that has been asked to stop, if it is in line. A running one finds out by itself. */
static void end_if_waiting(job *self) {
    pthread_mutex_lock(&lock);
    bool ends = self->run->turn.place == IN_LINE && self->stop != GO_ON;
    if (ends) {
        line_leave(self);
        count_waiting(self, -1);
    }
    pthread_mutex_unlock(&lock);
    if (!ends)
        return;
    record_end(self, &job_cancelled);
    pthread_mutex_lock(&lock);
    forget(self);
    start_jobs(false);
    pthread_mutex_unlock(&lock);
    let_go(self);
}

/* Makes a job ready to wait again. Returns whether it does so here, and not in the shared queue. */
static bool put_back(job *self, bool is_postponed) {
    pthread_mutex_lock(&lock);
    bool stays = is_postponed && (!self->run->turn.borrowed || job_is_short(self));
    bool keeps_inputs = stays && self->run->downloads && self->run->has_inputs &&
                        (job_is_short(self) || ticket_take(self));
    self->run->turn.list = is_postponed ? NEEDS_TICKET : TO_DOWNLOAD;
    self->run->crashes += self->run->blamed && !is_postponed;
    self->run->blamed = false;
    pthread_mutex_unlock(&lock);
    work_undo(self, keeps_inputs);
    stays = self->kind == JOB_OWN || (stays && (keeps_inputs || !self->run->downloads));
    if (stays && self->kind == JOB_CLAIMED)
        job_move(self, QUEUED, NULL); /* its row keeps the claim */
    else
        job_put_back(self);
    job_lift_stop(self);
    return stays;
}

static bool goes_on(void *context) { return ((const job *)context)->stop == GO_ON; }

static bool record_start(const job *self, qd_error *error) {
    for (int tries = 0;
         self->kind != JOB_CLAIMED && self->run->has_early_row && !job_save(self, error);)
        if (!disk_waits(disk_patience_of_thread(), 0, &tries, error))
            return false;
    return true;
}

/* Returns whether the job is to wait here again. */
static bool run(job *self) {
    qd_error error;
    bool ok = record_start(self, &error) && work_on(self, &error);
    bool stranded =
        !ok && self->run->kept && self->stop == GO_ON && qd_error_is(&error, UNAVAILABLE);
    if (stranded)
        log_error(self->id, &error);
    if (stranded && self->run->blamed && (uint64_t)self->run->crashes + 1 >= config.max_attempts)
        stranded = qd_fail(&error, QD_IO_ERROR,
                           "%s; that was the last of the server's --max-attempts", error.detail);
    if (stranded || (!ok && self->stop == STOP_POSTPONED))
        return put_back(self, !stranded);
    record_end(self, self->stop == STOP_CANCELLED ? &job_cancelled : ok ? NULL : &error);
    return false;
}

static void run_jobs(void *first) {
    for (job *self = first, *next; self; self = next) {
        if (order_flag(&self->order, "async"))
            disk_patience_start(goes_on, self);
        bool waits = run(self);
        disk_patience_stop();
        pthread_mutex_lock(&lock);
        place_leave(self);
        if (waits) {
            count_waiting(job_hold(self), 1);
            join_line(self);
        } else {
            forget(self);
        }
        next = start_jobs(true);
        pthread_mutex_unlock(&lock);
        if (waits) {
            end_if_waiting(self);
            job_release(self);
        } else {
            let_go(self);
        }
    }
}

bool scheduler_start(void (*on_leave)(job *), qd_error *error) {
    notify = on_leave;
    return (threads = pool_start(config.workers + SPARE_THREADS, error)) != NULL;
}

void scheduler_tick(void) {
    pthread_mutex_lock(&lock);
    for (line *each = NULL; !disk_is_exhausted() && (each = lines_next(each));) {
        for (job *held; (held = TAILQ_FIRST(&each->lists[NEEDS_DISK])); join_line(held))
            line_leave(held);
    }
    start_jobs(false);
    pthread_mutex_unlock(&lock);
}

/* ---- Taking jobs in ---- */

bool scheduler_is_open(qd_error *error) {
    bool open = !stopping;
    if (!open)
        *error = shutting_down;
    return open;
}

bool scheduler_allows(const char *owner, size_t queued, size_t of_owner, qd_error *error) {
    return (queued < config.max_queue ||
            qd_fail(error, QUEUE_FULL,
                    "%zu jobs are waiting, which is the server's --max-queue; try again shortly",
                    queued)) &&
           quota_allows_job(owner, of_owner, error);
}

static bool check_room(const line *own, qd_error *error) {
    return scheduler_is_open(error) && scheduler_allows(own->owner, waiting, own->waiting, error);
}

bool scheduler_has_room(const char *owner, qd_error *error) {
    pthread_mutex_lock(&lock);
    const line *own = allocated(line_of(owner), error);
    bool ok = own && check_room(own, error);
    pthread_mutex_unlock(&lock);
    return ok;
}

bool scheduler_is_idle(void) {
    pthread_mutex_lock(&lock);
    bool idle = threads && !waiting && places_taken() < config.workers;
    pthread_mutex_unlock(&lock);
    return idle;
}

bool scheduler_accept(job *self, bool needs_room, qd_error *error) {
    self->run->gates = &gates;
    pthread_mutex_lock(&lock);
    bool ok = (self->run->turn.line = allocated(line_of(self->order.owner), error)) &&
              (!needs_room || check_room(self->run->turn.line, error)) &&
              allocated(tsearch(self, &unfinished, by_id), error);
    if (ok)
        count_waiting(job_hold(self), 1);
    pthread_mutex_unlock(&lock);
    return ok;
}

void scheduler_enter(job *self) {
    pthread_mutex_lock(&lock);
    join_line(self);
    if (self->stop == GO_ON)
        start_jobs(false);
    pthread_mutex_unlock(&lock);
    if (self->stop != GO_ON)
        end_if_waiting(self);
}

void scheduler_withdraw(job *self) {
    pthread_mutex_lock(&lock);
    count_waiting(self, -1);
    forget(self);
    pthread_mutex_unlock(&lock);
    job_release(self);
}

/* ---- Questions, and stopping ---- */

job *scheduler_find(const char *id, const char *viewer) {
    pthread_mutex_lock(&lock);
    job **found = tfind(id, &unfinished, by_id);
    job *held = found && owner_sees(viewer, (*found)->order.owner) ? job_hold(*found) : NULL;
    pthread_mutex_unlock(&lock);
    return held;
}

void scheduler_count(size_t *queued, size_t *at_work) {
    pthread_mutex_lock(&lock);
    *queued = waiting;
    *at_work = places_taken();
    pthread_mutex_unlock(&lock);
}

size_t scheduler_queued_by(const char *owner) {
    pthread_mutex_lock(&lock);
    const line *own = line_of(owner);
    size_t queued = own ? own->waiting : 0;
    pthread_mutex_unlock(&lock);
    return queued;
}

vacancy scheduler_vacancy(void) {
    pthread_mutex_lock(&lock);
    vacancy found = places_vacancy();
    pthread_mutex_unlock(&lock);
    return found;
}

void scheduler_cancel(job *self) {
    job_ask_stop(self, STOP_CANCELLED);
    if (!job_is_copy(self))
        end_if_waiting(self);
}

void scheduler_close(void) {
    pthread_mutex_lock(&lock);
    stopping = true;
    pthread_mutex_unlock(&lock);
}

/* Any job that waits, to be released; or NULL. */
static job *any_waiting(void) {
    job *found = NULL;
    pthread_mutex_lock(&lock);
    const line *first = lines_next_listed(NULL);
    for (int list = 0; first && !found && list < LISTS; list++)
        found = TAILQ_FIRST(&first->lists[list]);
    found = found ? job_hold(found) : NULL;
    pthread_mutex_unlock(&lock);
    return found;
}

/* Returns whether any is yet to be asked. */
static bool stop_running(bool is_time) {
    bool any = false;
    job *each;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (each, &running, run->link) {
        job_ask_stop(each, is_time ? STOP_SHUTDOWN : GO_ON);
        any |= each->stop < STOP_SHUTDOWN;
    }
    pthread_mutex_unlock(&lock);
    return any;
}

void scheduler_stop(moment deadline) {
    for (job *next; (next = any_waiting()); job_release(next)) {
        job_ask_stop(next, STOP_SHUTDOWN);
        end_if_waiting(next);
    }
    while (stop_running(steady_now() >= deadline))
        pause_for(10 * MILLISECOND);
    records_stop_waiting();
    pool_stop(threads);
}
