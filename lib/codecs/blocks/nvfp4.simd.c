/* NVFP4 as ggml stores it: 64 values in four groups of 16. First comes a scale for each group,
 * which is an E4M3 without its sign, and then each group's eight bytes of E2M1 nibbles. */
#include "codecs/common/block_format.h"
#include "codecs/fp4.h"

enum {
    GROUPS = 4,
    GROUP_VALUES = 16,
    MAX_SCALE = 0x7e, /* 448; the code after it is read as zero */
    SUBNORMALS = 8,
    /* The search tries these codes around the one that puts the largest value at level 6. */
    FIRST_TRIAL = -2,
    LAST_TRIAL = 6,
};

/* From the bits of an E4M3 to the top bits of an f32. */
enum { MANTISSA_SHIFT = 20, REBIAS = (127 - 7) << 3 };

QD_INLINE vf scale_of(vi stored) {
    vi code = vi_mask(stored, 127);
    vf scale =
        vf_select(vi_less(code, vi_set(SUBNORMALS)), vf_mul(vi_to_float(code), vf_set(0x1p-9f)),
                  vi_as_float(vi_shl(vi_add(code, vi_set(REBIAS)), MANTISSA_SHIFT)));
    return vf_select(vf_equal(vi_to_float(stored), vf_set(MAX_SCALE + 1)), vf_zero(), scale);
}

QD_INLINE vi within_range(vi code) { return vi_min(vi_max(code, vi_set(0)), vi_set(MAX_SCALE)); }

QD_INLINE vi nearest_scale(vf scale) {
    vi rounded = vi_shr(vi_add(vf_bits(scale), vi_set(1 << (MANTISSA_SHIFT - 1))), MANTISSA_SHIFT);
    return within_range(vi_select(vf_less(scale, vf_set(0x1p-6f)),
                                  vf_to_int(vf_mul(scale, vf_set(0x1p9f))),
                                  vi_sub(rounded, vi_set(REBIAS))));
}

/* ggml has no level of minus zero. */
QD_INLINE vf value_of(vi code, vf scale) {
    return vf_mul(vf_add(qd_fp4_level(code), vf_zero()), scale);
}

static vf error_under(vf scale, const vf *x, const vf *weight) {
    vf inverse = vf_inverse(scale), error = vf_zero();
    for (size_t i = 0; i < GROUP_VALUES; i++) {
        vf miss = vf_fnma(qd_fp4_level(qd_fp4_code(vf_mul(x[i], inverse))), scale, x[i]);
        error = vf_fma(vf_mul(miss, weight[i]), miss, error);
    }
    return error;
}

static unsigned fit(const qd_block_format *format, const qd_layout *layout,
                    const qd_block_values *v, vi *items) {
    (void)format, (void)layout;
    if (vm_bits(vf_less(vf_set(448 * 6), v->largest)))
        return QD_FAULT_OVERFLOW;
    unsigned vanished = 0;
    for (size_t group = 0; group < GROUPS; group++) {
        const vf *x = v->x + group * GROUP_VALUES;
        vf largest = vf_zero(), min_error = vf_set(INFINITY);
        for (size_t i = 0; i < GROUP_VALUES; i++)
            largest = vf_max(largest, vf_abs(x[i]));
        vi first = nearest_scale(vf_mul(largest, vf_set(1.0f / 6))), best = first;
        for (int trial = FIRST_TRIAL; trial <= LAST_TRIAL; trial++) {
            vi code = within_range(vi_add(first, vi_set(trial)));
            vf error = error_under(scale_of(code), x, v->weight + group * GROUP_VALUES);
            best = vi_select(vf_less(error, min_error), code, best);
            min_error = vf_min(error, min_error);
        }
        items[SUB_SCALES + group] = best;
        vanished |= vm_bits(vi_less(best, vi_set(1))) & vm_bits(vf_less(vf_zero(), largest));
    }
    return vanished ? QD_FAULT_UNDERFLOW : 0;
}

static unsigned encode(const qd_block_format *format, const qd_layout *layout,
                       const qd_block_values *v, vi *items) {
    unsigned faults = fit(format, layout, v, items);
    for (size_t group = 0; group < GROUPS && !(faults & QD_FATAL_FAULTS); group++) {
        vf inverse = vf_inverse(scale_of(items[SUB_SCALES + group]));
        for (size_t i = group * GROUP_VALUES; i < (group + 1) * GROUP_VALUES; i++)
            items[CODES + i] = qd_fp4_code(vf_mul(v->x[i], inverse));
    }
    return faults;
}

static void decode(const qd_block_format *format, const vi *items, vf *values) {
    (void)format;
    for (size_t group = 0; group < GROUPS; group++) {
        vf scale = scale_of(items[SUB_SCALES + group]);
        for (size_t i = group * GROUP_VALUES; i < (group + 1) * GROUP_VALUES; i++)
            values[i] = value_of(items[CODES + i], scale);
    }
}

static void block_scales(const qd_layout *layout, const uint8_t *block, qd_scale *scales) {
    (void)layout;
    float each[LANES];
    vf_store(each, scale_of(vi_load_u8(block)));
    for (size_t group = 0; group < GROUPS; group++)
        scales[group] = (qd_scale){.scale = each[group]};
}

static void read_group(const qd_block_format *format, const qd_layout *layout, const vi *items,
                       size_t group, qd_group_scale *s) {
    (void)format, (void)layout;
    vi code = items[SUB_SCALES + group];
    *s = (qd_group_scale){.scale = scale_of(code), .k = code};
}

static vf round_column(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    (void)layout;
    *codes = qd_fp4_code(vf_mul(values, vf_inverse(s->scale)));
    return value_of(*codes, s->scale);
}

static void nudge(const qd_layout *layout, float stretch, float shift, qd_group_scale *s) {
    (void)layout, (void)shift;
    s->k = nearest_scale(vf_mul(s->scale, vf_set(stretch)));
    s->scale = scale_of(s->k);
}

static const qd_block_format nvfp4 = {
    .fit = fit,
    .read_group = read_group,
    .encode = encode,
    .decode = decode,
    .fields = {{.first = SUB_SCALES, .count = GROUPS, .bits = 8, .at = 0, .width = GROUPS},
               {.first = CODES, .count = GROUPS * GROUP_VALUES, .bits = 4, .at = 4, .width = 8}},
};
static const qd_steps steps = QD_BLOCK_STEPS(round_column, nudge);

const qd_codec ISA(qd_nvfp4_codec) = {.encode = ISA(qd_encode_blocks),
                                      .decode = ISA(qd_decode_blocks),
                                      .block_scales = block_scales,
                                      .steps = &steps,
                                      .format = &nvfp4};
