/* file:// references, which cannot leave the folders of --file-root. A path is judged with its
 * symbolic links resolved, and then opened a step at a time without following any, so that a link
 * made in between leads nowhere. */
#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/config.h"
#include "store/references.h"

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

static bool path_of(const char *url, char path[PATH_MAX], qd_error *error) {
    const char *encoded = url + strlen(PREFIX);
    encoded += strncmp(encoded, "localhost/", strlen("localhost/")) ? 0 : strlen("localhost");
    int length = 0;
    char *decoded = curl_easy_unescape(NULL, encoded, 0, &length);
    bool ok = decoded && *decoded == '/' && length < PATH_MAX && strlen(decoded) == (size_t)length;
    if (ok)
        memcpy(path, decoded, (size_t)length + 1);
    curl_free(decoded);
    return ok ||
           qd_fail(error, QD_INVALID_OPTION,
                   "a file:// `source` needs an absolute path, as in file:///models/a.safetensors");
}

static bool check_file(const char *url, qd_error *error) {
    char path[PATH_MAX] = "", resolved[PATH_MAX] = "";
    return path_of(url, path, error) && resolve(path, resolved, error);
}

static bool open_file(const char *url, file_set *files, qd_error *error) {
    char path[PATH_MAX] = "";
    int fd = path_of(url, path, error) ? open_inside(path, error) : -1;
    return fd >= 0 && files_add_fd(files, strrchr(path, '/') + 1, fd, error);
}

const reference_kind file_references = {PREFIX, check_file, open_file};
