/* For LD_PRELOAD. Call number $FAULT_AT of renameat() fails, or with $FAULT_SIGNAL sends that
 * signal and gives it time to arrive. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int variable(const char *name) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

int renameat(int oldfd, const char *old, int newfd, const char *new) {
    static int calls;
    if (++calls == variable("FAULT_AT")) {
        if (!variable("FAULT_SIGNAL")) {
            errno = EIO;
            return -1;
        }
        kill(getpid(), variable("FAULT_SIGNAL"));
        usleep(100000);
    }
    return renameat2(oldfd, old, newfd, new, 0);
}
