/* Sparse ternary storage, converted tile by tile to and from the two bit planes that the codec
 * knows. It is CSR with the sign folded into the column:
 *
 *     qdata        for each nonzero, row by row and left to right: 2 * column + (1 if negative)
 *     row_offsets  rows + 1 indices into qdata; row r is from [r] up to [r + 1] */
#ifndef QD_ENGINE_SPARSE_H
#define QD_ENGINE_SPARSE_H

#include "tensor/tensor.h"

uint64_t qd_sparse_count(const qd_layout *layout, const qd_region *region,
                         uint8_t *const planes[2]);

/* `scratch` has eight bytes for each padded value of the region. `first` is the count of nonzeros
 * before the region. */
bool qd_sparse_write(const qd_placed *tensor, const qd_region *region, uint8_t *const planes[2],
                     uint64_t first, uint8_t *scratch, const qd_sink *sink, qd_error *error);
bool qd_sparse_read(const qd_tensor *tensor, const qd_region *region, uint8_t *const planes[2],
                    uint8_t *scratch, qd_error *error);

#endif
