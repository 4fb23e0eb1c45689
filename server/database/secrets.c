#include "database/secrets.h"

#include <fcntl.h>
#include <unistd.h>

#include "database/sql.h"

#define DRAFT "secret.new"

static bool write_file(const char *name, const char *text, qd_error *error) {
    int folder = open(config.data_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int fd = openat(folder, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool ok = (fd >= 0 && dprintf(fd, "%s\n", text) > 0 && !fsync(fd) &&
               !renameat(folder, DRAFT, folder, name) && !fsync(folder)) ||
              qd_fail_errno(error, "keep a secret in the data folder");
    if (fd >= 0)
        close(fd);
    if (folder >= 0)
        close(folder);
    return ok;
}

static char *from_folder(const char *name, const char *fresh, qd_error *error) {
    char *path = allocated(format_text("%s/%s", config.data_dir, name), error);
    bool there = path && (!access(path, F_OK) || write_file(name, fresh, error));
    char *text = there ? read_text("the secret", path, error) : NULL;
    free(path);
    return text;
}

static char *from_database(const char *name, const char *fresh, qd_error *error) {
    text_list found = {0};
    bool ok = sql_run(&(query){"INSERT INTO secrets VALUES ($1, $2) ON CONFLICT (name) DO UPDATE"
                               " SET name = $1 RETURNING value",
                               {SQL_TEXT(name), SQL_TEXT(fresh)},
                               sql_take_text,
                               &found,
                               DURABLE},
                      error);
    char *text = ok ? found.items[--found.count] : NULL;
    text_list_free(&found);
    return text;
}

char *own_secret(const char *name, const char *prefix, qd_error *error) {
    char halves[2][ID_LENGTH + 1];
    char *fresh = make_id(halves[0], error) && make_id(halves[1], error)
                      ? allocated(format_text("%s%s%s", prefix, halves[0], halves[1]), error)
                      : NULL;
    char *text = fresh ? (config.database ? from_database : from_folder)(name, fresh, error) : NULL;
    free(fresh);
    return text;
}
