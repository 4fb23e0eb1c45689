/* Loops that neither sum nor fuse are plain C: however the compiler vectorizes them, they give the
 * same bits. */
#include "ops/rows.h"
#include "codecs/fp4.h"

/* exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, and a series for the second. It is good to about one
 * unit in the last place, and is held between exp(-87) and exp(87). */
QD_INLINE vf vf_exp(vf x) {
    static const float terms[] = {1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24,
                                  1.0f / 6,    0.5f,       1,          1};
    x = vf_clamp(x, vf_set(-87), vf_set(87));
    vf octaves = vf_round(vf_mul(x, vf_set((float)M_LOG2E)));
    vf rest = vf_fnma(octaves, vf_set((float)M_LN2), x);
    rest = vf_fnma(octaves, vf_set((float)(M_LN2 - (float)M_LN2)), rest);
    vf sum = vf_set(terms[0]);
    QD_UNROLL
    for (size_t i = 1; i < QD_COUNT(terms); i++)
        sum = vf_fma(sum, rest, vf_set(terms[i]));
    return vi_as_float(vi_add(vf_bits(sum), vi_shl(vf_to_int(octaves), 23)));
}

QD_INLINE vf vf_sigmoid(vf x) { return vf_div(vf_set(1), vf_add(vf_set(1), vf_exp(vf_negate(x)))); }

/* The rest of a row, which may lie beside another thread's. */
QD_INLINE vf load_some(const float *from, size_t left) {
    float lanes[LANES] = {0};
    return vf_load(left >= LANES ? from : memcpy(lanes, from, left * sizeof *from));
}

QD_INLINE void store_some(float *to, vf values, size_t left) {
    float lanes[LANES];
    vf_store(left >= LANES ? to : lanes, values);
    if (left < LANES)
        memcpy(to, lanes, left * sizeof *to);
}

static float dot(const float *a, const float *b, size_t count) {
    vf sum = vf_zero();
    for (size_t i = 0; i < count; i += LANES)
        sum = vf_fma(load_some(a + i, count - i), load_some(b + i, count - i), sum);
    return vf_sum(sum);
}

static void add(float *y, const float *a, float factor, const float *b, size_t count) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vf_store(y + i, vf_add(vf_load(a + i), vf_mul(vf_set(factor), vf_load(b + i))));
    for (; i < count; i++)
        y[i] = a[i] + factor * b[i];
}

static void scale(float *y, float factor, const float *x, const float *gains, size_t count) {
    for (size_t i = 0; gains && i < count; i++)
        y[i] = factor * x[i] * gains[i];
    for (size_t i = 0; !gains && i < count; i++)
        y[i] = factor * x[i];
}

static void add_squares(float *y, float factor, const float *x, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] += factor * x[i] * x[i];
}

static float largest(const float *x, size_t count) {
    vf most = vf_set(x[0]);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        most = vf_max(most, vf_load(x + i));
    float result = vi_reduce(vf_bits(most), vi_max_floats);
    for (; i < count; i++)
        result = QD_MAX(result, x[i]);
    return result;
}

static float exponentiate(float *y, float factor, const float *x, float shift, size_t count) {
    vf sum = vf_zero();
    for (size_t i = 0; i < count; i += LANES) {
        vf power =
            vf_exp(vf_mul(vf_sub(load_some(x + i, count - i), vf_set(shift)), vf_set(factor)));
        sum = vf_add(sum, count - i >= LANES ? power : vf_first(power, count - i));
        store_some(y + i, power, count - i);
    }
    return vf_sum(sum);
}

static void sigmoid(float *y, const float *x, size_t count) {
    for (size_t i = 0; i < count; i += LANES)
        store_some(y + i, vf_sigmoid(load_some(x + i, count - i)), count - i);
}

QD_INLINE vf load_factors(const float *up, size_t at, size_t count) {
    return up ? load_some(up + at, count - at) : vf_set(1);
}

