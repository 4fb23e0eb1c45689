/* /jobs and /jobs/{id}. */
#include <strings.h>

#include "base/health.h"
#include "blobs/results.h"
#include "http/exchange/waiting.h"
#include "http/routes/routes.h"
#include "jobs/limits/quotas.h"
#include "jobs/queue/queue.h"

enum { MAX_WAIT_SECONDS = 86400 };

step reply_job(request *self, unsigned status) {
    bool finished = job_finished(self->job);
    char *summary = job_summary(self->job);
    if (!finished && job_finished(self->job)) { /* just now, so the summary may say either */
        free(summary);
        return reply_job(self, status);
    }
    if (finished && !summary && self->job->kind == JOB_MIRROR)
        return reply_error(self, &self->job->error);
    reply_text(self, status, job_text(summary, finished ? self->job->outcome.tensors : NULL));
    free(summary);
    return REPLIED;
}

static step reply_current(request *self) {
    qd_error error;
    return job_finished(self->job) || health_of(DATABASE, &error) ? reply_job(self, MHD_HTTP_OK)
                                                                  : reply_error(self, &error);
}

step get_job(request *self) {
    const char *text;
    double seconds = 0;
    qd_error error;
    if (!request_arguments(self, (const char *[]){"wait"}, &text, 1, &error) ||
        !parse_argument("wait", text, 0, MAX_WAIT_SECONDS, &seconds, &error))
        return reply_error(self, &error);
    if (!(self->job = queue_find(self->parameters[0], self->owner, &error)))
        return reply_error(self, &error);
    return seconds > 0
               ? wait_for_job(self, steady_now() + (moment)(seconds * SECOND), reply_current)
               : reply_current(self);
}

step delete_job(request *self) {
    qd_error error;
    job *found = self->job = queue_find(self->parameters[0], self->owner, &error);
    if (!found)
        return reply_error(self, &error);
    if (job_may_change(found))
        return queue_cancel(found, &error)
                   ? wait_for_job(self, steady_now() + 10 * SECOND, reply_current)
                   : reply_error(self, &error);
    if (!database_delete_job(found->id, &error))
        return reply_error(self, &error);
    if (found->outcome.result)
        blob_remove(result_blob_name(found->id, found->outcome.result).text);
    quotas_refresh(self->owner);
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
    job *live = row->expires ? NULL : queue_peek(row->id, p->viewer); /* for its progress */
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
        !parse_argument("limit", values[LIMIT], 1, MAX_LIMIT, &limit, &error) ||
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
