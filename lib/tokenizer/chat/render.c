/* Writes a chat's messages by the patterns of its format. */
#include <assert.h>
#include <stdio.h>

#include "tokenizer/chat/message.h"

typedef struct chat {
    const qd_chat_renderer *renderer;
    const qd_chat_format *format;
    qd_message *messages;
    size_t count;
    size_t first; /* the first message after the system's */
    const qd_message *system,
        *host; /* that one, and the user's that holds it; either may be NULL */
    qd_list *text;
    qd_error *error;
} chat;

/* ---- Patterns ---- */

static qd_span special_text(const chat *c, qd_special special) {
    const qd_tokenizer *t = c->renderer->tokenizer;
    qd_span text = qd_span_of_text(
        t->specials[special] < 0 ? ""
                                 : qd_token_text(&t->vocabulary, (size_t)t->specials[special]));
    return (qd_span){text.start, qd_utf8_valid_end(text)}; /* a GGUF's tokens may be any bytes */
}

static void strip_from(qd_list *text, size_t start, char closing_mark) {
    static const struct {
        qd_ends ends;
        char character;
    } strips[] = {/* in the order of their marks in format.h */
                  {QD_BOTH_ENDS, 0},
                  {QD_RIGHT_END, 0},
                  {QD_BOTH_ENDS, '\n'},
                  {QD_LEFT_END, '\n'},
                  {QD_RIGHT_END, ' '}};
    size_t kind = (size_t)(closing_mark - *OPEN_STRIP - 1);
    char *at = (char *)text->items + start;
    qd_span kept = qd_span_strip((qd_span){at, qd_span_of(text).end}, strips[kind].ends,
                                 strips[kind].character);
    memmove(at, kept.start, qd_span_length(kept));
    text->count = start + qd_span_length(kept);
}

static qd_span value_of(const chat *c, char mark, const qd_message *m) {
    if (mark == *BOS || mark == *EOS)
        return special_text(c, mark == *BOS ? QD_BOS : QD_EOS);
    if (mark == *PROMPT)
        return qd_span_of(&c->renderer->prompt);
    assert(m); /* Only the pattern of a turn has the others. */
    return mark == *TEXT ? m->text : m->thought;
}

static const char *system_pattern(const qd_chat_format *f, const qd_message *m) {
    return m->is_listed && f->listed_system ? f->listed_system : f->turns[QD_ROLE_SYSTEM];
}

static bool expand(const chat *c, const char *pattern, const qd_message *m) {
    size_t starts[2] = {0}, depth = 0;
    for (const char *at = pattern; at && *at;) {
        const char *mark = at + strcspn(at, PLACEHOLDERS);
        if (!qd_span_append(c->text, (qd_span){at, mark}, c->error))
            return false;
        at = mark + (*mark != '\0');
        if (*mark == *OPEN_STRIP) {
            assert(depth < QD_COUNT(starts));
            starts[depth++] = c->text->count;
        } else if (*mark > *OPEN_STRIP) {
            assert(depth > 0);
            strip_from(c->text, starts[--depth], *mark);
        } else if (*mark == *SYSTEM) {
            if (c->system && m == c->host &&
                !expand(c, system_pattern(c->format, c->system), c->system))
                return false;
        } else if (*mark && !qd_span_append(c->text, value_of(c, *mark, m), c->error)) {
            return false;
        }
    }
    return true;
}

bool qd_has_turn_marker(const qd_chat_renderer *r, qd_span text) {
    if (!r->format)
        return false;
    const char *start = r->format->turns[QD_ROLE_USER];
    start += strspn(start, PLACEHOLDERS);
    qd_span marker =
        qd_span_strip((qd_span){start, start + strcspn(start, PLACEHOLDERS)}, QD_BOTH_ENDS, 0);
    return memmem(text.start, qd_span_length(text), marker.start, qd_span_length(marker)) != NULL;
}

/* ---- Chats ---- */

/* The encoder cannot take an added token for ordinary text. */
static bool check_unsanitized(const chat *c, const qd_message *m, const char *place) {
    const qd_tokenizer *t = c->renderer->tokenizer;
    const qd_added_token *added = t->added.items;
    for (size_t i = 0; t->sanitizes_chats && i < t->added.count; i++) {
        const char *token = qd_token_text(&t->vocabulary, added[i].id);
        if (token[strspn(token, " \t\r\n")] &&
            (qd_span_find(m->text, token) || qd_span_find(m->thought, token)))
            return qd_fail(c->error, QD_UNSUPPORTED_MODEL,
                           "%s holds the token '%.60s', and quantd does not follow the tokenizer's "
                           "`sanitize_control_tokens`" QD_USE_THE_CLIENT,
                           place, token);
    }
    return true;
}

