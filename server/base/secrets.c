#include "base/secrets.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/config.h"

#define DRAFT "secret.new"

static bool make_secret(int folder, const char *name, const char *prefix, qd_error *error) {
    char halves[2][ID_LENGTH + 1];
    if (!make_id(halves[0], error) || !make_id(halves[1], error))
        return false;
    int fd = openat(folder, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool ok = (fd >= 0 && dprintf(fd, "%s%s%s\n", prefix, halves[0], halves[1]) > 0 && !fsync(fd) &&
               !renameat(folder, DRAFT, folder, name) && !fsync(folder)) ||
              qd_fail_errno(error, "keep a secret in the data folder");
    if (fd >= 0)
        close(fd);
    return ok;
}

char *own_secret(const char *name, const char *prefix, qd_error *error) {
    int folder = open(config.data_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    char *path = allocated(format_text("%s/%s", config.data_dir, name), error);
    bool there = path && (!access(path, F_OK) || make_secret(folder, name, prefix, error));
    char *text = there ? read_text("the secret", path, error) : NULL;
    free(path);
    if (folder >= 0)
        close(folder);
    return text;
}
