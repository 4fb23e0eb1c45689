#include "cli/streams.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* A job samples its whole text, and a file that was cut short would not parse, so a stream that is
 * longer than this is refused. */
enum { MAX_GIB = 1, READ_BYTES = 64 << 10 };

bool is_stream(const char *path) {
    struct stat status;
    return is(path, STREAM_NAME) ||
           (!stat(path, &status) &&
            (S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode) || S_ISSOCK(status.st_mode)));
}

static bool copy_in(int fd, spool *into, qd_error *error) {
    char buffer[READ_BYTES];
    for (uint64_t total = 0;;) {
        ssize_t got = read(fd, buffer, sizeof buffer);
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return qd_fail_errno(error, "read it");
        if (!got)
            return total ||
                   qd_fail(error, QD_EMPTY_INPUT, "it is empty; check the command that feeds it");
        total += (uint64_t)got;
        if (total > (uint64_t)MAX_GIB << 30)
            return qd_fail(error, QD_TOO_LARGE,
                           "a pipe may bring at most %d GiB; shorten it with head, or name a file",
                           MAX_GIB);
        if (!spool_append(into, buffer, (size_t)got, error))
            return false;
    }
}

/* Takes `fd`. A file that the shell redirects is read where it is, whatever its size. */
static bool add_stream(int fd, file_set *files, qd_error *error) {
    struct stat status;
    if (!fstat(fd, &status) && S_ISREG(status.st_mode) && !lseek(fd, 0, SEEK_CUR))
        return files_add_fd(files, STREAM_NAME, fd, error);
    spool *bytes = NULL;
    bool ok = (!isatty(fd) || qd_fail(error, QD_INVALID_OPTION,
                                      "it is a terminal; pipe the text in, or name a file")) &&
              (bytes = spool_new(UNKNOWN_SIZE, error)) &&
              files_add_spool(files, STREAM_NAME, bytes, error) && copy_in(fd, bytes, error);
    close(fd);
    return ok;
}

bool stream_open(const char *path, file_set *files, qd_error *error) {
    bool is_standard = is(path, STREAM_NAME);
    int fd = is_standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                         : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    return (fd < 0 ? qd_fail_errno(error, "open it") : add_stream(fd, files, error)) ||
           qd_fail(error, error->code, "`text` from %.200s: %s",
                   is_standard ? "standard input" : path, error->detail);
}
