/* libFuzzer seldom writes a large number in decimal, and a header that it lengthens is refused for
 * that alone. So half of all changes are made here, and keep the length of their header right. */
#include <ctype.h>
#include <stdio.h>

#include "core/base.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

enum { PIECE_BYTES = 32 };

static const struct {
    const char *mark; /* which follows the length */
    size_t length_bytes;
} headers[] = {{"{\"", 8}, {"{'descr", 2}};

static void resize_header(uint8_t *data, size_t at, size_t removed, size_t added) {
    for (size_t i = 0; i < QD_COUNT(headers); i++) {
        size_t bytes = headers[i].length_bytes, mark = strlen(headers[i].mark);
        for (size_t start = bytes; start + mark <= at; start++) {
            uint64_t length = qd_load_uint(data + start - bytes, bytes);
            if (memcmp(data + start, headers[i].mark, mark) != 0 || length > UINT16_MAX ||
                start + length < at + removed)
                continue;
            length += added - removed;
            memcpy(data + start - bytes, &length, bytes);
            return;
        }
    }
}

/* A power of two or its neighbour. */
static size_t make_number(unsigned *seed, char piece[PIECE_BYTES]) {
    uint64_t power = 1ULL << rand_r(seed) % (rand_r(seed) % 2 ? 4 : 64);
    return (size_t)snprintf(piece, PIECE_BYTES, "%s%" PRIu64, rand_r(seed) % 8 ? "" : "-",
                            power + (uint64_t)(rand_r(seed) % 3) - 1);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    if (size == 0 || size + PIECE_BYTES > most || rand_r(&seed) % 2)
        return LLVMFuzzerMutate(data, size, most);
    char piece[PIECE_BYTES];
    size_t at = (size_t)rand_r(&seed) % size, removed = 0, added;
    if (rand_r(&seed) % 2) {
        while (at < size && !isdigit(data[at]))
            at++;
        while (at + removed < size && isdigit(data[at + removed]))
            removed++;
        added = make_number(&seed, piece);
    } else {
        removed = QD_MIN(size - at, PIECE_BYTES / 2);
        added = LLVMFuzzerMutate(memcpy(piece, data + at, removed), removed, PIECE_BYTES);
    }
    resize_header(data, at, removed, added);
    memmove(data + at + added, data + at + removed, size - at - removed);
    memcpy(data + at, piece, added);
    return size + added - removed;
}
