/* The yardsticks: how fast one thread can read memory and do next to nothing with it. */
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

/* The same, which also writes one byte for every `shrink` that it reads: 1, 2, 4 or 8. */
void move_all(const uint64_t *restrict words, size_t count, uint64_t *restrict out, size_t shrink);

void move_all(const uint64_t *restrict words, size_t count, uint64_t *restrict out, size_t shrink) {
    enum { LINE = 8 };
    for (size_t i = 0; i + LINE * shrink <= count; out += LINE) {
        uint64_t line[LINE] = {0};
        for (size_t end = i + LINE * shrink; i < end; i += LINE)
            for (size_t k = 0; k < LINE; k++)
                line[k] |= words[i + k];
        for (size_t k = 0; k < LINE; k++)
            out[k] = line[k];
    }
}
