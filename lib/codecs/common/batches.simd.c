#include "codecs/common/batches.h"

/* No block scheme takes more than two bytes a value. */
#define BATCH_BYTES (2 * BATCH_VALUES)
#define LINE_BYTES (4 * LANES)

typedef struct walk {
    size_t block_values, block_bytes, batch_blocks;
    size_t cols, row_blocks, blocks;
    size_t direct; /* the blocks, from the first, that need no padding and fill whole batches */
} walk;

static walk walk_of(const qd_layout *layout, const qd_strip *strip) {
    size_t size = layout->recipe.scheme->block_values, cols = strip->region.cols;
    assert(BATCH_VALUES % size == 0 && layout->block_bits <= 16 * size);
    walk w = {.block_values = size,
              .block_bytes = layout->block_bits / 8,
              .batch_blocks = BATCH_VALUES / size,
              .cols = cols,
              .row_blocks = QD_MAX(qd_ceil_div(cols, size), 1)};
    w.blocks = w.row_blocks * strip->region.rows;
    w.direct = (cols % size ? cols : strip->count) / BATCH_VALUES * w.batch_blocks;
    return w;
}

/* Where a block's values begin in the strip, and how many it really has. */
static size_t block_start(const walk *w, size_t block, size_t *count) {
    assert(w->row_blocks > 0);
    size_t col = block % w->row_blocks * w->block_values;
    *count = QD_MIN(w->block_values, w->cols - col);
    return block / w->row_blocks * w->cols + col;
}

void ISA(qd_stream_out)(const uint8_t *from, size_t bytes, uint8_t *to) {
    size_t at = QD_MIN(-(uintptr_t)to % LINE_BYTES, bytes);
    memcpy(to, from, at);
    for (; at + LINE_BYTES <= bytes; at += LINE_BYTES)
        vi_stream(to + at, vi_load(from + at));
    memcpy(to + at, from + at, bytes - at);
}

bool ISA(qd_stream_batches)(const qd_layout *layout, const qd_strip *strip, qd_dtype dtype,
                            const uint8_t *stored, qd_sums *sums, qd_batch_encoder encode) {
    const size_t size = layout->recipe.scheme->block_values, width = qd_dtypes[dtype].bytes,
                 block_bytes = layout->block_bits / 8;
    assert(qd_can_stream(layout, dtype));
    if (strip->region.cols % size)
        return false;
    qd_tally tally = qd_tally_new();
    qd_sums total = sums ? *sums : (qd_sums){0};
    for (size_t at = 0, values, tallied = 0; at < strip->count; at += values) {
        float padded[BATCH_VALUES];
        uint8_t last[BATCH_BYTES], *to = strip->codes[0] + at / size * block_bytes;
        qd_batches b = {.stored = stored + at * width,
                        .dtype = dtype,
                        .count = QD_MIN((strip->count - at) / BATCH_VALUES, MAX_BATCHES),
                        .blocks = strip->bypass_cache ? strip->flat_codes : to,
                        .ahead = qd_ahead_from(strip, at),
                        .tally = sums ? &tally : NULL};
        values = b.count ? b.count * BATCH_VALUES : strip->count - at;
        if (!b.count) { /* blocks of zeros fill the batch, and add nothing to the tally */
            memset(padded, 0, BATCH_VALUES * width);
            b.stored = memcpy(padded, b.stored, values * width);
            b.count = 1;
            b.blocks = last;
        }
        size_t bytes = values / size * block_bytes;
        qd_fetch((qd_ahead){(uintptr_t)to, 1}, bytes); /* the line that two pieces share */
        if (encode(layout, &b))
            return false;
        if (b.blocks == last)
            memcpy(to, last, bytes);
        else if (strip->bypass_cache)
            ISA(qd_stream_out)(b.blocks, bytes, to);
        tallied += values;
        if (sums && (tallied == QD_MAX_TALLIED || at + values == strip->count)) {
            if (!ISA(qd_tally_close)(&tally, tallied, &total))
                return false;
            tally = qd_tally_new();
            tallied = 0;
        }
    }
    if (sums)
        *sums = total;
    return true;
}

unsigned ISA(qd_encode_batches)(const qd_layout *layout, const qd_strip *strip, const float *values,
                                qd_batch_encoder encode) {
    assert(qd_is_strip(layout, strip));
    walk w = walk_of(layout, strip);
    unsigned faults = 0;
    size_t block = 0;
    for (; block < w.direct && !strip->importance.weights; block += w.batch_blocks)
        faults |= encode(layout,
                         &(qd_batches){.stored = (const uint8_t *)(values + block * w.block_values),
                                       .dtype = QD_F32,
                                       .count = 1,
                                       .blocks = strip->codes[0] + block * w.block_bytes,
                                       .ahead = qd_ahead_from(strip, block * w.block_values)});
    for (; block < w.blocks; block += w.batch_blocks) {
        float padded[BATCH_VALUES] = {0}, weights[BATCH_VALUES] = {0};
        uint8_t bytes[BATCH_BYTES];
        size_t blocks = QD_MIN(w.batch_blocks, w.blocks - block), count;
        for (size_t k = 0; k < blocks; k++) {
            size_t start = block_start(&w, block + k, &count);
            memcpy(padded + k * w.block_values, values + start, count * sizeof *values);
            const float *given =
                strip->importance.weights
                    ? qd_weights_at(layout, &strip->importance, strip->first + start)
                    : NULL;
            for (size_t i = 0; i < count; i++)
                weights[k * w.block_values + i] = given ? given[i] : 1;
        }
        qd_ahead ahead = qd_ahead_from(strip, block_start(&w, block, &count));
        faults |= encode(layout, &(qd_batches){.stored = (uint8_t *)padded,
                                               .dtype = QD_F32,
                                               .count = 1,
                                               .blocks = bytes,
                                               .ahead = ahead,
                                               .weights = weights});
        memcpy(strip->codes[0] + block * w.block_bytes, bytes, blocks * w.block_bytes);
    }
    return faults;
}

void ISA(qd_decode_batches)(const qd_layout *layout, const qd_strip *strip, float *values,
                            qd_batch_decoder decode) {
    assert(qd_is_strip(layout, strip));
    walk w = walk_of(layout, strip);
    size_t block = 0;
    for (; block < w.direct; block += w.batch_blocks)
        decode(strip->codes[0] + block * w.block_bytes, values + block * w.block_values);
    for (; block < w.blocks; block += w.batch_blocks) {
        float padded[BATCH_VALUES];
        uint8_t bytes[BATCH_BYTES] = {0};
        size_t blocks = QD_MIN(w.batch_blocks, w.blocks - block), count;
        memcpy(bytes, strip->codes[0] + block * w.block_bytes, blocks * w.block_bytes);
        decode(bytes, padded);
        for (size_t k = 0; k < blocks; k++) {
            size_t start = block_start(&w, block + k, &count);
            memcpy(values + start, padded + k * w.block_values, count * sizeof *values);
        }
    }
}
