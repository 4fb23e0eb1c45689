#include "tensor/view.h"
#include "suites.h"

static bool read_memory(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                        qd_error *error) {
    (void)error;
    memcpy(buffer, (const char *)self->context + offset, bytes);
    return true;
}

START_TEST(any_range_of_a_strided_tensor_reads_in_row_major_order) {
    enum { STORED = 400000, COUNT = 7 * 30 * 50 };
    static const uint64_t steps[][3] = {{1, 7, 210}, {50, 350, 1}, {0, 3, 8000}, {50000, 100, 2}};
    static uint32_t stored[STORED], found[COUNT];
    for (uint32_t i = 0; i < STORED; i++)
        stored[i] = i;
    const uint64_t *step = steps[_i / 2];
    qd_strides strides = {{3, {7, 30, 50}}, {step[0], step[1], step[2]}};
    qd_source source = _i % 2 ? qd_source_memory(stored, sizeof stored)
                              : (qd_source){sizeof stored, .read = read_memory, .context = stored};
    qd_view view = {{&source, 0}, sizeof *stored, .strides = &strides};
    for (size_t first = 0; first < COUNT; first += 487) {
        size_t count = (COUNT - first) / (1 + first % 5), wrong = 0;
        qd_error error;
        ck_assert(qd_view_read(&view, first, count, (uint8_t *)found, &error));
        for (size_t i = first; i < first + count; i++)
            wrong +=
                found[i - first] != i / 1500 * step[0] + i / 50 % 30 * step[1] + i % 50 * step[2];
        ck_assert_uint_eq(wrong, 0);
    }
}
END_TEST

TCase *view_tests(void) {
    TCase *tests = tcase_create("view");
    tcase_add_loop_test(tests, any_range_of_a_strided_tensor_reads_in_row_major_order, 0, 8);
    return tests;
}
