/* The K-quants and IQ4, each on every instruction set that this CPU runs. */
#include "codecs/strip.h"
#include "suites.h"

enum { BLOCK = 256, MAX_BLOCK_BYTES = 210, ROWS = 33, COUNT = ROWS * BLOCK };

/* ---- Blocks built by hand, after the structs of ggml's ggml-common.h ---- */

/* What a block holds, before it is packed. */
typedef struct contents {
    int codes[BLOCK], k[16], j[16];
} contents;

/* The factors of every block here, and their bits as f16. */
#define D 0.25f
#define DMIN 1.5f
static const uint8_t factor_bytes[4] = {0x00, 0x34, 0x00, 0x3e};

static void put(uint8_t *byte, int value, int bits, int shift) {
    *byte |= (uint8_t)((value & ((1 << bits) - 1)) << shift);
}

static void build_q2_k(const contents *c, uint8_t *block) {
    uint8_t *scales = block, *qs = block + 16;
    for (int s = 0; s < 16; s++)
        scales[s] = (uint8_t)(c->k[s] | c->j[s] << 4);
    for (int i = 0; i < BLOCK; i++)
        put(&qs[i / 128 * 32 + i % 32], c->codes[i], 2, i % 128 / 32 * 2);
    memcpy(block + 80, factor_bytes, 4);
}

static void build_q3_k(const contents *c, uint8_t *block) {
    uint8_t *hmask = block, *qs = block + 32, *scales = block + 96;
    for (int i = 0; i < BLOCK; i++) {
        put(&qs[i / 128 * 32 + i % 32], c->codes[i], 2, i % 128 / 32 * 2);
        put(&hmask[i % 32], c->codes[i] >> 2, 1, i / 32);
    }
    for (int s = 0; s < 16; s++) {
        put(&scales[s % 8], c->k[s] + 32, 4, s / 8 * 4);
        put(&scales[8 + s % 4], (c->k[s] + 32) >> 4, 2, s / 4 * 2);
    }
    memcpy(block + 108, factor_bytes, 2);
}

/* What q4_k and q5_k have in common. */
static void build_nibbles(const contents *c, uint8_t *block, uint8_t *qs) {
    uint8_t *scales = block + 4;
    memcpy(block, factor_bytes, 4);
    for (int s = 0; s < 4; s++) {
        scales[s] = (uint8_t)(c->k[s] | c->k[s + 4] >> 4 << 6);
        scales[s + 4] = (uint8_t)(c->j[s] | c->j[s + 4] >> 4 << 6);
        scales[s + 8] = (uint8_t)((c->k[s + 4] & 15) | (c->j[s + 4] & 15) << 4);
    }
    for (int i = 0; i < BLOCK; i++)
        put(&qs[i / 64 * 32 + i % 32], c->codes[i], 4, i % 64 / 32 * 4);
}

static void build_q4_k(const contents *c, uint8_t *block) { build_nibbles(c, block, block + 16); }

static void build_q5_k(const contents *c, uint8_t *block) {
    uint8_t *qh = block + 16;
    build_nibbles(c, block, block + 48);
    for (int i = 0; i < BLOCK; i++)
        put(&qh[i % 32], c->codes[i] >> 4, 1, i / 32);
}

static void build_q6_k(const contents *c, uint8_t *block) {
    uint8_t *ql = block, *qh = block + 128, *scales = block + 192;
    for (int i = 0; i < BLOCK; i++) {
        put(&ql[i / 128 * 64 + i % 64], c->codes[i], 4, i % 128 / 64 * 4);
        put(&qh[i / 128 * 32 + i % 32], c->codes[i] >> 4, 2, i % 128 / 32 * 2);
    }
    for (int s = 0; s < 16; s++)
        scales[s] = (uint8_t)c->k[s];
    memcpy(block + 208, factor_bytes, 2);
}

/* Eight blocks of 32. */
static void build_iq4_nl(const contents *c, uint8_t *blocks) {
    for (int i = 0; i < BLOCK; i++) {
        uint8_t *block = blocks + i / 32 * 18;
        memcpy(block, factor_bytes, 2);
        put(&block[2 + i % 16], c->codes[i], 4, i % 32 / 16 * 4);
    }
}

