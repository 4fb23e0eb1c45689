/* Names for `scheme` that choose a scheme for each tensor. */
#ifndef QD_PLAN_MIX_H
#define QD_PLAN_MIX_H

#include "plan/census.h"

typedef struct qd_mix {
    const char *name;
    const char *base; /* the scheme of most tensors, whose options it takes */
    int file_type;    /* GGUF's */
    unsigned bit;     /* in the table of exceptions; 0 for auto */
} qd_mix;

/* Ends with a NULL name. */
extern const qd_mix qd_mixes[];

/* Ignores case. NULL if there is none. */
const qd_mix *qd_mix_find(const char *name);
/* `mix` may be NULL. */
static inline bool qd_is_auto(const qd_mix *mix) { return mix && !mix->bit; }
/* For a tensor of a GGUF model, under any mix but auto. */
const qd_scheme *qd_mix_scheme(const qd_mix *mix, const qd_census *census, size_t index);

#endif
