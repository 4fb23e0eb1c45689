/* The operator's hub and S3, from HF_* and AWS_* variables. */
#ifndef BASE_SERVICES_H
#define BASE_SERVICES_H

#include "base/common.h"

/* Those of a bucket's name, and of each half of a model's. */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
/* With a region. */
#define AWS_ENDPOINT "https://s3.%s.amazonaws.com"

/* Fills in their part of `config`. */
bool services_load(qd_error *error);
/* Whether it is safe as a step of a host's name. */
bool is_region(const char *text);

#endif
