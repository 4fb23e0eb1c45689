/* The table of options as JSON, for help texts, forms and specs. */
#include <jansson.h>

#include "plan/options/table.h"

/* What stands for the value in a command's help, and the JSON type of the value or of each item. */
static const struct {
    const char *value_name, *type;
    bool is_list;
} forms[] = {
    [QD_TYPE_TEXT] = {"NAME", "string", false},     [QD_TYPE_FILE] = {"FILE", "string", false},
    [QD_TYPE_FLAG] = {"", "boolean", false},        [QD_TYPE_CHOICE] = {"NAME", NULL, false},
    [QD_TYPE_CHOICES] = {"NAME,...", NULL, true},   [QD_TYPE_REAL] = {"N", "number", false},
    [QD_TYPE_INTEGER] = {"N", "integer", false},    [QD_TYPE_SIZE] = {"SIZE", "string", false},
    [QD_TYPE_INTEGERS] = {"LIST", "integer", true}, [QD_TYPE_SCALES] = {"LIST", "number", true},
    [QD_TYPE_GLOBS] = {"GLOB,...", "string", true}, [QD_TYPE_SCHEME] = {"NAME", "string", false},
    [QD_TYPE_DTYPE] = {"DTYPE", "string", false},   [QD_TYPE_FORMAT] = {"NAME", NULL, false},
    [QD_TYPE_RULES] = {"JSON", "object", true},
};

static json_t *choices_of(const qd_option *option, unsigned operation) {
    json_t *names = json_array();
    for (const qd_target *const *t = qd_targets; option->type == QD_TYPE_FORMAT && *t; t++)
        if ((*t)->operations & operation)
            json_array_append_new(names, json_string((*t)->name));
    for (const char *at = option->choices; at && *at; at += strcspn(at, "|"), at += *at != '\0')
        json_array_append_new(names, json_stringn(at, strcspn(at, "|")));
    return names;
}

static json_t *number(double value) {
    return value == floor(value) ? json_integer((json_int_t)value) : json_real(value);
}

static json_t *item_schema(const qd_option *option, unsigned operation) {
    const char *type = forms[option->type].type;
    if (!type)
        return json_pack("{so}", "enum", choices_of(option, operation));
    if (option->type == QD_TYPE_RULES)
        return json_pack("{ss s[s] s{s{ss}}}", "type", type, "required", "match", "properties",
                         "match", "type", "string");
    if (option->type == QD_TYPE_SCALES)
        return json_pack("{ss si}", "type", type, "exclusiveMinimum", 0);
    if (option->type == QD_TYPE_SIZE || option->min == option->max)
        return json_pack("{ss}", "type", type);
    return json_pack("{ss so so}", "type", type, "minimum", number(option->min), "maximum",
                     number(option->max));
}

static json_t *describe(const qd_option *option, unsigned operation) {
    json_t *schema = item_schema(option, operation);
    if (forms[option->type].is_list)
        schema = json_pack("{ss so}", "type", "array", "items", schema);
    if (option->fallback) {
        json_t *value = json_loads(option->fallback, JSON_DECODE_ANY, NULL);
        json_object_set_new(schema, "default", value ? value : json_string(option->fallback));
    }
    return json_pack("{ss ss ss ss* ss* so}", "name", option->name, "value_name",
                     forms[option->type].value_name, "description", option->help, "label",
                     option->label, "example", option->example, "schema", schema);
}

char *qd_option_table_json(qd_operation operation, qd_error *error) {
    json_t *list = json_array();
    bool ok = true;
    for (qd_option_id id = 0; ok && id < QD_OPTION_COUNT; id++)
        ok = !(qd_option_table[id].operations & operation) ||
             !json_array_append_new(list, describe(&qd_option_table[id], operation));
    char *text = ok ? json_dumps(list, JSON_COMPACT | JSON_REAL_PRECISION(15)) : NULL;
    json_decref(list);
    if (!text)
        qd_fail_memory(error);
    return text;
}
