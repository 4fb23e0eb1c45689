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
#include "formats/gguf/metadata.h"

#define GGUF_MAGIC "GGUF"
#define GGUF_ARCHITECTURE "general.architecture"
#define GGUF_FILE_TYPE "general.file_type"
#define GGUF_QUANTIZATION_VERSION "general.quantization_version"

enum { GGUF_MAX_RANK = 4, GGUF_MAX_NAME = 63, GGUF_ALIGNMENT = 32 };
enum { GGUF_NO_FILE_TYPE = -1 };
enum { GGUF_TYPE_IDS = 64 }; /* above the id of every type in the table */

/* What a checkpoint keeps of its GGUF files beside their tensors. */
struct qd_gguf {
    qd_metadata
        metadata; /* less the file type, the quantization version and the keys of splitting */
    uint64_t alignment;
    int64_t file_type;
    uint64_t split_count;
    uint8_t splits_seen[1 << 16];
};

/* Makes the checkpoint a GGUF one, with no metadata yet. */
bool qd_gguf_init(qd_checkpoint *checkpoint, qd_error *error);

/* NULL unless the checkpoint is a GGUF model, and not just tensors. */
static inline const qd_pair *qd_gguf_architecture(const qd_checkpoint *checkpoint) {
    return checkpoint->gguf ? qd_metadata_find(&checkpoint->gguf->metadata, "", GGUF_ARCHITECTURE)
                            : NULL;
}

/* One of ggml's tensor types: plain values, a scheme of ours, or blocks that we can only copy. */
typedef struct qd_ggml_type {
    uint32_t id;
    int file_type; /* of a model that is mostly of this type */
    qd_dtype dtype;
    const char *scheme; /* NULL for plain values */
} qd_ggml_type;

/* NULL if there is none. */
const qd_ggml_type *qd_ggml_type_by_id(uint64_t id);
const qd_ggml_type *qd_ggml_type_for(const qd_scheme *scheme, qd_dtype dtype);
const qd_scheme *qd_ggml_scheme(const qd_ggml_type *type);

#endif
