/* The names for `scheme` that choose a scheme for each tensor. plan/mix.h makes that choice. */
#ifndef QD_PLAN_OPTIONS_MIXES_H
#define QD_PLAN_OPTIONS_MIXES_H

#include "core/base.h"

/* A bit for each of llama.cpp's mixes, so that a table can list several in one row. Mixes that
 * differ only in their base share one. */
enum {
    QD_Q2 = 1 << 0,
    QD_Q3_S = 1 << 1,
    QD_Q3_M = 1 << 2,
    QD_Q3_L = 1 << 3,
    QD_Q4_S = 1 << 4,
    QD_Q4_M = 1 << 5,
    QD_Q5_S = 1 << 6,
    QD_Q5_M = 1 << 7,
    QD_Q6 = 1 << 8,
    QD_Q1 = 1 << 9,
    QD_Q2_S = 1 << 10,
    QD_IQ1 = 1 << 11,
    QD_IQ2_X = 1 << 12,
    QD_IQ2 = 1 << 13,
    QD_IQ3_XXS = 1 << 14,
    QD_IQ3_XS = 1 << 15,
    QD_IQ3_S = 1 << 16,
    QD_IQ3_M = 1 << 17,
    QD_IQ4 = 1 << 18,
    QD_ALL_MIXES = (1 << 19) - 1,
};

typedef struct qd_mix {
    const char *name;
    const char *base; /* the scheme of most tensors, whose options it takes */
    int file_type;    /* GGUF's */
    unsigned bit;     /* 0 for auto */
} qd_mix;

/* Ends with a NULL name. */
extern const qd_mix qd_mixes[];

/* Ignores case. NULL if there is none. */
const qd_mix *qd_mix_find(const char *name);
/* `mix` may be NULL. */
static inline bool qd_is_auto(const qd_mix *mix) { return mix && !mix->bit; }

#endif
