#include "tokenizer/words.h"

#include <assert.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct qd_splitter {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

enum { REGEX_BYTES = 1024 };

/* PCRE2's \s also takes U+180E, which has not been white space since Unicode 6.3. */
static void spell_out_spaces(const char *regex, char spelled[REGEX_BYTES]) {
    char *to = spelled;
    for (bool in_class = false; *regex;) {
        const char *longer = !strncmp(regex, "\\S", 2)  ? "[^" QD_WHITE_SPACE "]"
                             : strncmp(regex, "\\s", 2) ? NULL
                             : in_class                 ? QD_WHITE_SPACE
                                                        : "[" QD_WHITE_SPACE "]";
        assert(to + sizeof "[^" QD_WHITE_SPACE "]" < spelled + REGEX_BYTES);
        in_class = *regex == '[' || (in_class && *regex != ']');
        to = longer ? stpcpy(to, longer) : mempcpy(to, regex, 1);
        regex += longer ? 2 : 1;
    }
    *to = '\0';
}

qd_splitter *qd_splitter_new(const char *regex, qd_error *error) {
    qd_splitter *s = qd_allocate(1, sizeof *s, error);
    if (!s)
        return NULL;
    char spelled[REGEX_BYTES];
    int problem;
    PCRE2_SIZE place;
    spell_out_spaces(regex, spelled);
    s->code = pcre2_compile((PCRE2_SPTR)spelled, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP,
                            &problem, &place, NULL);
    s->match = pcre2_match_data_create(1, NULL);
    s->limits = pcre2_match_context_create(NULL);
    if (!s->code || !s->match || !s->limits) {
        qd_splitter_free(s);
        qd_fail_memory(error);
        return NULL;
    }
    /* These regexes take linear time, but a long run of spaces would pass the usual limit. */
    pcre2_set_match_limit(s->limits, UINT32_MAX);
    return s;
}

void qd_splitter_free(qd_splitter *s) {
    if (!s)
        return;
    pcre2_code_free(s->code);
    pcre2_match_data_free(s->match);
    pcre2_match_context_free(s->limits);
    free(s);
}

bool qd_take_word(qd_splitter *s, qd_span *text, qd_span *word, qd_error *error) {
    int result = pcre2_match(s->code, (PCRE2_SPTR)text->start, qd_span_length(*text), 0,
                             PCRE2_NO_UTF_CHECK, s->match, s->limits);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return qd_fail_memory(error);
    const PCRE2_SIZE *match = pcre2_get_ovector_pointer(s->match);
    *word = (qd_span){text->start,
                      result < 0 ? text->end : text->start + (match[0] ? match[0] : match[1])};
    assert(word->start < word->end);
    text->start = word->end;
    return true;
}
