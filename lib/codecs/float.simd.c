/* Schemes whose codes are floats or index a table of them.
 *
 * f32, f16, bf16:      the values, cast.
 * fp8_e4m3, fp8_e5m2:  x / scale, cast; the scale takes the largest magnitude to the type's.
 * fp4_e2m1:            x / scale, as one of fp4.h's levels, packed as uint4 is.
 * nf4:                 the nearest of QLoRA's sixteen levels to x / absmax, packed as uint4 is. */
#include "codecs/fp4.h"
#include "codecs/steps.h"

/* ---- Casts and fp8, whose codes are the bits of a float ---- */

static unsigned cast_faults(const qd_layout *layout, float absmax) {
    if (!isfinite(absmax))
        return QD_FAULT_NONFINITE;
    return absmax >= qd_dtypes[layout->code_dtype].overflows ? QD_FAULT_OVERFLOW : 0;
}

static unsigned encode_cast(const qd_layout *layout, const qd_strip *strip, const float *values) {
    assert(qd_is_strip(layout, strip));
    unsigned faults = cast_faults(layout, ISA(qd_absmax)(values, strip->count));
    if (!faults)
        ISA(qd_narrow)(layout->code_dtype, values, strip->count, strip->codes[0]);
    return faults;
}

/* A cast has no scale to fit, but this is where its values are checked. */
static unsigned fit_cast(const qd_layout *layout, const qd_span *span, qd_group_scale *scales) {
    vi largest = vi_set(0);
    for (size_t col = 0; col < span->cols; col++)
        largest = vi_max(largest, vf_magnitude(span->values[col]));
    *scales = (qd_group_scale){.scale = vf_set(1)};
    return cast_faults(layout, vi_reduce(largest, vi_max));
}

static vf round_cast(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    (void)s;
    size_t size = qd_dtypes[layout->code_dtype].bytes;
    float wide[LANES];
    uint8_t narrow[sizeof wide];
    vf_store(wide, values);
    ISA(qd_narrow)(layout->code_dtype, wide, LANES, narrow);
    ISA(qd_widen)(layout->code_dtype, narrow, LANES, wide);
    *codes = size == 1 ? vi_load_u8(narrow) : size == 2 ? vi_load_u16(narrow) : vi_load(narrow);
    return vf_load(wide);
}

static void pack_floats(const qd_layout *layout, const qd_panel *panel, const qd_strip *strip) {
    assert(qd_is_panel(layout, strip));
    size_t size = qd_dtypes[layout->code_dtype].bytes;
    ISA(qd_lanes_to_rows)(panel->codes, strip->region.rows, layout->cols, size, strip->codes[0]);
    if (qd_has_grid(layout))
        ISA(qd_store_grid)(layout, panel->scales, strip);
}

static void unpack_floats(const qd_layout *layout, const qd_strip *strip, const qd_panel *panel) {
    assert(qd_is_panel(layout, strip));
    size_t size = qd_dtypes[layout->code_dtype].bytes;
    ISA(qd_rows_to_lanes)(strip->codes[0], strip->region.rows, layout->cols, size, panel->codes);
    if (qd_has_grid(layout))
        ISA(qd_load_grid)(layout, strip, panel->scales);
    else
        *panel->scales = (qd_group_scale){.scale = vf_set(1)};
}

static unsigned encode_fp8(const qd_layout *layout, const qd_strip *strip, const float *values) {
    assert(qd_is_strip(layout, strip));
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
    assert(qd_is_strip(layout, strip));
    ISA(qd_spread_scales)(layout, strip);
    ISA(qd_decode_plain)(layout, strip, values);
    for (size_t i = 0; i < strip->count; i += LANES)
        vf_store(values + i, qd_saturate(vf_mul(vf_load(values + i), vf_load(strip->spread + i))));
}

static vf round_fp8(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    vf level = round_cast(layout, s, qd_saturate(vf_div(values, s->scale)), codes);
    return qd_saturate(vf_mul(level, s->scale));
}

/* ---- fp4 ---- */

static unsigned encode_fp4(const qd_layout *layout, const qd_strip *strip, const float *values) {
    assert(qd_is_strip(layout, strip));
    ISA(qd_spread_scales)(layout, strip);
    for (size_t i = 0; i < strip->count; i += LANES)
        vi_store_u8(strip->flat_codes + i,
                    qd_fp4_code(vf_div(vf_load(values + i), vf_load(strip->spread + i))));
    ISA(qd_pack_bits)(layout, strip);
    return 0;
}

