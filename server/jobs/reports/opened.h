/* Finished jobs that are opened to read single tensors from. Clients ask for one tensor after
 * another, so the latest few jobs stay open for some seconds. */
#ifndef JOBS_REPORTS_OPENED_H
#define JOBS_REPORTS_OPENED_H

#include "blobs/results.h"

/* For one thread at a time. */
typedef struct opened_job opened_job;

/* Fails for a job that `viewer` does not see, or that has no tensors. */
opened_job *opened_take(const char *id, const char *viewer, qd_error *error);
/* Takes NULL. */
void opened_give_back(opened_job *self);
/* Call it every second. */
void opened_expire(void);

/* The tensor's JSON as the job has it, to be freed. */
char *opened_tensor(const opened_job *self, const char *index, qd_error *error);
/* Whether it has a result that holds the scales. */
bool opened_has_scales(const opened_job *self);
/* `member` is a tensor's in a family, and else NULL. */
const qd_checkpoint *opened_result(opened_job *self, const json_t *member, qd_error *error);

#endif
