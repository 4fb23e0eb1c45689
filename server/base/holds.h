/* Locks by name, among the threads of this process. */
#ifndef BASE_HOLDS_H
#define BASE_HOLDS_H

#include <sys/queue.h>

/* The caller's memory, as is the name. */
typedef struct hold {
    const char *name;
    LIST_ENTRY(hold) link;
} hold;

/* Waits until no other thread holds that name. */
void hold_take(hold *self, const char *name);
void hold_drop(hold *self);

#endif