static void decode_fp4(const qd_layout *layout, const qd_strip *strip, float *values) {
    assert(qd_is_strip(layout, strip));
    ISA(qd_spread_scales)(layout, strip);
    ISA(qd_unpack_bits)(layout, strip);
    for (size_t i = 0; i < strip->count; i += LANES) {
        vf level = qd_fp4_level(vi_mask(vi_load_u8(strip->flat_codes + i), 15));
        vf_store(values + i, qd_saturate(vf_mul(level, vf_load(strip->spread + i))));
    }
}

static vf round_fp4(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    (void)layout;
    *codes = qd_fp4_code(vf_div(values, s->scale));
    return qd_saturate(vf_mul(qd_fp4_level(*codes), s->scale));
}

/* ---- nf4 ---- */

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

/* Between each level and the one below it. The first is not used. */
QD_INLINE void find_midpoints(float midpoints[LANES]) {
    vf below = vf_lookup(nf4_levels, vi_max(vi_sub(vi_lane_numbers(), vi_set(1)), vi_set(0)));
    vf_store(midpoints, vf_mul(vf_add(below, vf_load(nf4_levels)), vf_set(0.5f)));
}

/* Like bitsandbytes, this multiplies by the inverse of the scale, and a tie goes down. */
QD_INLINE vi nf4_code(const float midpoints[LANES], vf values, vf scale) {
    vf x = vf_mul(values, vf_div(vf_set(1), scale));
    vi code = vi_set(0);
    QD_UNROLL
    for (int step = 8; step > 0; step /= 2) {
        vi higher = vi_add(code, vi_set(step));
        code = vi_select(vf_less(vf_lookup(midpoints, higher), x), higher, code);
    }
    return code;
}

static unsigned encode_nf4(const qd_layout *layout, const qd_strip *strip, const float *values) {
    assert(qd_is_strip(layout, strip));
    float midpoints[LANES];
    find_midpoints(midpoints);
    ISA(qd_spread_scales)(layout, strip);
    const float *spread = strip->spread;
    uint8_t *codes = strip->flat_codes;
    qd_ahead ahead = qd_ahead_from(strip, 0);
    for (size_t i = 0, count = strip->count; i < count; i += LANES) {
        qd_fetch(ahead, i);
        vi_store_u8(codes + i, nf4_code(midpoints, vf_load(values + i), vf_load(spread + i)));
    }
    ISA(qd_pack_bits)(layout, strip);
    return 0;
}

static void decode_nf4(const qd_layout *layout, const qd_strip *strip, float *values) {
    assert(qd_is_strip(layout, strip));
    ISA(qd_spread_scales)(layout, strip);
    ISA(qd_unpack_bits)(layout, strip);
    for (size_t i = 0; i < strip->count; i += LANES) {
        vf level = vf_lookup(nf4_levels, vi_mask(vi_load_u8(strip->flat_codes + i), 15));
        vf_store(values + i, vf_mul(level, vf_load(strip->spread + i)));
    }
}

static vf round_nf4(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    (void)layout;
    float midpoints[LANES];
    find_midpoints(midpoints);
    *codes = nf4_code(midpoints, values, s->scale);
    return vf_mul(vf_lookup(nf4_levels, *codes), s->scale);
}

static const qd_steps cast_steps = {
    .fit = fit_cast, .round = round_cast, .pack = pack_floats, .unpack = unpack_floats};
static const qd_steps fp8_steps = {
    .round = round_fp8, .pack = pack_floats, .unpack = unpack_floats};
static const qd_steps fp4_steps = {
    .round = round_fp4, .pack = ISA(qd_pack_integers), .unpack = ISA(qd_unpack_integers)};
static const qd_steps nf4_steps = {
    .round = round_nf4, .pack = ISA(qd_pack_integers), .unpack = ISA(qd_unpack_integers)};

const qd_codec ISA(qd_cast_codec) = {
    .encode = encode_cast, .decode = ISA(qd_decode_plain), .steps = &cast_steps};
const qd_codec ISA(qd_fp8_codec) = {
    .encode = encode_fp8, .decode = decode_fp8, .steps = &fp8_steps};
const qd_codec ISA(qd_fp4_codec) = {
    .encode = encode_fp4, .decode = decode_fp4, .steps = &fp4_steps};
const qd_codec ISA(qd_nf4_codec) = {
    .encode = encode_nf4, .decode = decode_nf4, .steps = &nf4_steps};
