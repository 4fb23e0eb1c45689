/* Encodes a text of any length a chunk at a time, so that the memory does not grow with it. */
#ifndef QD_TOKENIZER_CHUNKS_H
#define QD_TOKENIZER_CHUNKS_H

#include "tokenizer/encoder.h"

enum { QD_CHUNK_BYTES = 64 << 10 };

typedef struct qd_chunker {
    qd_encoder *encoder;
    const qd_runner *runner; /* may cancel between chunks; may be NULL */
    qd_list *ids;            /* uint32_t */
    size_t limit;            /* the most that `ids` may hold */
    qd_text_place place;     /* of the next byte that is encoded */
} qd_chunker;

static inline bool qd_chunker_is_full(const qd_chunker *c) { return c->ids->count >= c->limit; }

/* For a text that has more to come. Unless the ids are full, it leaves in `text` only a rest of
 * less than two chunks, which the caller gives again with what follows it. */
bool qd_encode_chunks(qd_chunker *c, qd_span *text, qd_error *error);
/* For all that is left of a text. The chunker is then ready for another. */
bool qd_encode_rest(qd_chunker *c, qd_span text, qd_error *error);

#endif
