/* Bit packing. Codes fill a row from the least significant bit of its first byte up, and each row
 * is padded with zero bits to a whole byte. Five 4-bit codes a b c d e:
 *
 *     byte 0: bbbb aaaa    byte 1: dddd cccc    byte 2: 0000 eeee
 *
 * Kernels count codes from the lowest, so flipping the top bit gives two's complement. */
#include "codecs/kernels.h"

#define VECTOR_BYTES (4 * LANES)
#define EACH_BYTE UINT64_C(0x0101010101010101)

/* `flip` repeats every four bytes. */
static void copy_flipped(const uint8_t *from, size_t bytes, uint32_t flip, uint8_t *to) {
    size_t i = 0;
    for (; i + VECTOR_BYTES <= bytes; i += VECTOR_BYTES)
        vi_store(to + i, vi_xor(vi_load(from + i), vi_set((int32_t)flip)));
    for (; i < bytes; i++)
        to[i] = from[i] ^ (uint8_t)(flip >> (i % 4 * 8));
}

/* These take whole steps from the front of a row, and return how many codes that was. */

static size_t pack_nibbles(const uint8_t *codes, size_t count, uint32_t flip, uint8_t *row) {
    size_t i = 0;
    for (; i + 2 * VECTOR_BYTES <= count; i += 2 * VECTOR_BYTES) {
        vi pairs[2];
        QD_UNROLL
        for (size_t k = 0; k < 2; k++) {
            vi four = vi_load(codes + i + k * VECTOR_BYTES);
            four = vi_mask(vi_or(four, vi_shr(four, 4)), 0x00ff00ff);
            pairs[k] = vi_mask(vi_or(four, vi_shr(four, 8)), 0xffff);
        }
        vi eight = vi_or(vi_even(pairs[0], pairs[1]), vi_shl(vi_odd(pairs[0], pairs[1]), 16));
        vi_store(row + i / 2, vi_xor(eight, vi_set((int32_t)(flip * 0x11111111u))));
    }
    return i;
}

static size_t unpack_nibbles(const uint8_t *row, size_t count, uint32_t flip, uint8_t *codes) {
    size_t i = 0;
    for (; i + VECTOR_BYTES <= count; i += VECTOR_BYTES) {
        vi four = vi_load_u16(row + i / 2);
        four = vi_mask(vi_or(four, vi_shl(four, 8)), 0x00ff00ff);
        four = vi_mask(vi_or(four, vi_shl(four, 4)), 0x0f0f0f0f);
        vi_store(codes + i, vi_xor(four, vi_set((int32_t)(flip * 0x01010101u))));
    }
    return i;
}

/* Eight codes are `bits` bytes. A step moves a whole word, so it stops eight bytes from the end. */
static size_t whole_steps(size_t count, int bits) {
    size_t bytes = count * (size_t)bits / 8;
    return bytes < 8 ? 0 : (bytes - 8) / (size_t)bits;
}

static size_t pack_eights(const uint8_t *codes, size_t count, int bits, uint32_t flip,
                          uint8_t *row) {
    const uint64_t bytes = 0x00ff00ff00ff00ff, pairs = 0x0000ffff0000ffff, low = 0xffffffff;
    size_t steps = whole_steps(count, bits);
    for (size_t step = 0; step < steps; step++) {
        uint64_t word = qd_load_uint(codes + 8 * step, 8) ^ flip * EACH_BYTE;
        word = (word & bytes) | (word & ~bytes) >> (8 - bits);
        word = (word & pairs) | (word & ~pairs) >> (16 - 2 * bits);
        word = (word & low) | (word & ~low) >> (32 - 4 * bits);
        memcpy(row + step * (size_t)bits, &word, sizeof word);
    }
    return 8 * steps;
}

static size_t unpack_eights(const uint8_t *row, size_t count, int bits, uint32_t flip,
                            uint8_t *codes) {
    uint64_t one = (UINT64_C(1) << bits) - 1, two = one << bits | one, four = two << 2 * bits | two;
    one *= 0x0001000100010001;
    two *= 0x0000000100000001;
    size_t steps = whole_steps(count, bits);
    for (size_t step = 0; step < steps; step++) {
        uint64_t word = qd_load_uint(row + step * (size_t)bits, 8);
        word = (word & four) | (word >> 4 * bits & four) << 32;
        word = (word & two) | (word >> 2 * bits & two) << 16;
        word = ((word & one) | (word >> bits & one) << 8) ^ flip * EACH_BYTE;
        memcpy(codes + 8 * step, &word, sizeof word);
    }
    return 8 * steps;
}

