/* Schemes that keep signs. The scale is the mean magnitude of its unit (BitNet's AbsMean).
 *
 * ternary: two planes, plus and minus, of u32 words; bit j of word w is column 32 w + j.
 * binary:  one plane of bytes; 1 is +scale and 0 is -scale. */
#include "schemes/kernels.h"

QD_INLINE unsigned first_bits(size_t count) { return (1u << QD_MIN(count, LANES)) - 1; }

static unsigned encode_ternary(const qd_layout *layout, const qd_strip *strip, const float *values) {
    ISA(qd_spread_scales)(layout, strip);
    bool padded = strip->region.cols % 32 != 0;
    size_t cols = padded ? strip->region.cols : strip->count;
    const float *scales = strip->spread;
    uint8_t *plus = strip->codes[0], *minus = strip->codes[1];
    vf threshold = vf_set(layout->recipe.threshold);
    qd_ahead ahead = qd_ahead_from(strip, 0);
    for (size_t start = 0; start < strip->count; start += cols) {
        for (size_t col = 0; col < cols; col += 2 * LANES, plus += 4, minus += 4) {
            uint32_t small = 0, negative = 0;
            QD_UNROLL
            for (size_t half = 0; half < 2; half++) {
                size_t i = start + col + half * LANES;
                qd_fetch(ahead, i);
                vf x = vf_load(values + i);
                vi least = vi_max(vf_bits(vf_mul(vf_load(scales + i), threshold)), vi_set(1)); /* zero is no sign */
                small |= vm_bits(vi_less(vf_magnitude(x), least)) << half * LANES;
                negative |= vm_bits(vf_less(x, vf_zero())) << half * LANES;
            }
            uint32_t kept = cols - col < 32 ? ~small & ((1u << (cols - col)) - 1) : ~small;
            memcpy(plus, &(uint32_t){kept & ~negative}, 4);
            memcpy(minus, &(uint32_t){kept & negative}, 4);
        }
    }
    return 0;
}

static void decode_ternary(const qd_layout *layout, const qd_strip *strip, float *values) {
    ISA(qd_spread_scales)(layout, strip);
    size_t cols = strip->region.cols, row_bytes = qd_ceil_div(cols, 32) * 4;
    for (size_t row = 0; row < strip->region.rows; row++) {
        for (size_t col = 0; col < cols; col += LANES) {
            size_t at = row * row_bytes + col / 8, i = row * cols + col;
            vm plus = vm_from_bits((unsigned)qd_load_uint(strip->codes[0] + at, 2));
            vm minus = vm_from_bits((unsigned)qd_load_uint(strip->codes[1] + at, 2));
            vf scale = vf_load(strip->spread + i);
            vf_store(values + i, vf_select(plus, scale, vf_select(minus, vf_negate(scale), vf_zero())));
        }
    }
}

static unsigned encode_binary(const qd_layout *layout, const qd_strip *strip, const float *values) {
    (void)layout;
    size_t cols = strip->region.cols;
    uint8_t *codes = strip->codes[0];
    qd_ahead ahead = qd_ahead_from(strip, 0);
    for (size_t start = 0; start < strip->count; start += cols) {
        for (size_t col = 0; col < cols; col += LANES) {
            qd_fetch(ahead, start + col);
            unsigned bits = ~vm_bits(vf_less(vf_load(values + start + col), vf_zero())) & first_bits(cols - col);
            *codes++ = (uint8_t)bits;
            if (cols - col > 8)
                *codes++ = (uint8_t)(bits >> 8);
        }
    }
    return 0;
}

static void decode_binary(const qd_layout *layout, const qd_strip *strip, float *values) {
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

const qd_codec ISA(qd_ternary_codec) = {.encode = encode_ternary, .decode = decode_ternary};
const qd_codec ISA(qd_binary_codec) = {.encode = encode_binary, .decode = decode_binary};
