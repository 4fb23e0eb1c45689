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

bool qd_is_null(const json_t *value) { return json_is_null(value) || qd_json_is_not_finite(value); }

static json_t *cell_of(json_t *record, const char *name) {
    json_t *found = json_object_get(record, name), *value;
    const char *key;
    json_object_foreach (record, key, value)
        found = found || strcasecmp(key, name) != 0 ? found : value;
    return found;
}

json_t *qd_column_value(json_t *record, const char *name) {
    json_t *found = cell_of(record, name);
    return qd_is_null(found) ? NULL : found;
}

static qd_column column_of(json_t *record, const char *name) {
    return (qd_column){name, name ? qd_column_value(record, name) : NULL};
}

static bool is_empty(const json_t *value) {
    return json_is_string(value) ? !json_string_length(value)
                                 : !value || (json_is_array(value) && !json_array_size(value));
}

/* Returns whether the record has these columns. `c` is set only if they hold something. */
static bool try_layout(json_t *record, qd_layout_of_text layout, const char *first,
                       const char *answer, qd_columns *c) {
    if (!cell_of(record, first) || (answer && !cell_of(record, answer)))
        return false;
    qd_columns found = {layout, column_of(record, first), column_of(record, answer)};
    if (found.first.value && (found.answer.value || !answer) &&
        !(is_empty(found.first.value) && is_empty(found.answer.value)))
        *c = found;
    return true;
}

static bool find_known(json_t *record, const char *field, qd_columns *c) {
    bool has_columns = false;
    *c = (qd_columns){.layout = QD_NO_TEXT};
    for (size_t i = 0; i < QD_COUNT(known) && c->layout == QD_NO_TEXT; i++)
        if (!field || (!known[i].answer && strcmp(field, known[i].first) == 0))
            has_columns |= try_layout(record, known[i].layout, known[i].first, known[i].answer, c);
    return has_columns || (field && try_layout(record, QD_ONE_COLUMN, field, NULL, c));
}

bool qd_has_known_columns(json_t *record, const char *field) {
    return find_known(record, field, &(qd_columns){0});
}

static bool lacks_text(json_t *record, const char *field, const char *place, qd_error *error) {
    const char *wanted = field ? field : "text", *key;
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

static bool check_not_wrapped(qd_column column, const char *place, qd_error *error) {
    const json_t *item = json_array_get(column.value, 0);
    return !json_is_object(item) || json_object_get(item, "role") ||
           json_object_get(item, "from") ||
           qd_fail(error, QD_MALFORMED_FILE,
                   "the `%.60s` of %s is a list of records; save that list alone, as a JSON array "
                   "or as JSON Lines",
                   column.name, place);
}

bool qd_find_columns(json_t *record, const char *field, const char *place, qd_columns *columns,
                     qd_error *error) {
    if (find_known(record, field, columns) || !json_object_size(record))
        return columns->layout != QD_ONE_COLUMN || check_not_wrapped(columns->first, place, error);
    if (!field && json_object_size(record) == 1) {
        try_layout(record, QD_ONE_COLUMN, json_object_iter_key(json_object_iter(record)), NULL,
                   columns);
        if (columns->layout == QD_NO_TEXT || json_is_string(columns->first.value))
            return true;
    }
    qd_column wrapper = columns->first.value ? columns->first : column_of(record, "data");
    return check_not_wrapped(wrapper, place, error) && lacks_text(record, field, place, error);
}
