/* A file holds the download, and then its label. Its time of modification is that of its latest
 * use. Readers hold a shared flock, and the writer of a draft an exclusive one. */
#include "references/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <gnutls/crypto.h>
#include <limits.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/config.h"
#include "base/disk.h"
#include "base/machine.h"

#define DRAFT ".part"
enum { MAX_CACHED_FILES = 4096, BLOCK_BYTES = 512, READ_BYTES = 256 << 10 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *root;

typedef struct path {
    char text[PATH_MAX];
} path;

static path path_of(const char *name, const char *ending) {
    path found;
    snprintf(found.text, sizeof found.text, "%s%.*s%s", root, (int)(ID_LENGTH + strlen(DRAFT)),
             name, ending);
    return found;
}

/* Between the open and the lock, another may have renamed or removed the file. */
static int open_alone(const char *file, int flags) {
    struct stat opened, named;
    int fd = open(file, flags | O_CLOEXEC, 0600);
    if (fd < 0)
        return CACHE_REFUSED;
    if (!flock(fd, LOCK_EX | LOCK_NB) && !fstat(fd, &opened) && !stat(file, &named) &&
        opened.st_ino == named.st_ino)
        return fd;
    close(fd);
    return CACHE_BUSY;
}

static bool remove_unless_open(const char *name) {
    path file = path_of(name, "");
    int fd = open_alone(file.text, O_RDWR);
    bool removed = fd >= 0 && !unlink(file.text);
    if (fd >= 0)
        close(fd);
    return removed;
}

typedef struct entry {
    char name[ID_LENGTH + sizeof DRAFT];
    uint64_t bytes;
    moment used;
} entry;

typedef struct stock {
    entry *entries;
    size_t count;
    uint64_t bytes;
} stock;

static int by_use(const void *a, const void *b) {
    moment x = ((const entry *)a)->used, y = ((const entry *)b)->used;
    return (x > y) - (x < y);
}

/* Oldest first. It also removes the drafts that a crash has left, and touches no file of another
 * kind. */
static stock take_stock(void) {
    stock found = {0};
    DIR *listing = opendir(root);
    size_t room = 0;
    for (const struct dirent *each; listing && (each = readdir(listing));) {
        struct stat status;
        const char *name = each->d_name, *ending = name + strspn(name, "0123456789abcdef");
        if (ending - name != ID_LENGTH || (*ending && !is(ending, DRAFT)) ||
            (*ending && remove_unless_open(name)) || fstatat(dirfd(listing), name, &status, 0))
            continue;
        if (found.count == room) {
            entry *more = reallocarray(found.entries, room = 2 * room + 64, sizeof *more);
            if (!more)
                break;
            found.entries = more;
        }
        entry *added = &found.entries[found.count++];
        *added = (entry){.bytes = (uint64_t)status.st_size,
                         .used = status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec / 1000};
        memcpy(added->name, name, strlen(name) + 1);
        found.bytes += added->bytes;
    }
    if (listing)
        closedir(listing);
    if (found.count)
        qsort(found.entries, found.count, sizeof *found.entries, by_use);
    return found;
}

/* Evicts at least `bytes`, and whatever is past the limits. Returns whether it is within those. */
static bool shrink(uint64_t bytes) {
    pthread_mutex_lock(&lock);
    stock found = take_stock();
    uint64_t most = MIN(config.max_cache, found.bytes - MIN(bytes, found.bytes));
    size_t left = found.count;
    for (size_t i = 0; i < found.count && (found.bytes > most || left > MAX_CACHED_FILES); i++) {
        if (remove_unless_open(found.entries[i].name)) {
            found.bytes -= found.entries[i].bytes;
            left--;
        }
    }
    disk_count(DISK_CACHE, found.bytes);
    pthread_mutex_unlock(&lock);
    free(found.entries);
    return found.bytes <= config.max_cache && left <= MAX_CACHED_FILES;
}

void cache_start(char *folder) { root = folder; }

void cache_evict(uint64_t bytes) {
    if (root)
        shrink(bytes);
}

static bool read_label(cached_file *file) {
    struct stat status;
    cache_label *label = &file->label;
    if (fstat(file->fd, &status) || status.st_size < (off_t)sizeof *label)
        return false;
    file->size = (uint64_t)status.st_size - sizeof *label;
    return pread(file->fd, label, sizeof *label, (off_t)file->size) == sizeof *label &&
           label->size == file->size && !label->version[MAX_VERSION - 1] &&
           !strpbrk(label->version, "\r\n") && !label->location[ID_LENGTH] &&
           is_id(label->location);
}

bool cache_open(const char *name, cached_file *found) {
    found->fd = root && config.max_cache ? open(path_of(name, "").text, O_RDONLY | O_CLOEXEC) : -1;
    if (found->fd < 0)
        return false;
    if (flock(found->fd, LOCK_SH) || !read_label(found)) {
        close(found->fd);
        return false;
    }
    futimens(found->fd, NULL);
    return true;
}

/* It guards against accidents, so the key is no secret. UMAC is several times faster than any of
 * GnuTLS's hashes. */
static bool sum_up(const cached_file *file, unsigned char sum[CHECKSUM_BYTES],
                   const progress *watch) {
    static const char key[16], nonce[8];
    qd_source source = qd_source_fd(file->fd, file->size);
    qd_error ignored;
    gnutls_hmac_hd_t mac;
    if (gnutls_hmac_init(&mac, GNUTLS_MAC_UMAC_96, key, sizeof key))
        return false;
    gnutls_hmac_set_nonce(mac, nonce, sizeof nonce);
    char *block = malloc(READ_BYTES);
    bool ok = block != NULL;
    for (uint64_t at = 0; ok && at < file->size; at += READ_BYTES) {
        size_t bytes = MIN(READ_BYTES, file->size - at);
        ok = watch->report(watch) && qd_source_read(&source, at, block, bytes, &ignored) &&
             !gnutls_hmac(mac, block, bytes);
    }
    gnutls_hmac_deinit(mac, sum);
    free(block);
    return ok;
}

bool cache_verify(const char *name, const cached_file *file, const progress *watch) {
    unsigned char sum[CHECKSUM_BYTES];
    if (sum_up(file, sum, watch) && !memcmp(sum, file->label.checksum, sizeof sum))
        return true;
    if (watch->report(watch))
        unlink(path_of(name, "").text);
    return false;
}

/* A command's cache may be on a small disk, while its output goes to a large one. */
static bool is_worth_trying(uint64_t bytes) {
    qd_error ignored;
    char *folder = root && bytes <= config.max_cache ? strdup(root) : NULL;
    bool ok = folder && make_folders(folder, &ignored) && bytes <= free_disk(root) / 2;
    free(folder);
    return ok;
}

int cache_begin(const char *name, uint64_t size) {
    qd_error ignored;
    uint64_t bytes = size + sizeof(cache_label);
    int fd = is_worth_trying(bytes) ? open_alone(path_of(name, DRAFT).text, O_RDWR | O_CREAT)
                                    : CACHE_REFUSED;
    if (fd < 0)
        return fd;
    remove_unless_open(name); /* which is out of date */
    bool charged = disk_charge(bytes, &ignored);
    bool ok = charged && !ftruncate(fd, 0) && !ftruncate(fd, (off_t)bytes) && shrink(0);
    disk_refund(charged ? bytes : 0);
    if (ok)
        return fd;
    cache_abandon(name);
    close(fd);
    return CACHE_REFUSED;
}

bool cache_is_busy(const char *name, uint64_t *written) {
    struct stat status = {0};
    path draft = path_of(name, DRAFT);
    int fd = open_alone(draft.text, O_RDWR);
    if (fd >= 0)
        close(fd);
    *written = stat(draft.text, &status) ? 0 : (uint64_t)status.st_blocks * BLOCK_BYTES;
    return fd == CACHE_BUSY;
}

void cache_commit(const char *name, const cached_file *draft, const progress *watch) {
    cache_label label = draft->label;
    label.size = draft->size;
    if (sum_up(draft, label.checksum, watch) &&
        pwrite(draft->fd, &label, sizeof label, (off_t)draft->size) == sizeof label &&
        !fdatasync(draft->fd) && !rename(path_of(name, DRAFT).text, path_of(name, "").text))
        flock(draft->fd, LOCK_SH);
    else
        cache_abandon(name);
}

void cache_abandon(const char *name) {
    unlink(path_of(name, DRAFT).text);
    shrink(0);
}
