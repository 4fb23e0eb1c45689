#include "store/sqlite.h"

#include <pthread.h>

#include "base/config.h"
#include "base/log.h"
#include "store/blobs.h"

/* Migration n takes the schema from version n to n + 1. Released ones never change. */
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
};

enum { MOST_STATEMENTS = 48 };

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static sqlite3 *connection;
static durability current = UNSYNCED;
static bool gathering; /* LAZY writes share a transaction, which the next other write commits */
static uint64_t stock; /* bytes in use, as last counted, and those of the LAZY writes since */
static struct {
    const char *sql;
    sqlite3_stmt *statement;
} prepared[MOST_STATEMENTS];

static bool fail_sqlite(qd_error *error) {
    bool full = sqlite3_errcode(connection) == SQLITE_FULL;
    return qd_fail(error, full ? QD_DISK_FULL : QD_IO_ERROR, "the job database: %s",
                   sqlite3_errmsg(connection));
}

static bool execute(const char *sql, qd_error *error) {
    return sqlite3_exec(connection, sql, NULL, NULL, NULL) == SQLITE_OK || fail_sqlite(error);
}

static bool take_stock(sqlite3_stmt *row, void *context, qd_error *error) {
    (void)context, (void)error;
    disk_count_database(stock = (uint64_t)sqlite3_column_int64(row, 0));
    return true;
}

/* Free pages do not count: they are filled again before the file grows. */
static void count_pages(void) {
    qd_error ignored;
    sql_run(&(query){"SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, "
                     "pragma_freelist_count, pragma_page_size",
                     .on_row = take_stock},
            &ignored);
}

/* A failure loses only what was promised nothing. */
static void end_gathering(void) {
    if (!gathering)
        return;
    qd_error error;
    gathering = false;
    if (!sqlite3_get_autocommit(connection) && !execute("COMMIT", &error)) {
        log_error(NULL, &error);
        execute("ROLLBACK", &error);
    }
    count_pages();
}

void database_flush(void) {
    pthread_mutex_lock(&lock);
    end_gathering();
    pthread_mutex_unlock(&lock);
}

/* Readies the connection for a write. Inside a transaction, the promise is that of the whole. */
static bool promise(durability wanted, qd_error *error) {
    if (wanted != LAZY)
        end_gathering();
    if (!sqlite3_get_autocommit(connection))
        return true;
    if ((wanted == DURABLE) != (current == DURABLE) &&
        !execute(wanted == DURABLE ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL",
                 error))
        return false;
    current = wanted;
    return wanted != LAZY || (gathering = execute("BEGIN", error));
}

static sqlite3_stmt *prepare(const char *sql) {
    size_t i = 0;
    while (i < MOST_STATEMENTS && prepared[i].sql && prepared[i].sql != sql)
        i++;
    if (i == MOST_STATEMENTS)
        return NULL;
    if (!prepared[i].sql &&
        sqlite3_prepare_v2(connection, sql, -1, &prepared[i].statement, NULL) == SQLITE_OK)
        prepared[i].sql = sql;
    return prepared[i].statement;
}

static int bind_value(sqlite3_stmt *statement, int place, const sql_value *value) {
    if (value->blob)
        return sqlite3_bind_blob64(statement, place, value->blob, (uint64_t)value->number,
                                   SQLITE_STATIC);
    return value->is_number ? sqlite3_bind_int64(statement, place, value->number)
                            : sqlite3_bind_text(statement, place, value->text, -1, SQLITE_STATIC);
}

static bool step_through(sqlite3_stmt *statement, const query *q, qd_error *error) {
    for (int i = 0; i < sqlite3_bind_parameter_count(statement); i++)
        if (bind_value(statement, i + 1, &q->values[i]) != SQLITE_OK)
            return fail_sqlite(error);
    int status;
    while ((status = sqlite3_step(statement)) == SQLITE_ROW)
        if (q->on_row && !q->on_row(statement, q->context, error))
            return false;
    return status == SQLITE_DONE || fail_sqlite(error);
}

static uint64_t bytes_of(const query *q) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < COUNT(q->values); i++)
        bytes += q->values[i].text ? strlen(q->values[i].text) : 0;
    return bytes;
}

bool sql_run(const query *q, qd_error *error) {
    pthread_mutex_lock(&lock);
    sqlite3_stmt *statement = prepare(q->sql);
    bool writes = statement && !sqlite3_stmt_readonly(statement);
    bool ok = statement
                  ? (!writes || promise(q->promise, error)) && step_through(statement, q, error)
                  : fail_sqlite(error);
    sqlite3_reset(statement);
    if (writes && gathering)
        disk_count_database(stock += bytes_of(q));
    else if (writes && sqlite3_get_autocommit(connection) && sqlite3_changes(connection))
        count_pages();
    pthread_mutex_unlock(&lock);
    return ok;
}

bool sql_transaction(bool (*work)(void *context, qd_error *error), void *context, qd_error *error) {
    pthread_mutex_lock(&lock);
    bool ok = promise(DURABLE, error) && execute("BEGIN", error) && work(context, error) &&
              execute("COMMIT", error);
    if (!ok)
        sqlite3_exec(connection, "ROLLBACK", NULL, NULL, NULL);
    count_pages();
    pthread_mutex_unlock(&lock);
    return ok;
}

static bool take_version(sqlite3_stmt *row, void *version, qd_error *error) {
    *(size_t *)version = (size_t)sqlite3_column_int(row, 0);
    return *(size_t *)version <= COUNT(migrations) ||
           qd_fail(error, QD_IO_ERROR, "the job database in %s is from a newer quantd",
                   config.data_dir);
}

static bool migrate(void *context, qd_error *error) {
    (void)context;
    size_t version = 0;
    char mark[64];
    bool ok = sql_run(&(query){"PRAGMA user_version", .on_row = take_version, .context = &version},
                      error);
    for (; ok && version < COUNT(migrations); version++)
        ok = execute(migrations[version], error);
    snprintf(mark, sizeof mark, "PRAGMA user_version = %zu", version);
    return ok && execute(mark, error);
}

bool database_start(qd_error *error) {
    char *path = allocated(format_text("%s/jobs.sqlite", config.data_dir), error);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    bool ok =
        path &&
        (sqlite3_open_v2(path, &connection, flags, NULL) == SQLITE_OK || fail_sqlite(error)) &&
        sqlite3_busy_timeout(connection, 5000) == SQLITE_OK && /* someone may be making a backup */
        execute("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8388608", error) &&
        sql_transaction(migrate, NULL, error);
    free(path);
    return ok;
}

void database_stop(void) {
    database_flush();
    for (size_t i = 0; i < MOST_STATEMENTS; i++)
        sqlite3_finalize(prepared[i].statement);
    sqlite3_close(connection);
}
