/* The job database. Any thread may call any of this. */
#ifndef STORE_DATABASE_H
#define STORE_DATABASE_H

#include "base/common.h"

/* Opens it in the data folder, and brings its schema up to date. */
bool database_start(qd_error *error);
void database_stop(void);

typedef struct job_row {
    moment created; /* unique, and so the order of jobs */
    moment expires; /* 0 while it is unfinished */
    const char *id, *status;
    const char *summary; /* the job's JSON without its tensors */
    const char *tensors; /* a JSON list with a tensor on each line, or NULL */
    const char *request; /* what it takes to run an unfinished async job again, or NULL */
    const char *result;  /* JSON: where the result lies in its blob; or NULL */
} job_row;

/* The row's texts last only for the call, which must not use the database. */
typedef void (*row_visitor)(const job_row *row, void *context);

/* Adds or replaces. A durable write survives a power cut; any other, only a crash. */
typedef enum durability { UNSYNCED, DURABLE } durability;
bool database_put_job(const job_row *row, durability promise, qd_error *error);
/* Fails with NOT_FOUND if there is none. */
bool database_get_job(const char *id, row_visitor visit, void *context, qd_error *error);
bool database_delete_job(const char *id, qd_error *error);

/* These leave out `tensors`. */
/* Newest first, from before `before`. `status` may be NULL. */
bool database_list_jobs(const char *status, moment before, int limit, row_visitor visit,
                        void *context, qd_error *error);
/* Oldest first. */
bool database_unfinished_jobs(row_visitor visit, void *context, qd_error *error);
/* Deletes some of the jobs that expired before `time`, and shows each. */
bool database_expire_jobs(moment time, row_visitor visit, void *context, qd_error *error);

#endif
