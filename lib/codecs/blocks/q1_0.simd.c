/* ggml's q1_0: an f16 d, and a bit for each of 128 values, which is 1 for d and 0 for -d. d is the
 * mean magnitude. With minmax the bytes are ggml's, and mse weighs that mean. */
#include "codecs/common/block_format.h"

enum { VALUES = 128 };

static unsigned fit(const qd_block_format *format, const qd_layout *layout,
                    const qd_block_values *v, vi *items) {
    (void)format, (void)layout;
    vf total = vf_zero(), count = vf_zero();
    for (size_t i = 0; i < VALUES; i++) {
        total = vf_add(total, vf_mul(vf_abs(v->x[i]), v->weight[i]));
        count = vf_add(count, v->weight[i]);
    }
    vf mean = vf_div(total, vf_max(count, vf_set(FLT_MIN)));
    return qd_round_factor(mean, v->largest, &items[FACTORS]);
}

QD_INLINE vi code_of(vf x) { return vi_select(vf_less(x, vf_zero()), vi_set(0), vi_set(1)); }

QD_INLINE vf value_of(vi code, vf d) {
    return vf_select(vi_less(vi_set(0), code), d, vf_negate(d));
}

static unsigned encode(const qd_block_format *format, const qd_layout *layout,
                       const qd_block_values *v, vi *items) {
    for (size_t i = 0; i < VALUES; i++)
        items[CODES + i] = code_of(v->x[i]);
    return fit(format, layout, v, items);
}

static void decode(const qd_block_format *format, const vi *items, vf *values) {
    (void)format;
    vf d = vf_from_f16_bits(items[FACTORS]);
    for (size_t i = 0; i < VALUES; i++)
        values[i] = value_of(items[CODES + i], d);
}

static void block_scales(const qd_layout *layout, const uint8_t *block, qd_scale *scales) {
    (void)layout;
    float each[LANES];
    vf_store(each, vf_from_f16_bits(vi_set((int32_t)qd_load_uint(block, 2))));
    *scales = (qd_scale){.scale = each[0]};
}

static void read_group(const qd_block_format *format, const qd_layout *layout, const vi *items,
                       size_t group, qd_group_scale *s) {
    (void)format, (void)layout, (void)group;
    *s = (qd_group_scale){.scale = vf_from_f16_bits(items[FACTORS]), .d = items[FACTORS]};
}

static vf round_column(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    (void)layout;
    *codes = code_of(values);
    return value_of(*codes, s->scale);
}

static void nudge(const qd_layout *layout, float stretch, float shift, qd_group_scale *s) {
    (void)layout, (void)shift;
    s->d = vf_to_f16_bits(vf_mul(s->scale, vf_set(stretch)));
    s->scale = vf_from_f16_bits(s->d);
}

static const qd_block_format q1_0 = {
    .fit = fit,
    .read_group = read_group,
    .encode = encode,
    .decode = decode,
    .fields = {F16_FACTORS(1, 0),
               {.first = CODES, .count = VALUES, .bits = 1, .at = 2, .width = 1}},
};
static const qd_steps steps = QD_BLOCK_STEPS(round_column, nudge);

const qd_codec ISA(qd_q1_0_codec) = {.encode = ISA(qd_encode_blocks),
                                     .decode = ISA(qd_decode_blocks),
                                     .block_scales = block_scales,
                                     .steps = &steps,
                                     .format = &q1_0};
