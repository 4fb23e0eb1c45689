/* Blobs as files in DATA/blobs. A spool on disk is a file there too, under a name that no blob has.
 */
#include "blobs/spools.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/config.h"
#include "base/disk.h"
#include "blobs/buffers.h"

#define SPOOL_PREFIX "spool-"
/* For an upload of unknown length, before it moves to disk. */
enum { FIRST_BUFFER = 1 << 20 };

static int folder = -1;

struct spool {
    buffer memory;
    int fd;
    _Atomic int other_holders;
    bool is_foreign; /* its file is counted by whoever made it */
    uint64_t size, charged;
    char name[sizeof SPOOL_PREFIX + ID_LENGTH]; /* of its file, until it is kept */
};

static bool open_folder(char *path, qd_error *error) {
    if (!make_folders(path, error))
        return false;
    folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return qd_fail_errno(error, "open it");
    if (!flock(folder, LOCK_EX | LOCK_NB))
        return true;
    return errno == EWOULDBLOCK ? qd_fail(error, QD_IO_ERROR, "another quantd is using it")
                                : qd_fail_errno(error, "lock it");
}

bool folder_start(qd_error *error) {
    char *path = allocated(format_text("%s/blobs/", config.data_dir), error);
    bool ok = path && open_folder(path, error);
    free(path);
    return ok || qd_fail(error, error->code, "--data-dir %s: %s", config.data_dir, error->detail);
}

void folder_start_in(int own_folder) { folder = own_folder; }

bool folder_sweep(bool (*wanted)(const char *name), qd_error *error) {
    DIR *listing = fdopendir(dup(folder));
    uint64_t kept = 0;
    if (!listing)
        return qd_fail_errno(error, "list the data folder");
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat status;
        if (fstatat(folder, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) ||
            !S_ISREG(status.st_mode))
            continue;
        bool is_spool = !strncmp(entry->d_name, SPOOL_PREFIX, strlen(SPOOL_PREFIX)) &&
                        is_id(entry->d_name + strlen(SPOOL_PREFIX));
        if (!is_spool && (!wanted || wanted(entry->d_name)))
            kept += (uint64_t)status.st_size;
        else
            unlinkat(folder, entry->d_name, 0);
    }
    closedir(listing);
    disk_count(DISK_BLOBS_AT_START, kept);
    disk_look();
    return true;
}

static bool charge(spool *self, uint64_t bytes, qd_error *error) {
    if (self->is_foreign)
        return true;
    for (int tries = 0; !disk_charge(bytes, error);)
        if (!disk_waits(disk_patience_of_thread(), bytes, &tries, error))
            return false;
    self->charged += bytes;
    return true;
}

static bool write_patiently(const qd_sink *self, uint64_t offset, const void *data, size_t bytes,
                            qd_error *error) {
    qd_sink file = qd_sink_fd(self->fd);
    for (int tries = 0; !qd_sink_write(&file, offset, data, bytes, error);)
        if (!disk_waits(self->context, 0, &tries, error))
            return false;
    return true;
}

static qd_sink file_sink(int fd) {
    return (qd_sink){.write = write_patiently, .context = disk_patience_of_thread(), .fd = fd};
}

