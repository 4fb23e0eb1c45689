/* Passes over plain f32 values: the largest magnitude, and the error against decoded values. */
#include "schemes/kernels.h"

/* Each lane adds up this many values in f32 before the sum moves to f64. */
#define PARTIAL_VALUES (128 * LANES)

float ISA(qd_absmax)(const float *values, size_t count) {
    vi most = vi_set(0);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        most = vi_max(most, vf_magnitude(vf_load(values + i)));
    most = vi_max(most, vf_magnitude(vf_first(vf_load(values + i), count - i)));
    return vi_reduce(most, vi_max);
}

static bool all_finite(const float *values, size_t count) {
    return isfinite(ISA(qd_absmax)(values, count));
}

typedef struct partial {
    vf signal, squared_error, absolute_error;
    vi max_error, nonzeros;
} partial;

QD_INLINE void add_to_partial(partial *p, vf x, vf decoded) {
    vf error = vf_abs(vf_sub(x, decoded));
    p->signal = vf_fma(x, x, p->signal);
    p->squared_error = vf_fma(error, error, p->squared_error);
    p->absolute_error = vf_add(p->absolute_error, error);
    p->max_error = vi_max(p->max_error, vf_bits(error));
    p->nonzeros =
        vi_select(vf_equal(decoded, vf_zero()), p->nonzeros, vi_add(p->nonzeros, vi_set(1)));
}

static qd_sums measure_in_f32(const float *values, const float *decoded, size_t count) {
    partial p = {vf_zero(), vf_zero(), vf_zero(), vi_set(0), vi_set(0)};
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        add_to_partial(&p, vf_load(values + i), vf_load(decoded + i));
    if (i < count)
        add_to_partial(&p, vf_first(vf_load(values + i), count - i),
                       vf_first(vf_load(decoded + i), count - i));
    return (qd_sums){vf_sum(p.signal), vf_sum(p.squared_error), vf_sum(p.absolute_error),
                     vi_reduce(p.max_error, vi_max),
                     count - qd_float_bits(vi_reduce(p.nonzeros, vi_add))};
}

static qd_sums measure_in_f64(const float *values, const float *decoded, size_t count) {
    qd_sums sums = {0};
    for (size_t i = 0; i < count; i++) {
        double x = values[i], error = fabs(x - decoded[i]);
        qd_sums_add(&sums, &(qd_sums){x * x, error * error, error, error, decoded[i] == 0});
    }
    return sums;
}

/* Whether squares of this size neither overflowed nor vanished in f32. */
static bool well_inside_f32(const qd_sums *sums) {
    return sums->signal < 1e30 && sums->squared_error < 1e30 &&
           (sums->max_error == 0 || (sums->max_error > 1e-15 && sums->signal > 1e-30));
}

static void measure(const float *values, const float *decoded, size_t count, qd_sums *total) {
    for (size_t i = 0; i < count; i += PARTIAL_VALUES) {
        size_t length = QD_MIN(PARTIAL_VALUES, count - i);
        qd_sums sums = measure_in_f32(values + i, decoded + i, length);
        if (!well_inside_f32(&sums))
            sums = measure_in_f64(values + i, decoded + i, length);
        qd_sums_add(total, &sums);
    }
}

const qd_value_kernels ISA(qd_values) = {ISA(qd_widen), ISA(qd_narrow), all_finite, measure};
