#include "codecs/lanes.h"

/* No block takes more than a byte a value. */
enum { MAX_WORDS = MAX_BLOCK_VALUES / 4 };

/* ---- Items and bytes ---- */

/* Calls `move` for the four items that begin in each word of a field, or for fewer where the span
 * is shorter, with the place of the first one's lowest bit. */
QD_INLINE void each_word(qd_field f,
                         void (*move)(qd_field, unsigned item, unsigned count, unsigned bit,
                                      const void *from, void *to),
                         const void *from, void *to) {
    bool by_words = f.span % 4 == 0 && f.at % 4 == 0;
    for (unsigned item = f.first; item < f.first + f.count; item += f.span) {
        for (unsigned i = 0; i < f.span; i += by_words ? 4 : 1) {
            if (by_words)
                move(f, item + i, 4, 8 * (f.at + i) + f.shift, from, to);
            else
                move(f, item + i, 1, 8 * (f.at + i) + f.shift, from, to);
        }
        f.shift += f.bits;
        f.at += f.span * (f.shift / 8);
        f.shift %= 8;
    }
}

QD_INLINE void pack_items(qd_field f, unsigned item, unsigned count, unsigned bit,
                          const void *items, void *words) {
    int32_t mask = (int32_t)(((1u << f.bits) - 1) * (count == 4 ? 0x01010101u : 1));
    vi bytes = ((const vi *)items)[item], *word = (vi *)words + bit / 32;
    QD_UNROLL
    for (unsigned i = 1; i < count; i++)
        bytes = vi_or(bytes, vi_shl(((const vi *)items)[item + i], (int)(8 * i)));
    *word = vi_or(*word, vi_shl(vi_mask(vi_shr(bytes, (int)f.from), mask), (int)(bit % 32)));
}

QD_INLINE void unpack_items(qd_field f, unsigned item, unsigned count, unsigned bit,
                            const void *words, void *items) {
    vi bytes = vi_shr(((const vi *)words)[bit / 32], (int)(bit % 32)), *whole = (vi *)items + item;
    QD_UNROLL
    for (unsigned i = 0; i < count; i++) {
        vi part = vi_mask(vi_shr(bytes, (int)(8 * i)), (1 << f.bits) - 1);
        whole[i] = f.from ? vi_or(whole[i], vi_shl(part, (int)f.from)) : part;
    }
}

QD_INLINE void read_items(qd_field f, unsigned item, unsigned count, unsigned bit,
                          const void *block, void *items) {
    for (unsigned i = 0; i < count; i++) {
        uint64_t stored = qd_load_uint((const uint8_t *)block + bit / 8 + i, (f.bits + 7) / 8);
        ((uint32_t *)items)[item + i] |= (uint32_t)(stored >> bit % 8 & ((1u << f.bits) - 1))
                                         << f.from;
    }
}

void ISA(qd_read_factors)(const qd_lane_format *format, const uint8_t *block,
                          uint32_t items[ITEM_COUNT]) {
    memset(items, 0, ITEM_COUNT * sizeof *items);
    for (const qd_field *f = format->fields; f->count; f++)
        if (f->first >= SUB_SCALES)
            each_word(*f, read_items, block, items);
}

/* ---- Between blocks in memory and lanes ---- */

static void load_lanes(const void *const from[LANES], size_t words, vi *to) {
    for (size_t at = 0; at < words; at += LANES) {
        vi square[LANES];
        QD_UNROLL
        for (size_t lane = 0; lane < LANES; lane++)
            square[lane] = vi_load((const uint8_t *)from[lane] + 4 * at);
        vi_transpose(square);
        QD_UNROLL
        for (size_t i = 0; i < LANES; i++)
            to[at + i] = square[i];
    }
}

static void store_lanes(const vi *from, size_t words, void *const to[LANES]) {
    for (size_t at = 0; at < words; at += LANES) {
        vi square[LANES];
        QD_UNROLL
        for (size_t i = 0; i < LANES; i++)
            square[i] = from[at + i];
        vi_transpose(square);
        QD_UNROLL
        for (size_t lane = 0; lane < LANES; lane++)
            vi_store((uint8_t *)to[lane] + 4 * at, square[lane]);
    }
}

/* The next sixteen blocks of a strip. Lanes past its end have a length of 0. */
typedef struct batch {
    size_t size, bytes, words; /* of a block */
    size_t next, col;          /* the first value that is in no batch yet */
    size_t count, starts[LANES], lengths[LANES];
    uint8_t *stored;
} batch;

static batch batch_before(const qd_layout *layout, const qd_strip *strip) {
    size_t bytes = layout->block_bits / 8;
    return (batch){layout->recipe.scheme->block_values, bytes, qd_round_up(bytes, 4 * LANES) / 4,
                   .stored = strip->codes[0]};
}

static bool next_batch(batch *b, const qd_strip *strip) {
    b->stored += b->count * b->bytes;
    b->count = 0;
    for (size_t lane = 0; lane < LANES; lane++) {
        b->starts[lane] = b->next;
        b->lengths[lane] =
            b->next < strip->count ? QD_MIN(b->size, strip->region.cols - b->col) : 0;
        b->count += b->lengths[lane] > 0;
        b->next += b->lengths[lane];
        b->col = b->col + b->size < strip->region.cols ? b->col + b->size : 0;
    }
    return b->count > 0;
}

