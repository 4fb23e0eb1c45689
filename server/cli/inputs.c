#include "cli/inputs.h"

#include <unistd.h>

#include "base/config.h"
#include "base/services.h"
#include "cli/bar.h"
#include "cli/compared.h"
#include "cli/paths.h"
#include "cli/streams.h"
#include "jobs/work/base_model.h"
#include "references/bare_name.h"
#include "references/cache.h"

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

static bool log_in_for(const char *url, qd_error *error) {
    return !is_hub_url(url) || services_use_login(error);
}

/* The limits of a server guard its operator from its clients. Here they are the same person, so
 * whatever the command line names is allowed. */
bool inputs_allow(const char *url, qd_error *error) {
    origin at;
    config.max_upload = INT64_MAX;
    if (begins(url, "job://"))
        return qd_fail(error, QD_INVALID_OPTION, "job:// needs a server; give the result's URL");
    if (!log_in_for(url, error))
        return false;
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

/* A path whose first folder exists has more likely been mistyped. */
static bool hint_at_hub(const char *path, file_kind r, qd_error *error) {
    char first[NAME_MAX + 1];
    snprintf(first, sizeof first, "%.*s", (int)strcspn(path, "/"), path);
    return access(first, F_OK) &&
           bare_name_hint(path, r == TEXT ? DATASET_REPOSITORY : MODEL_REPOSITORY, error);
}

/* Several paths make one checkpoint as they are, so none of them stands for its folder. */
static bool open_one(arguments *given, file_kind r, const char *path, extent wanted,
                     progress *watch, qd_error *error) {
    if (r == TEXT && is_stream(path))
        return stream_open(path, &given->order.uploads[r], error);
    if (!*path || is(path, STREAM_NAME))
        return qd_fail(error, QD_INVALID_OPTION, "an input must be a path or a URL, not '%s'",
                       path);
    char *url = is_url(path) ? allocated(strdup(path), error) : file_url(path, error);
    file_set found = {0}, *files = &given->order.uploads[r];
    bool is_one_of_several = (r == INPUT || r == ADAPTER) && given->paths[r].count > 1;
    bool ok = url && inputs_allow(url, error) &&
              (is_one_of_several
                   ? reference_open(url, "", wanted, &found, watch, error)
                   : order_open_reference(&given->order, r, url, wanted, &found, watch, error));
    if (ok && r == QUANTIZED && given->paths[r].count > 1)
        ok = compared_label(&given->paths[r], path, &found, error);
    for (size_t i = 0; ok && i < found.count; i++)
        ok = is_repeat(files, &found.items[i]) || files_move(files, &found.items[i], error);
    if (!files->origin) { /* so that a destination cannot replace these */
        files->origin = found.origin;
        found.origin = NULL;
    }
    files_free(&found);
    free(url);
    return ok || hint_at_hub(path, r, error);
}

static char *cache_folder(void) {
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    return caches && *caches ? format_text("%s/quantd/", caches)
           : home && *home   ? format_text("%s/.cache/quantd/", home)
                             : NULL;
}

static bool name_after_first(arguments *given, file_kind r, qd_error *error) {
    char whole[PATH_MAX];
    if (!given->paths[r].count)
        return true;
    path_resolve(given->paths[r].items[0], whole);
    return order_name_after(&given->order, whole, error);
}

bool inputs_gather(arguments *given, extent wanted, qd_error *error) {
    progress watch = {.report = bar_show_download};
    cache_start(cache_folder());
    if (!name_after_first(given, ADAPTER, error) || !name_after_first(given, INPUT, error) ||
        !compared_expand(&given->paths[QUANTIZED], error))
        return false;
    for (file_kind r = FILE_KINDS; r-- > INPUT;) { /* the largest comes last */
        for (size_t i = 0; i < given->paths[r].count; i++)
            if (!open_one(given, r, given->paths[r].items[i], wanted, &watch, error))
                return false;
        if (!order_settle_files(&given->order, error))
            return false;
    }
    return true;
}

bool inputs_add_base(order *self, extent wanted, qd_error *error) {
    progress watch = {.report = bar_show_download};
    char *url;
    bool ok =
        base_model_find(self, &url, error) &&
        (!url || (log_in_for(url, error) && base_model_open(self, url, wanted, &watch, error)));
    free(url);
    return ok;
}

static bool holds(const file_set *files, const struct stat *file) {
    for (size_t i = 0; i < files->count; i++)
        if (is_file(&files->items[i], file))
            return true;
    return false;
}

bool inputs_hold(const order *self, const char *path) {
    struct stat file;
    if (stat(path, &file))
        return false;
    for (file_kind r = 0; r < FILE_KINDS; r++)
        if (holds(&self->uploads[r], &file))
            return true;
    return holds(&self->base, &file);
}
