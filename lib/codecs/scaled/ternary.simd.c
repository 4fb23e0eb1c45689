/* Schemes that keep signs. The scale is the mean magnitude of its unit (BitNet's AbsMean).
 *
 * ternary: two planes, plus and minus, of u32 words; bit j of word w is column 32 w + j.
 * binary:  one plane of bytes; 1 is +scale and 0 is -scale. */
#include "codecs/common/stream.h"
#include "codecs/steps.h"

QD_INLINE void store_trits(vf x, vf above, vf below, uint8_t *plus, uint8_t *minus) {
    memcpy(plus, &(uint16_t){(uint16_t)vm_bits(vf_less(above, x))}, 2);
    memcpy(minus, &(uint16_t){(uint16_t)vm_bits(vf_less(x, below))}, 2);
}

/* Rows and runs are both multiples of 32 values. */
static void encode_words(const qd_layout *layout, const qd_strip *strip, const float *values) {
    uint8_t *plus = strip->codes[0], *minus = strip->codes[1];
    qd_ahead ahead = qd_ahead_from(strip, 0);
    qd_fetch_output(plus + strip->count / 8, strip->count / 8);
    qd_fetch_output(minus + strip->count / 8, strip->count / 8);
    for (size_t i = 0; i < strip->count;) {
        qd_runs runs = qd_runs_at(layout, strip->first + i, strip->count - i);
        const float *scales = strip->scales + (runs.unit - strip->first_unit);
        float zones[QD_MAX_RUNS];
        for (size_t unit = 0; unit * runs.length < runs.count; unit += LANES)
            vf_store(zones + unit, qd_dead_zone(vf_load(scales + unit), layout->recipe.threshold));
        for (size_t unit = 0, end = i + runs.count; i < end; unit++) {
            vf above = vf_set(zones[unit]), below = vf_negate(above);
            for (size_t run_end = QD_MIN(i + runs.length, end); i < run_end;
                 i += 2 * LANES, plus += 4, minus += 4) {
                qd_fetch(ahead, i);
                qd_fetch(ahead, i + LANES);
                store_trits(vf_load(values + i), above, below, plus, minus);
                store_trits(vf_load(values + i + LANES), above, below, plus + 2, minus + 2);
            }
        }
    }
}

static void encode_ragged(const qd_layout *layout, const qd_strip *strip, const float *values) {
    ISA(qd_spread_scales)(layout, strip);
    size_t cols = strip->region.cols, at = 0;
    for (size_t start = 0; start < strip->count; start += cols) {
        for (size_t col = 0; col < qd_round_up(cols, 32); col += LANES, at += 2) {
            vf x = vf_first(vf_load(values + start + col), cols - QD_MIN(col, cols));
            vf zone = qd_dead_zone(vf_load(strip->spread + start + col), layout->recipe.threshold);
            store_trits(x, zone, vf_negate(zone), strip->codes[0] + at, strip->codes[1] + at);
        }
    }
}

static unsigned encode_ternary(const qd_layout *layout, const qd_strip *strip,
                               const float *values) {
    assert(qd_is_strip(layout, strip));
    (layout->cols % 32 || layout->run % 32 ? encode_ragged : encode_words)(layout, strip, values);
    return 0;
}

QD_INLINE vf trit_value(vm plus, vm minus, vf scale) {
    return vf_select(plus, scale, vf_select(minus, vf_negate(scale), vf_zero()));
}

static void decode_ternary(const qd_layout *layout, const qd_strip *strip, float *values) {
    assert(qd_is_strip(layout, strip));
    ISA(qd_spread_scales)(layout, strip);
    size_t cols = strip->region.cols, row_bytes = qd_ceil_div(cols, 32) * 4;
    for (size_t row = 0; row < strip->region.rows; row++) {
        for (size_t col = 0; col < cols; col += LANES) {
            size_t at = row * row_bytes + col / 8, i = row * cols + col;
            vm plus = vm_from_bits((unsigned)qd_load_uint(strip->codes[0] + at, 2));
            vm minus = vm_from_bits((unsigned)qd_load_uint(strip->codes[1] + at, 2));
            vf_store(values + i, trit_value(plus, minus, vf_load(strip->spread + i)));
        }
    }
}

