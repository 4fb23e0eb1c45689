/* Holds a codec's steps to what the engine made of the same values. */
#ifndef TESTS_KERNELS_STEPS_H
#define TESTS_KERNELS_STEPS_H

#include "codecs/strip.h"
#include "engine/tile.h"

typedef struct steps_case {
    const qd_layout *layout;
    const float *values;
    qd_importance importance;
    /* What the engine stored. */
    uint8_t *codes;
    qd_grid grid;
} steps_case;

typedef struct steps_checker {
    /* Returns what went wrong, or NULL. */
    const char *(*check)(const steps_case *);
} steps_checker;

QD_DECLARE_ISAS(steps_checker, steps_checker);

#endif
