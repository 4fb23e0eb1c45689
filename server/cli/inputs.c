#include "cli/inputs.h"

#include <strings.h>
#include <unistd.h>

#include "base/config.h"
#include "cli/bar.h"
#include "references/cache.h"

static bool begins(const char *text, const char *prefix) {
    return !strncasecmp(text, prefix, strlen(prefix));
}

static char *file_url(const char *path, qd_error *error) {
    char *here = *path == '/' ? strdup("") : get_current_dir_name();
    if (!here) {
        qd_fail_errno(error, "find the current folder");
        return NULL;
    }
    char *whole = allocated(format_text("%s%s%s", here, *here ? "/" : "", path), error);
    char *escaped = whole ? url_escape(whole, error) : NULL;
    char *url = escaped ? allocated(format_text("file://%s", escaped), error) : NULL;
    free(here);
    free(whole);
    free(escaped);
    return url;
}

/* The limits of a server guard its operator from its clients. Here they are the same person, so
 * whatever the command line names is allowed. */
static bool allow(const char *url, qd_error *error) {
    origin at;
    config.max_upload = INT64_MAX;
    if (begins(url, "job://"))
        return qd_fail(error, QD_INVALID_OPTION, "job:// needs a server; give the result's URL");
    if (begins(url, "http://") || begins(url, "https://"))
        return url_origin(url, &at, error) &&
               (text_list_add(&config.allowed_hosts, format_text("%s:%s", at.host, at.port)) ||
                qd_fail_memory(error));
    const char *rest = strstr(url, "://") + 3;
    return (begins(url, "s3://")
                ? text_list_add(&config.s3_buckets, strndup(rest, strcspn(rest, "/")))
                : text_list_add(&config.file_roots, strdup("/"))) ||
           qd_fail_memory(error);
}

static bool is_file(const held_file *held, const struct stat *file) {
    return held->fd >= 0 && held->opened.st_dev == file->st_dev &&
           held->opened.st_ino == file->st_ino;
}

/* A shell's * names an index and also the shards that it brings. */
static bool is_repeat(const file_set *files, const held_file *file) {
    for (size_t i = 0; file->fd >= 0 && i < files->count; i++)
        if (is_file(&files->items[i], &file->opened) && is(files->items[i].name, file->name))
            return true;
    return false;
}

static bool open_one(const char *path, extent wanted, file_set *files, progress *watch,
                     qd_error *error) {
    if (!*path || is(path, "-"))
        return qd_fail(error, QD_INVALID_OPTION, "an input must be a path or a URL, not '%s'",
                       path);
    char *url = strstr(path, "://") ? allocated(strdup(path), error) : file_url(path, error);
    file_set found = {0};
    bool ok = url && allow(url, error) && reference_open(url, "", wanted, &found, watch, error);
    for (size_t i = 0; ok && i < found.count; i++)
        ok = is_repeat(files, &found.items[i]) || files_move(files, &found.items[i], error);
    files_free(&found);
    free(url);
    return ok;
}

static char *cache_folder(void) {
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    return caches && *caches ? format_text("%s/quantd/", caches)
           : home && *home   ? format_text("%s/.cache/quantd/", home)
                             : NULL;
}

bool inputs_gather(arguments *given, extent wanted, qd_error *error) {
    progress watch = {.report = bar_show_download};
    cache_start(cache_folder());
    for (file_kind r = FILE_KINDS; r-- > INPUT;) { /* the largest comes last */
        for (size_t i = 0; i < given->paths[r].count; i++)
            if (!open_one(given->paths[r].items[i], order_extent(r, wanted),
                          &given->order.uploads[r], &watch, error))
                return false;
        if (!order_settle_files(&given->order, error))
            return false;
    }
    return true;
}

bool inputs_hold(const order *self, const struct stat *file) {
    for (file_kind r = 0; r < FILE_KINDS; r++)
        for (size_t i = 0; i < self->uploads[r].count; i++)
            if (is_file(&self->uploads[r].items[i], file))
                return true;
    return false;
}
