#include "jobs/upkeep.h"

#include "base/config.h"
#include "base/health.h"
#include "base/log.h"
#include "jobs/queue.h"
#include "jobs/record.h"
#include "jobs/restore.h"
#include "store/ledger.h"

/* A visitor may not use the database, so rows are gathered first. */
typedef struct unfinished {
    TAILQ_HEAD(, job) jobs;
    text_list waiting; /* ids of those whose clients went with the old process */
    qd_error *error;
    bool ok;
} unfinished;

static void gather(const job_row *row, void *context) {
    unfinished *u = context;
    job *again = u->ok && row->request ? job_restore(row, u->error) : NULL;
    if (again) {
        again->status = is(row->status, status_names[RUNNING]) ? RUNNING : QUEUED;
        TAILQ_INSERT_TAIL(&u->jobs, again, link);
    } else {
        u->ok = u->ok && !row->request &&
                (text_list_add(&u->waiting, strdup(row->id)) || qd_fail_memory(u->error));
    }
}

static bool requeue(qd_error *error) {
    unfinished u = {TAILQ_HEAD_INITIALIZER(u.jobs), .error = error, .ok = true};
    bool ok = database_unfinished_jobs(gather, &u, error) && u.ok;
    for (size_t i = 0; ok && i < u.waiting.count; i++)
        ok = database_delete_job(u.waiting.items[i], error);
    for (job *again; (again = TAILQ_FIRST(&u.jobs)); job_release(again)) {
        TAILQ_REMOVE(&u.jobs, again, link);
        if (ok && again->status == RUNNING)
            job_count_crash(again);
        ok = ok && (job_finished(again) || queue_resume(again, error));
    }
    text_list_free(&u.waiting);
    return ok;
}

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

static bool belongs_to_a_job(const char *name) {
    char id[ID_LENGTH + 1];
    qd_error error;
    verdict v = {name, false};
    snprintf(id, sizeof id, "%.*s", ID_LENGTH, name);
    return database_get_job(id, NULL, judge_blob, &v, &error) ? v.wanted
                                                              : !qd_error_is(&error, NOT_FOUND);
}

/* Any blobs in a replica's folder are from its time as a single server, and are left alone. */

bool upkeep_recover(qd_error *error) {
    return config.database ? folder_sweep(NULL, error)
                           : folder_sweep(belongs_to_a_job, error) && requeue(error);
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
            blob_remove(due.items[i]);
    if (!ok)
        log_error(NULL, &error);
    bool more = ok && (e.jobs || due.count);
    text_list_free(&e.blobs);
    text_list_free(&due);
    return more;
}
