/* Jobs wait in two lanes, small and large. The --workers workers take the oldest of either; one
 * more takes only small ones, so that those never sit behind a model that takes minutes. A
 * third lane has jobs that were running in several crashes. They run one at a time, so that the one
 * to blame does not take the others with it. */
#include "jobs/queue.h"

#include <pthread.h>
#include <search.h>
#include <time.h>

#include "base/config.h"
#include "base/keys.h"
#include "base/log.h"
#include "base/pool.h"
#include "base/problem.h"
#include "jobs/record.h"
#include "jobs/work.h"
#include "store/shared_queue.h"

TAILQ_HEAD(job_list, job);

enum { LARGE, SMALL, SUSPECT, LANES };
enum { ROW_BYTES = 1024 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t any_queued = PTHREAD_COND_INITIALIZER,
                      small_queued = PTHREAD_COND_INITIALIZER;
static struct job_list lanes[LANES] = {TAILQ_HEAD_INITIALIZER(lanes[LARGE]),
                                       TAILQ_HEAD_INITIALIZER(lanes[SMALL]),
                                       TAILQ_HEAD_INITIALIZER(lanes[SUSPECT])};
static struct job_list running = TAILQ_HEAD_INITIALIZER(running);
static void *unfinished; /* a tree by id, which is a job's first member */
static size_t waiting;   /* in the lanes, or about to be */
static size_t idle_workers, running_from[LANES];
static _Atomic bool stopping;
static void (*notify)(job *);
static pool *workers;
static errand *shifts;
/* What the worker for small jobs has, if anything; its CPU clock; and that when it took the job. */
static struct {
    job *job;
    clockid_t clock;
    moment since;
} express;

static int by_id(const void *a, const void *b) { return strcmp(a, b); }

static int lane_of(const job *self) {
    return self->crashes >= SUSPECT_CRASHES ? SUSPECT : self->small ? SMALL : LARGE;
}

bool queue_is_open(qd_error *error) {
    bool open = !stopping;
    if (!open)
        *error = shutting_down;
    return open;
}

bool queue_allows(size_t queued, qd_error *error) {
    return queued < config.max_queue ||
           qd_fail(error, QUEUE_FULL,
                   "%zu jobs are waiting, which is the server's --max-queue; try again shortly",
                   queued);
}

static bool check_room(qd_error *error) {
    return queue_is_open(error) && queue_allows(waiting, error);
}

bool queue_has_room(qd_error *error) {
    pthread_mutex_lock(&lock);
    bool ok = check_room(error);
    pthread_mutex_unlock(&lock);
    return ok;
}

static void leave_running(job *self) {
    TAILQ_REMOVE(&running, self, link);
    running_from[lane_of(self)]--;
    express.job = express.job == self ? NULL : express.job;
}

static void let_go(job *self, bool was_running) {
    pthread_mutex_lock(&lock);
    tdelete(self, &unfinished, by_id);
    if (was_running)
        leave_running(self);
    pthread_mutex_unlock(&lock);
    notify(self);
    job_release(self);
}

/* A kept job that a shutdown stops keeps its uploads, and its row; which would count as a crash if
 * it still said `running`. */
static void retire(job *self, const qd_error *error) {
    bool interrupted = error && self->stop == STOP_SHUTDOWN &&
                       (qd_error_is(error, QD_CANCELLED) || qd_error_is(error, UNAVAILABLE));
    bool ran = self->started;
    if (!interrupted || !self->kept)
        job_conclude(self, interrupted ? &shutting_down : error);
    else if (ran || *self->claim)
        job_put_back(self);
    let_go(self, ran);
}

static void join_lane(job *self) {
    TAILQ_INSERT_TAIL(&lanes[lane_of(self)], self, link);
    self->in_lane = true;
    pthread_cond_signal(lane_of(self) == SMALL && !idle_workers ? &small_queued : &any_queued);
}

static void leave_lane(job *self) {
    TAILQ_REMOVE(&lanes[lane_of(self)], self, link);
    self->in_lane = false;
    waiting--;
}

static job *next_job(bool only_small) {
    job *oldest = NULL;
    for (int lane = 0; lane < LANES; lane++) {
        job *first = TAILQ_FIRST(&lanes[lane]);
        bool open = only_small ? lane == SMALL : lane != SUSPECT || !running_from[SUSPECT];
        oldest = open && first && (!oldest || first->created < oldest->created) ? first : oldest;
    }
    return oldest;
}

static moment express_time(void) {
    struct timespec time = {0};
    clock_gettime(express.clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec / (1000000000 / SECOND);
}

static job *take(bool only_small) {
    job *next = NULL;
    pthread_mutex_lock(&lock);
    idle_workers += !only_small;
    while (!stopping && !(next = next_job(only_small)))
        pthread_cond_wait(only_small ? &small_queued : &any_queued, &lock);
    idle_workers -= !only_small;
    if (next) {
        leave_lane(next);
        TAILQ_INSERT_TAIL(&running, next, link);
        running_from[lane_of(next)]++;
        next->started = now();
        next->status = RUNNING;
    }
    if (next && only_small && !pthread_getcpuclockid(pthread_self(), &express.clock)) {
        express.job = next;
        express.since = express_time();
    }
    if (idle_workers && next_job(false))
        pthread_cond_signal(&any_queued);
    if (!idle_workers && !TAILQ_EMPTY(&lanes[SMALL]))
        pthread_cond_signal(&small_queued);
    pthread_mutex_unlock(&lock);
    return next;
}

void queue_judge(void) {
    pthread_mutex_lock(&lock);
    if (express.job && express.job->stop == GO_ON && !idle_workers && !TAILQ_EMPTY(&lanes[SMALL]) &&
        express_time() - express.since > SMALL_TIME)
        express.job->stop = STOP_OUTGROWN;
    pthread_mutex_unlock(&lock);
}

/* To the queue that it came from. */
static void start_over(job *self) {
    work_undo(self);
    pthread_mutex_lock(&lock);
    leave_running(self);
    self->small = self->small && self->stop != STOP_OUTGROWN;
    self->crashes += self->blamed && self->stop != STOP_OUTGROWN;
    self->blamed = false;
    pthread_mutex_unlock(&lock);
    job_put_back(self);
    if (*self->claim) {
        let_go(self, false);
        return;
    }
    pthread_mutex_lock(&lock);
    if (self->stop == STOP_OUTGROWN)
        self->stop = stopping ? STOP_SHUTDOWN : GO_ON;
    bool goes_on = self->stop == GO_ON;
    waiting += goes_on;
    if (goes_on)
        join_lane(self);
    pthread_mutex_unlock(&lock);
    if (!goes_on)
        retire(self, &job_cancelled);
}

static void run(job *self) {
    qd_error error;
    bool ok = (*self->claim || !job_has_early_row(self) || job_save(self, &error)) &&
              work_on(self, &error);
    bool stranded = !ok && self->kept && self->stop == GO_ON && qd_error_is(&error, UNAVAILABLE);
    if (stranded)
        log_error(self->id, &error);
    if (stranded && self->blamed && (uint64_t)self->crashes + 1 >= config.max_attempts)
        stranded = qd_fail(&error, QD_IO_ERROR,
                           "%s; that was the last of the server's --max-attempts", error.detail);
    if (stranded || (!ok && self->stop == STOP_OUTGROWN))
        start_over(self);
    else
        retire(self, self->stop == STOP_CANCELLED ? &job_cancelled : ok ? NULL : &error);
}

static void work_shift(void *shift) {
    for (job *next; (next = take(shift == shifts));)
        run(next);
}

bool queue_start(void (*on_leave)(job *), qd_error *error) {
    notify = on_leave;
    shifts = allocated(calloc(config.workers + 1, sizeof *shifts), error);
    workers = shifts ? pool_start(config.workers + 1, error) : NULL;
    for (size_t i = 0; workers && i <= config.workers; i++) {
        shifts[i] = (errand){work_shift, &shifts[i], NULL};
        pool_submit(workers, &shifts[i]);
    }
    return workers != NULL;
}

/* The job has been counted as waiting. */
static bool enter_lane(job *self, qd_error *error) {
    pthread_mutex_lock(&lock);
    bool too_late = stopping, ok = too_late || allocated(tsearch(self, &unfinished, by_id), error);
    if (ok && !too_late) {
        join_lane(job_hold(self));
    } else {
        waiting--;
    }
    pthread_mutex_unlock(&lock);
    if (too_late) {
        self->stop = STOP_SHUTDOWN;
        retire(job_hold(self), &job_cancelled);
    }
    return ok;
}

static void count_waiting(int change) {
    pthread_mutex_lock(&lock);
    waiting += (size_t)change;
    pthread_mutex_unlock(&lock);
}

bool queue_submit(job *self, qd_error *error) {
    pthread_mutex_lock(&lock);
    bool ok = check_room(error);
    waiting += ok;
    pthread_mutex_unlock(&lock);
    if (!ok)
        return false;
    if (order_flag(&self->order, "async"))
        ok = disk_has_room(ROW_BYTES, error) && job_store(self, error);
    else if (job_has_early_row(self))
        ok = disk_has_room(ROW_BYTES, error) && job_save(self, error);
    if (!ok)
        count_waiting(-1);
    return ok && enter_lane(self, error);
}

bool queue_resume(job *self, qd_error *error) {
    count_waiting(1);
    return enter_lane(self, error);
}

job *queue_find(const char *id, const char *viewer) {
    pthread_mutex_lock(&lock);
    job **found = tfind(id, &unfinished, by_id);
    job *held = found && owner_sees(viewer, (*found)->order.owner) ? job_hold(*found) : NULL;
    pthread_mutex_unlock(&lock);
    return held;
}

void queue_count(size_t *queued, size_t *at_work) {
    pthread_mutex_lock(&lock);
    *queued = waiting;
    *at_work = running_from[LARGE] + running_from[SMALL] + running_from[SUSPECT];
    pthread_mutex_unlock(&lock);
}

static void stop_job(job *self, job_stop reason) {
    pthread_mutex_lock(&lock);
    bool was_queued = self->in_lane;
    if (self->stop != STOP_CANCELLED) /* or a shutdown would have it run again */
        self->stop = reason;
    if (was_queued)
        leave_lane(self);
    pthread_mutex_unlock(&lock);
    if (was_queued)
        retire(self, &job_cancelled);
}

void queue_cancel(job *self) { stop_job(self, STOP_CANCELLED); }

/* The first job of a list that has not been told to stop; to be released. */
static job *first_going(struct job_list *list) {
    job *found;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (found, list, link)
        if (found->stop == GO_ON)
            break;
    found = found ? job_hold(found) : NULL;
    pthread_mutex_unlock(&lock);
    return found;
}

static void stop_all(struct job_list *list, moment not_before) {
    for (job *next; (next = first_going(list)); job_release(next)) {
        if (now() < not_before)
            pause_for(10 * MILLISECOND);
        else
            stop_job(next, STOP_SHUTDOWN);
    }
}

void queue_close(void) {
    pthread_mutex_lock(&lock);
    stopping = true;
    pthread_cond_broadcast(&any_queued);
    pthread_cond_broadcast(&small_queued);
    pthread_mutex_unlock(&lock);
}

void queue_stop(moment deadline) {
    for (int lane = 0; lane < LANES; lane++)
        stop_all(&lanes[lane], 0);
    stop_all(&running, deadline);
    records_stop_waiting();
    pool_stop(workers);
    free(shifts);
}
