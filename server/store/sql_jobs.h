/* Rows of `jobs` to and from SQL, for sql_jobs.c and postgres_queue.c. */
#ifndef STORE_SQL_JOBS_H
#define STORE_SQL_JOBS_H

#include "store/sql.h"

#define JOB_HEAD "created, expires, id, status, summary, request, result"
/* The last four lie past `tensors` in a row, and so may be slow to read in SQLite. */
#define JOB_COLUMNS JOB_HEAD ", tensors, owner, crashes, idempotency, fingerprint"
#define JOB_PARAMETERS "$1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12"
#define JOB_VALUES(row)                                                                            \
    SQL_NUMBER((row)->created), SQL_NUMBER((row)->expires), SQL_TEXT((row)->id),                   \
        SQL_TEXT((row)->status), SQL_TEXT((row)->summary), SQL_TEXT((row)->request),               \
        SQL_TEXT((row)->result), SQL_TEXT((row)->tensors), SQL_TEXT((row)->owner),                 \
        SQL_NUMBER((row)->crashes), SQL_TEXT((row)->idempotency), SQL_TEXT((row)->fingerprint)

/* Runs a query whose columns are the first of JOB_COLUMNS, `small` and `unwanted`. */
bool sql_visit_jobs(query q, row_visitor visit, void *context, qd_error *error);

/* database_put_job() in a cluster. */
bool postgres_put_job(const job_row *row, durability promise, qd_error *error);

#endif
