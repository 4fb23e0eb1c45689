#include "blobs/files.h"

#include <unistd.h>

static void close_file(held_file *file) {
    free(file->name);
    spool_free(file->bytes);
    if (file->fd >= 0)
        close(file->fd);
    if (file->close_remote)
        file->close_remote(file->remote.context);
}

static bool add(file_set *files, held_file file, qd_error *error) {
    held_file *items = NULL;
    if (files->count == MAX_FILES)
        qd_fail(error, QD_TOO_LARGE, "a job may read at most %d files", MAX_FILES);
    else if (allocated(file.name, error))
        items = allocated(reallocarray(files->items, files->count + 1, sizeof file), error);
    if (!items) {
        close_file(&file);
        return false;
    }
    items[files->count++] = file;
    files->items = items;
    return true;
}

bool files_add_spool(file_set *files, const char *name, spool *bytes, qd_error *error) {
    return bytes && add(files, (held_file){.name = strdup(name), .bytes = bytes, .fd = -1}, error);
}

bool files_add_fd(file_set *files, const char *name, int fd, qd_error *error) {
    held_file file = {.name = strdup(name), .fd = fd};
    if (!fstat(fd, &file.opened) && S_ISREG(file.opened.st_mode))
        return add(files, file, error);
    close_file(&file);
    return qd_fail(error, QD_SOURCE_FAILED, "'%.200s' is not a regular file", name);
}

bool files_add_remote(file_set *files, const char *name, qd_source source,
                      void (*close_remote)(void *context), qd_error *error) {
    return add(files,
               (held_file){strdup(name), .fd = -1, .remote = source, .close_remote = close_remote},
               error);
}

bool files_move(file_set *files, held_file *file, qd_error *error) {
    held_file taken = *file;
    *file = (held_file){.fd = -1};
    return add(files, taken, error);
}

void files_remove(file_set *files, const char *name) {
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++) {
        if (is(files->items[i].name, name))
            close_file(&files->items[i]);
        else
            files->items[kept++] = files->items[i];
    }
    files->count = kept;
}

void files_free(file_set *files) {
    for (size_t i = 0; i < files->count; i++)
        close_file(&files->items[i]);
    free(files->items);
    free(files->origin);
    *files = (file_set){0};
}

static qd_source source_of(const held_file *file) {
    return file->bytes          ? spool_source(file->bytes)
           : file->close_remote ? file->remote
                                : qd_source_fd(file->fd, (uint64_t)file->opened.st_size);
}

qd_file files_at(const file_set *files, size_t index) {
    return (qd_file){files->items[index].name, source_of(&files->items[index])};
}

uint64_t files_bytes(const file_set *files) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < files->count; i++)
        bytes += source_of(&files->items[i]).size;
    return bytes;
}

bool files_are_remote(const file_set *files) {
    for (size_t i = 0; i < files->count; i++)
        if (files->items[i].close_remote)
            return true;
    return false;
}

bool files_unchanged(const file_set *files, qd_error *error) {
    for (const held_file *file = files->items; file && file < files->items + files->count; file++) {
        struct stat later;
        if (file->fd >= 0 && (fstat(file->fd, &later) || later.st_size != file->opened.st_size ||
                              later.st_mtim.tv_sec != file->opened.st_mtim.tv_sec ||
                              later.st_mtim.tv_nsec != file->opened.st_mtim.tv_nsec))
            return qd_fail(error, QD_SOURCE_FAILED,
                           "file '%.200s' changed while it was being read; "
                           "write checkpoints under another name and rename them",
                           file->name);
    }
    return true;
}
