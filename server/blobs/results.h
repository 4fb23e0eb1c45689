/* A job as the stores hold it. */
#ifndef BLOBS_RESULTS_H
#define BLOBS_RESULTS_H

#include "blobs/blobs.h"
#include "database/database.h"

typedef struct blob_name {
    char text[2 * ID_LENGTH + 32];
} blob_name;

/* `result` is as in stored_job. Each claim on a job has a name of its own, so that a worker that
 * has lost the job can neither replace nor remove what another has published. */
blob_name result_blob_name(const char *id, const json_t *result);
/* The same, of a row that has a result. */
blob_name row_blob_name(const job_row *row);
blob_name input_blob_name(const char *id, size_t index);
/* What a job that runs a model has done so far. It is always in this machine's data folder. */
blob_name scratch_blob_name(const char *id);
/* Whether it is a name that one of those four gives. Any other file is someone else's. */
bool is_blob_name(const char *name);
/* Whether it is an input or a scratch file, which only an unfinished job needs. */
bool is_working_blob(const char *name);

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
    bool finished;
    /* Its place, or NULL. It has "files" if it has several, "claim" if a replica made it, and
     * "reply" if it is stored only on its way to the replica where its client waits. */
    json_t *result;
} stored_job;

/* Fails with NOT_FOUND if `viewer` sees none. Either way, `job` is to be freed. */
bool stored_job_load(stored_job *job, const char *id, const char *viewer, qd_error *error);
void stored_job_free(stored_job *job);
/* Whether it has a result to give, or an error that says why not. */
bool stored_job_has_result(const stored_job *job, const char *id, qd_error *error);

/* Both of those, for one that needs only the blob's name. */
bool result_find(const char *id, const char *viewer, blob_name *name, qd_error *error);

#endif
