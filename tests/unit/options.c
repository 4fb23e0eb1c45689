#include <locale.h>
#include <stdio.h>

#include "suites.h"

static void assert_read_as(const char *name, const char *value, const char *expected) {
    qd_error error;
    qd_options *options = qd_options_new(QD_QUANTIZE, NULL, &error);
    ck_assert_msg(qd_options_set(options, name, value, &error), "%s", error.detail);
    char *json = qd_options_json(options, &error);
    ck_assert_msg(strstr(json, expected), "%s", json);
    free(json);
    qd_options_free(options);
}

/* Compiled from nothing but this, so that no locale need be installed. */
static void use_decimal_comma(void) {
    char folder[] = "/tmp/quantd-locale-XXXXXX";
    ck_assert(mkdtemp(folder) && !setenv("LOCPATH", folder, true));
    (void)!system("cd $LOCPATH && printf 'CHARMAP\\n<U002C> \\\\x2c\\nEND CHARMAP\\n' >map && "
                  "printf 'LC_NUMERIC\\ndecimal_point \"<U002C>\"\\nEND LC_NUMERIC\\n' | "
                  "localedef --force --charmap ./map ./comma >/dev/null 2>&1");
    setlocale(LC_NUMERIC, "comma");
    ck_assert(!system("rm -r $LOCPATH"));
    ck_assert_str_eq(localeconv()->decimal_point, ",");
}

START_TEST(numbers_have_a_decimal_point_in_any_locale_of_the_caller) {
    use_decimal_comma();
    assert_read_as("percentile", "99.5", "\"percentile\":99.5");
    assert_read_as("scales", "0.5,2.25", "\"scales\":[0.5,2.25]");
    assert_read_as("rules", "[{\"match\": \"*\", \"sigma\": 2.5}]", "\"sigma\":2.5");

    const char *data = "[1.5, -0.25]";
    qd_source source = qd_source_memory(data, strlen(data));
    qd_result_info info;
    qd_error error;
    uint8_t *result =
        quantize(&source, "{\"scheme\": \"f32\", \"format\": \"raw\"}", NULL, &info, &error);
    ck_assert_mem_eq(result + info.offset, ((float[]){1.5f, -0.25f}), 2 * sizeof(float));
    free(result);
    setlocale(LC_NUMERIC, "C");
}
END_TEST

START_TEST(spaces_around_a_comma_are_no_part_of_a_glob) {
    assert_read_as("exclude", " a.* ,\tb c\t, d\n", "\"exclude\":[\"a.*\",\"b c\",\"d\"]");
}
END_TEST

TCase *option_tests(void) {
    TCase *tests = tcase_create("options");
    tcase_add_test(tests, numbers_have_a_decimal_point_in_any_locale_of_the_caller);
    tcase_add_test(tests, spaces_around_a_comma_are_no_part_of_a_glob);
    return tests;
}
