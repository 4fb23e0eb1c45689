#include "codecs/strip.h"
#include "suites.h"

static const qd_dtype narrow_types[] = {QD_F16, QD_BF16, QD_F8_E4M3, QD_F8_E5M2};

static float widen(qd_isa isa, qd_dtype dtype, uint32_t code) {
    float values[QD_SLACK];
    qd_values[isa]->widen(dtype, (const uint8_t *)&code, 1, values);
    return values[0];
}

static uint32_t narrow(qd_isa isa, qd_dtype dtype, float value) {
    uint32_t code = 0;
    qd_values[isa]->narrow(dtype, (float[QD_SLACK]){value}, 1, (uint8_t *)&code);
    return code;
}

START_TEST(every_finite_code_survives_and_midpoints_go_to_the_even_one) {
    qd_dtype dtype = narrow_types[_i];
    uint32_t sign = 1u << (8 * qd_dtypes[dtype].bytes - 1), wrong = 0;
    for (qd_isa isa = 0; qd_isa_name((size_t)isa); isa++) {
        uint32_t code = 0;
        for (; widen(isa, dtype, code) < qd_dtypes[dtype].largest; code++) {
            float value = widen(isa, dtype, code),
                  middle = value + (widen(isa, dtype, code + 1) - value) / 2;
            wrong += narrow(isa, dtype, value) != code ||
                     narrow(isa, dtype, -value) != (code | sign) ||
                     narrow(isa, dtype, middle) != code + code % 2 ||
                     narrow(isa, dtype, nextafterf(middle, 0)) != code ||
                     narrow(isa, dtype, nextafterf(middle, INFINITY)) != code + 1;
        }
        ck_assert_uint_eq(wrong, 0);
        ck_assert_uint_gt(code, sign * 9 / 10);
        ck_assert_uint_eq(narrow(isa, dtype, FLT_MAX), code);
        ck_assert(isnan(widen(isa, dtype, narrow(isa, dtype, NAN))));
        ck_assert(!isfinite(widen(isa, dtype, narrow(isa, dtype, INFINITY))));
    }
}
END_TEST

TCase *convert_tests(void) {
    TCase *tests = tcase_create("convert");
    tcase_add_loop_test(tests, every_finite_code_survives_and_midpoints_go_to_the_even_one, 0,
                        QD_COUNT(narrow_types));
    return tests;
}
