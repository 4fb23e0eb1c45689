/* A tensor as a reader finds it, and as a writer places it. */
#ifndef QD_TENSOR_TENSOR_H
#define QD_TENSOR_TENSOR_H

#include "codecs/layout.h"
#include "tensor/view.h"

typedef struct qd_tensor {
    char *name;
    qd_layout layout;
    qd_extent parts[QD_PART_COUNT];
    /* Only of values that are not quantized. */
    bool big_endian;
    qd_strides *strides;
    bool is_transposed;      /* the strides swap the rows and columns of the matrix of this name */
    const char *source_name; /* before a conversion, or NULL */
} qd_tensor;

/* Of one that is not quantized. */
static inline qd_view qd_tensor_view(const qd_tensor *tensor) {
    qd_dtype dtype = tensor->layout.code_dtype;
    size_t size = qd_dtypes[dtype].bytes, word = dtype == QD_C64 ? size / 2 : size;
    return (qd_view){tensor->parts[QD_CODES], size, tensor->big_endian ? word : 0, tensor->strides,
                     tensor->is_transposed};
}

typedef struct qd_placed {
    const qd_tensor *input;
    qd_layout layout;
    uint64_t offsets[QD_PART_COUNT];
} qd_placed;

/* Puts its parts one after another from `offset`, in no container. Returns where they end. */
static inline uint64_t qd_place_parts(qd_placed *placed, uint64_t offset) {
    qd_entry entry;
    for (qd_part part = 0; part < QD_PART_COUNT; part++) {
        qd_layout_entry(&placed->layout, part, &entry);
        placed->offsets[part] = offset;
        offset += entry.bytes;
    }
    return offset;
}

/* To read it back from the bytes that it was written to. */
static inline qd_tensor qd_as_written(const qd_placed *placed, const qd_source *source) {
    qd_tensor tensor = {placed->input->name, .layout = placed->layout};
    for (qd_part part = 0; part < QD_PART_COUNT; part++)
        tensor.parts[part] = (qd_extent){source, placed->offsets[part]};
    return tensor;
}

#endif
