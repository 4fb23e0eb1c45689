#ifndef QD_TOKENIZER_SAME_IDS_H
#define QD_TOKENIZER_SAME_IDS_H

#include "tokenizer/text.h"

/* Fails if the two models' tokenizers give an id to different tokens, or give the start of `text`
 * different ids. A model without a tokenizer that quantd can read passes. */
bool qd_check_same_ids(const qd_checkpoint *original, const qd_checkpoint *quantized,
                       size_t vocab_size, qd_text_source text, qd_error *error);

#endif
