/* Whole blocks of every kind, forward and back, on seeded weights. */
#ifndef TESTS_KERNELS_BLOCKS_H
#define TESTS_KERNELS_BLOCKS_H

#include "engine/engine.h"

/* A hash of all their values and gradients. It exits if some op was in no block. */
uint64_t run_blocks(qd_engine *engine, const qd_scheme *unused);

#endif
