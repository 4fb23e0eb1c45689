#include "formats/card/card.h"

#include <yaml.h>

#include "formats/json/json.h"

enum { MAX_DEPTH = 32 }; /* libyaml's time grows with the square of the depth */

typedef struct reading {
    json_t *card, *values; /* the latter of the current key, if that is text */
    size_t depth, nodes;   /* the keys and values at the top so far */
    bool in_list;
} reading;

static bool is_null(const yaml_event_t *scalar) {
    const char *text = (const char *)scalar->data.scalar.value;
    return !*text || (scalar->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                      (!strcmp(text, "~") || !strcasecmp(text, "null")));
}

static bool take_scalar(reading *r, const yaml_event_t *scalar) {
    const char *text = (const char *)scalar->data.scalar.value;
    if (r->depth == 1 && r->nodes % 2)
        return !json_object_set_new_nocheck(r->card, text, r->values = json_array());
    bool counts = r->values && (r->depth == 1 || (r->depth == 2 && r->in_list));
    return !counts || is_null(scalar) ||
           !json_array_append_new(r->values, json_string_nocheck(text));
}

static bool take(reading *r, const yaml_event_t *event, qd_error *error) {
    yaml_event_type_t type = event->type;
    bool opens = type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
    bool is_node = opens || type == YAML_SCALAR_EVENT || type == YAML_ALIAS_EVENT;
    if (is_node && r->depth == 0 && type != YAML_MAPPING_START_EVENT &&
        !(type == YAML_SCALAR_EVENT && is_null(event)))
        return qd_fail(error, QD_MALFORMED_FILE, "its YAML has no keys");
    if (is_node && r->depth == 1) {
        r->values = ++r->nodes % 2 ? NULL : r->values;
        r->in_list = type == YAML_SEQUENCE_START_EVENT;
    }
    r->depth += opens;
    r->depth -= type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT;
    if (r->depth > MAX_DEPTH)
        return qd_fail(error, QD_MALFORMED_FILE, "its YAML is nested over %d deep", MAX_DEPTH);
    return type != YAML_SCALAR_EVENT || take_scalar(r, event) || qd_fail_memory(error);
}

static bool parse(const char *text, size_t bytes, json_t *card, qd_error *error) {
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return qd_fail_memory(error);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, bytes);
    reading r = {.card = card};
    bool ok = true;
    for (bool ended = false; ok && !ended;) {
        yaml_event_t event;
        if (yaml_parser_parse(&parser, &event))
            ok = take(&r, &event, error);
        else if (parser.error == YAML_MEMORY_ERROR)
            ok = qd_fail_memory(error);
        else
            ok = qd_fail(error, QD_MALFORMED_FILE, "its YAML is not valid at line %zu: %s",
                         parser.problem_mark.line + 1, parser.problem);
        ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    return ok;
}

json_t *qd_read_card(const qd_source *source, qd_error *error) {
    char *text = qd_read_text(source, 0, source->size, error);
    if (!text)
        return NULL;
    char *start = text + strspn(text, " \r\n");
    const char *end = strncmp(start, "---", 3) ? NULL : strstr(start, "\n---");
    for (char *at = start; end && at < end; at++)
        if (*at == '\t') /* which YAML forbids for indenting, and cards on the Hub have */
            *at = ' ';
    json_t *card = json_object();
    bool ok =
        card ? !end || parse(start, (size_t)(end - start), card, error) : qd_fail_memory(error);
    free(text);
    if (!ok)
        json_decref(card);
    return ok ? card : NULL;
}
