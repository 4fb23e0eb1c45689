#include "plan/options/table.h"

#include <assert.h>
#include <strings.h>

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

bool qd_option_find(const char *name, unsigned operation, const qd_extra_option *extras,
                    qd_option *found, qd_option_id *id, qd_error *error) {
    for (*id = 0; *id < QD_OPTION_COUNT; ++*id) {
        *found = qd_option_table[*id];
        if (found->operations & operation && !strcmp(name, found->name))
            return true;
    }
    qd_suggestion nearest = {.word = name};
    for (const qd_extra_option *extra = extras; extra && extra->name; extra++) {
        if (!(extra->operations & operation))
            continue;
        *found = as_option(extra);
        if (!strcmp(name, extra->name))
            return true;
        qd_suggest(&nearest, extra->name);
    }
    for (qd_option_id other = 0; other < QD_OPTION_COUNT; other++)
        if (qd_option_table[other].operations & operation)
            qd_suggest(&nearest, qd_option_table[other].name);
    return qd_fail(error, QD_INVALID_OPTION,
                   "there is no option `%.100s` here; the nearest is `%s`", name, nearest.best);
}

void qd_option_copy(qd_option_id id, qd_option_values *to, const qd_option_values *from) {
    assert(id < QD_OPTION_COUNT);
    const qd_option *option = &qd_option_table[id];
    memcpy((char *)to + option->offset, (const char *)from + option->offset, option->size);
    to->given |= UINT64_C(1) << id;
}
