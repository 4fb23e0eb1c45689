/* Vector operations that are built from the primitives in the same way on every set. */
#ifndef QD_SIMD_DERIVED_H
#define QD_SIMD_DERIVED_H

#define SIGN_BIT INT32_MIN
/* What vm_bits() gives when all are true. */
#define ALL_LANES 0xffff
/* As an integer, the magnitude of every NaN and infinity is at least this. */
#define INFINITY_BITS 0x7f800000

/* Adding this to a float below 2^22 rounds it to a whole number, which is then in the low bits. */
#define ROUNDER 0x1.8p23f

QD_INLINE vf vf_load(const void *p) { return vi_as_float(vi_load(p)); }
QD_INLINE void vf_store(void *p, vf a) { vi_store(p, vf_bits(a)); }
QD_INLINE vf vf_zero(void) { return vf_set(0); }
QD_INLINE vi vf_magnitude(vf a) { return vi_and(vf_bits(a), vi_set(INT32_MAX)); }
QD_INLINE vi vf_sign(vf a) { return vi_and(vf_bits(a), vi_set(SIGN_BIT)); }
QD_INLINE vf vf_abs(vf a) { return vi_as_float(vf_magnitude(a)); }
QD_INLINE vf vf_negate(vf a) { return vi_as_float(vi_xor(vf_bits(a), vi_set(SIGN_BIT))); }
/* `size`, which must not be negative, with the sign of `a`. */
QD_INLINE vf vf_with_sign(vf size, vf a) { return vi_as_float(vi_or(vf_bits(size), vf_sign(a))); }
/* NaN becomes `low`. */
QD_INLINE vf vf_clamp(vf a, vf low, vf high) { return vf_min(vf_max(a, low), high); }
QD_INLINE vi vi_mask(vi a, int32_t bits) { return vi_and(a, vi_set(bits)); }

QD_INLINE vi vi_select(vm m, vi yes, vi no) {
    return vf_bits(vf_select(m, vi_as_float(yes), vi_as_float(no)));
}

/* 1 / a, except that the inverse of zero is zero. */
QD_INLINE vf vf_inverse(vf a) {
    return vf_select(vf_equal(a, vf_zero()), vf_zero(), vf_div(vf_set(1), a));
}

QD_INLINE vi vi_lane_numbers(void) {
    static const int32_t numbers[LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vi_load(numbers);
}

/* `a` in the first `count` lanes, and zero in the rest. */
QD_INLINE vf vf_first(vf a, size_t count) {
    return vf_select(vi_less(vi_lane_numbers(), vi_set((int32_t)count)), a, vf_zero());
}

/* A bit for each of the first `count` lanes, as vm_bits() gives them. */
QD_INLINE unsigned first_lanes(size_t count) { return (1u << QD_MIN(LANES, count)) - 1; }

QD_INLINE vm vm_from_bits(unsigned bits) {
    static const int32_t lane_bits[LANES] = {1,   2,   4,    8,    16,   32,   64,    128,
                                             256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    return vi_less(vi_set(0), vi_mask(vi_load(lane_bits), (int32_t)bits));
}

QD_INLINE unsigned vf_nonfinite_lanes(vf a) {
    return vm_bits(vi_less(vi_set(INFINITY_BITS - 1), vf_magnitude(a)));
}

/* Makes later reads of an array load from memory. Otherwise the compiler extracts the pieces from
 * the vector that was stored there, and those shuffles hold up the arithmetic. */
#define KEEP_IN_MEMORY(array) __asm__("" : "+m"(array))

/* Rounds to the nearest f16. */
QD_INLINE vf vf_round_f16(vf a) {
    uint8_t halves[2 * LANES];
    vf_store_f16(halves, a);
    return vf_load_f16(halves);
}

/* How a reduction combines two vectors. It takes bits, so that it serves floats and integers. */
typedef vi (*vi_combine)(vi, vi);
QD_INLINE vi vi_min_floats(vi a, vi b) { return vf_bits(vf_min(vi_as_float(a), vi_as_float(b))); }
QD_INLINE vi vi_max_floats(vi a, vi b) { return vf_bits(vf_max(vi_as_float(a), vi_as_float(b))); }
QD_INLINE vi vi_add_floats(vi a, vi b) { return vf_bits(vf_add(vi_as_float(a), vi_as_float(b))); }

QD_INLINE vi vi_fold(vi a, vi b, vi_combine combine) {
    return combine(vi_even(a, b), vi_odd(a, b));
}

/* Lane k of the result is the reduction of all lanes of v[k]: three operations a vector, where
 * reducing each alone takes eight. */
QD_INLINE vi vi_reduce_each(const vi v[LANES], vi_combine combine) {
    vi quarters[4];
    QD_UNROLL
    for (size_t k = 0; k < 4; k++)
        quarters[k] = vi_fold(vi_fold(v[4 * k], v[4 * k + 1], combine),
                              vi_fold(v[4 * k + 2], v[4 * k + 3], combine), combine);
    return vi_fold(vi_fold(quarters[0], quarters[1], combine),
                   vi_fold(quarters[2], quarters[3], combine), combine);
}

/* The same reduction, in the same order, of one vector. */
QD_INLINE float vi_reduce(vi a, vi_combine combine) {
    QD_UNROLL
    for (size_t width = LANES; width > 1; width /= 2)
        a = vi_fold(a, a, combine);
    float lanes[LANES];
    vi_store(lanes, a);
    return lanes[0];
}

QD_INLINE float vf_sum(vf a) { return vi_reduce(vf_bits(a), vi_add_floats); }

/* Lane j of v[k] trades places with lane k of v[j]. */
QD_INLINE void vi_transpose(vi v[LANES]) {
    QD_UNROLL
    for (int round = 0; round < 4; round++) {
        vi next[LANES];
        QD_UNROLL
        for (size_t k = 0; k < LANES / 2; k++) {
            next[k] = vi_even(v[2 * k], v[2 * k + 1]);
            next[k + LANES / 2] = vi_odd(v[2 * k], v[2 * k + 1]);
        }
        QD_UNROLL
        for (size_t k = 0; k < LANES; k++)
            v[k] = next[k];
    }
}

#endif
