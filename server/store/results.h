/* A finished job, as the stores hold it. */
#ifndef STORE_RESULTS_H
#define STORE_RESULTS_H

#include "store/blobs.h"

typedef struct blob_name {
    char text[ID_LENGTH + 32];
} blob_name;

blob_name result_blob_name(const char *id);
blob_name input_blob_name(const char *id, size_t index);

typedef struct stored_job {
    char *status, *summary, *tensors; /* as in job_row */
    json_t *result;                   /* {"offset", "bytes", "filename"}, or NULL */
} stored_job;

/* Fails with NOT_FOUND. Either way, `job` is to be freed. */
bool stored_job_load(stored_job *job, const char *id, qd_error *error);
void stored_job_free(stored_job *job);
/* The blob of a job's result, or an error that says why it has none. */
spool *stored_job_open_result(const stored_job *job, const char *id, qd_error *error);

#endif
