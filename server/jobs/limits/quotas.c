#include "jobs/limits/quotas.h"

#include "base/config.h"
#include "base/disk.h"
#include "base/keys.h"
#include "database/database.h"

enum { NANOSECONDS = 1000 }; /* in a moment */

const char *const quota_names[] = {"jobs", "bytes", "rate"};

static account *accounts;
static size_t count;

bool quotas_start(qd_error *error) {
    size_t keys = 0;
    while (key_at(keys))
        keys++;
    if (!(accounts = allocated(calloc(keys + 1, sizeof *accounts), error)))
        return false;
    accounts->owner = "";
    for (size_t i = 0; i < keys; i++)
        if (!account_of(key_at(i)->owner)) /* a file may have a key twice */
            accounts[count++] = (account){key_at(i)->owner, .key_line = key_at(i)->line};
    count = MAX(count, 1);
    return true;
}

account *account_at(size_t index) { return index < count ? &accounts[index] : NULL; }

account *account_of(const char *owner) {
    for (size_t i = 0; i < count; i++)
        if (is(owner, accounts[i].owner))
            return &accounts[i];
    return NULL;
}

/* Unless the operator says otherwise, a key is only kept from locking the others out. */
static uint64_t share_of(uint64_t given, uint64_t whole) {
    return given ? given : count > 1 && whole != NO_QUOTA ? whole - whole / 10 : NO_QUOTA;
}

uint64_t quota_limit(quota which) {
    return which == QUOTA_JOBS ? share_of(config.quota_jobs, config.max_queue)
           : which == QUOTA_BYTES
               ? share_of(config.quota_bytes, config.blob_store ? NO_QUOTA : disk_allowed())
               : config.quota_rate;
}

/* Each request moves `paid_until` on by its share of a second, and that may be a second ahead. */
bool quota_allows_request(const char *owner, qd_error *error) {
    account *self = account_of(owner);
    moment time = steady_now() * NANOSECONDS, second = SECOND * NANOSECONDS;
    moment paid = self->paid_until, next;
    self->requests++;
    do
        next = MAX(paid, time) + second / (moment)config.quota_rate;
    while (next <= time + second && !atomic_compare_exchange_weak(&self->paid_until, &paid, next));
    if (next <= time + second)
        return true;
    self->refusals[QUOTA_RATE]++;
    return qd_fail(error, RATE_LIMITED,
                   "this key makes more than the server's --quota-rate of %" PRIu64
                   " requests a second; try again shortly",
                   config.quota_rate);
}

bool quota_allows_job(const char *owner, size_t queued, qd_error *error) {
    account *self = queued < quota_limit(QUOTA_JOBS) ? NULL : account_of(owner);
    if (!self)
        return true;
    self->refusals[QUOTA_JOBS]++;
    return qd_fail(error, QUOTA_EXCEEDED,
                   "this key has %zu jobs waiting, which is the server's --quota-jobs; try again "
                   "when some have run",
                   queued);
}

static account *metered(const char *owner) {
    return quota_limit(QUOTA_BYTES) == NO_QUOTA ? NULL : account_of(owner);
}

static bool judge_bytes(account *self, uint64_t used, uint64_t bytes, qd_error *error) {
    uint64_t limit = quota_limit(QUOTA_BYTES);
    if (used + bytes <= limit)
        return true;
    self->refusals[QUOTA_BYTES]++;
    return qd_fail(error, QUOTA_EXCEEDED,
                   "this key stores %" PRIu64 " bytes, and %" PRIu64
                   " more would pass the server's --quota-bytes of %" PRIu64
                   "; delete its calibrations or finished jobs, or wait for those to expire",
                   used, bytes, limit);
}

bool quota_may_allow_bytes(const char *owner, uint64_t bytes, qd_error *error) {
    account *self = metered(owner);
    return !self || judge_bytes(self, self->stored, bytes, error);
}

static void note_usage(const usage *found, void *stored) {
    account *self = account_of(found->owner);
    if (self) {
        self->stored = (uint64_t)found->bytes;
        self->queued = (uint64_t)found->queued;
    }
    if (stored)
        *(uint64_t *)stored = (uint64_t)found->bytes;
}

bool quotas_read(const char *owner, qd_error *error) {
    return database_usage(owner, note_usage, NULL, error);
}

void quotas_refresh(const char *owner) {
    qd_error ignored;
    if (quota_limit(QUOTA_BYTES) != NO_QUOTA)
        quotas_read(owner, &ignored);
}

/* What others have set aside is read first. Bytes that reach the database in between then count
 * twice, and not never. */
bool quota_reserve(const char *owner, uint64_t bytes, qd_error *error) {
    account *self = metered(owner);
    if (!self)
        return true;
    uint64_t others = atomic_fetch_add(&self->reserved, bytes), stored = 0;
    if (database_usage(owner, note_usage, &stored, error) &&
        judge_bytes(self, stored + others, bytes, error))
        return true;
    self->reserved -= bytes;
    return false;
}

void quota_release(const char *owner, uint64_t bytes) {
    account *self = bytes ? metered(owner) : NULL;
    if (self)
        self->reserved -= bytes;
}
