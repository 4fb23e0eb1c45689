/* Walks a strip of a block scheme in batches of whole blocks, so that its kernels know nothing of
 * rows, padding or tails. A row's last block is padded with zeros. */
#ifndef QD_CODECS_BATCHES_H
#define QD_CODECS_BATCHES_H

#include "codecs/common/stream.h"

/* Sixteen runs of 32 values, one for each lane. */
#define BATCH_VALUES (32 * LANES)

/* The most that an encoder gets at once. Taking each step for all of them before the next keeps
 * the CPU from waiting on one batch's chain of reductions and divisions. */
#define MAX_BATCHES 8

typedef struct qd_batches {
    const uint8_t *stored;
    qd_dtype dtype; /* f32, or with minmax bf16 too */
    size_t count;
    uint8_t *blocks;
    qd_ahead ahead;
    const float *weights; /* NULL, or what each value's error counts for, with 0 for padding */
    qd_tally *tally;      /* NULL unless minmax is to be measured */
} qd_batches;

/* The encoder returns faults. The decoder takes one batch. */
typedef unsigned (*qd_batch_encoder)(const qd_layout *, const qd_batches *);
typedef void (*qd_batch_decoder)(const uint8_t *blocks, float *values);

unsigned ISA(qd_encode_batches)(const qd_layout *layout, const qd_strip *strip, const float *values,
                                qd_batch_encoder encode);
bool ISA(qd_stream_batches)(const qd_layout *layout, const qd_strip *strip, qd_dtype dtype,
                            const uint8_t *stored, qd_sums *sums, qd_batch_encoder encode);
void ISA(qd_decode_batches)(const qd_layout *layout, const qd_strip *strip, float *values,
                            qd_batch_decoder decode);

/* Defines `name`, a qd_streamer, and `name_batches`, a qd_batch_encoder, which calls
 * `kernel(qd_stored, bool measures, ...)`. The further arguments may name `layout` and the batches
 * `b`. Where the kernel returns a fault, the general encoder takes over and reports it. */
#define QD_BATCH_STREAMER(name, kernel, ...)                                                       \
    static unsigned name##_batches(const qd_layout *layout, const qd_batches *b) {                 \
        (void)layout;                                                                              \
        return QD_SPECIALISED(kernel, b->dtype, b->stored, b->tally, __VA_ARGS__);                 \
    }                                                                                              \
    static inline bool name(const qd_layout *layout, const qd_strip *strip, qd_dtype dtype,        \
                            const uint8_t *stored, qd_sums *sums) {                                \
        return ISA(qd_stream_batches)(layout, strip, dtype, stored, sums, name##_batches);         \
    }

#endif
