/* Writing a container. A writer only places bytes: which scheme a tensor may have is decided
 * before, in export/. */
#ifndef QD_FORMATS_WRITER_H
#define QD_FORMATS_WRITER_H

#include "formats/checkpoint.h"

/* Bytes of a result that are known once it is planned: headers, padding, small files. */
typedef struct qd_literal {
    uint64_t offset;
    size_t bytes;
    void *data;
} qd_literal;

typedef struct qd_image {
    uint64_t bytes;
    qd_list literals;
    uint64_t payload_offset, payload_bytes;
    qd_list files;  /* qd_result_file */
    qd_arena names; /* of those */
} qd_image;

/* These put bytes at the image's end. NULL `data` means zeros. */
bool qd_image_append(qd_image *image, const void *data, size_t bytes, qd_error *error);
uint64_t qd_image_reserve(qd_image *image, uint64_t bytes);
/* Fills bytes that were reserved. */
bool qd_image_put(qd_image *image, uint64_t offset, const void *data, size_t bytes,
                  qd_error *error);
/* Leaves only its size and its files. */
void qd_image_drop_literals(qd_image *image);
void qd_image_free(qd_image *image);

/* How a result was calibrated. The figures are of the text, and else 0. */
typedef struct qd_provenance {
    const char *source;   /* "text" or "importance", or NULL */
    const char *rounding; /* with text */
    uint64_t tokens, context, digest;
    bool is_inherited; /* the values are copied, so the input's own record still holds */
} qd_provenance;

typedef struct qd_contents {
    const qd_checkpoint *checkpoint;
    qd_operation operation;
    qd_placed *tensors;
    size_t count;
    const char *name; /* GGUF: the model's, in place of its own; or NULL */
    qd_provenance provenance;
    int file_type;         /* GGUF's for the mix that was asked for, if above 0 */
    uint64_t split_size;   /* the most bytes of one GGUF file, or 0 */
    bool external_data;    /* ONNX: the values get a file of their own, even if they would fit */
    const char *data_file; /* its name, or NULL */
    bool is_for_vllm; /* compressed-tensors: the request is for vLLM, and else for transformers */
} qd_contents;

/* Gives each tensor its offsets, and the image all other bytes. */
typedef bool qd_writer(const qd_contents *contents, qd_image *image, qd_error *error);

qd_writer qd_write_native, qd_write_raw, qd_write_npy, qd_write_gguf;

#endif
