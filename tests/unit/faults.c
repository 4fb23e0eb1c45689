/* Sources and sinks that fail, and one that is larger than memory. */
#include <sys/resource.h>

#include "suites.h"

/* Counts down to the call that fails. */
static bool survives(void *countdown, const char *code, qd_error *error) {
    return __atomic_fetch_sub((long *)countdown, 1, __ATOMIC_RELAXED) != 0 ||
           qd_fail(error, code, "planted");
}

static bool read_ones(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                      qd_error *error) {
    (void)offset;
    memset(buffer, 0x3c, bytes); /* 1.06 as f16 */
    return survives(self->context, QD_SOURCE_FAILED, error);
}

static bool write_nowhere(const qd_sink *self, uint64_t offset, const void *data, size_t bytes,
                          qd_error *error) {
    (void)offset, (void)data, (void)bytes;
    return survives(self->context, QD_DISK_FULL, error);
}

static bool advance(void *context, uint64_t bytes) {
    qd_error unused;
    (void)bytes;
    return survives(context, QD_CANCELLED, &unused);
}

#define INPUT "\"dtype\": \"f16\", \"shape\": [300, 1024]"
static const char *const plans[] = {
    "{" INPUT ", \"scheme\": \"uint4\"}",
    "{" INPUT ", \"axis\": 1, \"nonfinite\": \"replace\"}",
    "{" INPUT ", \"granularity\": \"tensor\", \"method\": \"mse\"}",
    "{" INPUT ", \"scheme\": \"keep\"}",
};

START_TEST(a_failure_at_any_read_write_or_check_is_the_error_of_the_run) {
    const char *const codes[] = {QD_SOURCE_FAILED, QD_DISK_FULL, QD_CANCELLED};
    for (size_t kind = 0; kind < QD_COUNT(codes); kind++) {
        long call = 0;
        for (bool ok = false; !ok; call++) {
            long countdowns[] = {-1, -1, -1};
            countdowns[kind] = call;
            qd_source source = {300 * 1024 * 2, .read = read_ones, .context = &countdowns[0]};
            qd_sink sink = {.write = write_nowhere, .context = &countdowns[1]};
            qd_error error;
            ok = quantize_into(
                &source, plans[_i],
                &(qd_runner){.threads = 2, .advance = advance, .context = &countdowns[2]}, &sink,
                &error);
            ck_assert_int_eq(ok, countdowns[kind] >= 0);
            ck_assert(ok || qd_error_is(&error, codes[kind]));
        }
        ck_assert_int_gt(call, 2);
    }
}
END_TEST

#define HUGE_COUNT ((UINT64_C(1) << 31) + 1000)

/* As f8_e5m2: ones, but for a two at the very end. */
static bool read_huge(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                      qd_error *error) {
    (void)error;
    memset(buffer, 0x3c, bytes);
    if (offset + bytes == self->size)
        ((uint8_t *)buffer)[bytes - 1] = 0x40;
    return true;
}

typedef struct tally {
    uint64_t end, codes;
    uint8_t last[2];
} tally;

static bool write_tally(const qd_sink *self, uint64_t offset, const void *data, size_t bytes,
                        qd_error *error) {
    (void)error;
    tally *t = self->context;
    t->codes += bytes;
    if (offset + bytes > t->end && bytes >= 2)
        memcpy(t->last, (const uint8_t *)data + bytes - 2, 2);
    t->end = QD_MAX(t->end, offset + bytes);
    return true;
}

START_TEST(a_row_of_more_than_2_to_the_31_values_takes_little_memory) {
    qd_source source = {HUGE_COUNT, .read = read_huge};
    tally t = {0};
    qd_error error;
    ck_assert(quantize_into(&source,
                            "{\"dtype\": \"f8_e5m2\", \"shape\": [2147484648], \"stats\": false}",
                            NULL, &(qd_sink){.write = write_tally, .context = &t}, &error));
    ck_assert_uint_gt(t.end, HUGE_COUNT);
    ck_assert_uint_eq(t.codes, t.end);
    ck_assert_mem_eq(t.last, ((uint8_t[]){64, 127}), 2);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    ck_assert_int_lt(usage.ru_maxrss, 64 << 10);
}
END_TEST

TCase *fault_tests(void) {
    TCase *tests = tcase_create("faults");
    tcase_add_loop_test(tests, a_failure_at_any_read_write_or_check_is_the_error_of_the_run, 0,
                        QD_COUNT(plans));
    if (!getenv("QUANTD_SANITIZED")) /* minutes there, and the sanitizers' own memory */
        tcase_add_test(tests, a_row_of_more_than_2_to_the_31_values_takes_little_memory);
    return tests;
}
