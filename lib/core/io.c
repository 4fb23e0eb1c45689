/* Byte sources and sinks. Files are read with pread and never mapped: a file that shrinks under a
 * mapping kills the process with SIGBUS, where a short read fails one job. */
#include <errno.h>
#include <unistd.h>

#include "core/base.h"

static bool read_fd(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                    qd_error *error) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(self->fd, (char *)buffer + done, bytes - done, (off_t)(offset + done));
        if (got == 0)
            return qd_fail(error, QD_SOURCE_FAILED, "the file changed while it was being read");
        if (got < 0 && errno != EINTR)
            return qd_fail_errno(error, "read a file");
        done += (size_t)QD_MAX(got, 0);
    }
    return true;
}

static bool write_fd(const qd_sink *self, uint64_t offset, const void *data, size_t bytes,
                     qd_error *error) {
    for (size_t done = 0; done < bytes;) {
        ssize_t put =
            pwrite(self->fd, (const char *)data + done, bytes - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return qd_fail_errno(error, "write a file");
        done += (size_t)QD_MAX(put, 0);
    }
    return true;
}

qd_source qd_source_memory(const void *memory, uint64_t size) {
    return (qd_source){.size = size, .memory = memory, .fd = -1};
}

qd_source qd_source_fd(int fd, uint64_t size) {
    return (qd_source){.size = size, .read = read_fd, .fd = fd};
}

qd_sink qd_sink_memory(void *memory) { return (qd_sink){.memory = memory, .fd = -1}; }
qd_sink qd_sink_fd(int fd) { return (qd_sink){.write = write_fd, .fd = fd}; }

bool qd_source_read(const qd_source *source, uint64_t offset, void *buffer, size_t bytes,
                    qd_error *error) {
    if (offset > source->size || bytes > source->size - offset)
        return qd_fail(error, QD_MALFORMED_FILE, "it is cut short: it ends at byte %" PRIu64,
                       source->size);
    if (bytes == 0)
        return true;
    if (!source->memory)
        return source->read(source, offset, buffer, bytes, error);
    memcpy(buffer, (const char *)source->memory + offset, bytes);
    return true;
}

bool qd_sink_write(const qd_sink *sink, uint64_t offset, const void *data, size_t bytes,
                   qd_error *error) {
    if (bytes == 0)
        return true;
    if (!sink->memory)
        return sink->write(sink, offset, data, bytes, error);
    memcpy((char *)sink->memory + offset, data, bytes);
    return true;
}
