/* ggml's ternary blocks of 256 values: value = (code - 1) * d.
 *
 *     tq2_0   2-bit codes                                d
 *     tq1_0   32, 16 and 4 bytes of 5, 5 and 4 codes     d
 *
 * A byte of tq1_0 is its codes read as a fraction in base 3, in 256ths, rounded up. With minmax,
 * d is the largest magnitude and the bytes are ggml's. */
#include "codecs/superblock.h"

enum { VALUES = 256, PACKED_BYTES = 52 };

static const qd_superblock trits = {
    .sub_blocks = 1,
    .sub_values = VALUES,
    .min_level = -1,
    .max_level = 1,
    .max_k = 1,
    .usual_starts = 12,
    QD_STARTS({.level = 1}, {.level = 1.3f}, {.level = 1.6f}, {.level = 2}, {.level = 2.4f},
              {.level = 2.8f}, {.level = 3.3f}, {.level = 3.9f}, {.level = 4.7f}, {.level = 6},
              {.level = 8}, {.level = 12}),
};

static unsigned fit(const qd_block_format *format, const qd_layout *layout,
                    const qd_block_values *v, vi *items) {
    if (layout->recipe.method == QD_MSE)
        return ISA(qd_fit_superblock)(format, layout, v, items);
    if (vm_bits(vf_less(v->largest, vf_set(qd_dtypes[QD_F16].overflows))) != ALL_LANES)
        return QD_FAULT_OVERFLOW;
    items[FACTORS] = vf_to_f16_bits(v->largest);
    return vm_bits(vi_less(items[FACTORS], vi_set(1))) & vm_bits(vf_less(vf_zero(), v->largest))
               ? QD_FAULT_UNDERFLOW
               : 0;
}

static unsigned encode(const qd_block_format *format, const qd_layout *layout,
                       const qd_block_values *v, vi *items) {
    if (layout->recipe.method == QD_MSE)
        return ISA(qd_encode_superblock)(format, layout, v, items);
    /* ggml takes the codes from d before it is rounded to f16, and its ties go away from zero. */
    vf inverse =
        vf_select(vf_less(v->largest, vf_set(FLT_MIN)), vf_zero(), vf_div(vf_set(1), v->largest));
    for (size_t i = 0; i < VALUES; i++) {
        vf scaled = vf_mul(v->x[i], inverse);
        items[i] =
            vi_select(vf_less(scaled, vf_set(0.5f)),
                      vi_select(vf_less(vf_set(-0.5f), scaled), vi_set(1), vi_set(0)), vi_set(2));
    }
    return fit(format, layout, v, items);
}

/* In each part of a tq1_0 block, byte `at + i` holds codes `first + i`, `first + width + i` and so
 * on, the first as its highest digit. */
static const struct {
    size_t at, first, width, digits;
} parts[] = {{.at = 0, .first = 0, .width = 32, .digits = 5},
             {.at = 32, .first = 160, .width = 16, .digits = 5},
             {.at = 48, .first = 240, .width = 4, .digits = 4}};

QD_INLINE vi thrice(vi a) { return vi_add(vi_add(a, a), a); }

static void to_base_3(vi *items) {
    for (size_t p = 0; p < QD_COUNT(parts); p++) {
        for (size_t i = 0; i < parts[p].width; i++) {
            vi number = vi_set(0);
            for (size_t digit = 0; digit < 5; digit++)
                number =
                    digit < parts[p].digits
                        ? vi_add(thrice(number), items[parts[p].first + digit * parts[p].width + i])
                        : thrice(number);
            items[parts[p].at + i] = vf_truncate(
                vf_fma(vi_to_float(number), vf_set(256.0f / 243), vf_set(242.5f / 243)));
        }
    }
}

/* This goes from the last part to the first, because the codes overwrite the bytes. */
static void from_base_3(vi *items) {
    for (size_t p = QD_COUNT(parts); p-- > 0;) {
        for (size_t i = 0; i < parts[p].width; i++) {
            vi rest = items[parts[p].at + i];
            for (size_t digit = 0; digit < parts[p].digits; digit++) {
                rest = thrice(vi_mask(rest, 255));
                items[parts[p].first + digit * parts[p].width + i] = vi_shr(rest, 8);
            }
        }
    }
}

#define KERNELS                                                                                    \
    .fit = fit, .read_group = ISA(qd_read_sub_block), .encode = encode,                            \
    .decode = ISA(qd_decode_superblock), .superblock = &trits

static const qd_block_format tq1_0 = {
    KERNELS,
    .join_codes = to_base_3,
    .split_codes = from_base_3,
    .fields = {{.first = CODES, .count = PACKED_BYTES, .bits = 8, .at = 0, .width = PACKED_BYTES},
               F16_FACTORS(1, PACKED_BYTES)},
};

static const qd_block_format tq2_0 = {
    KERNELS,
    .fields = {{.first = CODES, .count = VALUES, .bits = 2, .at = 0, .width = 32},
               F16_FACTORS(1, VALUES / 4)},
};

const qd_codec ISA(qd_tq1_0_codec) = QD_SUPERBLOCK_CODEC(tq1_0);
const qd_codec ISA(qd_tq2_0_codec) = QD_SUPERBLOCK_CODEC(tq2_0);
