/* file:// references, which cannot leave the folders of --file-root. A path is judged with its
 * symbolic links resolved, and then opened a step at a time without following any, so that a link
 * made in between leads nowhere. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/config.h"
#include "references/kind.h"

#define PREFIX "file://"

static bool under_a_root(const char *resolved) {
    for (size_t i = 0; i < config.file_roots.count; i++) {
        const char *root = config.file_roots.items[i];
        size_t length = is(root, "/") ? 0 : strlen(root);
        if (!strncmp(resolved, root, length) && (resolved[length] == '/' || !resolved[length]))
            return true;
    }
    return false;
}

static bool fail_open(const char *path, qd_error *error) {
    qd_fail_errno(error, "open it");
    return qd_fail(error, QD_SOURCE_FAILED, "'%.300s': %s", path, error->detail);
}

/* A path that does not exist is judged by as much of it as does, so that the answer tells nothing
 * of what lies outside. */
static bool resolve(const char *path, char resolved[PATH_MAX], qd_error *error) {
    char known[PATH_MAX];
    int failure = 0;
    snprintf(known, sizeof known, "%s", path);
    while (!realpath(*known ? known : "/", resolved) && *known) {
        failure = failure ? failure : errno;
        *strrchr(known, '/') = '\0';
    }
    if (!under_a_root(resolved))
        return qd_fail(error, FORBIDDEN_SOURCE,
                       "'%.300s' is not inside a folder that the server was given with --file-root",
                       path);
    errno = failure;
    return !failure || fail_open(path, error);
}

static int open_inside(const char *path, qd_error *error) {
    char resolved[PATH_MAX] = "", *rest;
    if (!resolve(path, resolved, error))
        return -1;
    int fd = open("/", O_PATH | O_CLOEXEC);
    for (char *step = strtok_r(resolved, "/", &rest); step && fd >= 0;
         step = strtok_r(NULL, "/", &rest)) {
        int parent = fd; /* O_NONBLOCK, or a FIFO would wait for a writer */
        fd =
            openat(parent, step, (*rest ? O_PATH : O_RDONLY | O_NONBLOCK) | O_NOFOLLOW | O_CLOEXEC);
        close(parent);
    }
    if (fd < 0)
        fail_open(path, error);
    return fd;
}

static bool parse_file(reference *self, qd_error *error) {
    const char *encoded = self->url + strlen(PREFIX);
    encoded += strncmp(encoded, "localhost/", strlen("localhost/")) ? 0 : strlen("localhost");
    char *path = url_unescape(encoded, strlen(encoded), error), resolved[PATH_MAX] = "";
    bool ok = path &&
              ((*path == '/' && strlen(path) < PATH_MAX) ||
               qd_fail(error, QD_INVALID_OPTION,
                       "file:// needs an absolute path, as in file:///models/a.safetensors")) &&
              resolve(path, resolved, error) && reference_split(self, path, error);
    free(path);
    return ok;
}

/* The folder is the one that the URL names, not the one that a link leads to: the files of a
 * Hugging Face snapshot are links into a folder of hashes. Each file is judged by itself. */
static int open_member(const reference *self, const char *name, qd_error *error) {
    char path[PATH_MAX];
    errno = ENAMETOOLONG;
    if ((size_t)snprintf(path, sizeof path, "%s%s", self->folder, name) < sizeof path)
        return open_inside(path, error);
    fail_open(path, error);
    return -1;
}

static bool open_file(reference *self, member *file, qd_error *error) {
    struct stat status;
    int fd = open_member(self, file->name, error);
    self->no_such_file = fd >= 0 && !fstat(fd, &status) && S_ISDIR(status.st_mode);
    return fd >= 0 && files_add_fd(self->files, file->name, fd, error);
}

/* A link is judged like any path. One that leads outside the roots looks like an unreadable file.
 */
static bool add_entry(const reference *self, int folder, const char *name, listing *found,
                      qd_error *error) {
    struct stat status = {0};
    qd_error unused;
    bool readable = !fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) &&
                    !faccessat(folder, name, R_OK, AT_EACCESS);
    if (S_ISLNK(status.st_mode)) {
        int fd = open_member(self, name, &unused);
        readable = fd >= 0 && !fstat(fd, &status);
        if (fd >= 0)
            close(fd);
    }
    bool is_folder = S_ISDIR(status.st_mode);
    readable &= is_folder || S_ISREG(status.st_mode);
    return listing_add(found, name, is_folder ? "/" : "",
                       readable ? (uint64_t)status.st_size : UNKNOWN_SIZE, error);
}

static bool list_folder(reference *self, int max_pages, listing *found, qd_error *error) {
    int fd = open_member(self, "", error);
    if (fd < 0)
        return false;
    DIR *folder = fdopendir(fd);
    if (!folder) {
        fail_open(self->folder, error);
        close(fd);
        return false;
    }
    bool ok = true;
    size_t most = (size_t)max_pages * PAGE_NAMES;
    for (const struct dirent *entry; ok && (entry = readdir(folder));)
        if (!is(entry->d_name, ".") && !is(entry->d_name, ".."))
            ok = found->count < most
                     ? add_entry(self, fd, entry->d_name, found, error)
                     : qd_fail(error, QD_TOO_LARGE, "the folder has over %zu files", most);
    closedir(folder);
    return ok;
}

const reference_kind file_references = {PREFIX, parse_file, list_folder, .open = open_file};
