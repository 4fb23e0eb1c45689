#include <stdio.h>

#include "suites.h"

/* The codes of `count` f32 values must be these bytes, in every instruction set. */
static void expect_codes(const float *values, size_t count, const char *more_options,
                         const void *expected, size_t bytes) {
    char options[256];
    snprintf(options, sizeof options,
             "{\"dtype\": \"f32\", \"shape\": [%zu], \"format\": \"raw\", \"granularity\": "
             "\"tensor\", %s}",
             count, more_options);
    qd_source source = qd_source_memory(values, count * sizeof *values);
    for (size_t i = 0; qd_isa_name(i); i++) {
        qd_result_info info;
        qd_error error;
        uint8_t *result =
            quantize(&source, options, &(qd_runner){.isa = qd_isa_name(i)}, &info, &error);
        ck_assert_msg(result, "%s", error.detail);
        ck_assert_uint_eq(info.bytes, bytes);
        ck_assert_msg(!memcmp(result + info.offset, expected, bytes), "%s on %s", options,
                      qd_isa_name(i));
        free(result);
    }
}

START_TEST(symmetric_int8_maps_the_largest_magnitude_to_127) {
    expect_codes((float[]){-2, -1, 0.5f, 2}, 4, "\"scheme\": \"int8\"",
                 (int8_t[]){-127, -64, 32, 127}, 4);
}
END_TEST

START_TEST(an_all_negative_range_is_widened_to_hold_zero) {
    expect_codes((float[]){-22, -21, -20, -19, -18, -17, -16, -15}, 8, "\"scheme\": \"uint8\"",
                 (uint8_t[]){0, 12, 23, 35, 46, 58, 70, 81}, 8);
}
END_TEST

START_TEST(ties_go_to_even_before_the_zero_point_is_added) {
    const float ties[] = {0.5f, 1.5f, 2.5f, -0.5f, -2.5f};
    expect_codes(ties, 5, "\"scales\": [1]", (int8_t[]){0, 2, 2, 0, -2}, 5);
    expect_codes(ties, 5, "\"scales\": [1], \"zero_points\": [1]", (int8_t[]){1, 3, 3, 1, -1}, 5);
}
END_TEST

START_TEST(values_past_int32_saturate_in_the_body_and_the_tail) {
    float values[33];
    uint8_t codes[33];
    for (size_t i = 0; i < 33; i++) {
        values[i] = 0x1p32f;
        codes[i] = 255;
    }
    expect_codes(values, (size_t)_i, "\"scheme\": \"uint8\", \"scales\": [0.5]", codes, (size_t)_i);
}
END_TEST

START_TEST(four_bit_codes_fill_the_low_nibble_first) {
    expect_codes((float[]){-7, 7, 1, -1, 3}, 5, "\"scheme\": \"int4\", \"scales\": [1]",
                 (uint8_t[]){0x79, 0xf1, 0x03}, 3);
}
END_TEST

/* The kernel multiplies and corrects. It could only go wrong beside a tie, so try every tie of
 * int16 and its neighbours, under scales whose mantissas are the hardest to invert. */
START_TEST(codes_beside_ties_are_those_of_a_true_division) {
    enum { AROUND = 5, COUNT = 65536 * AROUND };
    static float values[COUNT];
    static int16_t codes[COUNT];
    uint32_t step = (uint32_t)_i, mantissa = step < 8 ? 0x7fffff - step : step * 2654435761u >> 9;
    float scale = qd_bits_float((3 + step * 7 % 230) << 23 | mantissa);
    for (int i = 0; i < COUNT; i++) {
        int below = i / AROUND - 32768;
        values[i] = qd_bits_float(qd_float_bits(((float)below + 0.5f) * scale) +
                                  (uint32_t)(i % AROUND) - 2);
        codes[i] = (int16_t)fminf(rintf(values[i] / scale), 32767);
    }
    char options[64];
    snprintf(options, sizeof options, "\"scheme\": \"int16\", \"scales\": [%.9g]", (double)scale);
    expect_codes(values, COUNT, options, codes, sizeof codes);
}
END_TEST

TCase *affine_tests(void) {
    TCase *tests = tcase_create("affine");
    tcase_add_test(tests, symmetric_int8_maps_the_largest_magnitude_to_127);
    tcase_add_test(tests, an_all_negative_range_is_widened_to_hold_zero);
    tcase_add_test(tests, ties_go_to_even_before_the_zero_point_is_added);
    tcase_add_loop_test(tests, values_past_int32_saturate_in_the_body_and_the_tail, 1, 34);
    tcase_add_test(tests, four_bit_codes_fill_the_low_nibble_first);
    tcase_add_loop_test(tests, codes_beside_ties_are_those_of_a_true_division, 0, 64);
    return tests;
}
