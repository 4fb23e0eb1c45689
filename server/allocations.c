/* The linker's --wrap sends the allocations of the server and of libquantd here, to be metered.
 * Those of other libraries do not come here, as not all of them survive a refusal. */
#include <errno.h>
#include <malloc.h>

#include "jobs/limits/memory.h"

#define WRAP(type, name, ...)                                                                      \
    type real_##name(__VA_ARGS__) __asm__("__real_" #name);                                        \
    type metered_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                     \
    type metered_##name(__VA_ARGS__)

/* The allocator leaves gaps between its blocks. They came to a sixth for a model of 77,000 tensors.
 */
static size_t with_gaps(size_t bytes) { return bytes + MIN(bytes / 4, SIZE_MAX - bytes); }

static int64_t size_of(void *block) {
    return block ? (int64_t)with_gaps(malloc_usable_size(block) + sizeof(size_t)) : 0;
}

static size_t product(size_t count, size_t size) {
    size_t bytes;
    return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

static bool may_take(size_t bytes) {
    if (!meter_is_on() || meter_allows(with_gaps(bytes)))
        return true;
    errno = ENOMEM;
    return false;
}

static void *counted(void *block) {
    if (meter_is_on())
        meter_count(size_of(block));
    return block;
}

WRAP(void *, malloc, size_t bytes) { return may_take(bytes) ? counted(real_malloc(bytes)) : NULL; }

WRAP(void *, calloc, size_t count, size_t size) {
    return may_take(product(count, size)) ? counted(real_calloc(count, size)) : NULL;
}

WRAP(void *, aligned_alloc, size_t alignment, size_t bytes) {
    return may_take(bytes) ? counted(real_aligned_alloc(alignment, bytes)) : NULL;
}

WRAP(char *, strdup, const char *text) {
    return may_take(strlen(text)) ? counted(real_strdup(text)) : NULL;
}

WRAP(char *, strndup, const char *text, size_t most) {
    return may_take(strnlen(text, most)) ? counted(real_strndup(text, most)) : NULL;
}

WRAP(void *, realloc, void *block, size_t bytes) {
    if (!meter_is_on())
        return real_realloc(block, bytes);
    int64_t before = size_of(block);
    void *moved =
        may_take(bytes - MIN(bytes, malloc_usable_size(block))) ? real_realloc(block, bytes) : NULL;
    if (moved)
        meter_count(size_of(moved) - before);
    return moved;
}

WRAP(void *, reallocarray, void *block, size_t count, size_t size) {
    return metered_realloc(block, product(count, size));
}

WRAP(void, free, void *block) {
    if (meter_is_on())
        meter_count(-size_of(block));
    real_free(block);
}

/* jansson survives one, except as its lexer doubles its buffer: 2.14 then reads past the end. So a
 * power of two is only counted, and the allocation after it is refused. */
static void *json_malloc(size_t bytes) {
    return bytes & (bytes - 1) ? metered_malloc(bytes) : counted(real_malloc(bytes));
}

__attribute__((constructor)) static void meter_json(void) {
    json_set_alloc_funcs(json_malloc, metered_free);
}
