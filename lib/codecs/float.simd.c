/* Schemes whose codes are floats or index a table of them.
 *
 * f32, f16, bf16:      the values, cast.
 * fp8_e4m3, fp8_e5m2:  x / scale, cast; the scale takes the largest magnitude to the type's.
 * nf4:                 the nearest of QLoRA's sixteen levels to x / absmax, packed as uint4 is. */
#include "codecs/kernels.h"

static unsigned encode_cast(const qd_layout *layout, const qd_strip *strip, const float *values) {
    float absmax = ISA(qd_absmax)(values, strip->count);
    if (!isfinite(absmax))
        return QD_FAULT_NONFINITE;
    if (absmax >= qd_dtypes[layout->code_dtype].overflows)
        return QD_FAULT_OVERFLOW;
    ISA(qd_narrow)(layout->code_dtype, values, strip->count, strip->codes[0]);
    return 0;
}

static unsigned encode_fp8(const qd_layout *layout, const qd_strip *strip, const float *values) {
    ISA(qd_spread_scales)(layout, strip);
    float *spread = strip->spread;
    qd_ahead ahead = qd_ahead_from(strip, 0);
    for (size_t i = 0, count = strip->count; i < count; i += LANES) {
        qd_fetch(ahead, i);
        vf_store(spread + i, qd_saturate(vf_div(vf_load(values + i), vf_load(spread + i))));
    }
    ISA(qd_narrow)(layout->code_dtype, spread, strip->count, strip->codes[0]);
    return 0;
}

static void decode_fp8(const qd_layout *layout, const qd_strip *strip, float *values) {
    ISA(qd_spread_scales)(layout, strip);
    ISA(qd_decode_plain)(layout, strip, values);
    for (size_t i = 0; i < strip->count; i += LANES)
        vf_store(values + i, qd_saturate(vf_mul(vf_load(values + i), vf_load(strip->spread + i))));
}

/* Quantiles of the normal distribution, from Dettmers et al., "QLoRA" (2023). */
static const float nf4_levels[LANES] = {-1.0f,
                                        -0.6961928009986877f,
                                        -0.5250730514526367f,
                                        -0.39491748809814453f,
                                        -0.28444138169288635f,
                                        -0.18477343022823334f,
                                        -0.09105003625154495f,
                                        0.0f,
                                        0.07958029955625534f,
                                        0.16093020141124725f,
                                        0.24611230194568634f,
                                        0.33791524171829224f,
                                        0.44070982933044434f,
                                        0.5626170039176941f,
                                        0.7229568362236023f,
                                        1.0f};

/* Like bitsandbytes, this multiplies by the inverse of the scale, and a tie goes down. */
static unsigned encode_nf4(const qd_layout *layout, const qd_strip *strip, const float *values) {
    float midpoints[LANES] = {0}; /* between each level and the one below */
    for (size_t level = 1; level < LANES; level++)
        midpoints[level] = (nf4_levels[level - 1] + nf4_levels[level]) / 2;
    ISA(qd_spread_scales)(layout, strip);
    const float *spread = strip->spread;
    uint8_t *codes = strip->flat_codes;
    qd_ahead ahead = qd_ahead_from(strip, 0);
    for (size_t i = 0, count = strip->count; i < count; i += LANES) {
        qd_fetch(ahead, i);
        vf x = vf_mul(vf_load(values + i), vf_div(vf_set(1), vf_load(spread + i)));
        vi level = vi_set(0);
        QD_UNROLL
        for (int step = 8; step > 0; step /= 2) {
            vi higher = vi_add(level, vi_set(step));
            level = vi_select(vf_less(vf_lookup(midpoints, higher), x), higher, level);
        }
        vi_store_u8(codes + i, level);
    }
    ISA(qd_pack)(layout, strip);
    return 0;
}

static void decode_nf4(const qd_layout *layout, const qd_strip *strip, float *values) {
    ISA(qd_spread_scales)(layout, strip);
    ISA(qd_unpack)(layout, strip);
    for (size_t i = 0; i < strip->count; i += LANES) {
        vf level = vf_lookup(nf4_levels, vi_mask(vi_load_u8(strip->flat_codes + i), 15));
        vf_store(values + i, vf_mul(level, vf_load(strip->spread + i)));
    }
}

const qd_codec ISA(qd_cast_codec) = {.encode = encode_cast, .decode = ISA(qd_decode_plain)};
const qd_codec ISA(qd_fp8_codec) = {.encode = encode_fp8, .decode = decode_fp8};
const qd_codec ISA(qd_nf4_codec) = {.encode = encode_nf4, .decode = decode_nf4};
