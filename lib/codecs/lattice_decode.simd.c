/* Every product here is exact in f32 or made in ggml's order, so the values are ggml's own. */
#include "codecs/lattice.h"

/* Without a bias, a signed k is stored in two's complement. */
static int32_t sign_of_k(const qd_lattice *t) { return t->k_bias ? 0 : -t->least_k; }

void ISA(qd_decode_lattice)(const qd_lane_format *format, const qd_layout *layout, vi *items,
                            vf *values) {
    (void)layout;
    const qd_lattice *t = format->lattice;
    vf d = vi_from_halves(items[FACTORS]),
       dmin = t->has_minimum ? vi_from_halves(items[FACTORS + 1]) : vf_zero();
    vi sign = vi_set(sign_of_k(t)), bias = vi_set(sign_of_k(t) + t->k_bias),
       lowest = vi_set((int32_t)t->lowest);
    for (size_t sub = 0, size = t->sub_values; sub < t->subs; sub++) {
        vf scale = t->subs > 1
                       ? vf_mul(d, vi_to_float(vi_sub(vi_xor(items[SUB_SCALES + sub], sign), bias)))
                       : d;
        vf minimum =
            t->has_minimum ? vf_mul(dmin, vi_to_float(items[SUB_MINIMUMS + sub])) : vf_zero();
        for (size_t i = sub * size; i < (sub + 1) * size; i++) {
            vf level = t->uneven ? vf_lookup(ISA(qd_uneven_levels), items[i])
                                 : vi_to_float(vi_add(items[i], lowest));
            values[i] = vf_sub(vf_mul(scale, level), minimum);
        }
    }
}

void ISA(qd_lattice_scales)(const qd_lane_format *format, const uint32_t *items, qd_scale *scales) {
    const qd_lattice *t = format->lattice;
    uint16_t halves[LANES] = {(uint16_t)items[FACTORS], (uint16_t)items[FACTORS + 1]};
    float factors[LANES];
    vf_store(factors, vf_load_f16((const uint8_t *)halves));
    for (size_t sub = 0; sub < t->subs; sub++) {
        int32_t k = t->subs > 1 ? ((int32_t)items[SUB_SCALES + sub] ^ sign_of_k(t)) - sign_of_k(t) -
                                      t->k_bias
                                : 1;
        scales[sub] =
            (qd_scale){factors[0] * (float)k, 0 - factors[1] * (float)items[SUB_MINIMUMS + sub],
                       t->uneven ? 0 : (int32_t)-t->lowest};
    }
}
