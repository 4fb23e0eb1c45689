#include "base/keys.h"
#include "database/held.h"
#include "database/job_rows.h"
#include "database/shared_queue.h"
#include "database/url_files.h"

static bool replace_row(const job_row *given, durability promise, qd_error *error) {
    job_row row = *given;
    return url_file_write(OF_REQUEST, row.id, &row.request, error) &&
           sql_run(&(query){"REPLACE INTO jobs (" JOB_COLUMNS ") VALUES (" JOB_PARAMETERS ")",
                            {JOB_VALUES(&row)},
                            .promise = promise},
                   error);
}

bool sql_put_job(const job_row *row, durability promise, qd_error *error) {
    return DIALECTS(replace_row, shared_put)(row, promise, error);
}

/* A job that has had a request ends durably. */
bool database_put_job(const job_row *row, durability promise, qd_error *error) {
    bool ok = sql_put_job(row, promise, error), exists = true;
    if (!ok && row->request && !config.database)
        database_has_job(row->id, &exists, &(qd_error){0});
    if (ok ? row->expires && promise == DURABLE : !exists)
        url_file_remove(OF_REQUEST, row->id);
    return ok;
}

typedef struct visit {
    row_visitor call;
    void *context;
    bool any;
} visit;

static void note_and_show(const job_row *row, void *context) {
    visit *v = context;
    v->any = true;
    v->call(row, v->context);
}

bool database_get_job(const char *id, const char *viewer, row_visitor call, void *context,
                      qd_error *error) {
    visit v = {call, context, false};
    return (!is_id(id) ||
            sql_visit_jobs((query){"SELECT " JOB_COLUMNS
                                   " FROM jobs WHERE id = $1 AND ($2 IS NULL OR owner IN ($2, $3))",
                                   .values = {SQL_TEXT(id), SQL_TEXT(viewer),
                                              SQL_TEXT(viewer ? owner_also_seen(viewer) : NULL)}},
                           note_and_show, &v, error)) &&
           (v.any || qd_fail(error, NOT_FOUND,
                             "there is no job '%.100s'; it may have expired or been deleted", id));
}

bool database_find_job(const char *idempotency, row_visitor call, void *context, qd_error *error) {
    return sql_visit_jobs((query){"SELECT " JOB_COLUMNS " FROM jobs WHERE idempotency = $1",
                                  .values = {SQL_TEXT(idempotency)}},
                          call, context, error);
}

bool database_delete_job(const char *id, qd_error *error) {
    return check_not_held(id, "job's result", error) &&
           sql_run(&(query){"DELETE FROM jobs WHERE id = $1", {SQL_TEXT(id)}, .promise = DURABLE},
                   error);
}

bool database_has_job(const char *id, bool *found, qd_error *error) {
    int64_t count = 0;
    bool ok = sql_run(&(query){"SELECT count(*) FROM jobs WHERE id = $1",
                               {SQL_TEXT(id)},
                               sql_take_number,
                               .context = &count},
                      error);
    *found = count > 0;
    return ok;
}

/* Naming every status lets the one index serve, a range for each. PostgreSQL must be told to stop
 * early in each range. */
#define STATUSES                                                                                   \
    "coalesce($3, 'queued'), coalesce($3, 'running'), coalesce($3, 'succeeded'), coalesce($3, "    \
    "'failed'), coalesce($3, 'cancelled')"
#define NEWEST " AND created < $1 ORDER BY created DESC LIMIT $2"

bool database_list_jobs(const char *viewer, const char *status, moment before, int limit,
                        row_visitor call, void *context, qd_error *error) {
    return sql_visit_jobs(
        (query){DIALECTS(
                    "SELECT " JOB_HEAD " FROM jobs INDEXED BY jobs_by_owner WHERE owner IN ($4, $5)"
                    " AND status IN (" STATUSES ")" NEWEST,
                    "SELECT page.* FROM (SELECT DISTINCT who, state"
                    " FROM unnest(ARRAY[$4, $5]) who, unnest(ARRAY[" STATUSES "]) state) ranges,"
                    " LATERAL (SELECT " JOB_HEAD
                    " FROM jobs WHERE owner = who AND status = state" NEWEST
                    ") page ORDER BY created DESC LIMIT $2"),
                .values = {SQL_NUMBER(before), SQL_NUMBER(limit), SQL_TEXT(status),
                           SQL_TEXT(viewer), SQL_TEXT(owner_also_seen(viewer))}},
        call, context, error);
}

bool database_unfinished_jobs(row_visitor call, void *context, qd_error *error) {
    return sql_visit_jobs(
        (query){.sql = "SELECT " JOB_COLUMNS " FROM jobs WHERE expires = 0 ORDER BY created"}, call,
        context, error);
}

#define DUE(held, locking)                                                                         \
    "WITH due AS MATERIALIZED (SELECT id FROM jobs WHERE expires > 0 AND expires <= clock()"       \
    " AND id NOT IN " held " ORDER BY expires LIMIT 100" locking                                   \
    ") DELETE FROM jobs WHERE id IN (SELECT id FROM due) RETURNING " JOB_HEAD

bool database_expire_jobs(row_visitor call, void *context, qd_error *error) {
    return sql_visit_jobs(
        (query){.sql = DIALECTS(DUE(HELD_IN_SQLITE, ""),
                                DUE(HELD_IN_POSTGRES, " FOR UPDATE SKIP LOCKED"))},
        call, context, error);
}
