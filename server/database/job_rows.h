/* Rows of `jobs` to and from SQL, for the files that write them. */
#ifndef DATABASE_JOB_ROWS_H
#define DATABASE_JOB_ROWS_H

#include "database/sql.h"

#define JOB_HEAD "created, expires, id, status, summary, request, result"
/* Those that lie past `tensors` in a row may be slow to read in SQLite. */
#define JOB_COLUMNS                                                                                \
    JOB_HEAD ", tensors, owner, crashes, idempotency, fingerprint, cost, memory, bytes"
#define JOB_PARAMETERS "$1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15"
#define JOB_VALUES(row)                                                                            \
    SQL_NUMBER((row)->created), SQL_NUMBER((row)->expires), SQL_TEXT((row)->id),                   \
        SQL_TEXT((row)->status), SQL_TEXT((row)->summary), SQL_TEXT((row)->request),               \
        SQL_TEXT((row)->result), SQL_TEXT((row)->tensors), SQL_TEXT((row)->owner),                 \
        SQL_NUMBER((row)->crashes), SQL_TEXT((row)->idempotency), SQL_TEXT((row)->fingerprint),    \
        SQL_NUMBER((row)->cost), SQL_NUMBER((row)->memory), SQL_NUMBER((row)->bytes)

/* database_put_job() for a transaction, after which the caller removes the file of its URLs. */
bool sql_put_job(const job_row *row, durability promise, qd_error *error);
/* Runs a query whose columns are the first of JOB_COLUMNS and `unwanted`. */
bool sql_visit_jobs(query q, row_visitor visit, void *context, qd_error *error);

#endif