static void pack_row(const uint8_t *codes, size_t count, int bits, uint32_t flip, uint8_t *row) {
    size_t i = bits == 4  ? pack_nibbles(codes, count, flip, row)
               : bits < 8 ? pack_eights(codes, count, bits, flip, row)
                          : 0;
    row += i * (size_t)bits / 8;
    uint64_t pending = 0;
    int pending_bits = 0;
    for (; i < count; i++) {
        pending |= ((bits > 8 ? qd_load_uint(codes + 2 * i, 2) : codes[i]) ^ flip) << pending_bits;
        pending_bits += bits;
        if (pending_bits >= 32) {
            memcpy(row, &pending, 4);
            row += 4;
            pending >>= 32;
            pending_bits -= 32;
        }
    }
    for (; pending_bits > 0; pending_bits -= 8, pending >>= 8)
        *row++ = (uint8_t)pending;
}

static void unpack_row(const uint8_t *row, size_t count, int bits, uint32_t flip, uint8_t *codes) {
    size_t i = bits == 4  ? unpack_nibbles(row, count, flip, codes)
               : bits < 8 ? unpack_eights(row, count, bits, flip, codes)
                          : 0;
    row += i * (size_t)bits / 8;
    uint32_t pending = 0;
    int pending_bits = 0;
    for (; i < count; i++, pending_bits -= bits, pending >>= bits) {
        for (; pending_bits < bits; pending_bits += 8)
            pending |= (uint32_t)*row++ << pending_bits;
        uint32_t code = (pending & ((1u << bits) - 1)) ^ flip;
        if (bits > 8)
            memcpy(codes + 2 * i, &code, 2);
        else
            codes[i] = (uint8_t)code;
    }
}

typedef struct packing {
    int bits;
    uint32_t flip;
    size_t rows, cols, flat_bytes, row_bytes; /* rows that need no padding are joined into one */
} packing;

static packing packing_of(const qd_layout *layout, const qd_strip *strip) {
    const qd_scheme *scheme = layout->recipe.scheme;
    assert(scheme->block_values == 1 && scheme->bits <= 16 && strip->flat_codes);
    size_t bits = (size_t)scheme->bits;
    bool padded = strip->region.cols * bits % 8 != 0;
    size_t cols = padded ? strip->region.cols : strip->count;
    packing p = {.bits = scheme->bits,
                 .flip = layout->recipe.offset_codes ? 0 : (uint32_t)-scheme->code_min,
                 .rows = padded ? strip->region.rows : 1,
                 .cols = cols,
                 .flat_bytes = bits > 8 ? 2 * cols : cols,
                 .row_bytes = (cols * bits + 7) / 8};
    if (bits % 8 == 0)
        p.flip *= bits == 8 ? 0x01010101 : 0x00010001;
    return p;
}

void ISA(qd_pack_bits)(const qd_layout *layout, const qd_strip *strip) {
    packing p = packing_of(layout, strip);
    if (p.bits % 8 == 0) {
        copy_flipped(strip->flat_codes, p.row_bytes, p.flip, strip->codes[0]);
        return;
    }
    for (size_t row = 0; row < p.rows; row++)
        pack_row(strip->flat_codes + row * p.flat_bytes, p.cols, p.bits, p.flip,
                 strip->codes[0] + row * p.row_bytes);
}

void ISA(qd_unpack_bits)(const qd_layout *layout, const qd_strip *strip) {
    packing p = packing_of(layout, strip);
    if (p.bits % 8 == 0) {
        copy_flipped(strip->codes[0], p.row_bytes, p.flip, strip->flat_codes);
        return;
    }
    for (size_t row = 0; row < p.rows; row++)
        unpack_row(strip->codes[0] + row * p.row_bytes, p.cols, p.bits, p.flip,
                   strip->flat_codes + row * p.flat_bytes);
}
