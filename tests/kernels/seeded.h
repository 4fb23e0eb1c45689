/* Inputs that are the same everywhere, and hashes of outputs. */
#ifndef TESTS_KERNELS_SEEDED_H
#define TESTS_KERNELS_SEEDED_H

#include <stdio.h>

#include "linalg/matrix.h"

static inline uint64_t hash_of(uint64_t hash, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3u;
    return hash;
}

static inline uint64_t hash_matrix(uint64_t hash, qd_matrix m) {
    return hash_of(hash, m.data, m.rows * m.cols * sizeof(float));
}

static inline void require(bool ok, const qd_error *error) {
    if (!ok) {
        printf("%s\n", error->detail);
        exit(EXIT_FAILURE);
    }
}

/* Each value leans on the one before it, so that columns are correlated. */
static inline void seed_values(qd_matrix m, uint64_t seed) {
    float value = 0;
    for (size_t i = 0; i < m.rows * m.cols; i++) {
        seed = seed * 6364136223846793005u + 1442695040888963407u;
        m.data[i] = value = value / 2 + (float)(seed >> 44) * 0x1p-19f - 1;
    }
}

static inline qd_matrix seeded(size_t rows, size_t cols, uint64_t seed) {
    qd_matrix m;
    qd_error error;
    require(qd_matrix_init(&m, rows, cols, &error), &error);
    seed_values(m, seed);
    return m;
}

#endif
