#include "jobs/queue/mirrors.h"

#include "base/config.h"
#include "base/problem.h"
#include "base/ticker.h"
#include "database/notices.h"
#include "database/shared_queue.h"
#include "jobs/queue/restore.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Others only add at its end. A mirror leaves it only by the thread that refreshes. */
static struct job_list mirrors = TAILQ_HEAD_INITIALIZER(mirrors);
static void (*notify)(job *);
static moment failing_since; /* or 0 */

/* The mirrors to be refreshed at once. */
typedef struct survey {
    job **jobs;
    size_t count;
    json_t *ids, *awaited; /* lists of ids */
    json_t *summaries;     /* by id; null for a job that has ended */
} survey;

static void drop(job *self) {
    pthread_mutex_lock(&lock);
    TAILQ_REMOVE(&mirrors, self, mirror.link);
    pthread_mutex_unlock(&lock);
    if (job_finished(self))
        notify(self);
    job_release(self);
}

static void give_up(job *self, const qd_error *why) {
    self->error = *why;
    job_move(self, qd_error_is(why, QD_CANCELLED) ? CANCELLED : FAILED, NULL);
    drop(self);
}

/* Another thread ends it, since this one must keep up with all who still wait. If even this fails,
 * it is cancelled when it has not been wanted for a lease. */
static void cancel(job *self, const qd_error *why) {
    qd_error ignored;
    if (!*self->idempotency)
        shared_cancel(self->id, UNSYNCED, &ignored);
    give_up(self, why);
}

static void end(job *self) {
    stored_job stored;
    qd_error error;
    if (stored_job_load(&stored, self->id, NULL, &error)) {
        job_adopt(self, &stored);
        drop(self);
    } else if (!qd_error_is(&error, UNAVAILABLE)) {
        give_up(self, &error);
    }
    stored_job_free(&stored);
}

static void note_row(const job_row *row, void *summaries) {
    json_object_set_new(summaries, row->id, row->expires ? json_null() : json_string(row->summary));
}

static void gather(survey *r, bool all) {
    job *each;
    size_t total = 0;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (each, &mirrors, mirror.link)
        total++;
    r->jobs = total ? calloc(total, sizeof(job *)) : NULL;
    for (each = TAILQ_FIRST(&mirrors); each && r->jobs; each = TAILQ_NEXT(each, mirror.link)) {
        if (!all && !each->mirror.is_stale)
            continue;
        each->mirror.is_stale = false;
        r->jobs[r->count++] = each;
        json_array_append_new(r->ids, json_string(each->id));
        if (all && each->clients)
            json_array_append_new(r->awaited, json_string(each->id));
    }
    pthread_mutex_unlock(&lock);
}

/* `fault` is why the rows could not be read, or NULL. */
static void refresh(job *self, const json_t *summary, const qd_error *fault) {
    char *copy;
    if (self->stop == STOP_CANCELLED)
        cancel(self, &job_cancelled);
    else if (self->references == 1)
        drop(self);
    else if (fault && steady_now() - failing_since > config.lease)
        give_up(self, fault);
    else if (!fault && !json_is_string(summary))
        end(self);
    else if (!fault && (copy = strdup(json_string_value(summary))))
        job_move(self, RUNNING, copy);
}

static void refresh_some(bool all) {
    survey r = {.ids = json_array(), .awaited = json_array(), .summaries = json_object()};
    qd_error error;
    gather(&r, all);
    bool ok = (!json_array_size(r.awaited) || shared_still_want(r.awaited, &error)) &&
              (!r.count || shared_look(r.ids, note_row, r.summaries, &error));
    if (r.count || all)
        failing_since = ok ? 0 : failing_since ? failing_since : steady_now();
    for (size_t i = 0; i < r.count; i++)
        refresh(r.jobs[i], json_object_get(r.summaries, r.jobs[i]->id), ok ? NULL : &error);
    json_decref(r.ids);
    json_decref(r.awaited);
    json_decref(r.summaries);
    free((void *)r.jobs);
}

static ticker refresher = TICKER(refresh_some);

bool mirrors_start(void (*on_finish)(job *), qd_error *error) {
    notify = on_finish;
    return ticker_start(&refresher, beat_time(), error);
}

/* It is looked at once more, as its job may have ended before it was listed. */
void mirrors_add(job *self, stored_job *stored) {
    self->small = false; /* so that no HTTP thread frees it */
    if (stored)
        job_adopt(self, stored);
    else
        job_move(self, QUEUED, job_summary_as(self, QUEUED));
    job_become_copy(self, JOB_MIRROR);
    pthread_mutex_lock(&lock);
    self->mirror.is_stale = true;
    TAILQ_INSERT_TAIL(&mirrors, self, mirror.link);
    job_hold(self);
    pthread_mutex_unlock(&lock);
    ticker_wake(&refresher, 0);
}

void mirrors_hear_ended(const char *id) {
    job *each;
    bool any = false;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (each, &mirrors, mirror.link)
        any |= each->mirror.is_stale |= is(id, each->id);
    pthread_mutex_unlock(&lock);
    if (any)
        ticker_wake(&refresher, 0);
}

void mirrors_abandon(job *self) {
    job_ask_stop(self, STOP_CANCELLED);
    mirrors_hear_ended(self->id);
}

static job *first_mirror(bool with_clients) {
    pthread_mutex_lock(&lock);
    job *found = TAILQ_FIRST(&mirrors);
    while (found && with_clients && !found->clients)
        found = TAILQ_NEXT(found, mirror.link);
    pthread_mutex_unlock(&lock);
    return found;
}

void mirrors_stop(moment deadline) {
    while (first_mirror(true) && steady_now() < deadline)
        pause_for(10 * MILLISECOND);
    ticker_stop(&refresher);
    for (job *left; (left = first_mirror(false));) {
        if (left->clients)
            cancel(left, &shutting_down);
        else
            drop(left);
    }
}
