/* A message of a chat, as its template sees it. */
#ifndef QD_TOKENIZER_CHAT_MESSAGE_H
#define QD_TOKENIZER_CHAT_MESSAGE_H

#include "tokenizer/chat/chat.h"
#include "tokenizer/chat/format.h"

typedef struct qd_message {
    qd_role role;
    bool is_listed;   /* its content was a list of parts */
    bool has_thought; /* as the format counts it */
    qd_span text, thought;
    qd_list bytes; /* what `text` is a part of */
} qd_message;

/* `place` names the message in errors. The caller frees `bytes`, even if this fails. */
bool qd_read_message(const json_t *source, const qd_chat_format *format, const char *place,
                     qd_message *m, qd_error *error);

#endif
