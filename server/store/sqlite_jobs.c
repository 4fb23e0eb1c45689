#include "base/keys.h"
#include "store/sqlite.h"

#define COLUMNS "created, expires, id, status, summary, request, result"
/* These lie past `tensors` in a row, and so may be slow to read. */
#define ALL_COLUMNS COLUMNS ", tensors, owner, crashes, idempotency, fingerprint"
#define FIRST_COLUMNS COLUMNS ", NULL, NULL, NULL, NULL, NULL"

typedef struct visit {
    row_visitor call;
    void *context;
    size_t rows;
} visit;

static bool show_row(sqlite3_stmt *row, void *context, qd_error *error) {
    (void)error;
    visit *v = context;
    v->rows++;
    v->call(&(job_row){.created = sqlite3_column_int64(row, 0),
                       .expires = sqlite3_column_int64(row, 1),
                       .id = sql_text(row, 2),
                       .status = sql_text(row, 3),
                       .summary = sql_text(row, 4),
                       .request = sql_text(row, 5),
                       .result = sql_text(row, 6),
                       .tensors = sql_text(row, 7),
                       .owner = sql_text(row, 8),
                       .crashes = sqlite3_column_int64(row, 9),
                       .idempotency = sql_text(row, 10),
                       .fingerprint = sql_text(row, 11)},
            v->context);
    return true;
}

static bool show_rows(query q, visit *v, qd_error *error) {
    q.on_row = show_row;
    q.context = v;
    return sql_run(&q, error);
}

bool database_put_job(const job_row *row, durability promise, qd_error *error) {
    return sql_run(
        &(query){"REPLACE INTO jobs (" ALL_COLUMNS ") VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                 {SQL_NUMBER(row->created), SQL_NUMBER(row->expires), SQL_TEXT(row->id),
                  SQL_TEXT(row->status), SQL_TEXT(row->summary), SQL_TEXT(row->request),
                  SQL_TEXT(row->result), SQL_TEXT(row->tensors), SQL_TEXT(row->owner),
                  SQL_NUMBER(row->crashes), SQL_TEXT(row->idempotency), SQL_TEXT(row->fingerprint)},
                 .promise = promise},
        error);
}

bool database_get_job(const char *id, const char *viewer, row_visitor call, void *context,
                      qd_error *error) {
    visit v = {call, context, 0};
    return show_rows((query){"SELECT " ALL_COLUMNS
                             " FROM jobs WHERE id = ?1 AND (?2 IS NULL OR owner IN (?2, ?3))",
                             .values = {SQL_TEXT(id), SQL_TEXT(viewer),
                                        SQL_TEXT(viewer ? owner_also_seen(viewer) : NULL)}},
                     &v, error) &&
           (v.rows || qd_fail(error, NOT_FOUND,
                              "there is no job '%.100s'; it may have expired or been deleted", id));
}

bool database_find_job(const char *idempotency, row_visitor call, void *context, qd_error *error) {
    return show_rows((query){"SELECT " ALL_COLUMNS " FROM jobs WHERE idempotency = ?",
                             .values = {SQL_TEXT(idempotency)}},
                     &(visit){call, context, 0}, error);
}

bool database_delete_job(const char *id, qd_error *error) {
    return sql_run(&(query){"DELETE FROM jobs WHERE id = ?", {SQL_TEXT(id)}, .promise = DURABLE},
                   error);
}

/* Naming every status lets the one index serve, a range for each. */
bool database_list_jobs(const char *viewer, const char *status, moment before, int limit,
                        row_visitor call, void *context, qd_error *error) {
    return show_rows(
        (query){"SELECT " FIRST_COLUMNS
                " FROM jobs INDEXED BY jobs_by_owner WHERE owner IN (?4, ?5) AND status IN "
                "(ifnull(?3, 'queued'), ifnull(?3, 'running'), ifnull(?3, 'succeeded'), ifnull(?3, "
                "'failed'), ifnull(?3, 'cancelled')) "
                "AND created < ?1 ORDER BY created DESC LIMIT ?2",
                .values = {SQL_NUMBER(before), SQL_NUMBER(limit), SQL_TEXT(status),
                           SQL_TEXT(viewer), SQL_TEXT(owner_also_seen(viewer))}},
        &(visit){call, context, 0}, error);
}

bool database_unfinished_jobs(row_visitor call, void *context, qd_error *error) {
    return show_rows(
        (query){.sql = "SELECT " ALL_COLUMNS " FROM jobs WHERE expires = 0 ORDER BY created"},
        &(visit){call, context, 0}, error);
}

bool database_expire_jobs(moment time, row_visitor call, void *context, qd_error *error) {
    return show_rows((query){"DELETE FROM jobs WHERE created IN (SELECT created FROM jobs WHERE "
                             "expires BETWEEN 1 AND ? LIMIT 1000)"
                             " RETURNING " FIRST_COLUMNS,
                             .values = {SQL_NUMBER(time)}},
                     &(visit){call, context, 0}, error);
}
