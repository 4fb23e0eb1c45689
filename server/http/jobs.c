/* /jobs and /jobs/{id}. An unfinished job answers from memory, and any other from its row. */
#include <strings.h>

#include "http/routes.h"
#include "http/waiting.h"
#include "jobs/queue.h"
#include "store/database.h"
#include "store/results.h"

enum { DEFAULT_LIMIT = 100, MOST_LIMIT = 1000, MOST_WAIT_SECONDS = 86400 };

step reply_job(request *self, unsigned status) {
    bool finished = job_finished(self->job);
    char *summary = job_summary(self->job);
    if (!finished && job_finished(self->job)) { /* just now, so the summary may say either */
        free(summary);
        return reply_job(self, status);
    }
    reply_text(self, status, job_text(summary, finished ? self->job->outcome.tensors : NULL));
    free(summary);
    return REPLIED;
}

static step reply_current(request *self) { return reply_job(self, MHD_HTTP_OK); }

step get_job(request *self) {
    const char *text;
    double seconds = 0;
    qd_error error;
    if (!request_arguments(self, (const char *[]){"wait"}, &text, 1, &error) ||
        !parse_argument("wait", text, 0, MOST_WAIT_SECONDS, &seconds, &error))
        return reply_error(self, &error);
    self->job = queue_find(self->parameters[0], self->owner);
    if (self->job)
        return seconds > 0 ? wait_for_job(self, now() + (moment)(seconds * SECOND), reply_current)
                           : reply_current(self);
    stored_job stored;
    if (stored_job_load(&stored, self->parameters[0], self->owner, &error))
        reply_text(self, MHD_HTTP_OK, job_text(stored.summary, stored.tensors));
    else
        reply_error(self, &error);
    stored_job_free(&stored);
    return REPLIED;
}

step delete_job(request *self) {
    const char *id = self->parameters[0];
    self->job = queue_find(id, self->owner);
    if (self->job && !job_finished(self->job)) {
        queue_cancel(self->job);
        return wait_for_job(self, now() + 10 * SECOND, reply_current);
    }
    stored_job stored;
    qd_error error;
    bool ok = stored_job_load(&stored, id, self->owner, &error) && database_delete_job(id, &error);
    stored_job_free(&stored);
    if (!ok)
        return reply_error(self, &error);
    blob_remove(result_blob_name(id).text);
    return reply_nothing(self);
}

typedef struct page {
    const char *viewer;
    json_t *jobs;
    size_t limit;
    moment last;
    bool has_more;
} page;

static void add_row(const job_row *row, void *context) {
    page *p = context;
    p->has_more = json_array_size(p->jobs) == p->limit;
    if (p->has_more)
        return;
    job *live = row->expires ? NULL : queue_find(row->id, p->viewer); /* for its progress */
    char *current = live ? job_summary(live) : NULL;
    json_array_append_new(p->jobs, json_loads(current ? current : row->summary, 0, NULL));
    p->last = row->created;
    free(current);
    job_release(live);
}

/* Puts the status in its one spelling. */
static bool check_status(const char **status, qd_error *error) {
    for (job_status known = 0; *status && known < STATUS_COUNT; known++) {
        if (!strcasecmp(*status, status_names[known])) {
            *status = status_names[known];
            return true;
        }
    }
    return !*status ||
           qd_fail(error, QD_INVALID_OPTION,
                   "`status` must be queued|running|succeeded|failed|cancelled, not '%.100s'",
                   *status);
}

step list_jobs(request *self) {
    enum { STATUS, LIMIT, CURSOR, ARGUMENTS };
    const char *values[ARGUMENTS];
    double limit = DEFAULT_LIMIT, before = 0x1p53;
    qd_error error;
    if (!request_arguments(self, (const char *[]){"status", "limit", "cursor"}, values, ARGUMENTS,
                           &error) ||
        !check_status(&values[STATUS], &error) ||
        !parse_argument("limit", values[LIMIT], 1, MOST_LIMIT, &limit, &error) ||
        !parse_argument("cursor", values[CURSOR], 0, before, &before, &error))
        return reply_error(self, &error);
    page p = {self->owner, .jobs = json_array(), .limit = (size_t)limit};
    if (database_list_jobs(self->owner, values[STATUS], (moment)before, (int)limit + 1, add_row, &p,
                           &error))
        return reply_json(self, MHD_HTTP_OK,
                          json_pack("{so so?}", "jobs", p.jobs, "next_cursor",
                                    p.has_more ? json_sprintf("%" PRId64, p.last) : NULL));
    json_decref(p.jobs);
    return reply_error(self, &error);
}