/* Loads floats of the lanes' blocks, with zeros past each one's length. */
static void load_padded(const batch *b, const float *const blocks[LANES], vf *to) {
    float padded[LANES][MAX_BLOCK_VALUES];
    const void *from[LANES];
    for (size_t lane = 0; lane < LANES; lane++) {
        from[lane] = blocks[lane];
        if (b->lengths[lane] < b->size) {
            memset(padded[lane], 0, b->size * sizeof(float));
            from[lane] = memcpy(padded[lane], blocks[lane], b->lengths[lane] * sizeof(float));
        }
    }
    load_lanes(from, b->size, (vi *)to);
}

static void load_weights(const batch *b, const qd_layout *layout, const qd_strip *strip,
                         vf *weights) {
    const float *blocks[LANES];
    int32_t lengths[LANES];
    for (size_t lane = 0; lane < LANES; lane++) {
        lengths[lane] = (int32_t)b->lengths[lane];
        if (strip->importance.weights)
            blocks[lane] = qd_weights_at(layout, &strip->importance,
                                         strip->first + b->starts[lane < b->count ? lane : 0]);
    }
    if (strip->importance.weights) {
        load_padded(b, blocks, weights);
        return;
    }
    for (size_t i = 0; i < b->size; i++)
        weights[i] = vf_select(vi_less(vi_set((int32_t)i), vi_load(lengths)), vf_set(1), vf_zero());
}

static void write_blocks(const qd_lane_format *format, const batch *b, const vi *items) {
    vi words[MAX_WORDS];
    uint32_t blocks[LANES][MAX_WORDS];
    void *to[LANES];
    memset(words, 0, b->words * sizeof *words);
    for (const qd_field *f = format->fields; f->count; f++)
        each_word(*f, pack_items, items, words);
    for (size_t lane = 0; lane < LANES; lane++)
        to[lane] = blocks[lane];
    store_lanes(words, b->words, to);
    for (size_t lane = 0; lane < b->count; lane++)
        memcpy(b->stored + lane * b->bytes, blocks[lane], b->bytes);
}

static void read_blocks(const qd_lane_format *format, const batch *b, vi *items) {
    vi words[MAX_WORDS];
    uint8_t copy[(LANES + 1) * MAX_BLOCK_VALUES];
    const void *from[LANES];
    memcpy(copy, b->stored, b->count * b->bytes);
    memset(copy + b->count * b->bytes, 0, (LANES - b->count) * b->bytes + 4 * LANES);
    for (size_t lane = 0; lane < LANES; lane++)
        from[lane] = copy + lane * b->bytes;
    load_lanes(from, b->words, words);
    for (const qd_field *f = format->fields; f->count; f++)
        each_word(*f, unpack_items, words, items);
}

unsigned ISA(qd_encode_lanes)(const qd_lane_format *format, const qd_layout *layout,
                              const qd_strip *strip, const float *values) {
    qd_lane_values v;
    vi items[ITEM_COUNT];
    unsigned faults = 0;
    v.thorough = strip->importance.weights && !strip->importance.guessed;
    bool was_plain = false; /* all weights are 1 */
    for (batch b = batch_before(layout, strip); next_batch(&b, strip);) {
        const float *blocks[LANES];
        for (size_t lane = 0; lane < LANES; lane++)
            blocks[lane] = values + b.starts[lane];
        load_padded(&b, blocks, v.x);
        v.next = (uintptr_t)(values + b.next);
        bool plain = !strip->importance.weights && b.next - b.starts[0] == LANES * b.size;
        if (!plain || !was_plain)
            load_weights(&b, layout, strip, v.weight);
        was_plain = plain;
        vi largest = vi_set(0);
        for (size_t i = 0; i < b.size; i++)
            largest = vi_max(largest, vf_magnitude(v.x[i]));
        v.largest = vi_as_float(largest);
        faults |= vf_nonfinite_lanes(v.largest) ? QD_FAULT_NONFINITE
                                                : format->encode(format, layout, &v, items);
        if (faults & QD_FATAL_FAULTS)
            break;
        write_blocks(format, &b, items);
    }
    return faults;
}

void ISA(qd_decode_lanes)(const qd_lane_format *format, const qd_layout *layout,
                          const qd_strip *strip, float *values) {
    vi items[ITEM_COUNT];
    vf decoded[MAX_BLOCK_VALUES];
    float padded[LANES][MAX_BLOCK_VALUES];
    for (batch b = batch_before(layout, strip); next_batch(&b, strip);) {
        void *to[LANES];
        for (size_t lane = 0; lane < LANES; lane++)
            to[lane] = b.lengths[lane] < b.size ? padded[lane] : values + b.starts[lane];
        read_blocks(format, &b, items);
        format->decode(format, layout, items, decoded);
        store_lanes((const vi *)decoded, b.size, to);
        for (size_t lane = 0; lane < b.count; lane++)
            if (b.lengths[lane] < b.size)
                memcpy(values + b.starts[lane], padded[lane], b.lengths[lane] * sizeof(float));
    }
}
