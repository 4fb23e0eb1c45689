#include "store/sqlite.h"

#define COLUMNS "created, expires, id, status, summary, request, result"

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
                       .tensors = sql_text(row, 7)},
            v->context);
    return true;
}

static bool show_rows(query q, visit *v, qd_error *error) {
    q.on_row = show_row;
    q.context = v;
    return sql_run(&q, error);
}

bool database_put_job(const job_row *row, durability promise, qd_error *error) {
    return sql_run(&(query){"REPLACE INTO jobs (" COLUMNS
                            ", tensors) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                            {SQL_NUMBER(row->created), SQL_NUMBER(row->expires), SQL_TEXT(row->id),
                             SQL_TEXT(row->status), SQL_TEXT(row->summary), SQL_TEXT(row->request),
                             SQL_TEXT(row->result), SQL_TEXT(row->tensors)},
                            .promise = promise},
                   error);
}

bool database_get_job(const char *id, row_visitor call, void *context, qd_error *error) {
    visit v = {call, context, 0};
    return show_rows((query){"SELECT " COLUMNS ", tensors FROM jobs WHERE id = ?",
                             .values = {SQL_TEXT(id)}},
                     &v, error) &&
           (v.rows || qd_fail(error, NOT_FOUND,
                              "there is no job '%.100s'; it may have expired or been deleted", id));
}

bool database_delete_job(const char *id, qd_error *error) {
    return sql_run(&(query){"DELETE FROM jobs WHERE id = ?", {SQL_TEXT(id)}, .promise = DURABLE},
                   error);
}

bool database_list_jobs(const char *status, moment before, int limit, row_visitor call,
                        void *context, qd_error *error) {
    const char *sql =
        status
            ? "SELECT " COLUMNS
              ", NULL FROM jobs WHERE created < ?1 AND status = ?3 ORDER BY created DESC LIMIT ?2"
            : "SELECT " COLUMNS
              ", NULL FROM jobs WHERE created < ?1 ORDER BY created DESC LIMIT ?2";
    return show_rows(
        (query){sql, .values = {SQL_NUMBER(before), SQL_NUMBER(limit), SQL_TEXT(status)}},
        &(visit){call, context, 0}, error);
}

bool database_unfinished_jobs(row_visitor call, void *context, qd_error *error) {
    return show_rows(
        (query){.sql = "SELECT " COLUMNS ", NULL FROM jobs WHERE expires = 0 ORDER BY created"},
        &(visit){call, context, 0}, error);
}

bool database_expire_jobs(moment time, row_visitor call, void *context, qd_error *error) {
    return show_rows((query){"DELETE FROM jobs WHERE created IN (SELECT created FROM jobs WHERE "
                             "expires BETWEEN 1 AND ? LIMIT 1000)"
                             " RETURNING " COLUMNS ", NULL",
                             .values = {SQL_NUMBER(time)}},
                     &(visit){call, context, 0}, error);
}