static void gate(float *y, const float *x, const float *up, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        vf input = load_some(x + i, count - i);
        store_some(y + i, vf_mul(vf_mul(input, vf_sigmoid(input)), load_factors(up, i, count)),
                   count - i);
    }
}

static void gelu_gate(float *y, const float *x, const float *up, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        vf input = load_some(x + i, count - i);
        vf bent = vf_mul(input, vf_fma(vf_mul(input, input), vf_set(QD_GELU_B), vf_set(QD_GELU_A)));
        store_some(y + i, vf_mul(vf_mul(input, vf_sigmoid(bent)), load_factors(up, i, count)),
                   count - i);
    }
}

static void cap(float *x, float limit, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        vf half = vf_sigmoid(vf_mul(load_some(x + i, count - i), vf_set(2 / limit)));
        store_some(x + i, vf_fma(half, vf_set(2 * limit), vf_set(-limit)), count - i);
    }
}

QD_INLINE void turn(float *first, float *second, float cosine, float sine) {
    float a = *first, b = *second;
    /* The fusing is spelled out, as gcc may fuse a difference beside a sum of its own accord. */
    *first = fmaf(a, cosine, b * -sine);
    *second = fmaf(b, cosine, a * sine);
}

static void rotate(float *head, bool neighbours, const float *rotations, float direction,
                   size_t pairs) {
    for (size_t i = 0; neighbours && i < pairs; i++)
        turn(&head[2 * i], &head[2 * i + 1], rotations[i], direction * rotations[pairs + i]);
    for (size_t i = 0; !neighbours && i < pairs; i++)
        turn(&head[i], &head[pairs + i], rotations[i], direction * rotations[pairs + i]);
}

QD_INLINE vf nearest_level(const qd_scheme *scheme, vf x) {
    if (scheme->is_fp4)
        return qd_fp4_level(qd_fp4_code(x));
    x = vf_clamp(x, vf_set(-scheme->max_level), vf_set(scheme->max_level));
    if (scheme->uses & QD_USES_AFFINE)
        return vf_round(x);
    float wide[LANES];
    uint8_t narrow[LANES];
    vf_store(wide, x);
    ISA(qd_narrow)(scheme->code_dtype, wide, LANES, narrow);
    ISA(qd_widen)(scheme->code_dtype, narrow, LANES, wide);
    return vf_load(wide);
}

static void round_inputs(float *x, size_t count, const qd_input_format *format,
                         const qd_scheme *scheme, float stored) {
    const qd_recipe recipe = {.scale_dtype = format->scale_dtype, .global_scale = stored};
    size_t step = format->group_size ? format->group_size : count;
    for (size_t first = 0; first < count; first += step) {
        size_t end = QD_MIN(first + step, count);
        vi peak = vi_set(0);
        for (size_t i = first; i < end; i += LANES)
            peak = vi_max(peak, vf_magnitude(load_some(x + i, end - i)));
        float largest = vi_reduce(peak, vi_max),
              scales[LANES] = {fmaxf(largest / scheme->max_level, FLT_MIN)};
        ISA(qd_round_scales)(&recipe, scales, 1);
        vf scale = vf_set(format->is_static && !format->group_size ? stored : scales[0]);
        /* An overflow is left as it is, for the block to report. */
        for (size_t i = first; isfinite(largest) && i < end; i += LANES)
            store_some(
                x + i,
                vf_mul(nearest_level(scheme, vf_div(load_some(x + i, end - i), scale)), scale),
                end - i);
    }
}

const qd_row_kernels ISA(qd_row_kernels) = {.dot = dot,
                                            .add = add,
                                            .scale = scale,
                                            .add_squares = add_squares,
                                            .largest = largest,
                                            .exponentiate = exponentiate,
                                            .sigmoid = sigmoid,
                                            .gate = gate,
                                            .gelu_gate = gelu_gate,
                                            .cap = cap,
                                            .rotate = rotate,
                                            .round_inputs = round_inputs};
