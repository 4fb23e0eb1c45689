/* The tensors and metadata that readers have found. Nothing here holds a tensor's data. */
#ifndef QD_FORMATS_CHECKPOINT_H
#define QD_FORMATS_CHECKPOINT_H

#include <jansson.h>

#include "core/arena.h"
#include "tensor/tensor.h"

typedef struct qd_gguf qd_gguf;
typedef struct qd_onnx qd_onnx;

struct qd_checkpoint {
    qd_list tensors;       /* qd_tensor */
    json_t *index;         /* name -> place in `tensors` */
    json_t *metadata;      /* safetensors' __metadata__, less our own key */
    qd_gguf *gguf;         /* NULL unless it came from GGUF */
    qd_onnx *onnx;         /* the same for ONNX; a derived checkpoint has no graph */
    bool is_result;        /* of a quantizer, so there is something to dequantize */
    json_t *config;        /* a model folder's; NULL if it has none that is JSON */
    qd_error config_fault; /* why not, if it has one; else no code */
    qd_list extras;        /* qd_file: the config, the tokenizer and so on */
    qd_list warnings;      /* qd_warning */
    /* Memory beside the list of tensors, for a job's estimate. A derived checkpoint starts with its
     * parent's figures. */
    uint64_t held_bytes;    /* held while it is open, such as a graph or an adapter's matrices */
    uint64_t reading_bytes; /* the most that one thread takes while it reads a tensor */
    qd_arena arena;         /* the names and sources that its tensors point to */
};

qd_checkpoint *qd_checkpoint_new(qd_error *error);
/* One with no tensors yet, and with all else that `parent` has. It points into `parent`. */
qd_checkpoint *qd_checkpoint_derive(const qd_checkpoint *parent, qd_error *error);

/* qd_checkpoint_free(), as an arena takes it. */
static inline void qd_checkpoint_release(void *checkpoint) { qd_checkpoint_free(checkpoint); }

static inline qd_tensor *qd_tensor_at(const qd_checkpoint *checkpoint, size_t index) {
    return (qd_tensor *)checkpoint->tensors.items + index;
}

/* NULL if there is none. */
qd_tensor *qd_tensor_named(const qd_checkpoint *checkpoint, const char *name);

/* What a reader makes goes into the checkpoint's arena. */
static inline void *qd_checkpoint_own(qd_checkpoint *checkpoint, void *object,
                                      void (*release)(void *), qd_error *error) {
    return qd_arena_own(&checkpoint->arena, object, release, error);
}

static inline void *qd_checkpoint_copy(qd_checkpoint *checkpoint, const void *data, size_t bytes,
                                       qd_error *error) {
    return qd_arena_copy(&checkpoint->arena, data, bytes, error);
}

/* Adds a copy of `tensor` under `name`, after checking that its parts lie within their sources. */
bool qd_checkpoint_add(qd_checkpoint *checkpoint, const char *name, const qd_tensor *tensor,
                       qd_error *error);

qd_tensor qd_plain_tensor(const qd_shape *shape, qd_dtype dtype, const qd_source *source,
                          uint64_t offset);

void qd_describe(const char *name, const qd_layout *layout, qd_tensor_info *info);

#endif
