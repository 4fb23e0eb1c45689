/* /usage: what the request's key uses, and its quotas. */
#include "http/routes/routes.h"
#include "jobs/limits/quotas.h"
#include "jobs/queue/queue.h"

static json_t *limit_json(quota which) {
    uint64_t limit = quota_limit(which);
    return limit == NO_QUOTA ? json_null() : json_integer((json_int_t)limit);
}

step get_usage(request *self) {
    qd_error error;
    if (!quotas_read(self->owner, &error))
        return reply_error(self, &error);
    const account *own = account_of(self->owner);
    return reply_json(self, MHD_HTTP_OK,
                      json_pack("{s{sI so} s{sI so} s{sI so}}", "queued_jobs", "used",
                                (json_int_t)queue_count_of(self->owner), "limit",
                                limit_json(QUOTA_JOBS), "stored_bytes", "used",
                                (json_int_t)own->stored, "limit", limit_json(QUOTA_BYTES),
                                "requests", "total", (json_int_t)own->requests, "limit_per_second",
                                limit_json(QUOTA_RATE)));
}
