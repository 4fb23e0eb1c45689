/* Errors as RFC 9457 problems. */
#ifndef BASE_PROBLEM_H
#define BASE_PROBLEM_H

#include "base/common.h"

extern const qd_error shutting_down, job_cancelled;

unsigned problem_status(const qd_error *error);
json_t *problem_json(const qd_error *error);
/* The other way. */
void problem_restore(const json_t *json, qd_error *error);

#endif
