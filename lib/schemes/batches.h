/* Walks a strip of a block scheme in batches of whole blocks, so that its kernels know nothing of
 * rows, padding or tails. A row's last block is padded with zeros. */
#ifndef QD_SCHEMES_BATCHES_H
#define QD_SCHEMES_BATCHES_H

#include "schemes/kernels.h"

/* Sixteen runs of 32 values, one for each lane. */
#define BATCH_VALUES (32 * LANES)

/* Both take BATCH_VALUES values and their blocks. The encoder returns faults. */
typedef unsigned (*qd_batch_encoder)(const qd_layout *, const float *values, uint8_t *blocks, qd_ahead);
typedef void (*qd_batch_decoder)(const uint8_t *blocks, float *values);

unsigned ISA(qd_encode_batches)(const qd_layout *layout, const qd_strip *strip, const float *values, qd_batch_encoder encode);
void ISA(qd_decode_batches)(const qd_layout *layout, const qd_strip *strip, float *values, qd_batch_decoder decode);

#endif
