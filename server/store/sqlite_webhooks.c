#include "store/sqlite.h"

typedef struct ending {
    const job_row *row;
    const char *url, *body;
} ending;

static bool put_both(void *context, qd_error *error) {
    const ending *e = context;
    return database_put_job(e->row, DURABLE, error) &&
           sql_run(&(query){"REPLACE INTO webhooks VALUES (?, ?, 0, ?, ?)",
                            .values = {SQL_TEXT(e->row->id), SQL_NUMBER(now()), SQL_TEXT(e->url),
                                       SQL_TEXT(e->body)}},
                   error);
}

bool database_put_job_and_webhook(const job_row *row, const char *url, const char *body,
                                  qd_error *error) {
    return sql_transaction(put_both, &(ending){row, url, body}, error);
}

static bool take_delivery(sqlite3_stmt *row, void *context, qd_error *error) {
    delivery *taken = context;
    snprintf(taken->job, sizeof taken->job, "%s", sql_text(row, 0));
    taken->attempts = sqlite3_column_int64(row, 1);
    return (taken->url = allocated(strdup(sql_text(row, 2)), error)) &&
           (taken->body = allocated(strdup(sql_text(row, 3)), error));
}

bool database_take_webhook(moment lease, delivery *taken, qd_error *error) {
    *taken = (delivery){.attempts = 0};
    return sql_run(&(query){"UPDATE webhooks SET due = ?, attempts = attempts + 1 WHERE job = "
                            "(SELECT job FROM webhooks WHERE due <= ? ORDER BY due LIMIT 1) "
                            "RETURNING job, attempts, url, body",
                            {SQL_NUMBER(lease), SQL_NUMBER(now())},
                            take_delivery,
                            .context = taken},
                   error);
}

bool database_postpone_webhook(const char *job, moment due, qd_error *error) {
    return sql_run(&(query){"UPDATE webhooks SET due = ? WHERE job = ?",
                            .values = {SQL_NUMBER(due), SQL_TEXT(job)}},
                   error);
}

bool database_delete_webhook(const char *job, qd_error *error) {
    return sql_run(&(query){"DELETE FROM webhooks WHERE job = ?", .values = {SQL_TEXT(job)}},
                   error);
}
