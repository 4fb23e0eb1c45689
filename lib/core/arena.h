/* Objects that are all freed together, such as the names and sources behind a checkpoint. */
#ifndef QD_CORE_ARENA_H
#define QD_CORE_ARENA_H

#include "core/base.h"

/* All zero is empty. */
typedef struct qd_arena {
    qd_list objects;
} qd_arena;

/* Has `release` called on `object` with the arena, or at once if that cannot be arranged. Returns
 * `object`, or NULL and an error, also when `object` is NULL. */
void *qd_arena_own(qd_arena *arena, void *object, void (*release)(void *), qd_error *error);
void *qd_arena_copy(qd_arena *arena, const void *data, size_t bytes, qd_error *error);
/* Releases the objects, the latest first. */
void qd_arena_free(qd_arena *arena);

#endif
