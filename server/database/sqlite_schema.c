/* The tables in SQLite. */
#include "database/sqlite.h"

#define COUNTS(name, event, row, change)                                                           \
    "CREATE TRIGGER " name " AFTER " event " BEGIN INSERT INTO usage (owner, bytes) VALUES (" row  \
    ".owner, " change ") ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes; END;"

/* Migration n takes the schema from version n to n + 1. Released ones never change. */
// clang-format off
static const char *const migrations[] = {
    "CREATE TABLE jobs (created INTEGER PRIMARY KEY, expires INTEGER NOT NULL, id TEXT NOT NULL "
    "UNIQUE,"
    " status TEXT NOT NULL, summary TEXT NOT NULL, request TEXT, result TEXT, tensors TEXT);"
    "CREATE INDEX jobs_by_status ON jobs (status);"
    "CREATE INDEX jobs_by_expiry ON jobs (expires);",

    "CREATE TABLE calibrations (id TEXT PRIMARY KEY, settings TEXT NOT NULL, created INTEGER NOT "
    "NULL, batches INTEGER NOT NULL);"
    "CREATE TABLE calibration_tensors (calibration TEXT NOT NULL, name TEXT NOT NULL, record BLOB "
    "NOT NULL, UNIQUE (calibration, name));",

    "ALTER TABLE jobs ADD owner TEXT NOT NULL DEFAULT '';"
    "ALTER TABLE jobs ADD crashes INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD idempotency TEXT;"
    "ALTER TABLE jobs ADD fingerprint TEXT;"
    "DROP INDEX jobs_by_status;"
    "CREATE INDEX jobs_by_owner ON jobs (owner, status);"
    "CREATE UNIQUE INDEX jobs_by_idempotency ON jobs (idempotency) WHERE idempotency IS NOT NULL;"
    "ALTER TABLE calibrations ADD owner TEXT NOT NULL DEFAULT '';"
    "CREATE TABLE webhooks (job TEXT PRIMARY KEY, due INTEGER NOT NULL, attempts INTEGER NOT NULL,"
    " url TEXT NOT NULL, body TEXT NOT NULL);"
    "CREATE INDEX webhooks_by_due ON webhooks (due);",

    "CREATE TABLE links (ticket TEXT PRIMARY KEY, expires INTEGER NOT NULL, job TEXT NOT NULL, "
    "owner TEXT NOT NULL, key_line INTEGER NOT NULL);"
    "CREATE INDEX links_by_expiry ON links (expires);"
    "CREATE TABLE blobs (name TEXT PRIMARY KEY, due INTEGER NOT NULL);"
    "CREATE INDEX blobs_by_due ON blobs (due);",

    /* Earlier jobs count as no bytes. To measure them would rewrite every row. */
    "ALTER TABLE jobs ADD cost INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD memory INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE jobs ADD bytes INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE calibrations ADD ttl INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE calibrations ADD expires INTEGER NOT NULL DEFAULT 0;"
    "ALTER TABLE calibrations ADD bytes INTEGER NOT NULL DEFAULT 0;"
    "CREATE INDEX calibrations_by_owner ON calibrations (owner, created);"
    "CREATE INDEX calibrations_by_expiry ON calibrations (expires) WHERE expires > 0;"
    "CREATE TABLE batches (idempotency TEXT PRIMARY KEY, calibration TEXT NOT NULL,"
    " fingerprint TEXT NOT NULL) WITHOUT ROWID;"
    "CREATE INDEX batches_by_calibration ON batches (calibration);"
    "CREATE TABLE usage (owner TEXT PRIMARY KEY, bytes INTEGER NOT NULL,"
    " queued INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID;"
    COUNTS("job_added", "INSERT ON jobs", "NEW", "NEW.bytes")
    COUNTS("job_removed", "DELETE ON jobs", "OLD", "-OLD.bytes")
    COUNTS("calibration_added", "INSERT ON calibrations", "NEW", "NEW.bytes")
    COUNTS("calibration_changed", "UPDATE ON calibrations", "NEW", "NEW.bytes - OLD.bytes")
    COUNTS("calibration_removed", "DELETE ON calibrations", "OLD", "-OLD.bytes")
    "UPDATE calibrations SET bytes = (SELECT coalesce(sum(length(record)), 0)"
    " FROM calibration_tensors WHERE calibration = id);",

    /* From here on, an empty `request` or `url` stands for a file; see url_files.h. */
    "CREATE INDEX links_by_owner ON links (owner, expires);",
};
// clang-format on

const char *sqlite_migration(int64_t from) {
    return from >= 0 && from < (int64_t)COUNT(migrations) ? migrations[from] : NULL;
}
