#include "plan/options/table.h"

#include <assert.h>
#include <stdio.h>
#include <strings.h>

#include "plan/options/foreign.h"
#include "plan/options/suggest.h"

enum {
    PER_TENSOR = QD_QUANTIZE | QD_IN_RULE,
    FITTING = PER_TENSOR | QD_FIT,
    READING = QD_QUANTIZE | QD_OBSERVE,
    WRITING = QD_QUANTIZE | QD_DEQUANTIZE,
    ON_TEXT = QD_QUANTIZE | QD_EVALUATE | QD_IMPORTANCE,
};

const qd_option qd_option_table[QD_OPTION_COUNT] = {
#define ROW(id, type, field, ...)                                                                  \
    [id] = {.name = #field,                                                                        \
            .offset = offsetof(qd_option_values, field),                                           \
            .size = sizeof(type),                                                                  \
            __VA_ARGS__},
#include "plan/options/rows.h"
};

int qd_find_choice(const char *choices, const char *text, const char **spelling) {
    for (int place = 0; *choices; place++) {
        size_t length = strcspn(choices, "|");
        if (spelling)
            *spelling = choices;
        if (strlen(text) == length && !strncasecmp(text, choices, length))
            return place;
        choices += length + (choices[length] != '\0');
    }
    return -1;
}

static qd_option as_option(const qd_extra_option *extra) {
    qd_option_type type = !extra->choices                    ? QD_TYPE_TEXT
                          : !strcmp(extra->choices, QD_FLAG) ? QD_TYPE_FLAG
                                                             : QD_TYPE_CHOICE;
    return (qd_option){.name = extra->name, .type = type, .choices = extra->choices};
}

static bool find(const char *name, unsigned operation, const qd_extra_option *extras,
                 qd_option *found, qd_option_id *id) {
    for (*id = 0; *id < QD_OPTION_COUNT; ++*id) {
        *found = qd_option_table[*id];
        if (found->operations & operation && !strcmp(name, found->name))
            return true;
    }
    for (const qd_extra_option *extra = extras; extra && extra->name; extra++) {
        *found = as_option(extra);
        if (extra->operations & operation && !strcmp(name, extra->name))
            return true;
    }
    return false;
}

/* The name may be written as that tool's flag, with dashes. */
static const qd_foreign_option *find_foreign(const char *name, unsigned operation,
                                             const qd_extra_option *extras) {
    char plain[64];
    snprintf(plain, sizeof plain, "%s", name + strspn(name, "-"));
    for (char *dash = plain; (dash = strchr(dash, '-'));)
        *dash = '_';
    qd_option ours;
    qd_option_id id;
    for (const qd_foreign_option *row = qd_foreign_options; row->names; row++)
        if (qd_find_choice(row->names, plain, NULL) >= 0 &&
            find(row->needs, operation, extras, &ours, &id))
            return row;
    return NULL;
}

static const char *nearest_to(const char *name, unsigned operation, const qd_extra_option *extras) {
    qd_suggestion nearest = {.word = name};
    for (const qd_extra_option *extra = extras; extra && extra->name; extra++)
        if (extra->operations & operation)
            qd_suggest(&nearest, extra->name);
    for (qd_option_id id = 0; id < QD_OPTION_COUNT; id++)
        if (qd_option_table[id].operations & operation)
            qd_suggest(&nearest, qd_option_table[id].name);
    return nearest.best;
}

bool qd_option_find(const char *name, unsigned operation, const qd_extra_option *extras,
                    qd_option *found, qd_option_id *id, qd_error *error) {
    if (find(name, operation, extras, found, id))
        return true;
    const qd_foreign_option *foreign = find_foreign(name, operation, extras);
    if (foreign)
        return qd_fail(error, QD_INVALID_OPTION,
                       "there is no option `%.100s` here (it is %s's); %s", name, foreign->tool,
                       foreign->advice);
    return qd_fail(error, QD_INVALID_OPTION,
                   "there is no option `%.100s` here; the nearest is `%s`", name,
                   nearest_to(name, operation, extras));
}

void qd_option_copy(qd_option_id id, qd_option_values *to, const qd_option_values *from) {
    assert(id < QD_OPTION_COUNT);
    const qd_option *option = &qd_option_table[id];
    memcpy((char *)to + option->offset, (const char *)from + option->offset, option->size);
    to->given |= UINT64_C(1) << id;
}
