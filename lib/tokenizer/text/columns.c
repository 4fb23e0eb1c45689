#include "tokenizer/text/columns.h"

#include <stdio.h>
#include <strings.h>

#include "formats/json/json.h"

/* The first that a record has counts, so `text` wins over what it was rendered from. */
static const struct {
    const char *first, *answer;
    qd_layout_of_text layout;
} known[] = {
    {"text", NULL, QD_ONE_COLUMN},
    {"messages", NULL, QD_MESSAGES},
    {"conversations", NULL, QD_MESSAGES},
    {"conversation", NULL, QD_MESSAGES},
    {"instruction", "output", QD_ALPACA},
    {"instruction", "response", QD_ALPACA},
    {"prompt", "completion", QD_PROMPT_AND_COMPLETION},
    {"prompt", "response", QD_PROMPT_AND_COMPLETION},
    {"question", "answer", QD_PROMPT_AND_COMPLETION},
};

json_t *qd_column_value(json_t *record, const char *name) {
    json_t *found = json_object_get(record, name), *value;
    const char *key;
    json_object_foreach (record, key, value)
        found = found || strcasecmp(key, name) != 0 ? found : value;
    return json_is_null(found) || qd_json_is_not_finite(found) ? NULL : found;
}

static qd_column column_of(json_t *record, const char *name) {
    return (qd_column){name, name ? qd_column_value(record, name) : NULL};
}

static bool find_known(json_t *record, const char *field, qd_columns *c) {
    for (size_t i = 0; i < QD_COUNT(known); i++) {
        if (field && (known[i].answer || strcmp(field, known[i].first) != 0))
            continue;
        *c = (qd_columns){known[i].layout, column_of(record, known[i].first),
                          column_of(record, known[i].answer)};
        if (c->first.value && (c->answer.value || !c->answer.name))
            return true;
    }
    *c = (qd_columns){.layout = QD_ONE_COLUMN, .first = column_of(record, field)};
    return c->first.value != NULL;
}

bool qd_has_known_columns(json_t *record, const char *field) {
    return find_known(record, field, &(qd_columns){0});
}

static bool lacks_text(json_t *record, const char *field, const char *place, qd_error *error) {
    const char *wanted = field ? field : "text", *key;
    if (json_object_get(record, wanted))
        return qd_fail(error, QD_MALFORMED_FILE, "the `%.60s` of %s is not a string", wanted,
                       place);
    char names[200] = "";
    json_t *value;
    json_object_foreach (record, key, value) {
        size_t used = strlen(names);
        if (used + strlen(key) + sizeof ", ``" <= sizeof names)
            snprintf(names + used, sizeof names - used, "%s`%s`", used ? ", " : "", key);
    }
    return qd_fail(error, QD_MALFORMED_FILE, "%s has no `%.60s`%s%s%s", place, wanted,
                   field ? "" : " and no chat",
                   *names ? "; set `text_field` to one of its columns: " : "", names);
}

bool qd_find_columns(json_t *record, const char *field, const char *place, qd_columns *columns,
                     qd_error *error) {
    if (find_known(record, field, columns))
        return true;
    if (!field && json_object_size(record) == 1)
        columns->first = column_of(record, json_object_iter_key(json_object_iter(record)));
    return json_is_string(columns->first.value) || lacks_text(record, field, place, error);
}