static bool read_messages(chat *c, const json_t *sources, const char *place) {
    for (size_t i = 0; i < c->count; i++) {
        char where[80];
        snprintf(where, sizeof where, "message %zu of %s", i + 1, place);
        qd_message *m = &c->messages[i];
        if (!qd_read_message(json_array_get(sources, i), c->format, where, m, c->error) ||
            !check_unsanitized(c, m, where))
            return false;
        if (m->role == QD_ROLE_SYSTEM && !c->format->turns[QD_ROLE_SYSTEM])
            return qd_fail(c->error, QD_UNSUPPORTED_MODEL,
                           "%s is a system message, which the model's chat template does not take; "
                           "put its text in the user's first message",
                           where);
        c->first += !i && m->role == QD_ROLE_SYSTEM;
        if (i >= c->first && !c->format->takes_any_order &&
            m->role != ((i - c->first) % 2 ? QD_ROLE_ASSISTANT : QD_ROLE_USER))
            return qd_fail(c->error, QD_UNSUPPORTED_MODEL,
                           "%s is out of turn: with this template, quantd renders only chats in "
                           "which user and assistant alternate" QD_USE_THE_CLIENT,
                           where);
    }
    return true;
}

static bool drop_switch(qd_message *m, const char *name, qd_error *error) {
    qd_list rest = {0};
    bool ok = qd_append_replaced(&rest, m->text, name, "", error);
    free(m->bytes.items);
    m->bytes = rest;
    m->text = qd_span_strip(qd_span_of(&rest), QD_RIGHT_END, 0);
    return ok;
}

static bool settle_system(chat *c) {
    qd_message *m = c->messages;
    if (!c->first)
        return true;
    if (c->format->no_think) {
        c->format = qd_span_find(m->text, "/no_think") ? c->format->no_think : c->format;
        if (!drop_switch(m, "/no_think", c->error) || !drop_switch(m, "/think", c->error))
            return false;
    }
    c->system = c->format->skips_empty_system && m->text.start == m->text.end ? NULL : m;
    return true;
}

static const char *pattern_of(const chat *c, const qd_message *m, const qd_message *last_user) {
    const qd_chat_format *f = c->format;
    if (m->role == QD_ROLE_ASSISTANT && f->thinking_answer && m->has_thought && m > last_user)
        return f->thinking_answer;
    if (m->role == QD_ROLE_ASSISTANT && f->last_answer && m == c->messages + c->count - 1)
        return f->last_answer;
    return f->turns[m->role];
}

static bool write_turns(chat *c, const char *place) {
    const qd_chat_format *f = c->format;
    const qd_message *end = c->messages + c->count, *last_user = NULL;
    for (const qd_message *m = c->messages; m < end; m++)
        last_user = m->role == QD_ROLE_USER ? m : last_user;
    if (!last_user)
        return qd_fail(c->error, QD_UNSUPPORTED_MODEL,
                       "the chat of %s has no message from the user" QD_USE_THE_CLIENT, place);
    c->host = f->system_place == QD_IN_FIRST_USER_TURN  ? c->messages + c->first
              : f->system_place == QD_IN_LAST_USER_TURN ? last_user
                                                        : end - 1;
    bool ok = expand(c, f->start, NULL);
    if (ok && f->system_place == QD_OWN_TURN)
        ok = expand(c, c->system ? system_pattern(f, c->system) : f->no_system, c->system);
    for (const qd_message *m = c->messages + c->first; ok && m < end; m++)
        ok = expand(c, pattern_of(c, m, last_user), m);
    return ok && expand(c, f->end, NULL);
}

bool qd_render_chat(const qd_chat_renderer *r, const json_t *messages, const char *place,
                    qd_list *text, qd_error *error) {
    if (!qd_chat_template(r->tokenizer))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "%s is a chat, but the model has no chat template; add the "
                       "chat_template.jinja that it was trained with, or send the rendered chats "
                       "as `text`",
                       place);
    if (!r->format)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "%s is a chat, but the model's chat template is not one that quantd "
                       "knows" QD_USE_THE_CLIENT,
                       place);
    chat c = {.renderer = r,
              .format = r->format,
              .count = json_array_size(messages),
              .text = text,
              .error = error};
    c.messages = qd_allocate(c.count, sizeof *c.messages, error);
    bool ok = c.messages && read_messages(&c, messages, place) && settle_system(&c) &&
              write_turns(&c, place);
    for (size_t i = 0; c.messages && i < c.count; i++)
        free(c.messages[i].bytes.items);
    free(c.messages);
    return ok;
}
