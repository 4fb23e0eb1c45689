/* A chat as the text that transformers' apply_chat_template gives, for the templates in a table. */
#ifndef QD_TOKENIZER_CHAT_CHAT_H
#define QD_TOKENIZER_CHAT_CHAT_H

#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

#define QD_USE_THE_CLIENT                                                                          \
    "; give the chats to the Python client, which applies the model's real template (load CSV "    \
    "or hf://datasets with `datasets`, and give it that)"

typedef struct qd_chat_renderer {
    const qd_tokenizer *tokenizer;
    const struct qd_chat_format *format; /* NULL if the template is missing or unknown */
    qd_list prompt;                      /* bytes: the template's default system prompt */
} qd_chat_renderer;

/* Recognizes the tokenizer's template. An unknown one is no error until a chat is rendered. The
 * caller frees the renderer even if this fails. */
bool qd_chat_renderer_init(qd_chat_renderer *r, const qd_tokenizer *t, qd_error *error);

static inline void qd_chat_renderer_free(qd_chat_renderer *r) { free(r->prompt.items); }

/* Adds a list of one or more messages to a list of bytes. `place` names the chat in errors. */
bool qd_render_chat(const qd_chat_renderer *r, const json_t *messages, const char *place,
                    qd_list *text, qd_error *error);
/* Whether a text holds what opens a user's turn, and so has been rendered already. */
bool qd_has_turn_marker(const qd_chat_renderer *r, qd_span text);

/* A message has `role` and `content`, or ShareGPT's `from` and `value`. */
bool qd_is_message(const json_t *value);
bool qd_is_system_message(const json_t *value);

/* False for what data sets write in an unused column: null, false, "", [] and {}, the last two
 * also as strings. */
bool qd_is_filled(const json_t *value);

/* Empty for what is not a string. */
static inline qd_span qd_span_of_json(const json_t *value) {
    const char *start = json_is_string(value) ? json_string_value(value) : "";
    return (qd_span){start, start + json_string_length(value)};
}

#endif