static void build_iq4_xs(const contents *c, uint8_t *block) {
    uint8_t *scales_h = block + 2, *scales_l = block + 4, *qs = block + 8;
    memcpy(block, factor_bytes, 2);
    for (int s = 0; s < 8; s++) {
        put(&scales_l[s / 2], c->k[s] + 32, 4, s % 2 * 4);
        put(&scales_h[s / 4], (c->k[s] + 32) >> 4, 2, s % 4 * 2);
    }
    for (int i = 0; i < BLOCK; i++)
        put(&qs[i / 32 * 16 + i % 16], c->codes[i], 4, i % 32 / 16 * 4);
}

static const int iq4_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                 1,    13,   25,  38,  53,  69,  89,  113};

typedef struct format {
    const char *name;
    void (*build)(const contents *, uint8_t *block);
    int bits, sub_values, zero_point, min_k, max_k, max_j;
    const int *levels; /* or NULL, for code - zero_point */
} format;

static const format formats[] = {
    {.name = "q2_k", .build = build_q2_k, .bits = 2, .sub_values = 16, .max_k = 15, .max_j = 15},
    {.name = "q3_k",
     .build = build_q3_k,
     .bits = 3,
     .sub_values = 16,
     .zero_point = 4,
     .min_k = -32,
     .max_k = 31},
    {.name = "q4_k", .build = build_q4_k, .bits = 4, .sub_values = 32, .max_k = 63, .max_j = 63},
    {.name = "q5_k", .build = build_q5_k, .bits = 5, .sub_values = 32, .max_k = 63, .max_j = 63},
    {.name = "q6_k",
     .build = build_q6_k,
     .bits = 6,
     .sub_values = 16,
     .zero_point = 32,
     .min_k = -128,
     .max_k = 127},
    {.name = "iq4_nl",
     .build = build_iq4_nl,
     .bits = 4,
     .sub_values = 32,
     .min_k = 1,
     .max_k = 1,
     .levels = iq4_levels},
    {.name = "iq4_xs",
     .build = build_iq4_xs,
     .bits = 4,
     .sub_values = 32,
     .min_k = -32,
     .max_k = 31,
     .levels = iq4_levels},
};

static uint64_t state = 1;

static int draw(int low, int high) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return low + (int)((state >> 33) % (uint64_t)(high - low + 1));
}

/* Close to a normal distribution with a deviation of 1. */
static float draw_normal(void) {
    int sum = 0;
    for (int i = 0; i < 12; i++)
        sum += draw(-32768, 32768);
    return (float)sum / 65536;
}

static contents draw_contents(const format *f) {
    contents c;
    for (int i = 0; i < BLOCK; i++)
        c.codes[i] = draw(0, (1 << f->bits) - 1);
    for (int s = 0; s < 16; s++) {
        c.k[s] = draw(f->min_k, f->max_k);
        c.j[s] = draw(0, f->max_j);
    }
    return c;
}

static float level_of(const format *f, int code) {
    return (float)(f->levels ? f->levels[code] : code - f->zero_point);
}

/* ---- Calling a codec ---- */

typedef struct tensor {
    qd_layout layout;
    const qd_codec *codec;
    qd_strip strip;
    uint8_t bytes[ROWS * MAX_BLOCK_BYTES];
    float values[COUNT + QD_SLACK], decoded[COUNT + QD_SLACK];
} tensor;

/* Starts `t` anew, with zeros. Returns false when `isa_index` is past this CPU's last set. */
static bool start(tensor *t, const format *f, size_t rows, size_t cols, size_t isa_index) {
    qd_isa isa;
    qd_error error;
    if (!qd_isa_name(isa_index))
        return false;
    memset(t, 0, sizeof *t);
    qd_recipe recipe = qd_recipe_for(qd_scheme_find(f->name));
    ck_assert(qd_isa_select(qd_isa_name(isa_index), &isa, &error));
    ck_assert(qd_layout_init(&t->layout, &recipe, &(qd_shape){2, {rows, cols}}, QD_F32, &error));
    t->codec = recipe.scheme->codec[isa];
    t->strip = (qd_strip){
        .region = {.rows = rows, .cols = cols}, .count = rows * cols, .codes = {t->bytes}};
    return true;
}

static void fill_normal(tensor *t, float deviation) {
    for (size_t i = 0; i < t->strip.count; i++)
        t->values[i] = draw_normal() * deviation;
}

/* Encodes and decodes, and returns the faults. */
static unsigned round_trip(tensor *t) {
    unsigned faults = t->codec->encode(&t->layout, &t->strip, t->values);
    t->codec->decode(&t->layout, &t->strip, t->decoded);
    return faults;
}

