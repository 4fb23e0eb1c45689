/* Text to token ids, as transformers gives them with add_special_tokens=False. */
#ifndef QD_TOKENIZER_ENCODER_H
#define QD_TOKENIZER_ENCODER_H

#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

/* Some tokenizers put a space before a text, and so not before a later part of it. */
typedef enum qd_text_place { QD_TEXT_START, QD_WITHIN_TEXT } qd_text_place;

/* For one thread at a time. */
typedef struct qd_encoder qd_encoder;

/* The tokenizer must outlive it. */
qd_encoder *qd_encoder_new(const qd_tokenizer *tokenizer, qd_error *error);
void qd_encoder_free(qd_encoder *encoder);

/* Adds the ids of valid UTF-8 to a list of uint32_t. It may take fifty times the text's bytes, so a
 * long text goes through chunks.h. */
bool qd_encode(qd_encoder *encoder, qd_span text, qd_text_place place, qd_list *ids,
               qd_error *error);

static inline bool qd_same_ids(const qd_list *a, const qd_list *b) {
    return a->count == b->count &&
           (!a->count || !memcmp(a->items, b->items, a->count * sizeof(uint32_t)));
}

#endif
