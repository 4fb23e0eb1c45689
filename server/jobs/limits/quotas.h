/* What each key may use. Without keys, all clients count as one. */
#ifndef JOBS_LIMITS_QUOTAS_H
#define JOBS_LIMITS_QUOTAS_H

#include "base/metrics.h"

#define NO_QUOTA UINT64_MAX

typedef enum quota { QUOTA_JOBS, QUOTA_BYTES, QUOTA_RATE, QUOTA_COUNT } quota;
extern const char *const quota_names[QUOTA_COUNT];

typedef struct account {
    const char *owner;
    int key_line;
    counter stored, queued; /* as last read; the second only in a cluster */
    counter reserved;       /* for what is being stored now */
    _Atomic moment paid_until;
    counter requests, refusals[QUOTA_COUNT];
} account;

/* After the keys. */
bool quotas_start(qd_error *error);
/* NULL past the last; and for an owner whose key has been removed, which has no quotas. */
account *account_at(size_t index);
account *account_of(const char *owner);
uint64_t quota_limit(quota which);

/* These three do not block. */
bool quota_allows_request(const char *owner, qd_error *error);
bool quota_allows_job(const char *owner, size_t queued, qd_error *error);
bool quota_may_allow_bytes(const char *owner, uint64_t bytes, qd_error *error);

/* Reads what `owner`, or for NULL every owner, has in the database. */
bool quotas_read(const char *owner, qd_error *error);
/* The same if stored bytes have a quota. Call it every second, and after a deletion. */
void quotas_refresh(const char *owner);
/* Sets bytes aside, until their row has been written or never will be. */
bool quota_reserve(const char *owner, uint64_t bytes, qd_error *error);
void quota_release(const char *owner, uint64_t bytes);

#endif
