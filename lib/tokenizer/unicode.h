/* Text in UTF-8, which must be valid for the functions that take characters. */
#ifndef QD_TOKENIZER_UNICODE_H
#define QD_TOKENIZER_UNICODE_H

#include "core/base.h"

/* The bytes from `start` up to `end`. */
typedef struct qd_span {
    const char *start, *end;
} qd_span;

static inline size_t qd_span_length(qd_span text) { return (size_t)(text.end - text.start); }

static inline qd_span qd_span_of(const qd_list *bytes) {
    const char *start = bytes->items ? bytes->items : "";
    return (qd_span){start, start + bytes->count};
}

static inline bool qd_span_append(qd_list *bytes, qd_span text, qd_error *error) {
    char *room = qd_list_extend(bytes, qd_span_length(text), 1, error);
    return room && memcpy(room, text.start, qd_span_length(text));
}

static inline qd_span qd_span_of_text(const char *text) {
    return (qd_span){text, text + strlen(text)};
}

static inline bool qd_span_starts_with(qd_span text, const char *start) {
    return qd_span_length(text) >= strlen(start) && !memcmp(text.start, start, strlen(start));
}

/* The first place where `text` has `part`, or NULL. */
static inline const char *qd_span_find(qd_span text, const char *part) {
    return memmem(text.start, qd_span_length(text), part, strlen(part));
}

/* Adds the text to a list of bytes, with `replacement` for each `part`, which is not empty. */
bool qd_append_replaced(qd_list *bytes, qd_span text, const char *part, const char *replacement,
                        qd_error *error);

/* Where the first invalid or unfinished character starts, or the end. */
const char *qd_utf8_valid_end(qd_span text);

/* These take a text that is not empty, and remove the character that they return. */
int32_t qd_take_first(qd_span *text);
int32_t qd_take_last(qd_span *text);

/* Unicode's White_Space property, as the inside of a class of PCRE2 and as a function. */
#define QD_WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"
bool qd_is_white_space(int32_t character);
static inline bool qd_is_ascii_space(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

typedef enum qd_ends { QD_LEFT_END = 1, QD_RIGHT_END = 2, QD_BOTH_ENDS = 3 } qd_ends;

/* As Python strips one character, or white space if that is 0. */
qd_span qd_span_strip(qd_span text, qd_ends ends, char character);

/* A letter, a mark, a digit or a connector such as the underscore. */
bool qd_is_word_character(int32_t character);

/* Writes the one or two bytes that stand for a byte in the tokens of byte-level BPE, and gives
 * their end. */
char *qd_spell_byte(uint8_t byte, char *text);

/* Adds the text in normal form C to a list of bytes. */
bool qd_append_composed(qd_list *bytes, qd_span text, qd_error *error);

#endif
