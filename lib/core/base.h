/* What every file of the library needs: small arithmetic, errors and allocation. */
#ifndef QD_CORE_BASE_H
#define QD_CORE_BASE_H

#include <float.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "quantd.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "every format here is little-endian");
_Static_assert(sizeof(size_t) == sizeof(uint64_t), "sizes and offsets are 64-bit");

#define QD_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define QD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define QD_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline uint64_t qd_ceil_div(uint64_t a, uint64_t b) { return a / b + (a % b != 0); }
static inline uint64_t qd_round_up(uint64_t a, uint64_t b) { return qd_ceil_div(a, b) * b; }

static inline uint32_t qd_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float qd_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* An unsigned little-endian integer of up to 8 bytes, at any alignment. */
static inline uint64_t qd_load_uint(const void *data, size_t bytes) {
    uint64_t value = 0;
    memcpy(&value, data, bytes);
    return value;
}

/* For numbers as text: the caller's locale may have a decimal comma. glibc keeps this one ready, so
 * it cannot fail and need not be freed. */
static inline locale_t qd_c_locale(void) { return newlocale(LC_ALL_MASK, "C", NULL); }

/* Puts "<kind> '<name>': " before the detail, and returns false. */
bool qd_blame(qd_error *error, const char *kind, const char *name);

/* Ends `text` before any white space that it ends with, and returns its first other byte. */
char *qd_trim(char *text);

/* Zeroed memory, or NULL and an error. */
void *qd_allocate(size_t count, size_t size, qd_error *error);
char *qd_format(qd_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A growing array of items of one size. All zero is an empty list. */
typedef struct qd_list {
    void *items;
    size_t count, capacity;
} qd_list;

/* Adds `count` zeroed items and returns the first. Earlier items may move. */
void *qd_list_extend(qd_list *list, size_t count, size_t size, qd_error *error);

#endif
