/* Symmetric integers of 4 and 8 bits, and ternary, in units that are whole steps of 64 values. */
#include "codecs/common/stream.h"

#define STEP (4 * LANES)

enum { MAX_UNITS = 64 };

static size_t run_of(const qd_layout *layout, const qd_strip *strip) {
    return strip->has_the_scale ? strip->count : layout->run;
}

static bool has_whole_steps(const qd_layout *layout, const qd_strip *strip) {
    size_t run = run_of(layout, strip);
    return strip->count <= QD_MAX_TALLIED && layout->cols % STEP == 0 && run % STEP == 0 &&
           strip->count % run == 0 && strip->count / run <= MAX_UNITS &&
           (layout->recipe.granularity != QD_PER_GROUP || layout->cols % run == 0);
}

static size_t first_unit(const qd_layout *layout, const qd_strip *strip) {
    return strip->first / layout->run - strip->first_unit;
}

/* This adds in the same order as qd_run_means(), so that both give the same scale. */
QD_INLINE vi sum_of(qd_stored in, size_t at, size_t run, qd_ahead ahead) {
    vf sum = vf_zero();
    for (size_t i = at; i < at + run; i += STEP) {
        qd_fetch_step(in, ahead, i, 2);
        vf front = vf_add(vf_abs(qd_stored_load(in, i)), vf_abs(qd_stored_load(in, i + LANES)));
        vf back = vf_add(vf_abs(qd_stored_load(in, i + 2 * LANES)),
                         vf_abs(qd_stored_load(in, i + 3 * LANES)));
        sum = i == at ? vf_add(front, back) : vf_add(sum, vf_add(front, back));
    }
    return vf_bits(sum);
}

/* Reduces each of the sixteen units from value `at`, or as many as come before `end`, to a lane. */
QD_INLINE vi reduce_units(qd_stored in, size_t at, size_t end, size_t run,
                          vi (*of_unit)(qd_stored, size_t, size_t, qd_ahead), vi_combine combine,
                          qd_ahead ahead) {
    vi each[LANES];
    if (at + run == end)
        return vf_bits(vf_first(vf_set(vi_reduce(of_unit(in, at, run, ahead), combine)), 1));
    if (run <= 2 * STEP && at + LANES * run <= end) { /* so short that a loop would cost as much */
        QD_UNROLL
        for (size_t k = 0; k < LANES; k++)
            each[k] = run == STEP ? of_unit(in, at + k * STEP, STEP, ahead)
                                  : of_unit(in, at + k * 2 * STEP, 2 * STEP, ahead);
        return vi_reduce_each(each, combine);
    }
    for (size_t k = 0; k < LANES; k++, at += run)
        each[k] = at < end ? of_unit(in, at, run, ahead) : vi_set(0);
    return vi_reduce_each(each, combine);
}

/* These two are long when unrolled, so they are compiled once and not inlined into each kernel. */
__attribute__((noinline)) static vf largest_of_units(qd_stored in, size_t at, size_t end,
                                                     size_t run, qd_ahead ahead) {
    qd_stored halves = {in.data, true}, floats = {in.data, false};
    return qd_extreme_of(
        in,
        in.is_bf16 ? reduce_units(halves, at, end, run, qd_largest_of, vi_max_halves, ahead)
                   : reduce_units(floats, at, end, run, qd_largest_of, vi_max, ahead),
        QD_LARGEST);
}

__attribute__((noinline)) static vf sum_of_units(qd_stored in, size_t at, size_t end, size_t run,
                                                 qd_ahead ahead) {
    return vi_as_float(in.is_bf16 ? reduce_units((qd_stored){in.data, true}, at, end, run, sum_of,
                                                 vi_add_floats, ahead)
                                  : reduce_units((qd_stored){in.data, false}, at, end, run, sum_of,
                                                 vi_add_floats, ahead));
}

