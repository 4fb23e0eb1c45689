/* What a kernel works on: a region of a tensor, small enough to stay in the L1 cache. */
#ifndef QD_CODECS_STRIP_H
#define QD_CODECS_STRIP_H

#include "codecs/layout.h"

/* Kernels work in whole vectors. They may read, and write, this many items past the end of any
 * array of values, scales or scratch, but never past the end of the stored codes. */
enum { QD_SLACK = 64 };

/* What each column's squared error is multiplied by: a vector for every `rows` rows. */
typedef struct qd_importance {
    float *weights; /* NULL where all count alike */
    uint64_t rows;
    bool guessed; /* they were not measured, and are not worth a longer search */
} qd_importance;

/* The weights from value `index` of the tensor to the end of its row. */
static inline const float *qd_weights_at(const qd_layout *layout, const qd_importance *importance,
                                         uint64_t index) {
    return importance->weights + index / layout->cols / importance->rows * layout->cols +
           index % layout->cols;
}

struct qd_strip {
    qd_region region;
    uint64_t first; /* the index of the first value in the tensor */
    size_t count;
    uint8_t *codes[2]; /* the region's stored bytes, in each plane */
    bool bypass_cache; /* the result is too large for the caches, so stores may go past them */

    /* The grid, beginning with unit `first_unit`. */
    float *scales;
    int32_t *zero_points;
    uint64_t first_unit;
    bool has_the_scale; /* the tensor has only one, which a streaming kernel finds already chosen */

    qd_importance importance;

    uint8_t *flat_codes; /* scratch: two bytes a value */
    float *spread;       /* scratch: one float a value, usually its scale */

    /* The address of the input that comes next, which is prefetched while this strip is encoded,
     * and the size of each of its values. */
    uintptr_t ahead;
    size_t ahead_step;
};

/* The sums behind the error figures. */
struct qd_sums {
    double signal, squared_error, absolute_error, max_error;
    uint64_t zeros;
};

static inline void qd_sums_add(qd_sums *total, const qd_sums *more) {
    total->signal += more->signal;
    total->squared_error += more->squared_error;
    total->absolute_error += more->absolute_error;
    total->max_error = QD_MAX(total->max_error, more->max_error);
    total->zeros += more->zeros;
}

/* Kernels that serve every scheme. */
typedef struct qd_value_kernels {
    /* Any numeric dtype to f32. Reads nothing past `count`. */
    void (*widen)(qd_dtype, const uint8_t *stored, size_t count, float *values);
    /* f32 to any numeric dtype, ties to even. Finite values saturate. Writes nothing past `count`.
     */
    void (*narrow)(qd_dtype, const float *values, size_t count, uint8_t *stored);
    /* Rounds scales, in place, to what the recipe can store. One above zero stays above zero. */
    void (*round_scales)(const qd_recipe *recipe, float *scales, size_t count);
    bool (*all_finite)(const float *values, size_t count);
    void (*measure)(const float *values, const float *decoded, size_t count, qd_sums *total);
} qd_value_kernels;

extern const qd_value_kernels *const qd_values[QD_ISA_COUNT];

#endif
