#include "tokenizer/matcher.h"

typedef struct pattern {
    char *text;
    qd_added_token token;
} pattern;

bool qd_matcher_add(qd_matcher *m, qd_span text, qd_added_token token, qd_error *error) {
    if (text.start == text.end)
        return true;
    pattern *added = qd_list_extend(&m->patterns, 1, sizeof *added, error);
    if (!added)
        return false;
    *added = (pattern){.text = strndup(text.start, qd_span_length(text)), .token = token};
    m->starts[(uint8_t)*text.start] = true;
    return added->text || qd_fail_memory(error);
}

static int by_text(const void *first, const void *second) {
    const pattern *a = first, *b = second;
    int order = strcmp(a->text, b->text);
    return order ? order : (a->token.id > b->token.id) - (a->token.id < b->token.id);
}

void qd_matcher_close(qd_matcher *m) {
    if (m->patterns.count)
        qsort(m->patterns.items, m->patterns.count, sizeof(pattern), by_text);
}

void qd_matcher_free(qd_matcher *m) {
    for (size_t i = 0; i < m->patterns.count; i++)
        free(((pattern *)m->patterns.items)[i].text);
    free(m->patterns.items);
}

/* The first of the patterns from `low` to `high` whose byte at `depth` is `byte` or more. */
static size_t first_from(const pattern *patterns, size_t low, size_t high, size_t depth, int byte) {
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uint8_t)patterns[middle].text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The patterns are sorted, so each byte of the text narrows them as a step in a trie would. */
static const pattern *longest_at(const qd_matcher *m, qd_span text) {
    const pattern *patterns = m->patterns.items, *longest = NULL;
    size_t low = 0, high = m->starts[(uint8_t)*text.start] ? m->patterns.count : 0;
    for (size_t depth = 0; low < high && depth < qd_span_length(text) && text.start[depth];
         depth++) {
        uint8_t byte = (uint8_t)text.start[depth];
        low = first_from(patterns, low, high, depth, byte);
        high = first_from(patterns, low, high, depth, byte + 1);
        if (low < high && !patterns[low].text[depth + 1])
            longest = &patterns[low];
    }
    return longest;
}

static bool touches_word(qd_span left, qd_span right) {
    return (left.start < left.end && qd_is_word_character(qd_take_last(&left))) ||
           (right.start < right.end && qd_is_word_character(qd_take_first(&right)));
}

static qd_span without_last_spaces(qd_span text) {
    for (qd_span rest = text; rest.start < rest.end && qd_is_white_space(qd_take_last(&rest));)
        text = rest;
    return text;
}

static qd_span without_first_spaces(qd_span text) {
    for (qd_span rest = text; rest.start < rest.end && qd_is_white_space(qd_take_first(&rest));)
        text = rest;
    return text;
}

const qd_added_token *qd_matcher_next(const qd_matcher *m, qd_search *s, qd_span *before) {
    const char *end = s->text.end;
    while (s->next < end) {
        const char *at = s->next;
        const pattern *found = longest_at(m, (qd_span){at, end});
        s->next += found ? strlen(found->text) : 1;
        if (!found || (found->token.single_word &&
                       touches_word((qd_span){s->text.start, at}, (qd_span){s->next, end})))
            continue;
        /* A token of white space may lie within what the last one took in. */
        *before = (qd_span){s->done, QD_MAX(at, s->done)};
        if (found->token.lstrip)
            *before = without_last_spaces(*before);
        s->done = found->token.rstrip
                      ? without_first_spaces((qd_span){QD_MAX(s->next, s->done), end}).start
                      : s->next;
        return &found->token;
    }
    *before = (qd_span){s->done, end};
    return NULL;
}