/* RMSE / RMS, over every `step`th value. */
static double relative_error(const tensor *t, size_t step) {
    double error = 0, signal = 0;
    for (size_t i = 0; i < t->strip.count; i += step) {
        error += pow((double)t->values[i] - t->decoded[i], 2);
        signal += pow(t->values[i], 2);
    }
    return sqrt(error / signal);
}

static tensor t, other;

/* ---- Layouts ---- */

START_TEST(blocks_built_by_hand_decode_to_ggmls_formula) {
    const format *f = &formats[_i];
    for (size_t isa = 0; start(&t, f, ROWS, BLOCK, isa); isa++) {
        for (size_t row = 0; row < ROWS; row++) {
            contents c = draw_contents(f);
            f->build(&c, t.bytes + row * t.layout.row_bytes);
            for (int i = 0; i < BLOCK; i++) {
                int k = c.k[i / f->sub_values], j = c.j[i / f->sub_values];
                t.values[row * BLOCK + (size_t)i] =
                    D * (float)k * level_of(f, c.codes[i]) - DMIN * (float)j;
            }
        }
        t.codec->decode(&t.layout, &t.strip, t.decoded);
        ck_assert_msg(relative_error(&t, 1) == 0, "%s on %s", f->name, qd_isa_name(isa));
    }
}
END_TEST

START_TEST(the_listed_scales_are_those_of_the_sub_blocks) {
    const format *f = &formats[_i];
    contents c = draw_contents(f);
    qd_scale scales[16];
    start(&t, f, 1, BLOCK, 0);
    f->build(&c, t.bytes);
    t.codec->block_scales(&t.layout, t.bytes, scales);
    for (int s = 0; s < (int)t.layout.recipe.scheme->block_values / f->sub_values; s++) {
        ck_assert_float_eq(scales[s].scale, D * (float)c.k[s]);
        ck_assert_float_eq(scales[s].offset, -DMIN * (float)c.j[s]);
        ck_assert_int_eq(scales[s].zero_point, f->zero_point);
    }
}
END_TEST

/* ---- Error ---- */

/* The best uniform quantizers of a normal distribution leave these errors at 2 to 6 bits.
 * They have one scale for all values, so a scale for each sub-block must do better. */
static double error_bound(const format *f) {
    static const double by_bits[] = {
        [2] = 0.3447, [3] = 0.1935, [4] = 0.1074, [5] = 0.0591, [6] = 0.0322};
    return by_bits[f->bits];
}

START_TEST(normal_values_beat_the_best_single_scale_at_any_magnitude) {
    const format *f = &formats[_i];
    const float deviations[] = {0.002f, 1, 3000};
    for (size_t i = 0; i < QD_COUNT(deviations); i++) {
        for (size_t isa = 0; start(&t, f, ROWS, BLOCK, isa); isa++) {
            fill_normal(&t, deviations[i]);
            ck_assert_uint_eq(round_trip(&t), 0);
            ck_assert_double_lt(relative_error(&t, 1), 0.9 * error_bound(f));
        }
    }
}
END_TEST

START_TEST(every_value_takes_the_nearest_level_of_its_sub_block) {
    const format *f = &formats[_i];
    for (size_t isa = 0; start(&t, f, ROWS, BLOCK, isa); isa++) {
        const qd_scheme *scheme = t.layout.recipe.scheme;
        fill_normal(&t, 1);
        round_trip(&t);
        size_t farther = 0;
        for (size_t i = 0; i < COUNT; i++) {
            qd_scale scales[16];
            t.codec->block_scales(
                &t.layout, t.bytes + i / scheme->block_values * scheme->block_bits / 8, scales);
            qd_scale s = scales[i % scheme->block_values / scheme->group_size];
            for (int code = 0; code < 1 << f->bits; code++)
                farther += fabsf(t.values[i] - t.decoded[i]) >
                           fabsf(t.values[i] - (level_of(f, code) * s.scale + s.offset)) + 1e-5f;
        }
        ck_assert_uint_eq(farther, 0);
    }
}
END_TEST

START_TEST(weights_move_the_error_to_the_columns_that_count_less) {
    const format *f = &formats[_i];
    float weights[BLOCK + QD_SLACK];
    for (size_t i = 0; i < BLOCK; i++)
        weights[i] = i % 8 ? 0.01f : 8;
    for (size_t isa = 0; start(&t, f, ROWS, BLOCK, isa); isa++) {
        fill_normal(&t, 1);
        round_trip(&t);
        double heavy = relative_error(&t, 8), all = relative_error(&t, 1);
        for (int guessed = 0; guessed < 2; guessed++) {
            t.strip.importance =
                (qd_importance){.weights = weights, .rows = ROWS, .guessed = guessed};
            round_trip(&t);
            ck_assert_double_lt(relative_error(&t, 8), 0.8 * heavy);
            ck_assert_double_gt(relative_error(&t, 1), all);
        }
    }
}
END_TEST

