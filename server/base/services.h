/* The operator's hub and S3, from HF_* and AWS_* variables. */
#ifndef BASE_SERVICES_H
#define BASE_SERVICES_H

#include "base/common.h"

#define DEFAULT_HUB "https://huggingface.co"
#define BEARER "Authorization: Bearer "

/* Those of a bucket's name, and of each half of a model's. */
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
/* Where Amazon's container service gives its tasks their credentials. */
#define ECS_HOST "169.254.170.2"

enum { MAX_REGION = 63 }; /* a DNS label */

typedef struct aws_url {
    char text[MAX_REGION + 48];
} aws_url;
aws_url aws_endpoint(const char *service, const char *region);

/* Fills in their part of `config`. */
bool services_load(qd_error *error);
/* For a command, and never for a server: without HF_TOKEN, takes what `hf auth login` stored. */
bool services_use_login(qd_error *error);
/* How a sentence about a model that the hub refuses goes on. */
const char *hub_token_advice(void);
/* Whether it is safe as a step of a host's name. */
bool is_region(const char *text);

/* The header line for a token, which may have white space around it. An error names its `source`,
 * and does not quote it. */
char *bearer_header(const char *source, const char *token, qd_error *error);

#endif
