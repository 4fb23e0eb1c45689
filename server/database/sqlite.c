/* The SQLite driver: one connection to a file in the data folder. */
#include "database/sqlite.h"

#include <errno.h>
#include <pthread.h>
#include <sys/stat.h>

#include "base/disk.h"
#include "base/log.h"

/* Earlier schemas held whole URLs, which outlast their rows. */
enum { FIRST_WITHOUT_SECRETS = 6 };

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static sqlite3 *connection;
static durability current = UNSYNCED;
static bool gathering; /* LAZY writes share a transaction, which the next other write commits */
static uint64_t stock; /* bytes in use, as last counted, and those of the LAZY writes since */
static struct {
    const char *sql;
    sqlite3_stmt *statement;
} prepared[MAX_STATEMENTS];

static bool fail_sqlite(qd_error *error) {
    int code = sqlite3_errcode(connection);
    bool full =
        code == SQLITE_FULL || (code == SQLITE_IOERR && sqlite3_system_errno(connection) == ENOSPC);
    return qd_fail(error, full ? QD_DISK_FULL : QD_IO_ERROR, "the job database: %s",
                   full ? "the disk is full" : sqlite3_errmsg(connection));
}

static bool execute(const char *sql, qd_error *error) {
    return sqlite3_exec(connection, sql, NULL, NULL, NULL) == SQLITE_OK || fail_sqlite(error);
}

static void count_pages(void) { disk_count(DISK_DATABASE, stock = room_after_writing()); }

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

static bool maintain(void) {
    pthread_mutex_lock(&lock);
    end_gathering();
    bool more = room_maintain();
    count_pages();
    pthread_mutex_unlock(&lock);
    return more;
}

/* Readies the connection for a write. Inside a transaction, the promise is that of the whole. */
static bool promise(durability wanted, qd_error *error) {
    if (wanted != LAZY)
        end_gathering();
    if (!sqlite3_get_autocommit(connection))
        return true;
    room_before_writing();
    if ((wanted == DURABLE) != (current == DURABLE) &&
        !execute(wanted == DURABLE ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL",
                 error))
        return false;
    current = wanted;
    return wanted != LAZY || (gathering = execute("BEGIN", error));
}

static sqlite3_stmt *prepare(const char *sql) {
    size_t i = 0;
    while (i < MAX_STATEMENTS && prepared[i].sql && prepared[i].sql != sql)
        i++;
    if (i == MAX_STATEMENTS)
        return NULL;
    if (!prepared[i].sql &&
        sqlite3_prepare_v2(connection, sql, -1, &prepared[i].statement, NULL) == SQLITE_OK)
        prepared[i].sql = sql;
    return prepared[i].statement;
}

/* SQLite takes $2 for a name, and numbers it by where it first stands. */
static int bind_value(sqlite3_stmt *statement, int place, const query *q) {
    const sql_value *value =
        &q->values[strtol(sqlite3_bind_parameter_name(statement, place) + 1, NULL, 10) - 1];
    if (value->kind == BLOB_VALUE)
        return sqlite3_bind_blob64(statement, place, value->text, (uint64_t)value->number,
                                   SQLITE_STATIC);
    return value->kind == NUMBER_VALUE
               ? sqlite3_bind_int64(statement, place, value->number)
               : sqlite3_bind_text(statement, place, value->text, -1, SQLITE_STATIC);
}

static bool show_row(sqlite3_stmt *statement, const query *q, qd_error *error) {
    sql_value row[MAX_VALUES] = {0};
    for (int i = 0; i < MIN(sqlite3_column_count(statement), MAX_VALUES); i++) {
        int type = sqlite3_column_type(statement, i);
        if (type == SQLITE_INTEGER) {
            row[i] = SQL_NUMBER(sqlite3_column_int64(statement, i));
        } else if (type != SQLITE_NULL) {
            const void *data = type == SQLITE_BLOB ? sqlite3_column_blob(statement, i)
                                                   : sqlite3_column_text(statement, i);
            row[i] = SQL_BLOB(data, sqlite3_column_bytes(statement, i));
        }
    }
    return q->on_row(row, q->context, error);
}

static bool step_through(sqlite3_stmt *statement, const query *q, qd_error *error) {
    for (int i = 0; i < sqlite3_bind_parameter_count(statement); i++)
        if (bind_value(statement, i + 1, q) != SQLITE_OK)
            return fail_sqlite(error);
    int status;
    while ((status = sqlite3_step(statement)) == SQLITE_ROW)
        if (q->on_row && !show_row(statement, q, error))
            return false;
    return status == SQLITE_DONE || fail_sqlite(error);
}

