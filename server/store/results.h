/* A finished job, as the stores hold it. */
#ifndef STORE_RESULTS_H
#define STORE_RESULTS_H

#include "store/blobs.h"

typedef struct blob_name {
    char text[ID_LENGTH + 32];
} blob_name;

blob_name result_blob_name(const char *id);
blob_name input_blob_name(const char *id, size_t index);

/* Where a result, or one of its files, lies in its blob. */
typedef struct place {
    uint64_t offset, bytes;
    const char *filename;
} place;

/* Takes `filename`. */
json_t *place_json(uint64_t offset, uint64_t bytes, json_t *filename);
/* The name stays the JSON's. */
place place_of(const json_t *json);

typedef struct stored_job {
    char *status, *summary, *tensors; /* as in job_row */
    json_t *result;                   /* its place, with "files" if it has several; or NULL */
} stored_job;

/* Fails with NOT_FOUND if `viewer` sees none. Either way, `job` is to be freed. */
bool stored_job_load(stored_job *job, const char *id, const char *viewer, qd_error *error);
void stored_job_free(stored_job *job);
/* The blob of a job's result, or an error that says why it has none. */
spool *stored_job_open_result(const stored_job *job, const char *id, qd_error *error);

#endif
