#include "database/url_files.h"

#include <dirent.h>
#include <unistd.h>

#include "database/sqlite.h"

#define FOLDER "urls/"

static const struct {
    const char *ending, *count_rows;
} holders[] = {
    [OF_REQUEST] = {".request", "SELECT count(*) FROM jobs WHERE id = $1 AND request = ''"},
    [OF_WEBHOOK] = {".webhook", "SELECT count(*) FROM webhooks WHERE job = $1"},
};

static char *path_of(url_holder holder, const char *job) {
    return format_text("%s/" FOLDER "%s%s", config.data_dir, job, holders[holder].ending);
}

static bool may_hold_secret(const char *text) {
    const char *url = strcasestr(text, "http");
    return (url && strpbrk(url, "@?#")) || strstr(text, "destination_token");
}

bool url_file_write(url_holder holder, const char *job, const char **cell, qd_error *error) {
    if (config.database || !*cell || !may_hold_secret(*cell))
        return true;
    char *path = allocated(path_of(holder, job), error);
    bool ok = path && (!access(path, F_OK) || write_text(path, *cell, error) ||
                       (holder == OF_WEBHOOK && qd_error_is(error, QD_DISK_FULL) &&
                        room_give_up_piece() && write_text(path, *cell, error)));
    free(path);
    *cell = "";
    return ok;
}

char *url_file_read(url_holder holder, const char *job, const char *cell, qd_error *error) {
    if (*cell)
        return allocated(strdup(cell), error);
    char *path = allocated(path_of(holder, job), error);
    char *text = path ? read_text("the file", path, error) : NULL;
    free(path);
    return text;
}

void url_file_remove(url_holder holder, const char *job) {
    char *path = config.database ? NULL : path_of(holder, job);
    if (path)
        unlink(path);
    free(path);
}

static bool sweep_one(int folder, const char *name, qd_error *error) {
    char job[ID_LENGTH + 1];
    snprintf(job, sizeof job, "%.*s", ID_LENGTH, name);
    for (size_t i = 0; is_id(job) && i < COUNT(holders); i++) {
        size_t length = strlen(holders[i].ending);
        if (strncmp(name + ID_LENGTH, holders[i].ending, length) != 0)
            continue;
        const char *rest = name + ID_LENGTH + length;
        int64_t rows = *rest && !is(rest, DRAFT_ENDING);
        query q = {holders[i].count_rows, {SQL_TEXT(job)}, sql_take_number, .context = &rows};
        if (!*rest && !sql_run(&q, error))
            return false;
        if (!rows)
            unlinkat(folder, name, 0);
    }
    return true;
}

bool url_files_sweep(qd_error *error) {
    if (config.database)
        return true;
    char *path = allocated(format_text("%s/" FOLDER, config.data_dir), error);
    DIR *listing = path ? opendir(path) : NULL;
    bool ok = path != NULL;
    for (const struct dirent *entry; ok && listing && (entry = readdir(listing));)
        ok = sweep_one(dirfd(listing), entry->d_name, error);
    if (listing)
        closedir(listing);
    free(path);
    return ok;
}
