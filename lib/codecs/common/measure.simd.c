/* Passes over plain f32 values: the largest magnitude, and the error against decoded values. */
#include "codecs/common/tally.h"

float ISA(qd_absmax)(const float *values, size_t count) {
    vi largest = vi_set(0);
    size_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES)
        largest = vi_max(largest, vi_max(vf_magnitude(vf_load(values + i)),
                                         vf_magnitude(vf_load(values + i + LANES))));
    for (; i + LANES <= count; i += LANES)
        largest = vi_max(largest, vf_magnitude(vf_load(values + i)));
    largest = vi_max(largest, vf_magnitude(vf_first(vf_load(values + i), count - i)));
    return vi_reduce(largest, vi_max);
}

static bool all_finite(const float *values, size_t count) {
    return isfinite(ISA(qd_absmax)(values, count));
}

bool ISA(qd_tally_close)(const qd_tally *t, size_t count, qd_sums *total) {
    qd_sums sums = {.signal = vf_sum(t->signal),
                    .squared_error = vf_sum(t->squared_error),
                    .absolute_error = vf_sum(t->absolute_error),
                    .max_error = vi_reduce(t->max_error, vi_max),
                    .zeros =
                        count - t->nonzero_bytes - qd_float_bits(vi_reduce(t->nonzeros, vi_add))};
    bool in_range = sums.signal < 1e30 && sums.squared_error < 1e30 &&
                    (sums.max_error == 0 || (sums.max_error > 1e-15 && sums.signal > 1e-30));
    if (in_range)
        qd_sums_add(total, &sums);
    return in_range;
}

static bool measure_in_f32(const float *values, const float *decoded, size_t count,
                           qd_sums *total) {
    qd_tally tally = qd_tally_new();
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        qd_tally_add(&tally, vf_load(values + i), vf_load(decoded + i));
    if (i < count)
        qd_tally_add(&tally, vf_first(vf_load(values + i), count - i),
                     vf_first(vf_load(decoded + i), count - i));
    qd_tally whole = tally;
    return ISA(qd_tally_close)(&whole, count, total);
}

static void measure_in_f64(const float *values, const float *decoded, size_t count,
                           qd_sums *total) {
    for (size_t i = 0; i < count; i++) {
        double x = values[i], error = fabs(x - decoded[i]);
        qd_sums_add(total, &(qd_sums){x * x, error * error, error, error, decoded[i] == 0});
    }
}

static void measure(const float *values, const float *decoded, size_t count, qd_sums *total) {
    for (size_t i = 0; i < count; i += QD_MAX_TALLIED) {
        size_t length = QD_MIN(QD_MAX_TALLIED, count - i);
        if (!measure_in_f32(values + i, decoded + i, length, total))
            measure_in_f64(values + i, decoded + i, length, total);
    }
}

const qd_value_kernels ISA(qd_values) = {.widen = ISA(qd_widen),
                                         .narrow = ISA(qd_narrow),
                                         .round_scales = ISA(qd_round_scales),
                                         .all_finite = all_finite,
                                         .measure = measure};
