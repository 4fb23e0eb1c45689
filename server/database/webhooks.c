#include "database/job_rows.h"
#include "database/url_files.h"

typedef struct ending {
    const job_row *row;
    const char *url, *body;
} ending;

static bool put_both(void *context, qd_error *error) {
    const ending *e = context;
    return sql_put_job(e->row, DURABLE, error) &&
           sql_run(
               &(query){
                   "INSERT INTO webhooks VALUES ($1, clock(), 0, $2, $3) ON CONFLICT DO NOTHING",
                   .values = {SQL_TEXT(e->row->id), SQL_NAME(e->url), SQL_TEXT(e->body)}},
               error);
}

bool database_put_job_and_webhook(const job_row *row, const char *url, const char *body,
                                  qd_error *error) {
    bool ok = url_file_write(OF_WEBHOOK, row->id, &url, error) &&
              sql_transaction(put_both, &(ending){row, url, body}, error);
    url_file_remove(ok ? OF_REQUEST : OF_WEBHOOK, row->id);
    return ok;
}

static bool take_delivery(const sql_value *row, void *context, qd_error *error) {
    delivery *taken = context;
    snprintf(taken->job, sizeof taken->job, "%s", row[0].text);
    taken->attempts = row[1].number;
    /* One whose file is lost fails each try, until it is given up. */
    taken->url = url_file_read(OF_WEBHOOK, taken->job, row[2].text, error);
    return (taken->url || (taken->url = allocated(strdup(""), error))) &&
           (taken->body = allocated(strdup(row[3].text), error));
}

bool database_take_webhook(moment lease, delivery *taken, qd_error *error) {
    *taken = (delivery){.attempts = 0};
    return sql_run(
        &(query){LOCKING("UPDATE webhooks SET due = clock() + $1, attempts = attempts + 1"
                         " WHERE job = (SELECT job FROM webhooks WHERE due <= clock()"
                         " ORDER BY due LIMIT 1",
                         "FOR UPDATE SKIP LOCKED", ") RETURNING job, attempts, url, body"),
                 {SQL_NUMBER(lease)},
                 take_delivery,
                 .context = taken},
        error);
}

bool database_postpone_webhook(const char *job, moment delay, qd_error *error) {
    return sql_run(&(query){"UPDATE webhooks SET due = clock() + $1 WHERE job = $2",
                            .values = {SQL_NUMBER(delay), SQL_TEXT(job)}},
                   error);
}

bool database_delete_webhook(const char *job, qd_error *error) {
    bool ok =
        sql_run(&(query){"DELETE FROM webhooks WHERE job = $1", .values = {SQL_TEXT(job)}}, error);
    if (ok)
        url_file_remove(OF_WEBHOOK, job);
    return ok;
}
