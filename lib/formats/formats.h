/* The container tables: one of readers, told apart by content, and one of writers, by name. */
#ifndef QD_FORMATS_FORMATS_H
#define QD_FORMATS_FORMATS_H

#include "formats/checkpoint.h"

/* What the request says of its input. */
typedef struct qd_hints {
    bool has_dtype, has_shape;
    qd_dtype dtype;
    qd_shape shape;
    const char *name; /* for a tensor that has none */
    bool in_tar;
} qd_hints;

enum { QD_HEAD_BYTES = 512 };

typedef struct qd_reader {
    /* `head` is the start of the file, padded with zeros. */
    bool (*recognises)(const uint8_t head[QD_HEAD_BYTES]);
    /* The source lasts as long as the checkpoint. */
    bool (*read)(qd_checkpoint *, const qd_source *, const qd_hints *, qd_error *);
    /* Optional. Once all files are read: whether any that belongs with them is missing. */
    bool (*check_whole)(const qd_checkpoint *, qd_error *);
} qd_reader;

static inline bool qd_read_head(const qd_source *source, uint8_t head[QD_HEAD_BYTES],
                                qd_error *error) {
    memset(head, 0, QD_HEAD_BYTES);
    return qd_source_read(source, 0, head, QD_MIN(source->size, QD_HEAD_BYTES), error);
}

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
    qd_list files; /* qd_result_file */
} qd_image;

/* These put bytes at the image's end. NULL `data` means zeros. */
bool qd_image_append(qd_image *image, const void *data, size_t bytes, qd_error *error);
uint64_t qd_image_reserve(qd_image *image, uint64_t bytes);
/* Fills bytes that were reserved. */
bool qd_image_put(qd_image *image, uint64_t offset, const void *data, size_t bytes,
                  qd_error *error);
void qd_image_free(qd_image *image);

typedef struct qd_contents {
    const qd_checkpoint *checkpoint;
    qd_operation operation;
    qd_placed *tensors;
    size_t count;
    int file_type; /* GGUF's for the mix that was asked for, if above 0 */
} qd_contents;

typedef struct qd_writer {
    const char *name, *extension;
    unsigned operations;
    /* Gives each tensor its offsets, and the image all other bytes. */
    bool (*place)(const qd_contents *, qd_image *, qd_error *);
    /* Optional. Bends the recipe that a tensor is about to get to what the format holds. */
    bool (*adapt)(const qd_checkpoint *, const qd_tensor *, qd_recipe *, qd_list *warnings,
                  qd_error *);
    /* Optional. May refuse the model, or give a checkpoint to plan from instead, which points into
     * this one. */
    bool (*convert)(const qd_checkpoint *, qd_checkpoint **converted, qd_error *);
} qd_writer;

/* Ends with NULL. */
extern const qd_writer *const qd_writers[];
/* The one to use when the request names none. */
const qd_writer *qd_default_writer(const qd_checkpoint *checkpoint, qd_operation operation);

#endif
