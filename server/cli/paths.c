#include "cli/paths.h"

#include <fnmatch.h>
#include <unistd.h>

bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && !strcasecmp(dot + 1, extension);
}

static bool ends_in_slash(const char *path) { return *path && path[strlen(path) - 1] == '/'; }

bool names_folder(const char *path) {
    struct stat status;
    return ends_in_slash(path) || (!stat(path, &status) && S_ISDIR(status.st_mode));
}

bool has_config(const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/config.json", folder);
    return !access(path, F_OK);
}

char *path_in(const char *folder, const char *name) {
    return format_text("%s%s%s", folder, ends_in_slash(folder) ? "" : "/", name);
}

void path_resolve(const char *path, char resolved[PATH_MAX]) {
    char plain[PATH_MAX];
    snprintf(plain, sizeof plain, "%s", path);
    while (ends_in_slash(plain) && plain[1])
        plain[strlen(plain) - 1] = '\0';
    const char *slash = strrchr(plain, '/'), *name = slash ? slash + 1 : plain;
    if ((is(name, ".") || is(name, "..")) && realpath(plain, resolved))
        return;
    char folder[PATH_MAX + 1], real[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(name - plain), plain);
    if (!realpath(folder, real) || snprintf(resolved, PATH_MAX, "%s/%s", real, name) >= PATH_MAX)
        memcpy(resolved, plain, strlen(plain) + 1);
}

bool path_list_add(text_list *list, const char *path, qd_error *error) {
    return text_list_add(list, strdup(path)) || qd_fail_memory(error);
}

bool files_have(const file_set *files, const char *glob) {
    for (size_t i = 0; i < files->count; i++)
        if (!fnmatch(glob, files->items[i].name, 0))
            return true;
    return false;
}
