#include "core/arena.h"

typedef struct owned {
    void *object;
    void (*release)(void *);
} owned;

void *qd_arena_own(qd_arena *arena, void *object, void (*release)(void *), qd_error *error) {
    owned *item = object ? qd_list_extend(&arena->objects, 1, sizeof *item, error) : NULL;
    if (item) {
        *item = (owned){object, release};
        return object;
    }
    if (object)
        release(object);
    qd_fail_memory(error);
    return NULL;
}

void *qd_arena_copy(qd_arena *arena, const void *data, size_t bytes, qd_error *error) {
    void *copy = qd_arena_own(arena, malloc(bytes + 1), free, error);
    return copy ? memcpy(copy, data, bytes) : NULL;
}

void qd_arena_free(qd_arena *arena) {
    for (size_t i = arena->objects.count; i-- > 0;) {
        const owned *item = (owned *)arena->objects.items + i;
        item->release(item->object);
    }
    free(arena->objects.items);
    *arena = (qd_arena){0};
}
