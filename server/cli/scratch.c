#include "cli/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "cli/bar.h"

/* To the watcher, from scratch_stop(). Any other sender's means nothing, as it does by default. */
#define WAKE SIGURG
enum { FRAME_NANOSECONDS = 100000000, MAX_TRIES = 100, OPEN_FOLDERS = 4 };

/* Keeps a folder that is half removed from being moved out. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char folder[PATH_MAX];
static int fd = -1;
static sigset_t signals;
static pthread_t watcher;
static bool watched, draws;
static _Atomic bool stopping;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path) && errno != ENOENT ? -1 : 0;
}

/* The work goes on meanwhile, and may add a file. */
static void remove_folder(void) {
    for (int tries = 0; *folder && tries < MAX_TRIES; tries++)
        if (!nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS))
            *folder = '\0';
}

static void *watch(void *unused) {
    while (!stopping) {
        int received = sigtimedwait(&signals, NULL, &(struct timespec){0, FRAME_NANOSECONDS});
        if (received > 0 && received != WAKE) {
            pthread_mutex_lock(&lock);
            remove_folder();
            bar_erase();
            pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
            raise(received); /* a shell stops its loop only for a child that died of the signal */
        }
        if (received < 0 && draws)
            bar_draw();
    }
    bar_erase();
    return unused;
}

static void block_signals(void) {
    static const int stops[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    sigemptyset(&signals);
    sigaddset(&signals, WAKE);
    for (size_t i = 0; i < COUNT(stops); i++) {
        struct sigaction action;
        if (!sigaction(stops[i], NULL, &action) && action.sa_handler != SIG_IGN) /* by nohup */
            sigaddset(&signals, stops[i]);
    }
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

bool scratch_start(const char *parent, bool shows_bar, qd_error *error) {
    const char *temporary = getenv("TMPDIR");
    parent = parent ? parent : temporary && *temporary ? temporary : P_tmpdir;
    block_signals();
    snprintf(folder, sizeof folder, "%s/.quantd-XXXXXX", parent);
    if (!mkdtemp(folder))
        *folder = '\0';
    if (!*folder || (fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0) {
        qd_fail_errno(error, "write there");
        return qd_fail(error, error->code, "'%.300s': %s", parent, error->detail);
    }
    folder_start_in(fd);
    draws = shows_bar && isatty(STDERR_FILENO);
    watched = !(errno = pthread_create(&watcher, NULL, watch, NULL));
    return watched || qd_fail_errno(error, "start a thread");
}

int scratch_fd(void) { return fd; }

const char *scratch_path(void) { return folder; }

bool scratch_move_out(const char *name, const char *path, qd_error *error) {
    pthread_mutex_lock(&lock);
    bool ok = !renameat(fd, name, AT_FDCWD, path) || qd_fail_errno(error, "put the result there");
    pthread_mutex_unlock(&lock);
    return ok;
}

typedef struct aside {
    char name[32];
} aside;

static aside aside_for(size_t index) {
    aside found;
    snprintf(found.name, sizeof found.name, "earlier-%zu", index);
    return found;
}

/* What cannot be put back must outlast the folder's removal. */
static void put_back(const text_list *earlier, size_t count, qd_error *error) {
    while (count && !renameat(fd, aside_for(count - 1).name, AT_FDCWD, earlier->items[count - 1]))
        count--;
    if (!count)
        return;
    qd_fail(error, error->code, "%s; %zu earlier files are left in '%.200s'", error->detail, count,
            folder);
    *folder = '\0';
}

bool scratch_exchange(const text_list *earlier, const text_list *names, const text_list *paths,
                      qd_error *error) {
    size_t gone = 0, left = names->count;
    pthread_mutex_lock(&lock);
    while (gone < earlier->count &&
           !renameat(AT_FDCWD, earlier->items[gone], fd, aside_for(gone).name))
        gone++;
    while (gone == earlier->count && left &&
           !renameat(fd, names->items[left - 1], AT_FDCWD, paths->items[left - 1]))
        left--;
    bool ok = !left || qd_fail_errno(error, "put the result there");
    while (!ok && left < names->count)
        unlink(paths->items[left++]);
    if (!ok)
        put_back(earlier, gone, error);
    pthread_mutex_unlock(&lock);
    return ok;
}

void scratch_stop(void) {
    stopping = true;
    if (watched) {
        pthread_kill(watcher, WAKE);
        pthread_join(watcher, NULL);
    }
    if (fd >= 0)
        close(fd);
    remove_folder();
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}