/* No value lies beyond its unit's range, so nothing is clamped. */
QD_INLINE bool stream_affine(qd_stored in, bool measures, int bits, const qd_layout *layout,
                             const qd_strip *strip, qd_sums *sums) {
    const qd_scheme *scheme = layout->recipe.scheme;
    const size_t run = run_of(layout, strip), count = strip->count;
    float copies[LANES], inverses[MAX_UNITS];
    float *scales = strip->has_the_scale ? copies : strip->scales + first_unit(layout, strip);
    qd_ahead ahead = qd_ahead_from(strip, 0);
    for (size_t unit = 0; unit * run < count; unit += LANES) {
        vf largest = largest_of_units(in, unit * run, count, run, ahead);
        vf scale = vf_select(vf_equal(largest, vf_zero()), vf_set(1),
                             vf_div(largest, vf_set(scheme->max_level)));
        if (strip->has_the_scale) {
            vf given = vf_set(*strip->scales);
            if (*strip->zero_points != qd_symmetric_zero_point(scheme) ||
                vm_bits(vf_less(largest, vf_mul(given, vf_set(scheme->max_level + 0.25f)))) !=
                    ALL_LANES)
                return false;
            scale = given;
        }
        if (qd_ordinary_lanes(scale) != ALL_LANES)
            return false;
        vf_store(scales + unit, scale);
        vf_store(inverses + unit, vf_div(vf_set(1), scale));
    }
    bool offset = scheme->code_min == 0 || layout->recipe.offset_codes;
    vi flip = vi_set(!offset ? 0 : bits == 8 ? (int32_t)0x80808080 : 0x08080808);
    uint8_t *codes = strip->codes[0];
    bool bypass_cache = bits == 8 && strip->bypass_cache && (uintptr_t)codes % STEP == 0;
    qd_tally tally = qd_tally_new();
    for (size_t unit = 0, i = 0; i < count; unit++) {
        vf scale = vf_set(scales[unit]), inverse = vf_set(inverses[unit]);
        for (size_t end = i + run; i < end; i += STEP, codes += STEP * (size_t)bits / 8) {
            vi four[4];
            qd_fetch_step(in, ahead, i, 1);
            QD_UNROLL
            for (size_t k = 0; k < 4; k++) {
                vf x = qd_stored_load(in, i + k * LANES);
                four[k] = vf_to_int(qd_quotient(x, scale, inverse));
                if (measures)
                    qd_tally_error(&tally, x, vf_mul(vi_to_float(four[k]), scale));
            }
            vi bytes = vi_pack_signed_bytes(four);
            if (measures)
                qd_tally_bytes(&tally, bytes);
            bytes = vi_xor(bytes, flip);
            if (bypass_cache) {
                vi_stream(codes, bytes);
                continue;
            }
            qd_fetch((qd_ahead){(uintptr_t)codes, 1}, count * (size_t)bits / 8);
            if (bits == 8)
                vi_store(codes, bytes);
            else
                vi_store_nibbles(codes, bytes);
        }
    }
    qd_tally total = tally;
    return !measures || ISA(qd_tally_close)(&total, count, sums);
}

bool ISA(qd_stream_affine)(const qd_layout *layout, const qd_strip *strip, qd_dtype dtype,
                           const uint8_t *stored, qd_sums *sums) {
    assert(qd_can_stream(layout, dtype));
    int bits = layout->recipe.scheme->bits;
    if (!layout->recipe.symmetric || (bits != 4 && bits != 8) || !has_whole_steps(layout, strip))
        return false;
    return bits == 8 ? QD_SPECIALISED(stream_affine, dtype, stored, sums, 8, layout, strip, sums)
                     : QD_SPECIALISED(stream_affine, dtype, stored, sums, 4, layout, strip, sums);
}

QD_INLINE bool stream_ternary(qd_stored in, bool measures, const qd_layout *layout,
                              const qd_strip *strip, qd_sums *sums) {
    const size_t run = layout->run, count = strip->count;
    float *scales = strip->scales + first_unit(layout, strip), zones[MAX_UNITS];
    qd_ahead ahead = qd_ahead_from(strip, 0);
    for (size_t unit = 0; unit * run < count; unit += LANES) {
        vf scale = vf_div(sum_of_units(in, unit * run, count, run, ahead), vf_set((float)run));
        if (vf_nonfinite_lanes(scale))
            return false;
        vf_store(scales + unit, scale);
        vf_store(zones + unit, qd_dead_zone(scale, layout->recipe.threshold));
    }
    uint8_t *plus = strip->codes[0], *minus = strip->codes[1];
    qd_fetch_output(plus + count / 8, count / 8);
    qd_fetch_output(minus + count / 8, count / 8);
    qd_tally tally = qd_tally_new();
    for (size_t unit = 0, i = 0; i < count; unit++) {
        vf scale = vf_set(scales[unit]), above = vf_set(zones[unit]), below = vf_negate(above);
        for (size_t end = i + run; i < end; i += STEP) {
            qd_fetch_step(in, ahead, i, 1);
            QD_UNROLL
            for (size_t k = 0; k < 4; k++, plus += 2, minus += 2) {
                vf x = qd_stored_load(in, i + k * LANES);
                vm up = vf_less(above, x), down = vf_less(x, below);
                memcpy(plus, &(uint16_t){(uint16_t)vm_bits(up)}, 2);
                memcpy(minus, &(uint16_t){(uint16_t)vm_bits(down)}, 2);
                if (measures)
                    qd_tally_add(&tally, vf_abs(x),
                                 vf_select(vf_less(above, vf_abs(x)), scale, vf_zero()));
            }
        }
    }
    qd_tally total = tally;
    return !measures || ISA(qd_tally_close)(&total, count, sums);
}

bool ISA(qd_stream_ternary)(const qd_layout *layout, const qd_strip *strip, qd_dtype dtype,
                            const uint8_t *stored, qd_sums *sums) {
    assert(qd_can_stream(layout, dtype));
    return !strip->has_the_scale && layout->run <= QD_PARTIAL_VALUES &&
           has_whole_steps(layout, strip) &&
           QD_SPECIALISED(stream_ternary, dtype, stored, sums, layout, strip, sums);
}
