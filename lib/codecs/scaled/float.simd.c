/* Schemes whose codes are floats or index a table of them.
 *
 * f32, f16, bf16:      the values, cast.
 * fp8_e4m3, fp8_e5m2:  x / scale, cast; the scale takes the largest magnitude to the type's.
 * fp4_e2m1:            x / scale, as one of fp4.h's levels, packed as uint4 is.
 * nf4:                 the nearest of QLoRA's sixteen levels to x / absmax, packed as uint4 is. */
#include "codecs/common/batches.h"
#include "codecs/common/minifloat.h"
#include "codecs/fp4.h"
#include "codecs/steps.h"

/* Writes a byte for each value to the strip's `flat_codes`. A run is written in whole vectors, and
 * the next one overwrites what spills past its end. */
QD_INLINE void code_runs(const qd_layout *layout, const qd_strip *strip, const float *values,
                         vi (*code_of)(vf x, vf scale)) {
    assert(qd_is_strip(layout, strip));
    uint8_t *codes = strip->flat_codes;
    qd_ahead ahead = qd_ahead_from(strip, 0);
    for (size_t at = 0; at < strip->count;) {
        qd_runs runs = qd_runs_at(layout, strip->first + at, strip->count - at);
        const float *scales = strip->scales + (runs.unit - strip->first_unit);
        for (size_t i = 0; runs.length == 1 && i < runs.count; i += LANES)
            vi_store_u8(codes + at + i, code_of(vf_load(values + at + i), vf_load(scales + i)));
        for (size_t start = at; runs.length > 1 && start < at + runs.count; start += runs.length) {
            size_t i = start, end = QD_MIN(start + runs.length, at + runs.count);
            vf scale = vf_set(*scales++);
            for (; i + 4 * LANES <= end; i += 4 * LANES) {
                vi four[4];
                QD_UNROLL
                for (size_t k = 0; k < 4; k++) {
                    qd_fetch(ahead, i + k * LANES);
                    four[k] = code_of(vf_load(values + i + k * LANES), scale);
                }
                vi_store(codes + i, vi_pack_bytes(four));
            }
            for (; i < end; i += LANES) {
                qd_fetch(ahead, i);
                vi_store_u8(codes + i, code_of(vf_load(values + i), scale));
            }
        }
        at += runs.count;
    }
}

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

QD_INLINE unsigned cast_batches(qd_stored in, bool measures, qd_dtype to, const qd_batches *b) {
    const size_t count = b->count * BATCH_VALUES;
    const qd_ahead ahead = b->ahead;
    uint8_t *codes = b->blocks;
    qd_tally tally = measures ? *b->tally : qd_tally_new();
    vi_combine larger = qd_outer_of(in, QD_LARGEST);
    vi largest = vi_set(0);
    for (size_t at = 0; at < count; at += 4 * LANES) {
        largest = larger(largest, larger(qd_stored_pair(in, at, QD_LARGEST),
                                         qd_stored_pair(in, at + 2 * LANES, QD_LARGEST)));
        qd_fetch_step(in, ahead, at, 1);
        QD_UNROLL
        for (size_t k = 0; k < 4; k++) {
            size_t i = at + k * LANES;
            vf x = qd_stored_load(in, i);
            if (to == QD_F16)
                vf_store_f16(codes + 2 * i, x);
            else
                vi_store_u16(codes + 2 * i, round_off(vf_bits(x), 16));
            if (measures)
                qd_tally_add(&tally, x,
                             to == QD_F16 ? vf_load_f16(codes + 2 * i)
                                          : vf_load_bf16(codes + 2 * i));
        }
    }
    if (measures)
        *b->tally = tally;
    vm fits = vf_less(qd_extreme_of(in, largest, QD_LARGEST), vf_set(qd_dtypes[to].overflows));
    return vm_bits(fits) == ALL_LANES ? 0 : QD_FAULT_OVERFLOW;
}

QD_BATCH_STREAMER(stream_f16, cast_batches, QD_F16, b)
QD_BATCH_STREAMER(stream_bf16, cast_batches, QD_BF16, b)

static inline bool stream_cast(const qd_layout *layout, const qd_strip *strip, qd_dtype dtype,
                               const uint8_t *stored, qd_sums *sums) {
    return layout->code_dtype != QD_F32 &&
           (layout->code_dtype == QD_F16 ? stream_f16 : stream_bf16)(layout, strip, dtype, stored,
                                                                     sums);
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

QD_INLINE vi fp8_code(vf x, vf scale, minifloat type) {
    vf scaled = vf_div(x, scale);
    return vi_or(magnitude_to_minifloat(vf_magnitude(scaled), type), vi_shr(vf_sign(scaled), 24));
}

QD_INLINE vi e4m3_code(vf x, vf scale) { return fp8_code(x, scale, e4m3); }
QD_INLINE vi e5m2_code(vf x, vf scale) { return fp8_code(x, scale, e5m2); }

static unsigned encode_fp8(const qd_layout *layout, const qd_strip *strip, const float *values) {
    if (layout->code_dtype == QD_F8_E4M3)
        code_runs(layout, strip, values, e4m3_code);
    else
        code_runs(layout, strip, values, e5m2_code);
    if (strip->bypass_cache)
        ISA(qd_stream_out)(strip->flat_codes, strip->count, strip->codes[0]);
    else
        memcpy(strip->codes[0], strip->flat_codes, strip->count);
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

QD_INLINE vi fp4_code(vf x, vf scale) { return qd_fp4_code(vf_div(x, scale)); }

static unsigned encode_fp4(const qd_layout *layout, const qd_strip *strip, const float *values) {
    code_runs(layout, strip, values, fp4_code);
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

/* Between each level and the next, in f32. */
static const float nf4_midpoints[LANES] = {-0.8480964f, -0.6106329f,  -0.45999527f,  -0.33967942f,
                                           -0.2346074f, -0.13791174f, -0.045525018f, 0.03979015f,
                                           0.12025525f, 0.20352125f,  0.29201376f,   0.38931254f,
                                           0.50166345f, 0.6427869f,   0.86147845f,   1};

/* Like bitsandbytes, this multiplies by the inverse of the scale, and a tie goes down. The curve
 * gives the right code or the one before it, so one comparison settles it. */
QD_INLINE vi nf4_code(vf values, vf scale) {
    vf x = vf_clamp(vf_mul(values, vf_div(vf_set(1), scale)), vf_set(-1), vf_set(1));
    vi code = vf_truncate(vf_fma(x, vf_fnma(vf_abs(x), vf_set(4), vf_set(11.5f)), vf_set(7.35f)));
    return vi_count(code, vf_less(vf_lookup(nf4_midpoints, code), x));
}

static unsigned encode_nf4(const qd_layout *layout, const qd_strip *strip, const float *values) {
    code_runs(layout, strip, values, nf4_code);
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
    *codes = nf4_code(values, s->scale);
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

const qd_codec ISA(qd_cast_codec) = {.encode = encode_cast,
                                     .decode = ISA(qd_decode_plain),
                                     .stream = QD_STREAM(stream_cast),
                                     .steps = &cast_steps};
const qd_codec ISA(qd_fp8_codec) = {
    .encode = encode_fp8, .decode = decode_fp8, .steps = &fp8_steps};
const qd_codec ISA(qd_fp4_codec) = {
    .encode = encode_fp4, .decode = decode_fp4, .steps = &fp4_steps};
const qd_codec ISA(qd_nf4_codec) = {
    .encode = encode_nf4, .decode = decode_nf4, .steps = &nf4_steps};