/* ---- Edge blocks ---- */

START_TEST(a_block_of_zeros_decodes_to_zeros) {
    for (size_t isa = 0; start(&t, &formats[_i], 2, BLOCK, isa); isa++) {
        fill_normal(&t, 1);
        memset(t.values, 0, BLOCK * sizeof(float));
        ck_assert_uint_eq(round_trip(&t), 0);
        for (size_t i = 0; i < BLOCK; i++)
            ck_assert_float_eq(t.decoded[i], 0);
    }
}
END_TEST

/* An f16 factor is off by up to 2^-11 of itself. */
START_TEST(a_constant_block_keeps_its_value) {
    const float constants[] = {3.3f, -0.7f};
    for (size_t c = 0; c < QD_COUNT(constants); c++) {
        for (size_t isa = 0; start(&t, &formats[_i], 1, BLOCK, isa); isa++) {
            for (size_t i = 0; i < BLOCK; i++)
                t.values[i] = constants[c];
            ck_assert_uint_eq(round_trip(&t), 0);
            ck_assert_double_le(relative_error(&t, 1), 0x1p-10);
        }
    }
}
END_TEST

START_TEST(a_lone_outlier_of_either_sign_is_kept) {
    for (size_t isa = 0; start(&t, &formats[_i], 2, BLOCK, isa); isa++) {
        t.values[77] = 1000;
        t.values[BLOCK + 200] = -1000;
        ck_assert_uint_eq(round_trip(&t), 0);
        ck_assert_float_eq_tol(t.decoded[77], 1000, 5);
        ck_assert_float_eq_tol(t.decoded[BLOCK + 200], -1000, 5);
    }
}
END_TEST

START_TEST(values_that_no_block_can_hold_are_faults) {
    const struct {
        float value;
        unsigned fault;
    } cases[] = {{NAN, QD_FAULT_NONFINITE},
                 {-INFINITY, QD_FAULT_NONFINITE},
                 {1e12f, QD_FAULT_OVERFLOW},
                 {1e-12f, QD_FAULT_UNDERFLOW}};
    for (size_t c = 0; c < QD_COUNT(cases); c++) {
        for (size_t isa = 0; start(&t, &formats[_i], ROWS, BLOCK, isa); isa++) {
            t.values[COUNT - 1] = cases[c].value;
            ck_assert_uint_eq(round_trip(&t), cases[c].fault);
        }
    }
}
END_TEST

/* Sixteen blocks are encoded at once, and none may feel its neighbours or the next row. */
START_TEST(a_short_row_has_the_bytes_that_it_would_have_alone) {
    enum { COLS = 100 };
    for (size_t isa = 0; start(&t, &formats[_i], ROWS, COLS, isa); isa++) {
        fill_normal(&t, 1);
        ck_assert_uint_eq(round_trip(&t), 0);
        ck_assert_double_lt(relative_error(&t, 1), error_bound(&formats[_i]));
        for (size_t row = 0; row < ROWS; row++) {
            start(&other, &formats[_i], 1, COLS, isa);
            memcpy(other.values, t.values + row * COLS, COLS * sizeof(float));
            round_trip(&other);
            ck_assert_mem_eq(other.bytes, t.bytes + row * t.layout.row_bytes, t.layout.row_bytes);
        }
    }
}
END_TEST

TCase *kquant_tests(void) {
    const TTest *each_format[] = {
        blocks_built_by_hand_decode_to_ggmls_formula,
        the_listed_scales_are_those_of_the_sub_blocks,
        normal_values_beat_the_best_single_scale_at_any_magnitude,
        every_value_takes_the_nearest_level_of_its_sub_block,
        weights_move_the_error_to_the_columns_that_count_less,
        a_block_of_zeros_decodes_to_zeros,
        a_constant_block_keeps_its_value,
        a_lone_outlier_of_either_sign_is_kept,
        values_that_no_block_can_hold_are_faults,
        a_short_row_has_the_bytes_that_it_would_have_alone,
    };
    TCase *tests = tcase_create("kquant");
    for (size_t i = 0; i < QD_COUNT(each_format); i++)
        tcase_add_loop_test(tests, each_format[i], 0, (int)QD_COUNT(formats));
    return tests;
}