static unsigned encode_binary(const qd_layout *layout, const qd_strip *strip, const float *values) {
    assert(qd_is_strip(layout, strip));
    size_t cols = strip->region.cols;
    uint8_t *codes = strip->codes[0];
    qd_ahead ahead = qd_ahead_from(strip, 0);
    for (size_t start = 0; start < strip->count; start += cols) {
        for (size_t col = 0; col < cols; col += LANES) {
            qd_fetch(ahead, start + col);
            unsigned bits = ~vm_bits(vf_less(vf_load(values + start + col), vf_zero())) &
                            first_lanes(cols - col);
            *codes++ = (uint8_t)bits;
            if (cols - col > 8)
                *codes++ = (uint8_t)(bits >> 8);
        }
    }
    return 0;
}

static void decode_binary(const qd_layout *layout, const qd_strip *strip, float *values) {
    assert(qd_is_strip(layout, strip));
    ISA(qd_spread_scales)(layout, strip);
    size_t cols = strip->region.cols;
    const uint8_t *codes = strip->codes[0];
    for (size_t start = 0; start < strip->count; start += cols) {
        for (size_t col = 0; col < cols; col += LANES) {
            unsigned bits = *codes++;
            if (cols - col > 8)
                bits |= (unsigned)*codes++ << 8;
            vf scale = vf_load(strip->spread + start + col);
            vf_store(values + start + col, vf_select(vm_from_bits(bits), scale, vf_negate(scale)));
        }
    }
}

/* ---- Steps. Bit p of a code is the value's bit in plane p. ---- */

static vf round_ternary(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    vf zone = qd_dead_zone(s->scale, layout->recipe.threshold);
    vm plus = vf_less(zone, values), minus = vf_less(values, vf_negate(zone));
    *codes = vi_select(plus, vi_set(1), vi_select(minus, vi_set(2), vi_set(0)));
    return trit_value(plus, minus, s->scale);
}

static vf round_binary(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    (void)layout;
    vm negative = vf_less(values, vf_zero());
    *codes = vi_select(negative, vi_set(0), vi_set(1));
    return vf_select(negative, vf_negate(s->scale), s->scale);
}

static void pack_planes(const qd_layout *layout, const qd_panel *panel, const qd_strip *strip) {
    assert(qd_is_panel(layout, strip));
    for (size_t plane = 0; plane <= layout->recipe.scheme->two_planes; plane++) {
        for (size_t byte = 0; byte < layout->row_bytes; byte++) {
            vi bits = vi_set(0);
            for (size_t col = 8 * byte; col < QD_MIN(8 * byte + 8, layout->cols); col++)
                bits = vi_or(bits, vi_shl(vi_mask(vi_shr(panel->codes[col], (int)plane), 1),
                                          (int)(col % 8)));
            uint8_t each[LANES];
            vi_store_u8(each, bits);
            for (size_t row = 0; row < strip->region.rows; row++)
                strip->codes[plane][row * layout->row_bytes + byte] = each[row];
        }
    }
    ISA(qd_store_grid)(layout, panel->scales, strip);
}

static void unpack_planes(const qd_layout *layout, const qd_strip *strip, const qd_panel *panel) {
    assert(qd_is_panel(layout, strip));
    memset(panel->codes, 0, layout->cols * sizeof *panel->codes);
    for (size_t plane = 0; plane <= layout->recipe.scheme->two_planes; plane++) {
        for (size_t byte = 0; byte < layout->row_bytes; byte++) {
            uint8_t each[LANES] = {0};
            for (size_t row = 0; row < strip->region.rows; row++)
                each[row] = strip->codes[plane][row * layout->row_bytes + byte];
            for (size_t col = 8 * byte; col < QD_MIN(8 * byte + 8, layout->cols); col++) {
                vi bit = vi_mask(vi_shr(vi_load_u8(each), (int)(col % 8)), 1);
                panel->codes[col] = vi_or(panel->codes[col], vi_shl(bit, (int)plane));
            }
        }
    }
    ISA(qd_load_grid)(layout, strip, panel->scales);
}

static const qd_steps ternary_steps = {
    .round = round_ternary, .pack = pack_planes, .unpack = unpack_planes};
static const qd_steps binary_steps = {
    .round = round_binary, .pack = pack_planes, .unpack = unpack_planes};

const qd_codec ISA(qd_ternary_codec) = {.encode = encode_ternary,
                                        .decode = decode_ternary,
                                        .stream = QD_STREAM(ISA(qd_stream_ternary)),
                                        .steps = &ternary_steps};
const qd_codec ISA(qd_binary_codec) = {
    .encode = encode_binary, .decode = decode_binary, .steps = &binary_steps};
