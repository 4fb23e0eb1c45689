/* The Python regexes by which an adapter's config names modules. */
#ifndef QD_WEIGHTS_PATTERNS_H
#define QD_WEIGHTS_PATTERNS_H

#include "core/arena.h"

/* A list of them, for one thread. It is freed with the arena. */
typedef struct qd_patterns qd_patterns;
qd_patterns *qd_patterns_new(qd_arena *arena, qd_error *error);

typedef enum qd_reach {
    QD_WHOLE_NAME,
    QD_END_OF_NAME, /* from a dot on, or all of it */
} qd_reach;

/* The regex and `value` must outlive the list. */
bool qd_patterns_add(qd_patterns *patterns, const char *given, qd_reach reach, const void *value,
                     qd_error *error);
/* The value of the first pattern that matches, or NULL. */
bool qd_patterns_find(qd_patterns *patterns, const char *name, const void **value, qd_error *error);

#endif
