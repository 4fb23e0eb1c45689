/* EVA and AdaLoRA write a pattern for each module, and to try each on each name would take
 * quadratic time. But those are plain names, in which a dot stands for any byte. The ones with such
 * dots in the same places share a hash table, so a name takes one look-up for each of a few forms.
 */
#include "weights/patterns.h"

#include <ctype.h>
#include <jansson.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    MAX_PLAIN = 512,
    FIRST_STEPS = 256,
    MAX_STEPS = 1 << 20,
    LOOK_UP_STEPS = 4,
    MAX_NEEDLE = 31
};
#define MAX_ALL_STEPS (UINT64_C(1) << 29)

typedef struct regex {
    pcre2_code *code;
    const char *text;
    size_t place;
    char needle[MAX_NEEDLE + 1]; /* which every name that matches has in it */
} regex;

struct qd_patterns {
    qd_list values, regexes;
    /* From a form to the places of its patterns, by their text. A form has '^' if it is of whole
     * names and else '*'; and then '.' for each dot that stands for any byte, and 'x' for others.
     */
    json_t *forms;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    uint64_t steps;
};

static void free_patterns(void *patterns) {
    qd_patterns *p = patterns;
    for (size_t i = 0; i < p->regexes.count; i++)
        pcre2_code_free(((regex *)p->regexes.items)[i].code);
    free(p->regexes.items);
    free(p->values.items);
    json_decref(p->forms);
    pcre2_match_data_free(p->match);
    pcre2_match_context_free(p->limits);
    free(p);
}

qd_patterns *qd_patterns_new(qd_arena *arena, qd_error *error) {
    qd_patterns *p = qd_arena_own(arena, calloc(1, sizeof *p), free_patterns, error);
    if (!p)
        return NULL;
    p->forms = json_object();
    p->match = pcre2_match_data_create(1, NULL);
    p->limits = pcre2_match_context_create(NULL);
    return (p->forms && p->match && p->limits) || qd_fail_memory(error) ? p : NULL;
}

/* False if the regex is more than a name. */
static bool read_plain(const char *at, qd_reach reach, char form[MAX_PLAIN + 2],
                       char text[MAX_PLAIN + 1]) {
    *form = *at == '^' || reach == QD_WHOLE_NAME ? '^' : '*';
    size_t length = 0;
    for (at += *at == '^'; *at && strcmp(at, "$") != 0; at++, length++) {
        bool is_escaped = at[0] == '\\' && at[1] == '.';
        at += is_escaped;
        if (length == MAX_PLAIN || !(isalnum((unsigned char)*at) || strchr("._-", *at)))
            return false;
        form[1 + length] = *at == '.' && !is_escaped ? '.' : 'x';
        text[length] = *at;
    }
    form[1 + length] = text[length] = '\0';
    return true;
}

/* The first literal with a digit, as it tells the layers apart; if nothing can make it optional. */
static void find_needle(regex *r) {
    const char *stop = r->text + strcspn(r->text, "([{");
    if (strchr(r->text, '|'))
        return;
    size_t length = 0;
    bool has_digit = false;
    for (const char *at = r->text; at < stop; at++) {
        bool is_escaped = *at == '\\';
        at += is_escaped;
        if (is_escaped && *at != '.')
            break;
        bool is_literal = (is_escaped || isalnum((unsigned char)*at) || *at == '_') &&
                          !(at[1] && strchr("?*+{", at[1]));
        if (has_digit && (!is_literal || length == MAX_NEEDLE))
            break;
        length = is_literal && length < MAX_NEEDLE ? length : 0;
        if (is_literal)
            r->needle[length++] = *at;
        has_digit |= is_literal && isdigit((unsigned char)*at);
    }
    r->needle[length] = '\0';
}

static bool add_regex(qd_patterns *p, const char *text, qd_reach reach, size_t place,
                      qd_error *error) {
    char *whole = qd_format(error, "%s(%s)$", reach == QD_END_OF_NAME ? "(.*\\.)?" : "", text);
    regex *r = whole ? qd_list_extend(&p->regexes, 1, sizeof *r, error) : NULL;
    if (r)
        *r = (regex){pcre2_compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED,
                                   &(int){0}, &(PCRE2_SIZE){0}, NULL),
                     text, place, ""};
    if (r)
        find_needle(r);
    free(whole);
    return r && (r->code || qd_fail(error, QD_MALFORMED_FILE,
                                    "the pattern '%.100s' is not a valid regex", text));
}

bool qd_patterns_add(qd_patterns *p, const char *given, qd_reach reach, const void *value,
                     qd_error *error) {
    size_t place = p->values.count;
    const void **kept = (const void **)qd_list_extend(&p->values, 1, sizeof *kept, error);
    if (!kept)
        return false;
    *kept = value;
    char form[MAX_PLAIN + 2], text[MAX_PLAIN + 1];
    if (!read_plain(given, reach, form, text))
        return add_regex(p, given, reach, place, error);
    if (!json_object_get(p->forms, form))
        json_object_set_new(p->forms, form, json_object());
    json_t *places = json_object_get(p->forms, form);
    return json_object_get(places, text) ||
           !json_object_set_new(places, text, json_integer((json_int_t)place)) ||
           qd_fail_memory(error);
}

static size_t first_plain(const qd_patterns *p, const char *name) {
    size_t first = SIZE_MAX, whole = strlen(name);
    const char *form;
    json_t *places;
    json_object_foreach (p->forms, form, places) {
        size_t length = strlen(form + 1), start = whole - length;
        if (length > whole || (start && (*form == '^' || name[start - 1] != '.')))
            continue;
        char text[MAX_PLAIN];
        for (size_t i = 0; i < length; i++)
            text[i] = (char)(form[1 + i] == '.' ? '.' : name[start + i]);
        const json_t *place = json_object_getn(places, text, length);
        first = place ? QD_MIN(first, (size_t)json_integer_value(place)) : first;
    }
    return first;
}

/* PCRE2 does not say how many steps a match took, so each try counts as its limit. */
static int try_regex(qd_patterns *p, const regex *r, const char *name) {
    p->steps += LOOK_UP_STEPS;
    int found = strstr(name, r->needle) ? PCRE2_ERROR_MATCHLIMIT : PCRE2_ERROR_NOMATCH;
    for (uint32_t steps = FIRST_STEPS; found == PCRE2_ERROR_MATCHLIMIT && steps <= MAX_STEPS;
         steps *= 8) {
        p->steps += steps;
        pcre2_set_match_limit(p->limits, steps);
        found = pcre2_match(r->code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, p->match,
                            p->limits);
    }
    return found;
}

bool qd_patterns_find(qd_patterns *p, const char *name, const void **value, qd_error *error) {
    size_t first = first_plain(p, name);
    p->steps += LOOK_UP_STEPS * json_object_size(p->forms);
    const regex *regexes = p->regexes.items;
    for (size_t i = 0;
         i < p->regexes.count && regexes[i].place < first && p->steps <= MAX_ALL_STEPS; i++) {
        int found = try_regex(p, &regexes[i], name);
        if (found >= 0)
            first = regexes[i].place;
        else if (found != PCRE2_ERROR_NOMATCH)
            return qd_fail(
                error, QD_MALFORMED_FILE,
                "the pattern '%.100s' is a regex that takes too long to match; simplify it",
                regexes[i].text);
    }
    *value = first == SIZE_MAX ? NULL : ((const void **)p->values.items)[first];
    return p->steps <= MAX_ALL_STEPS ||
           qd_fail(error, QD_TOO_LARGE,
                   "its regexes take too long to match; list the modules by name");
}
