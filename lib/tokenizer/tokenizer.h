/* A model's tokenizer, whether it came from a folder or from GGUF. */
#ifndef QD_TOKENIZER_TOKENIZER_H
#define QD_TOKENIZER_TOKENIZER_H

#include "tokenizer/pipeline.h"
#include "tokenizer/vocabulary.h"

typedef enum qd_special {
    QD_BOS,
    QD_EOS,
    QD_UNK,
    QD_SEP,
    QD_PAD,
    QD_MASK,
    QD_SPECIAL_COUNT
} qd_special;

typedef enum qd_flag { QD_UNSET, QD_NO, QD_YES } qd_flag;

/* A token that is cut out of the text wherever it stands, before the rest is split into words. */
typedef struct qd_added_token {
    uint32_t id;
    bool lstrip, rstrip; /* it takes in the white space on that side */
    bool single_word;    /* it does not count beside a letter, a digit or an underscore */
    bool normalized;     /* it is looked for in the normalized text */
} qd_added_token;

/* What goes before, or after, every text. */
typedef struct qd_affix {
    qd_flag is_added;
    int64_t id; /* -1 if nothing is added */
} qd_affix;

typedef struct qd_tokenizer {
    qd_vocabulary vocabulary;
    qd_pipeline pipeline;
    qd_list added;                      /* qd_added_token */
    int64_t specials[QD_SPECIAL_COUNT]; /* ids, or -1 */
    int64_t fallback; /* the id for a byte that has no token, or -1 to drop such a byte */
    qd_affix before, after;
    json_t *templates; /* chat templates by name; the usual one is "default" */

    /* Only a folder gives the rest, which encoding a text does not need. */
    qd_list stops; /* uint32_t ids that end a generated text, beside the EOS */
    qd_flag
        parts_pairs; /* whether a separator stands between a pair of texts, beside the affixes */
    bool keeps_case; /* or accents, in WordPiece */
    qd_list character_map; /* Unigram's normalizer, as SentencePiece compiles it */
    bool sanitizes_chats;  /* transformers encodes control tokens in messages as ordinary text */
    qd_flag prefix_space;  /* tokenizer_config.json's `add_prefix_space` */
} qd_tokenizer;

/* The usual one, or NULL. */
static inline const char *qd_chat_template(const qd_tokenizer *t) {
    return json_string_value(json_object_get(t->templates, "default"));
}

static inline void qd_tokenizer_free(qd_tokenizer *t) {
    qd_vocabulary_free(&t->vocabulary);
    free(t->added.items);
    free(t->stops.items);
    free(t->character_map.items);
    json_decref(t->templates);
    *t = (qd_tokenizer){0};
}

#endif
