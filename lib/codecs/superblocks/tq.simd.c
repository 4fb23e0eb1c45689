/* ggml's ternary blocks of 256 values: value = (code - 1) * d.
 *
 *     tq2_0   2-bit codes                                d
 *     tq1_0   32, 16 and 4 bytes of 5, 5 and 4 codes     d
 *
 * A byte of tq1_0 is its codes read as a fraction in base 3, in 256ths, rounded up. With minmax,
 * d is the largest magnitude and the bytes are ggml's. */
#include "codecs/common/batches.h"
#include "codecs/superblocks/superblock.h"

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
    return layout->recipe.method == QD_MSE
               ? ISA(qd_fit_superblock)(format, layout, v, items)
               : qd_round_factor(v->largest, v->largest, &items[FACTORS]);
}

/* ggml takes the codes from d before it is rounded to f16. */
QD_INLINE vf inverse_of(vf largest) {
    return vf_select(vf_less(largest, vf_set(FLT_MIN)), vf_zero(), vf_div(vf_set(1), largest));
}

/* Its ties go away from zero. The last factor moves a half past the tie, and no smaller float. */
QD_INLINE vf level_of(vf x, vf inverse) {
    return vf_round(vf_mul(vf_mul(x, inverse), vf_set(1 + FLT_EPSILON)));
}

static unsigned encode(const qd_block_format *format, const qd_layout *layout,
                       const qd_block_values *v, vi *items) {
    if (layout->recipe.method == QD_MSE)
        return ISA(qd_encode_superblock)(format, layout, v, items);
    vf inverse = inverse_of(v->largest);
    for (size_t i = 0; i < VALUES; i++)
        items[i] = vi_add(vf_truncate(level_of(v->x[i], inverse)), vi_set(1));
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

QD_INLINE vi in_256ths(vf number) {
    return vf_truncate(vf_fma(number, vf_set(256.0f / 243), vf_set(242.5f / 243)));
}

static void to_base_3(vi *items) {
    for (size_t p = 0; p < QD_COUNT(parts); p++) {
        for (size_t i = 0; i < parts[p].width; i++) {
            vi number = vi_set(0);
            for (size_t digit = 0; digit < 5; digit++)
                number =
                    digit < parts[p].digits
                        ? vi_add(thrice(number), items[parts[p].first + digit * parts[p].width + i])
                        : thrice(number);
            items[parts[p].at + i] = in_256ths(vi_to_float(number));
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

/* ---- Streaming. A byte is a sum of levels, each times the worth of its place. ---- */

QD_INLINE void write_codes(qd_stored in, bool in_base_3, vf inverse, vf d, uint8_t *block,
                           qd_tally *tally, qd_ahead ahead) {
    static const float thirds[] = {81, 27, 9, 3, 1};
    vf all_ones = vf_set(in_base_3 ? 121 : 85),
       sums[4] = {all_ones, all_ones, all_ones, in_base_3 ? vf_set(120) : all_ones};
    QD_UNROLL
    for (size_t i = 0; i < VALUES / LANES; i++) {
        if (i % 4 == 0)
            qd_fetch_step(in, ahead, i * LANES, 1);
        vf x = qd_stored_load(in, i * LANES), level = level_of(x, inverse);
        vf *sum = &sums[!in_base_3 ? i / 8 * 2 + i % 2 : i < 10 ? i % 2 : 2];
        if (!in_base_3)
            *sum = vf_fma(level, vf_set((float)(1 << i % 8 / 2 * 2)), *sum);
        else if (i < 15)
            *sum = vf_fma(level, vf_set(thirds[i < 10 ? i / 2 : i - 10]), *sum);
        if (tally)
            qd_tally_add(tally, x, vf_mul(level, d));
    }
    QD_UNROLL
    for (size_t digit = 0; in_base_3 && digit < 4; digit++) /* the last part, in the last lanes */
        sums[3] = vf_fma(level_of(qd_stored_load(in, VALUES - LANES - 12 + 4 * digit), inverse),
                         vf_set(thirds[digit]), sums[3]);
    vi numbers[4];
    QD_UNROLL
    for (size_t i = 0; i < 4; i++)
        numbers[i] = in_base_3 ? in_256ths(sums[i]) : vf_truncate(sums[i]);
    uint8_t bytes[4 * LANES];
    vi_store(in_base_3 ? bytes : block, vi_pack_bytes(numbers));
    if (in_base_3) {
        memcpy(block, bytes, 3 * LANES);
        memcpy(block + 3 * LANES, bytes + sizeof bytes - 4, 4);
    }
}

QD_INLINE unsigned stream(qd_stored in, bool measures, bool in_base_3, const qd_batches *b) {
    const size_t count = b->count * BATCH_VALUES / VALUES,
                 d_at = in_base_3 ? PACKED_BYTES : VALUES / 4;
    assert(count <= LANES);
    qd_ahead ahead = b->ahead;
    vi each[LANES];
    for (size_t i = 0; i < LANES; i++)
        each[i] = i < count ? qd_largest_of(in, i * VALUES, VALUES, ahead) : vi_set(0);
    vf largest = qd_extreme_of(in, vi_reduce_each(each, qd_outer_of(in, QD_LARGEST)), QD_LARGEST);
    vi d;
    unsigned faults = qd_round_factor(largest, largest, &d);
    if (faults)
        return faults;
    float inverses[LANES], factors[LANES];
    uint32_t bits[LANES];
    vf_store(inverses, inverse_of(largest));
    vf_store(factors, vf_from_f16_bits(d));
    vi_store(bits, d);
    qd_tally tally = measures ? *b->tally : qd_tally_new();
    uint8_t *block = b->blocks;
    for (size_t i = 0; i < count; i++, block += d_at + 2) {
        write_codes(qd_stored_at(in, i * VALUES), in_base_3, vf_set(inverses[i]),
                    vf_set(factors[i]), block, measures ? &tally : NULL,
                    qd_ahead_by(ahead, i * VALUES));
        memcpy(block + d_at, &bits[i], 2);
    }
    if (measures)
        *b->tally = tally;
    return 0;
}

QD_BATCH_STREAMER(stream_tq1_0, stream, true, b)
QD_BATCH_STREAMER(stream_tq2_0, stream, false, b)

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

const qd_codec ISA(qd_tq1_0_codec) = {QD_SUPERBLOCK_CODEC(tq1_0),
                                      .stream = QD_STREAM(stream_tq1_0)};
const qd_codec ISA(qd_tq2_0_codec) = {QD_SUPERBLOCK_CODEC(tq2_0),
                                      .stream = QD_STREAM(stream_tq2_0)};
