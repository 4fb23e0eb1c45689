#include "database/secrets.h"

#include <unistd.h>

#include "database/sql.h"

static char *from_folder(const char *name, const char *fresh, qd_error *error) {
    char *path = allocated(format_text("%s/%s", config.data_dir, name), error);
    char *line = path ? allocated(format_text("%s\n", fresh), error) : NULL;
    bool there = line && (!access(path, F_OK) || write_text(path, line, error));
    char *text = there ? read_text("the secret", path, error) : NULL;
    free(line);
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
