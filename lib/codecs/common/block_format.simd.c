#include "codecs/common/block_format.h"

/* No block takes more than a byte a value. */
enum { MAX_WORDS = MAX_BLOCK_VALUES / 4 };

/* ---- Items and bytes ---- */

/* Walks a field, and calls `move` with the place of each item's lowest bit in the block. Where the
 * field is aligned to 32-bit words, a call takes the four items that share a word. */
QD_INLINE void each_word(qd_field f,
                         void (*move)(qd_field, unsigned item, unsigned count, unsigned bit,
                                      const void *from, void *to),
                         const void *from, void *to) {
    if (f.step) {
        unsigned apart = f.first == CODES ? QD_VECTOR_COLS : 1;
        for (unsigned i = 0, run = 8 * f.at + f.shift; i < f.count;
             i += f.width, run += 8 * f.stride)
            for (unsigned j = 0; j < QD_MIN(f.width, f.count); j++)
                move(f, f.first + (i + j) * apart, 1, run + j * f.step, from, to);
        return;
    }
    bool by_words = f.width % 4 == 0 && f.at % 4 == 0;
    for (unsigned item = f.first; item < f.first + f.count; item += f.width) {
        for (unsigned i = 0; i < f.width; i += by_words ? 4 : 1) {
            if (by_words)
                move(f, item + i, 4, 8 * (f.at + i) + f.shift, from, to);
            else
                move(f, item + i, 1, 8 * (f.at + i) + f.shift, from, to);
        }
        f.shift += f.bits;
        f.at += f.width * (f.shift / 8);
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
    bytes = vi_mask(vi_shr(bytes, (int)f.low_bit), mask);
    *word = vi_or(*word, vi_shl(bytes, (int)(bit % 32)));
    if (f.step && bit % 32 + f.bits > 32)
        word[1] = vi_or(word[1], vi_shr(bytes, (int)(32 - bit % 32)));
}

QD_INLINE void unpack_items(qd_field f, unsigned item, unsigned count, unsigned bit,
                            const void *words, void *items) {
    vi bytes = vi_shr(((const vi *)words)[bit / 32], (int)(bit % 32)), *whole = (vi *)items + item;
    if (f.step && bit % 32 + f.bits > 32)
        bytes = vi_or(bytes, vi_shl(((const vi *)words)[bit / 32 + 1], (int)(32 - bit % 32)));
    QD_UNROLL
    for (unsigned i = 0; i < count; i++) {
        vi part = vi_mask(vi_shr(bytes, (int)(8 * i)), (1 << f.bits) - 1);
        whole[i] = f.low_bit ? vi_or(whole[i], vi_shl(part, (int)f.low_bit)) : part;
    }
}

QD_INLINE void read_items(qd_field f, unsigned item, unsigned count, unsigned bit,
                          const void *block, void *items) {
    for (unsigned i = 0; i < count; i++) {
        uint64_t stored =
            qd_load_uint((const uint8_t *)block + bit / 8 + i, (bit % 8 + f.bits + 7) / 8);
        ((uint32_t *)items)[item + i] |= (uint32_t)(stored >> bit % 8 & ((1u << f.bits) - 1))
                                         << f.low_bit;
    }
}

void ISA(qd_read_scale_items)(const qd_block_format *format, const uint8_t *block,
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

/* Sixteen blocks of a strip. A lane without a block has a length of 0. */
typedef struct batch {
    size_t size, bytes,
        words;        /* a block's values, its bytes, and the words that are moved for it */
    size_t stride;    /* the bytes from one lane's block to the next one's */
    size_t next, col; /* the first value that is in no batch yet */
    size_t count, starts[LANES], lengths[LANES];
    uint8_t *stored;
} batch;

/* An empty batch, after which next_batch() gives the first. */
static batch batch_before(const qd_layout *layout, const qd_strip *strip) {
    assert(layout->recipe.scheme->block_values <= MAX_BLOCK_VALUES &&
           layout->block_bits <= 32 * MAX_WORDS);
    size_t bytes = layout->block_bits / 8;
    return (batch){.size = layout->recipe.scheme->block_values,
                   .bytes = bytes,
                   .words = qd_round_up(bytes, 4 * LANES) / 4,
                   .stride = bytes,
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

static void write_blocks(const qd_block_format *format, const batch *b, vi *items) {
    vi words[MAX_WORDS];
    uint32_t blocks[LANES][MAX_WORDS];
    void *to[LANES];
    if (format->join_codes)
        format->join_codes(items);
    memset(words, 0, b->words * sizeof *words);
    for (const qd_field *f = format->fields; f->count; f++)
        each_word(*f, pack_items, items, words);
    for (size_t lane = 0; lane < LANES; lane++)
        to[lane] = blocks[lane];
    store_lanes(words, b->words, to);
    for (size_t lane = 0; lane < b->count; lane++)
        memcpy(b->stored + lane * b->stride, blocks[lane], b->bytes);
}

static void read_blocks(const qd_block_format *format, const batch *b, vi *items) {
    vi words[MAX_WORDS];
    uint8_t copy[(LANES + 1) * MAX_BLOCK_VALUES];
    const void *from[LANES];
    if (b->stride == b->bytes)
        memcpy(copy, b->stored, b->count * b->bytes);
    else
        for (size_t lane = 0; lane < b->count; lane++)
            memcpy(copy + lane * b->bytes, b->stored + lane * b->stride, b->bytes);
    memset(copy + b->count * b->bytes, 0, (LANES - b->count) * b->bytes + 4 * LANES);
    for (size_t lane = 0; lane < LANES; lane++)
        from[lane] = copy + lane * b->bytes;
    load_lanes(from, b->words, words);
    for (const qd_field *f = format->fields; f->count; f++)
        each_word(*f, unpack_items, words, items);
    if (format->split_codes)
        format->split_codes(items);
}

/* Sets `largest`, and returns whether all values are finite. */
static bool find_largest(qd_block_values *v, size_t size) {
    vi largest = vi_set(0);
    for (size_t i = 0; i < size; i++)
        largest = vi_max(largest, vf_magnitude(v->x[i]));
    v->largest = vi_as_float(largest);
    return !vf_nonfinite_lanes(v->largest);
}

/* ---- Strips: the lanes hold consecutive blocks ---- */

unsigned ISA(qd_encode_blocks)(const qd_layout *layout, const qd_strip *strip,
                               const float *values) {
    assert(qd_is_strip(layout, strip));
    const qd_block_format *format = qd_format_of(layout);
    qd_block_values v;
    vi items[ITEM_COUNT];
    unsigned faults = 0;
    v.measured = strip->importance.weights && !strip->importance.guessed;
    bool was_plain = false; /* the last batch left all weights at 1 */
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
        faults |= find_largest(&v, b.size) ? format->encode(format, layout, &v, items)
                                           : QD_FAULT_NONFINITE;
        if (faults & QD_FATAL_FAULTS)
            break;
        write_blocks(format, &b, items);
    }
    return faults;
}

void ISA(qd_decode_blocks)(const qd_layout *layout, const qd_strip *strip, float *values) {
    assert(qd_is_strip(layout, strip));
    const qd_block_format *format = qd_format_of(layout);
    vi items[ITEM_COUNT];
    vf decoded[MAX_BLOCK_VALUES];
    float padded[LANES][MAX_BLOCK_VALUES];
    for (batch b = batch_before(layout, strip); next_batch(&b, strip);) {
        void *to[LANES];
        for (size_t lane = 0; lane < LANES; lane++)
            to[lane] = b.lengths[lane] < b.size ? padded[lane] : values + b.starts[lane];
        read_blocks(format, &b, items);
        format->decode(format, items, decoded);
        store_lanes((const vi *)decoded, b.size, to);
        for (size_t lane = 0; lane < b.count; lane++)
            if (b.lengths[lane] < b.size)
                memcpy(values + b.starts[lane], padded[lane], b.lengths[lane] * sizeof(float));
    }
}

/* ---- Steps: the lanes hold the same block of consecutive rows ---- */

static size_t block_groups(const qd_layout *layout) {
    return qd_span_cols(layout) / qd_group_cols(layout);
}

static void read_groups(const qd_layout *layout, const vi *items, qd_group_scale *scales) {
    const qd_block_format *format = qd_format_of(layout);
    for (size_t group = 0, groups = block_groups(layout); group < groups; group++)
        format->read_group(format, layout, items, group, &scales[group]);
}

unsigned ISA(qd_fit_blocks)(const qd_layout *layout, const qd_span *span, qd_group_scale *scales) {
    const qd_block_format *format = qd_format_of(layout);
    size_t size = qd_span_cols(layout);
    assert(span->cols >= 1 && span->cols <= size);
    qd_block_values v;
    vi items[ITEM_COUNT];
    for (size_t i = 0; i < size; i++) {
        v.x[i] = i < span->cols ? span->values[i] : vf_zero();
        v.weight[i] = vf_set(i >= span->cols ? 0 : span->weights ? span->weights[i] : 1);
    }
    v.next = (uintptr_t)(span->values + span->cols);
    v.measured = span->weights && !span->guessed;
    unsigned faults =
        find_largest(&v, size) ? format->fit(format, layout, &v, items) : QD_FAULT_NONFINITE;
    if (!(faults & QD_FATAL_FAULTS))
        read_groups(layout, items, scales);
    return faults;
}

/* The first block of each of a panel's rows. */
static batch panel_batch(const qd_layout *layout, const qd_strip *strip) {
    assert(qd_is_panel(layout, strip));
    batch b = batch_before(layout, strip);
    b.count = strip->region.rows;
    b.stride = layout->row_bytes;
    return b;
}

/* Gives the columns of a block from `first` on the codes of zeros. */
static void pad_codes(const qd_layout *layout, const qd_group_scale *scales, size_t first,
                      vi *codes) {
    const qd_steps *steps = qd_codec_of(layout)->steps;
    size_t width = steps->round ? 1 : QD_VECTOR_COLS;
    static const vf zeros[QD_VECTOR_COLS];
    vf decoded[QD_VECTOR_COLS];
    for (size_t i = qd_round_up(first, width); i < qd_span_cols(layout); i += width) {
        const qd_group_scale *scale = &scales[i / qd_group_cols(layout)];
        if (steps->round)
            steps->round(layout, scale, vf_zero(), &codes[i]);
        else
            steps->round_vector(layout, scale, zeros, zeros, &codes[i], decoded);
    }
}

void ISA(qd_pack_blocks)(const qd_layout *layout, const qd_panel *panel, const qd_strip *strip) {
    const qd_group_scale *scales = panel->scales;
    size_t groups = block_groups(layout);
    batch b = panel_batch(layout, strip);
    for (size_t col = 0; col < layout->cols; col += b.size, b.stored += b.bytes, scales += groups) {
        vi items[ITEM_COUNT];
        size_t count = QD_MIN(b.size, layout->cols - col);
        memcpy(items + CODES, panel->codes + col, count * sizeof *items);
        pad_codes(layout, scales, count, items + CODES);
        for (size_t group = 0; group < groups; group++) {
            items[SUB_SCALES + group] = scales[group].k;
            items[SUB_MINIMUMS + group] = scales[group].j;
        }
        items[FACTORS] = scales->d;
        items[FACTORS + 1] = scales->dmin;
        write_blocks(qd_format_of(layout), &b, items);
    }
}

void ISA(qd_unpack_blocks)(const qd_layout *layout, const qd_strip *strip, const qd_panel *panel) {
    batch b = panel_batch(layout, strip);
    for (size_t col = 0; col < layout->cols; col += b.size, b.stored += b.bytes) {
        vi items[ITEM_COUNT];
        if (qd_format_of(layout)->vectors)
            memset(items + CODES, 0, b.size * sizeof *items);
        read_blocks(qd_format_of(layout), &b, items);
        memcpy(panel->codes + col, items + CODES,
               QD_MIN(b.size, layout->cols - col) * sizeof *items);
        read_groups(layout, items, panel->scales + col / qd_group_cols(layout));
    }
}
