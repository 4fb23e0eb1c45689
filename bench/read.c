/* The yardstick: how fast one thread can read memory and do next to nothing with it. */
#include <stddef.h>
#include <stdint.h>

uint64_t read_all(const uint64_t *words, size_t count);

uint64_t read_all(const uint64_t *words, size_t count) {
    enum { STEP = 32 };
    uint64_t seen[STEP] = {0}, all = 0;
    for (size_t i = 0; i + STEP <= count; i += STEP)
        for (size_t k = 0; k < STEP; k++)
            seen[k] |= words[i + k];
    for (size_t k = 0; k < STEP; k++)
        all |= seen[k];
    return all;
}
