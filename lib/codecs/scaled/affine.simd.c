/* Affine integers: value = (code - zero_point) * scale, and, as in ONNX's QuantizeLinear,
 * code = clamp(round_to_even(x / scale) + zero_point) with a true f32 division.
 *
 * Each run is written in whole vectors; what spills past its end, the next run overwrites. */
#include "codecs/common/stream.h"
#include "codecs/steps.h"

typedef struct divider {
    vf scale, inverse, low, high;
    vi offset; /* of the zero point from the lowest code */
} divider;

QD_INLINE vi offset_of(const qd_scheme *scheme, vi zero_point) {
    return vi_sub(zero_point, vi_set(scheme->code_min));
}

QD_INLINE divider divider_of(const qd_scheme *scheme, vf scale, vi zero_point) {
    vf low = vi_to_float(vi_sub(vi_set(scheme->code_min), zero_point));
    vf high = vi_to_float(vi_sub(vi_set(scheme->code_max), zero_point));
    return (divider){scale, vf_div(vf_set(1), scale), vf_mul(low, scale), vf_mul(high, scale),
                     offset_of(scheme, zero_point)};
}

QD_INLINE vi quantize(const float *values, const divider *d) {
    vf x = vf_clamp(vf_load(values), d->low, d->high);
    return vi_add(vf_to_int(qd_quotient(x, d->scale, d->inverse)), d->offset);
}

QD_INLINE void store_codes(uint8_t *codes, size_t index, bool wide, vi code) {
    if (wide)
        vi_store_u16(codes + 2 * index, code);
    else
        vi_store_u8(codes + index, code);
}

/* One batch of runs, with every pointer at its start. */
typedef struct batch {
    const qd_scheme *scheme;
    qd_runs runs;
    size_t units;
    const float *scales;
    const int32_t *zero_points;
    uint8_t *codes;
    bool wide;
    const uint8_t *output; /* where they will be packed to */
} batch;

static batch batch_at(const qd_layout *layout, const qd_strip *strip, size_t at) {
    const qd_scheme *scheme = layout->recipe.scheme;
    qd_runs runs = qd_runs_at(layout, strip->first + at, strip->count - at);
    size_t unit = runs.unit - strip->first_unit;
    bool wide = scheme->bits > 8;
    return (batch){.scheme = scheme,
                   .runs = runs,
                   .units = qd_ceil_div(runs.count, runs.length),
                   .scales = strip->scales + unit,
                   .zero_points = strip->zero_points + unit,
                   .codes = strip->flat_codes + (wide ? 2 * at : at),
                   .wide = wide,
                   .output = strip->codes[0]};
}

static bool scales_ordinary(const batch *b) {
    bool ordinary = true;
    for (size_t unit = 0; unit < b->units; unit += LANES) {
        unsigned lanes = qd_ordinary_lanes(vf_load(b->scales + unit)),
                 used = first_lanes(b->units - unit);
        ordinary &= (lanes & used) == used;
    }
    return ordinary;
}

QD_INLINE vi divide(const qd_scheme *scheme, vf x, vf scale, vi zero_point) {
    vi offset = offset_of(scheme, zero_point);
    vf low = vi_to_float(vi_sub(vi_set(0), offset));
    vf high = vi_to_float(vi_sub(vi_set(scheme->code_max), zero_point));
    return vi_add(vf_to_int(vf_clamp(vf_div(x, scale), low, high)), offset);
}

/* Runs of one value: every lane has its own scale, so an inverse would save nothing. */
static void encode_across(batch b, const float *values, qd_ahead ahead) {
    for (size_t i = 0; i < b.runs.count; i += LANES) {
        qd_fetch(ahead, i);
        store_codes(b.codes, i, b.wide,
                    divide(b.scheme, vf_load(values + i), vf_load(b.scales + i),
                           vi_load(b.zero_points + i)));
    }
}

static void encode_dividing(batch b, const float *values) {
    for (size_t unit = 0, start = 0; unit < b.units; unit++, start += b.runs.length)
        for (size_t i = start; i < QD_MIN(start + b.runs.length, b.runs.count); i += LANES)
            store_codes(b.codes, i, b.wide,
                        divide(b.scheme, vf_load(values + i), vf_set(b.scales[unit]),
                               vi_set(b.zero_points[unit])));
}

