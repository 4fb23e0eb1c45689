#include "linalg/matrix.h"
#include "suites.h"

enum { ROWS = 37, COLS = 70, TERMS = 600, RUN = 256 };

/* In the worst case every term has the same sign and size, and the sums are at their limit. */
static float value_of(int pattern, size_t lane, size_t term) {
    float noise = (float)((lane * 7919 + term * term * 104729) % 2001) / 1000 - 1;
    float values[] = {noise * powf(10, (float)(lane % 9) - 4), lane % 2 ? 3 : -3,
                      term == lane ? 1e4f : noise, lane % 3 ? noise : 0};
    return values[pattern];
}

static qd_matrix filled(int pattern, size_t lanes, bool transposed) {
    qd_matrix m;
    qd_error error;
    ck_assert(qd_matrix_init(&m, transposed ? TERMS : lanes, transposed ? lanes : TERMS, &error));
    m = transposed ? qd_transposed(m) : m;
    for (size_t i = 0; i < lanes * TERMS; i++)
        *qd_at(m, i / TERMS, i % TERMS) = value_of(pattern, i / TERMS, i % TERMS);
    return m;
}

/* Rounding moves a run by at most sqrt(256) / 2 in 32,000 of its length, in each operand. */
START_TEST(a_product_in_fixed_point_is_within_its_bound_of_the_exact_one) {
    qd_matrix a = filled(_i / 4, ROWS, _i & 1), b = filled(_i / 4, COLS, _i & 2), c;
    qd_cpu cpu = {0};
    qd_error error;
    ck_assert(qd_isa_select(NULL, &cpu.isa, &error) && qd_matrix_init(&c, ROWS, COLS, &error) &&
              qd_multiply_in(cpu, QD_FIXED_POINT, QD_SET, c, a, qd_transposed(b), &error));
    size_t wrong = 0;
    for (size_t i = 0; i < ROWS * COLS; i++) {
        double exact = 0, squares[2] = {0};
        for (size_t k = 0; k < TERMS; k++) {
            double x = *qd_at(a, i / COLS, k), y = *qd_at(b, i % COLS, k);
            exact += x * y;
            squares[0] += x * x;
            squares[1] += y * y;
        }
        wrong += !(fabs(c.data[i] - exact) <= sqrt(RUN * squares[0] * squares[1]) / 32000);
    }
    ck_assert_uint_eq(wrong, 0);
    free(a.data);
    free(b.data);
    free(c.data);
}
END_TEST

TCase *product_tests(void) {
    TCase *tests = tcase_create("product");
    tcase_add_loop_test(tests, a_product_in_fixed_point_is_within_its_bound_of_the_exact_one, 0,
                        16);
    return tests;
}
