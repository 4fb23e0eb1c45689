/* GGUF, versions 2 and 3, little-endian:
 *
 *     "GGUF"  version (u32)  tensor count (u64)  pair count (u64)
 *     pairs:    key (string)  type (u32)  value
 *     tensors:  name (string)  rank (u32)  dims (u64 each, fastest first)  type (u32)  offset (u64)
 *     data:     from the next multiple of general.alignment, with each tensor on such a multiple
 *
 * A string is its length (u64) and its bytes; an array, a type (u32), a count (u64) and its items.
 */
#ifndef QD_FORMATS_GGUF_GGUF_H
#define QD_FORMATS_GGUF_GGUF_H

#include "formats/formats.h"

#define GGUF_MAGIC "GGUF"
#define GGUF_FILE_TYPE "general.file_type"
#define GGUF_QUANTIZATION_VERSION "general.quantization_version"

enum { GGUF_MAX_RANK = 4, GGUF_MAX_NAME = 63, GGUF_ALIGNMENT = 32 };
enum { GGUF_U32 = 4, GGUF_I32, GGUF_F32, GGUF_BOOL, GGUF_STRING, GGUF_ARRAY };
enum { GGUF_NO_FILE_TYPE = -1 };
enum { GGUF_TYPE_IDS = 64 }; /* above the id of every type in the table */

/* What a checkpoint keeps of its GGUF files beside their tensors. */
struct qd_gguf_metadata {
    qd_list pairs; /* bytes, as they were read; less the two keys above and those of splitting */
    uint64_t pair_count, alignment;
    int64_t file_type;
    bool is_model; /* it names an architecture */
    uint64_t split_count;
    uint8_t splits_seen[1 << 16];
};

/* Gives the checkpoint empty metadata, which it owns. */
bool qd_gguf_metadata_init(qd_checkpoint *checkpoint, qd_error *error);

static inline bool qd_is_gguf_model(const qd_checkpoint *checkpoint) {
    return checkpoint->gguf && checkpoint->gguf->is_model;
}

bool qd_gguf_is(const qd_gguf_metadata *metadata, const char *architecture);

/* A header, or a part of one, as it grows. After a failure nothing is added, and `ok` is false. */
typedef struct qd_header {
    qd_list bytes;
    uint64_t pair_count;
    bool ok;
    qd_error *error;
} qd_header;

void qd_put(qd_header *h, const void *data, size_t count);
void qd_put_uint(qd_header *h, uint64_t value, size_t size);
void qd_put_string(qd_header *h, const char *prefix, const char *text, size_t length);
/* Pairs, whose key is `prefix` and `key` together. The number must fit its type. */
void qd_put_number(qd_header *h, const char *prefix, const char *key, unsigned type, double value);
void qd_put_text(qd_header *h, const char *prefix, const char *key, const char *text,
                 size_t length);
/* The caller goes on to put the items. */
void qd_put_array(qd_header *h, const char *prefix, const char *key, unsigned type, uint64_t count);

/* One of ggml's tensor types: plain values, a scheme of ours, or blocks that we can only copy. */
typedef struct qd_ggml_type {
    uint32_t id;
    int file_type; /* of a model that is mostly of this type */
    qd_dtype dtype;
    qd_scheme blocks; /* only the name, where the scheme table has it; no name for plain values */
} qd_ggml_type;

/* NULL if there is none. */
const qd_ggml_type *qd_ggml_type_by_id(uint64_t id);
const qd_ggml_type *qd_ggml_type_for(const qd_scheme *scheme, qd_dtype dtype);
const qd_scheme *qd_ggml_scheme(const qd_ggml_type *type);

#endif
