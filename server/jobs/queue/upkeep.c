#include "jobs/queue/upkeep.h"

#include "base/config.h"
#include "base/health.h"
#include "base/log.h"
#include "blobs/bucket.h"
#include "blobs/results.h"
#include "database/calibrations.h"
#include "database/ledger.h"

typedef struct verdict {
    const char *name;
    bool wanted;
} verdict;

/* With a bucket, an unfinished job's result may be one that is about to be published. */
static void judge_blob(const job_row *row, void *context) {
    verdict *v = context;
    v->wanted = is_working_blob(v->name) ? row->request != NULL
                : row->result            ? is(v->name, row_blob_name(row).text)
                                         : config.blob_store && !row->expires;
}

bool belongs_to_a_job(const char *name) {
    if (!is_blob_name(name))
        return true; /* it is not ours to remove */
    char id[ID_LENGTH + 1];
    qd_error error;
    verdict v = {name, false};
    snprintf(id, sizeof id, "%.*s", ID_LENGTH, name);
    return database_get_job(id, NULL, judge_blob, &v, &error) ? v.wanted
                                                              : !qd_error_is(&error, NOT_FOUND);
}

typedef struct expiry {
    size_t jobs;
    text_list blobs;
} expiry;

static void note_expired(const job_row *row, void *context) {
    expiry *e = context;
    e->jobs++;
    if (row->result)
        text_list_add(&e->blobs, strdup(row_blob_name(row).text));
}

bool upkeep_step(void) {
    qd_error error;
    if (!health_of_all(&error))
        return false;
    expiry e = {0};
    text_list due = {0};
    bool ok = database_expire_jobs(note_expired, &e, &error);
    for (size_t i = 0; ok && i < e.blobs.count; i++)
        blob_remove(e.blobs.items[i]);
    ok = ok && (!config.blob_store || ledger_take_due(&due, &error));
    for (size_t i = 0; ok && i < due.count; i++)
        if (!belongs_to_a_job(due.items[i]))
            bucket_sweep(due.items[i]);
    bool any = false;
    ok = ok && calibrations_expire(&any, &error);
    if (!ok)
        log_error(NULL, &error);
    bool more = ok && (e.jobs || due.count || any);
    text_list_free(&e.blobs);
    text_list_free(&due);
    return more;
}
