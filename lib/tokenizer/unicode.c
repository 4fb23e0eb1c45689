#include "tokenizer/unicode.h"

#include <assert.h>
#include <utf8proc.h>

static utf8proc_ssize_t decode(qd_span text, int32_t *character) {
    return utf8proc_iterate((const uint8_t *)text.start, text.end - text.start, character);
}

const char *qd_utf8_valid_end(qd_span text) {
    int32_t character;
    for (utf8proc_ssize_t length; (length = decode(text, &character)) > 0;)
        text.start += length;
    return text.start;
}

int32_t qd_take_first(qd_span *text) {
    int32_t character;
    utf8proc_ssize_t length = decode(*text, &character);
    assert(length > 0);
    text->start += length;
    return character;
}

int32_t qd_take_last(qd_span *text) {
    assert(text->start < text->end);
    qd_span last = {text->end - 1, text->end};
    while (last.start > text->start && (*last.start & 0xc0) == 0x80)
        last.start--;
    text->end = last.start;
    return qd_take_first(&last);
}

bool qd_is_white_space(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool qd_is_word_character(int32_t character) {
    enum { NON_JOINER = 0x200c, JOINER = 0x200d };
    utf8proc_category_t category = utf8proc_category(character);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || character == NON_JOINER || character == JOINER;
}

/* A visible character of Latin-1 stands for itself. The other 68 bytes take the characters from
 * U+0100 on. */
char *qd_spell_byte(uint8_t byte, char *text) {
    int32_t character = byte <= ' '                    ? 0x100 + byte
                        : byte >= 0x7f && byte <= 0xa0 ? 0x121 + byte - 0x7f
                        : byte == 0xad                 ? 0x143
                                                       : byte;
    return text + utf8proc_encode_char(character, (uint8_t *)text);
}

/* utf8proc sorts a run of combining marks in quadratic time, so a run is cut at this length.
 * Unicode's stream-safe text has at most 30. */
enum { MAX_MARKS = 256 };

static qd_span take_part(qd_span *text) {
    const char *start = text->start;
    for (size_t marks = 0; text->start < text->end && marks < MAX_MARKS;) {
        utf8proc_category_t category = utf8proc_category(qd_take_first(text));
        marks =
            category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME ? marks + 1 : 0;
    }
    return (qd_span){start, text->start};
}

bool qd_append_composed(qd_list *bytes, qd_span text, qd_error *error) {
    bool ok = true;
    while (ok && text.start < text.end) {
        qd_span part = take_part(&text);
        uint8_t *composed;
        utf8proc_ssize_t length = utf8proc_map((const uint8_t *)part.start, part.end - part.start,
                                               &composed, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
        if (length < 0)
            return qd_fail_memory(error);
        ok = qd_span_append(bytes, (qd_span){(char *)composed, (char *)composed + length}, error);
        free(composed);
    }
    return ok;
}

bool qd_append_replaced(qd_list *bytes, qd_span text, const char *part, const char *replacement,
                        qd_error *error) {
    for (const char *at; (at = qd_span_find(text, part)); text.start = at + strlen(part))
        if (!qd_span_append(bytes, (qd_span){text.start, at}, error) ||
            !qd_span_append(bytes, qd_span_of_text(replacement), error))
            return false;
    return qd_span_append(bytes, text, error);
}

static bool is_stripped(int32_t found, char character) {
    return character ? found == character
                     : qd_is_white_space(found) || (found >= 0x1c && found <= 0x1f);
}

qd_span qd_span_strip(qd_span text, qd_ends ends, char character) {
    for (qd_span rest = text; ends & QD_LEFT_END && rest.start < rest.end &&
                              is_stripped(qd_take_first(&rest), character);)
        text = rest;
    for (qd_span rest = text; ends & QD_RIGHT_END && rest.start < rest.end &&
                              is_stripped(qd_take_last(&rest), character);)
        text = rest;
    return text;
}
