/* What the commands ask of a path or a URL that they are given. */
#ifndef CLI_PATHS_H
#define CLI_PATHS_H

#include <limits.h>
#include <strings.h>

#include "blobs/files.h"

static inline bool begins(const char *text, const char *prefix) {
    return !strncasecmp(text, prefix, strlen(prefix));
}
static inline bool is_url(const char *path) { return strstr(path, "://") != NULL; }
static inline bool is_hub_url(const char *path) { return begins(path, "hf://"); }

bool has_extension(const char *path, const char *extension);
/* Whether it ends in a slash, or is a folder that exists. */
bool names_folder(const char *path);
/* Whether it is a folder with a config.json. */
bool has_config(const char *folder);
/* The caller frees it. */
char *path_in(const char *folder, const char *name);
/* Gives the absolute path, which ends in a name also for `.` or `a/`. A link keeps its own name,
 * since those of the Hub's cache lead to hashes. A URL stays as it is, but for a final slash. */
void path_resolve(const char *path, char resolved[PATH_MAX]);
/* Adds a copy. */
bool path_list_add(text_list *list, const char *path, qd_error *error);
/* Whether a glob matches the name of one of them. */
bool files_have(const file_set *files, const char *glob);

#endif
