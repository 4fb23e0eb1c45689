/* The valid name that is nearest to a mistyped one. */
#ifndef QD_PLAN_OPTIONS_SUGGEST_H
#define QD_PLAN_OPTIONS_SUGGEST_H

#include <stddef.h>

typedef struct qd_suggestion {
    const char *word, *best;
    size_t distance;
} qd_suggestion;

/* Makes `candidate` the best if it is nearer than those before it. */
void qd_suggest(qd_suggestion *suggestion, const char *candidate);

#endif