QD_INLINE void encode_run(const float *values, size_t i, size_t end, const divider *d, bool wide,
                          uint8_t *codes, qd_ahead ahead, qd_ahead output) {
    for (; !wide && i + 4 * LANES <= end; i += 4 * LANES) {
        vi four[4];
        QD_UNROLL
        for (size_t k = 0; k < 4; k++) {
            qd_fetch(ahead, i + k * LANES);
            four[k] = quantize(values + i + k * LANES, d);
        }
        vi_store(codes + i, vi_pack_bytes(four));
        qd_fetch(output, i);
    }
    for (; i < end; i += LANES) {
        qd_fetch(ahead, i);
        store_codes(codes, i, wide, quantize(values + i, d));
    }
}

static void encode_along(batch b, const float *values, qd_ahead ahead) {
    for (size_t first = 0; first < b.units; first += LANES) {
        divider each =
            divider_of(b.scheme, vf_load(b.scales + first), vi_load(b.zero_points + first));
        float inverse[LANES], low[LANES], high[LANES];
        int32_t offset[LANES];
        vf_store(inverse, each.inverse);
        vf_store(low, each.low);
        vf_store(high, each.high);
        vi_store(offset, each.offset);
        for (size_t k = 0; k < QD_MIN(LANES, b.units - first); k++) {
            divider d = {vf_set(b.scales[first + k]), vf_set(inverse[k]), vf_set(low[k]),
                         vf_set(high[k]), vi_set(offset[k])};
            size_t start = (first + k) * b.runs.length;
            encode_run(values, start, QD_MIN(start + b.runs.length, b.runs.count), &d, b.wide,
                       b.codes, ahead, (qd_ahead){(uintptr_t)b.output, 1});
        }
    }
}

static unsigned encode(const qd_layout *layout, const qd_strip *strip, const float *values) {
    assert(qd_is_strip(layout, strip));
    for (size_t at = 0; at < strip->count;) {
        batch b = batch_at(layout, strip, at);
        if (b.runs.length == 1)
            encode_across(b, values + at, qd_ahead_from(strip, at));
        else if (scales_ordinary(&b))
            encode_along(b, values + at, qd_ahead_from(strip, at));
        else
            encode_dividing(b, values + at);
        at += b.runs.count;
    }
    ISA(qd_pack_bits)(layout, strip);
    return 0;
}

QD_INLINE vf value_of(vi code, vf scale, vi offset) {
    return qd_saturate(vf_mul(vi_to_float(vi_sub(code, offset)), scale));
}

QD_INLINE vf dequantize(const batch *b, size_t index, vf scale, vi offset) {
    vi code = b->wide ? vi_load_u16(b->codes + 2 * index) : vi_load_u8(b->codes + index);
    return value_of(code, scale, offset);
}

static void decode_batch(batch b, float *values) {
    if (b.runs.length == 1) {
        for (size_t i = 0; i < b.runs.count; i += LANES)
            vf_store(values + i, dequantize(&b, i, vf_load(b.scales + i),
                                            offset_of(b.scheme, vi_load(b.zero_points + i))));
        return;
    }
    for (size_t unit = 0, start = 0; unit < b.units; unit++, start += b.runs.length) {
        vf scale = vf_set(b.scales[unit]);
        vi offset = offset_of(b.scheme, vi_set(b.zero_points[unit]));
        for (size_t i = start; i < QD_MIN(start + b.runs.length, b.runs.count); i += LANES)
            vf_store(values + i, dequantize(&b, i, scale, offset));
    }
}

static void decode(const qd_layout *layout, const qd_strip *strip, float *values) {
    assert(qd_is_strip(layout, strip));
    ISA(qd_unpack_bits)(layout, strip);
    for (size_t at = 0; at < strip->count;) {
        batch b = batch_at(layout, strip, at);
        decode_batch(b, values + at);
        at += b.runs.count;
    }
}

static vf round_column(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    const qd_scheme *scheme = layout->recipe.scheme;
    *codes = divide(scheme, values, s->scale, s->zero_point);
    return value_of(*codes, s->scale, offset_of(scheme, s->zero_point));
}

static const qd_steps steps = {
    .round = round_column, .pack = ISA(qd_pack_integers), .unpack = ISA(qd_unpack_integers)};

const qd_codec ISA(qd_affine_codec) = {.encode = encode,
                                       .decode = decode,
                                       .stream = QD_STREAM(ISA(qd_stream_affine)),
                                       .steps = &steps};
