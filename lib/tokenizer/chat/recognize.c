/* Finds a tokenizer's chat template in the table, and reads its default system prompt. */
#define XXH_INLINE_ALL /* so that there is no library to link */
#include <xxhash.h>

#include "tokenizer/chat/chat.h"
#include "tokenizer/chat/format.h"

enum { MAX_TEMPLATE_BYTES = 1 << 20 };

/* The prompt's source ends with its string, or with ChatML's end of a turn within that. Some
 * templates leave out more than the prompt if it is empty, so that does not count as one. */
static qd_span find_prompt(qd_span template, const qd_known_template *known) {
    const char *start = qd_span_find(template, known->before_prompt);
    if (!start)
        return (qd_span){0};
    qd_span rest = {start += strlen(known->before_prompt), template.end};
    while (rest.start < rest.end && *rest.start != known->quote &&
           !qd_span_starts_with(rest, "<|im_end|>"))
        rest.start += 1 + (*rest.start == '\\' && qd_span_length(rest) > 1);
    return start < rest.start ? (qd_span){start, rest.start} : (qd_span){0};
}

static uint64_t hash_without(qd_span template, qd_span prompt) {
    XXH3_state_t state;
    XXH3_64bits_reset(&state);
    size_t length = qd_span_length(prompt);
    for (const char *at = prompt.start; at;) {
        XXH3_64bits_update(&state, template.start, (size_t)(at - template.start));
        XXH3_64bits_update(&state, "", 1);
        template.start = at + length;
        at = memmem(template.start, qd_span_length(template), prompt.start, length);
    }
    XXH3_64bits_update(&state, template.start, qd_span_length(template));
    return XXH3_64bits_digest(&state);
}

/* An escape other than these leaves the template unknown. */
static bool unescape(qd_span source, qd_chat_renderer *r, qd_error *error) {
    static const char escapes[] = "nt\\'\"", meanings[] = "\n\t\\'\"";
    for (const char *at = source.start; r->format && at < source.end; at++) {
        const char *byte = at;
        if (*at == '\\') {
            const char *escape = ++at < source.end ? strchr(escapes, *at) : NULL;
            r->format = escape ? r->format : NULL;
            byte = escape ? &meanings[escape - escapes] : byte;
        }
        if (!qd_span_append(&r->prompt, (qd_span){byte, byte + 1}, error))
            return false;
    }
    return true;
}

static bool look_up(qd_span template, qd_chat_renderer *r, qd_error *error) {
    uint64_t whole = hash_without(template, (qd_span){0});
    for (const qd_known_template *known = qd_known_templates; known->format; known++) {
        qd_span prompt = known->before_prompt ? find_prompt(template, known) : (qd_span){0};
        if (known->hash == (prompt.start ? hash_without(template, prompt) : whole)) {
            r->format = known->format;
            return unescape(prompt, r, error);
        }
    }
    return true;
}

bool qd_chat_renderer_init(qd_chat_renderer *r, const qd_tokenizer *t, qd_error *error) {
    *r = (qd_chat_renderer){.tokenizer = t};
    qd_span given = qd_span_of_json(json_object_get(t->templates, "default"));
    if (given.start == given.end || qd_span_length(given) > MAX_TEMPLATE_BYTES ||
        strlen(given.start) < qd_span_length(given) || qd_utf8_valid_end(given) != given.end)
        return true;
    /* Jinja reads a template so too. */
    qd_list text = {0};
    bool ok = qd_append_replaced(&text, given, "\r\n", "\n", error);
    text.count -= ok && qd_span_of(&text).end[-1] == '\n';
    ok = ok && (qd_span_find(qd_span_of(&text), "\r") || look_up(qd_span_of(&text), r, error));
    free(text.items);
    return ok;
}
