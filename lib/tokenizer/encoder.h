/* Text to token ids, as transformers gives them with add_special_tokens=False. */
#ifndef QD_TOKENIZER_ENCODER_H
#define QD_TOKENIZER_ENCODER_H

#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

enum { QD_MAX_TEXT_BYTES = 256 << 20 }; /* that are encoded in one call */

/* For one thread at a time. */
typedef struct qd_encoder qd_encoder;

/* The tokenizer must outlive it. */
qd_encoder *qd_encoder_new(const qd_tokenizer *tokenizer, qd_error *error);
void qd_encoder_free(qd_encoder *encoder);

/* Adds the ids of valid UTF-8 to a list of uint32_t, and stops once that holds `limit`. */
bool qd_encode(qd_encoder *encoder, qd_span text, size_t limit, qd_list *ids, qd_error *error);

#endif