static uint64_t bytes_of(const query *q) {
    size_t bytes = 0;
    for (const sql_value *value = q->values; value < q->values + MAX_VALUES; value++)
        bytes += value->kind == TEXT_VALUE && value->text ? strlen(value->text) : 0;
    return bytes;
}

static bool run(const query *q, qd_error *error) {
    pthread_mutex_lock(&lock);
    sqlite3_stmt *statement = prepare(q->sql);
    bool writes = statement && !sqlite3_stmt_readonly(statement);
    bool ok = statement
                  ? (!writes || promise(q->promise, error)) && step_through(statement, q, error)
                  : fail_sqlite(error);
    sqlite3_reset(statement);
    if (writes && gathering)
        disk_count(DISK_DATABASE, stock += bytes_of(q));
    else if (writes && sqlite3_get_autocommit(connection) && sqlite3_changes(connection))
        count_pages();
    pthread_mutex_unlock(&lock);
    return ok;
}

static bool transaction(sql_work work, void *context, qd_error *error) {
    pthread_mutex_lock(&lock);
    bool ok = promise(DURABLE, error) && execute("BEGIN", error) && work(context, error) &&
              execute("COMMIT", error);
    if (!ok)
        sqlite3_exec(connection, "ROLLBACK", NULL, NULL, NULL);
    count_pages();
    pthread_mutex_unlock(&lock);
    return ok;
}

static bool migrate(void *context, qd_error *error) {
    int64_t version = *(int64_t *)context;
    char mark[64];
    bool ok = true;
    for (; ok && sqlite_migration(version); version++)
        ok = execute(sqlite_migration(version), error);
    snprintf(mark, sizeof mark, "PRAGMA user_version = %" PRId64, version);
    return ok && execute(mark, error);
}

/* It writes nothing to a database that is up to date, as the disk may be full. */
static bool update_schema(qd_error *error) {
    int64_t version = 0;
    if (!run(&(query){"PRAGMA user_version", .on_row = sql_take_number, .context = &version},
             error))
        return false;
    bool is_behind = sqlite_migration(version);
    if (is_behind && !transaction(migrate, &version, error))
        return false;
    if (version > 0 && version < FIRST_WITHOUT_SECRETS)
        room_rebuild();
    count_pages();
    return is_behind || sqlite_migration(version - 1) ||
           qd_fail(error, QD_IO_ERROR, "the job database in %s is from a newer quantd",
                   config.data_dir);
}

static void tell_time(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count, (void)arguments;
    sqlite3_result_int64(call, now());
}

static bool start(qd_error *error) {
    char *path = allocated(format_text("%s/jobs.sqlite", config.data_dir), error);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    struct stat status;
    bool is_new = path && (stat(path, &status) || !status.st_size);
    room_before_opening();
    if (is_new) /* SQLite would let everyone read it; its other files get the same mode */
        mknod(path, S_IFREG | 0600, 0);
    bool ok =
        path &&
        ((sqlite3_open_v2(path, &connection, flags, NULL) == SQLITE_OK &&
          sqlite3_create_function(connection, "clock", 0, SQLITE_UTF8, NULL, tell_time, NULL,
                                  NULL) == SQLITE_OK) ||
         fail_sqlite(error)) &&
        sqlite3_busy_timeout(connection, 5000) == SQLITE_OK && /* someone may be making a backup */
        (!is_new || execute("PRAGMA auto_vacuum = INCREMENTAL", error)) &&
        /* Without the second, the row that a REPLACE removes would stay in `usage`. */
        execute("PRAGMA journal_mode = WAL; PRAGMA recursive_triggers = ON", error) &&
        (room_start(connection) || fail_sqlite(error)) && update_schema(error);
    free(path);
    return ok;
}

static void stop(void) {
    end_gathering();
    room_stop();
    for (size_t i = 0; i < MAX_STATEMENTS; i++)
        sqlite3_finalize(prepared[i].statement);
    sqlite3_close(connection);
}

const sql_driver sqlite_driver = {.start = start,
                                  .run = run,
                                  .transaction = transaction,
                                  .stop = stop,
                                  .maintain = maintain,
                                  .has_room = disk_has_room};
