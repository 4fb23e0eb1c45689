/* The room that SQLite takes on the disk. Even to delete a row, it has to write to its log first.
 * So a file called `reserve` holds some room, which is given up a piece at a time when there is no
 * other. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/disk.h"
#include "base/machine.h"
#include "database/sqlite.h"

enum {
    PAGE_BYTES = 4096,
    PIECE = 1 << 20,
    RESERVE = 8 * PIECE,
    MIN_LOG = 16 << 10,
    MAX_LOG = 4 << 20,
    SPARE_BYTES = 4 << 20,  /* of free pages, which will soon be filled again */
    MAX_REBUILT = 64 << 20, /* of pages in use: to copy more would hold up requests */
};
#define REBUILD "PRAGMA auto_vacuum = INCREMENTAL; VACUUM"
#define VACUUM_STEP "PRAGMA incremental_vacuum(128)"

static sqlite3 *connection;
static sqlite3_stmt *measure;
static int reserve = -1;
static uint64_t log_limit, used_bytes, unused_bytes;
static bool shrinks_in_steps;

static uint64_t size_of(int fd) {
    struct stat status;
    return fstat(fd, &status) ? 0 : (uint64_t)status.st_size;
}

/* NULL until the first statement. */
static sqlite3_file *log_file(void) {
    sqlite3_file *log = NULL;
    sqlite3_file_control(connection, "main", SQLITE_FCNTL_JOURNAL_POINTER, (void *)&log);
    return log && log->pMethods ? log : NULL;
}

static uint64_t log_bytes(void) {
    sqlite3_file *log = log_file();
    sqlite3_int64 bytes = 0;
    if (log)
        log->pMethods->xFileSize(log, &bytes);
    return (uint64_t)bytes;
}

/* So that no other program takes the room first. */
static void extend_log(sqlite3_int64 bytes) {
    sqlite3_file *log = log_file();
    if (log && !log->pMethods->xFileControl(log, SQLITE_FCNTL_CHUNK_SIZE, &(int){PAGE_BYTES}))
        log->pMethods->xFileControl(log, SQLITE_FCNTL_SIZE_HINT, &bytes);
}

static bool execute(const char *sql) {
    return sqlite3_exec(connection, sql, NULL, NULL, NULL) == SQLITE_OK;
}

/* Returns whether the next write will begin the log anew. It waits for no reader. */
static bool checkpoint(void) {
    int written, copied;
    return sqlite3_wal_checkpoint_v2(connection, NULL, SQLITE_CHECKPOINT_PASSIVE, &written,
                                     &copied) == SQLITE_OK &&
           written == copied;
}

static void empty_log(void) {
    if (checkpoint())
        sqlite3_wal_checkpoint_v2(connection, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
}

static bool is_cramped(void) { return free_disk(config.data_dir) < PIECE; }

bool room_give_up_piece(void) {
    uint64_t size = size_of(reserve);
    return size && !ftruncate(reserve, (off_t)(size - MIN(size, PIECE)));
}

static void refill(void) {
    for (uint64_t size; (size = size_of(reserve)) < RESERVE;)
        if (free_disk(config.data_dir) < RESERVE / 2 ||
            posix_fallocate(reserve, (off_t)size, PIECE))
            return;
}

void room_before_opening(void) {
    char *path = format_text("%s/reserve", config.data_dir);
    reserve = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    free(path);
    if (free_disk(config.data_dir) < PIECE / 2)
        room_give_up_piece();
    refill();
}

bool room_start(sqlite3 *opened) {
    char pragmas[256];
    connection = opened;
    log_limit = config.max_disk ? MIN(MAX(config.max_disk / 32, MIN_LOG), MAX_LOG) : MAX_LOG;
    /* To overwrite deleted pages with zeros would take as much room in the log as they had. */
    snprintf(pragmas, sizeof pragmas,
             "PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = %" PRIu64
             "; PRAGMA wal_autocheckpoint = %" PRIu64,
             2 * log_limit, log_limit / PAGE_BYTES);
    sqlite3_file_control(connection, "main", SQLITE_FCNTL_PERSIST_WAL, &(int){1});
    return execute(pragmas) &&
           sqlite3_prepare_v2(connection,
                              "SELECT (page_count - freelist_count) * page_size, freelist_count *"
                              " page_size, auto_vacuum FROM pragma_page_count,"
                              " pragma_freelist_count, pragma_page_size, pragma_auto_vacuum",
                              -1, &measure, NULL) == SQLITE_OK;
}

/* A log that begins anew fills the blocks that it has. */
void room_before_writing(void) {
    if (!is_cramped())
        return;
    uint64_t reusable = checkpoint() ? log_bytes() : 0;
    if (reusable + free_disk(config.data_dir) < PIECE / 2 && room_give_up_piece())
        checkpoint();
    extend_log(PIECE / 2);
}

/* Free pages do not count: they are filled again, or given back within seconds. */
uint64_t room_after_writing(void) {
    if (log_bytes() > 2 * log_limit)
        empty_log();
    if (sqlite3_step(measure) == SQLITE_ROW) {
        used_bytes = (uint64_t)sqlite3_column_int64(measure, 0);
        unused_bytes = (uint64_t)sqlite3_column_int64(measure, 1);
        shrinks_in_steps = sqlite3_column_int(measure, 2) == 2;
    }
    sqlite3_reset(measure);
    return used_bytes + log_bytes();
}

static bool can_rebuild(void) { return used_bytes < MIN(MAX_REBUILT, free_disk(config.data_dir)); }

void room_rebuild(void) {
    if (can_rebuild() && execute(REBUILD))
        empty_log();
}

/* A file from before schema 5 cannot shrink in steps. It is rebuilt once it is mostly empty. */
bool room_maintain(void) {
    refill();
    bool rebuilds =
        !shrinks_in_steps && unused_bytes > MAX(used_bytes, SPARE_BYTES) && can_rebuild();
    uint64_t spare = disk_is_exhausted() ? 0 : SPARE_BYTES, before = unused_bytes;
    if (!rebuilds && !(shrinks_in_steps && unused_bytes > spare))
        return false;
    room_before_writing();
    execute(rebuilds ? REBUILD : VACUUM_STEP);
    room_after_writing();
    bool more = unused_bytes < before && unused_bytes > spare;
    if (!more)
        checkpoint(); /* only then does the file shrink */
    return more;
}

void room_stop(void) {
    sqlite3_finalize(measure);
    if (reserve >= 0)
        close(reserve);
}