static bool move_to_disk(spool *self, qd_error *error) {
    char id[ID_LENGTH + 1];
    if (!charge(self, self->size, error) || !make_id(id, error))
        return false;
    snprintf(self->name, sizeof self->name, SPOOL_PREFIX "%s", id);
    self->fd = openat(folder, self->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (self->fd < 0)
        return qd_fail_errno(error, "make a file in the data folder");
    qd_sink file = file_sink(self->fd);
    bool ok = !self->memory.data || qd_sink_write(&file, 0, self->memory.data, self->size, error);
    buffer_give_back(self->memory);
    self->memory = (buffer){0};
    return ok;
}

static void destroy(spool *self) {
    if (*self->name)
        unlinkat(folder, self->name, 0);
    if (self->fd >= 0)
        close(self->fd);
    disk_refund(self->charged);
    buffer_give_back(self->memory);
    free(self);
}

static spool *create(uint64_t capacity, uint64_t size, qd_error *error) {
    spool *self = allocated(malloc(sizeof *self), error);
    if (!self)
        return NULL;
    *self = (spool){.memory = buffer_take(capacity), .fd = -1, .size = size};
    if (self->memory.data || move_to_disk(self, error))
        return self;
    destroy(self);
    return NULL;
}

spool *spool_new(uint64_t expected, qd_error *error) {
    return create(expected == UNKNOWN_SIZE ? FIRST_BUFFER : expected, 0, error);
}

spool *spool_sized(uint64_t size, qd_error *error) { return create(size, size, error); }

spool *spool_on_disk(uint64_t size, qd_error *error) { return create(UINT64_MAX, size, error); }

spool *spool_of_file(int fd, uint64_t size, qd_error *error) {
    spool *self = allocated(malloc(sizeof *self), error);
    if (self)
        *self = (spool){.fd = fd, .is_foreign = true, .size = size};
    else
        close(fd);
    return self;
}

qd_sink spool_sink(spool *self) {
    return self->memory.data ? qd_sink_memory(self->memory.data) : file_sink(self->fd);
}

/* Each write that crosses into a new stretch sends off the one before the last, which the other
 * threads are done with. The sync at the end reports what fails. */
static bool write_through(const qd_sink *self, uint64_t offset, const void *data, size_t bytes,
                          qd_error *error) {
    enum { STRETCH = 8 << 20 };
    uint64_t from = offset / STRETCH, to = (offset + bytes) / STRETCH;
    if (from > 0 && to > from)
        sync_file_range(self->fd, (off_t)(from - 1) * STRETCH, (off_t)(to - from) * STRETCH,
                        SYNC_FILE_RANGE_WRITE);
    return write_patiently(self, offset, data, bytes, error);
}

qd_sink saving_sink(qd_sink sink) {
    if (!sink.memory)
        sink.write = write_through;
    return sink;
}

qd_source spool_source(const spool *self) {
    return self->memory.data ? qd_source_memory(self->memory.data, self->size)
                             : qd_source_fd(self->fd, self->size);
}

bool spool_append(spool *self, const void *data, size_t bytes, qd_error *error) {
    if (self->memory.data && self->size + bytes > self->memory.capacity &&
        !move_to_disk(self, error))
        return false;
    qd_sink sink = spool_sink(self);
    if ((!self->memory.data && !charge(self, bytes, error)) ||
        !qd_sink_write(&sink, self->size, data, bytes, error))
        return false;
    self->size += bytes;
    return true;
}

spool *spool_hold(spool *self) {
    self->other_holders++;
    return self;
}

void spool_free(spool *self) {
    if (self && self->other_holders-- == 0)
        destroy(self);
}

bool folder_keep(spool *self, const char *name, qd_error *error) {
    if (self->memory.data && !move_to_disk(self, error))
        return false;
    folder_remove(name); /* of a run that a crash cut short */
    if (fdatasync(self->fd) || renameat(folder, self->name, folder, name))
        return qd_fail_errno(error, "save a file");
    *self->name = '\0';
    self->charged = 0;
    return !fsync(folder) || qd_fail_errno(error, "save a file");
}

static spool *open_blob(const char *name, int flags, qd_error *error) {
    struct stat status;
    spool *self = allocated(calloc(1, sizeof *self), error);
    if (!self)
        return NULL;
    self->fd = openat(folder, name, flags | O_CLOEXEC, 0600);
    if (self->fd >= 0 && !fstat(self->fd, &status)) {
        self->size = (uint64_t)status.st_size;
        return self;
    }
    if (errno == ENOENT)
        qd_fail(error, NOT_FOUND, "the job's file is no longer there");
    else
        qd_fail_errno(error, "open a stored file");
    destroy(self);
    return NULL;
}

spool *folder_open(const char *name, qd_error *error) { return open_blob(name, O_RDONLY, error); }

spool *spool_scratch(const char *name, qd_error *error) {
    return name ? open_blob(name, O_RDWR | O_CREAT, error) : spool_on_disk(0, error);
}

bool spool_grow(spool *self, uint64_t bytes, qd_error *error) {
    if (bytes <= self->size)
        return true;
    if (!charge(self, bytes - self->size, error))
        return false;
    if (ftruncate(self->fd, (off_t)bytes))
        return qd_fail_errno(error, "make room for a scratch file");
    self->size = bytes;
    if (!*self->name)
        self->charged = 0; /* a blob's bytes are given back when it is removed */
    return true;
}

bool folder_remove(const char *name) {
    struct stat status;
    if (fstatat(folder, name, &status, 0) || unlinkat(folder, name, 0))
        return false;
    disk_refund((uint64_t)status.st_size);
    return true;
}
