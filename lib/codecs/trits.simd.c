/* ggml's ternary blocks of 256 values: value = (code - 1) * d.
 *
 *     tq2_0   2-bit codes                                d
 *     tq1_0   32, 16 and 4 bytes of 5, 5 and 4 codes     d
 *
 * A byte of tq1_0 is its codes read as a fraction in base 3, in 256ths, rounded up. With minmax,
 * d is the largest magnitude and the bytes are ggml's. */
#include "codecs/lattice.h"

enum { VALUES = 256, PACKED_BYTES = 52 };

static const qd_lattice trits = {VALUES,
                                 1,
                                 -1,
                                 1,
                                 .most_k = 1,
                                 .usual_starts = 12,
                                 .start_count = 12,
                                 .starts = {{1, 0},
                                            {1.3f, 0},
                                            {1.6f, 0},
                                            {2, 0},
                                            {2.4f, 0},
                                            {2.8f, 0},
                                            {3.3f, 0},
                                            {3.9f, 0},
                                            {4.7f, 0},
                                            {6, 0},
                                            {8, 0},
                                            {12, 0}}};

static unsigned encode_trits(const qd_lane_format *format, const qd_layout *layout,
                             const qd_lane_values *v, vi *items) {
    if (layout->recipe.method == QD_MSE)
        return ISA(qd_search_lattice)(format, layout, v, items);
    if (vm_bits(vf_less(v->largest, vf_set(qd_dtypes[QD_F16].overflows))) != ALL_LANES)
        return QD_FAULT_OVERFLOW;
    vf inverse =
        vf_select(vf_less(v->largest, vf_set(FLT_MIN)), vf_zero(), vf_div(vf_set(1), v->largest));
    for (size_t i = 0; i < VALUES; i++) {
        vf scaled = vf_mul(v->x[i], inverse);
        items[i] =
            vi_select(vf_less(scaled, vf_set(0.5f)),
                      vi_select(vf_less(vf_set(-0.5f), scaled), vi_set(1), vi_set(0)), vi_set(2));
    }
    items[FACTORS] = vf_to_halves(v->largest);
    return vm_bits(vi_less(items[FACTORS], vi_set(1))) & vm_bits(vf_less(vf_zero(), v->largest))
               ? QD_FAULT_UNDERFLOW
               : 0;
}

/* Byte `at + i` holds codes `first + i`, `first + span + i` and so on. */
static const struct {
    size_t at, first, span, digits;
} groups[] = {{0, 0, 32, 5}, {32, 160, 16, 5}, {48, 240, 4, 4}};

QD_INLINE vi thrice(vi a) { return vi_add(vi_add(a, a), a); }

static unsigned encode_base_3(const qd_lane_format *format, const qd_layout *layout,
                              const qd_lane_values *v, vi *items) {
    unsigned faults = encode_trits(format, layout, v, items);
    for (size_t g = 0; !(faults & QD_FATAL_FAULTS) && g < QD_COUNT(groups); g++) {
        for (size_t i = 0; i < groups[g].span; i++) {
            vi number = vi_set(0);
            for (size_t digit = 0; digit < 5; digit++)
                number = digit < groups[g].digits
                             ? vi_add(thrice(number),
                                      items[groups[g].first + digit * groups[g].span + i])
                             : thrice(number);
            items[groups[g].at + i] = vf_truncate(
                vf_fma(vi_to_float(number), vf_set(256.0f / 243), vf_set(242.5f / 243)));
        }
    }
    return faults;
}

static void decode_base_3(const qd_lane_format *format, const qd_layout *layout, vi *items,
                          vf *values) {
    /* From the back, as the codes take the bytes' place. */
    for (size_t g = QD_COUNT(groups); g-- > 0;) {
        for (size_t i = 0; i < groups[g].span; i++) {
            vi rest = items[groups[g].at + i];
            for (size_t digit = 0; digit < groups[g].digits; digit++) {
                rest = thrice(vi_mask(rest, 255));
                items[groups[g].first + digit * groups[g].span + i] = vi_shr(rest, 8);
            }
        }
    }
    ISA(qd_decode_lattice)(format, layout, items, values);
}

static const qd_lane_format tq1_0 = {
    encode_base_3,
    decode_base_3,
    &trits,
    {{0, PACKED_BYTES, 0, 8, 0, 0, PACKED_BYTES}, {FACTORS, 1, 0, 16, PACKED_BYTES, 0, 1}}};
QD_LANE_CODEC(tq1_0, ISA(qd_lattice_scales));

static const qd_lane_format tq2_0 = {
    encode_trits,
    ISA(qd_decode_lattice),
    &trits,
    {{0, VALUES, 0, 2, 0, 0, 32}, {FACTORS, 1, 0, 16, VALUES / 4, 0, 1}}};
QD_LANE_CODEC(tq2_0, ISA(qd_lattice_scales));
