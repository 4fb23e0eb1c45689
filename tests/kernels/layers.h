/* Holds the kernels that run and round a model's layers to scalar on one thread. */
#ifndef TESTS_KERNELS_LAYERS_H
#define TESTS_KERNELS_LAYERS_H

#include "codecs/scheme.h"

/* Each prints what differs, and adds scalar's bytes to the digest. */
bool compare_arithmetic(uint64_t *digest);
bool compare_blocks(uint64_t *digest);
bool compare_rounding(const qd_scheme *scheme, uint64_t *digest);

#endif
