#include "database/old_jobs.h"

static json_t *member(const json_t *object, const char *name) {
    return json_object_get(object, name);
}

/* Warnings about tensors are grouped by their code, and each other one stands alone. */
static json_t *group_for(json_t *groups, const json_t *warning) {
    size_t index;
    json_t *group;
    json_array_foreach (groups, index, group)
        if (json_is_string(member(warning, "tensor")) &&
            json_array_size(member(group, "tensors")) &&
            json_equal(member(group, "code"), member(warning, "code")))
            return group;
    group = json_pack("{sO si s[] sO si}", "code", member(warning, "code"), "count", 0, "tensors",
                      "detail", member(warning, "detail"), "extra_bytes", 0);
    return json_array_append_new(groups, group) ? NULL : group;
}

static json_t *groups_of(const json_t *warnings) {
    json_t *groups = json_array(), *warning;
    size_t index;
    json_array_foreach (warnings, index, warning) {
        json_t *group = group_for(groups, warning), *tensor = member(warning, "tensor");
        json_t *count = member(group, "count"), *tensors = member(group, "tensors");
        json_integer_set(count, json_integer_value(count) + 1);
        if (json_is_string(tensor) && json_array_size(tensors) < QD_GROUP_TENSORS)
            json_array_append(tensors, tensor);
    }
    return groups;
}

/* The rest of the text stays as it is, digit for digit. */
char *summary_with_groups(const char *summary) {
    const char *warnings = summary ? strstr(summary, ",\"warnings\":") : NULL;
    if (!warnings || strstr(summary, ",\"warning_groups\":"))
        return NULL;
    json_t *list = json_loads(strchr(warnings, ':') + 1, JSON_DISABLE_EOF_CHECK, NULL);
    char *groups = json_to_text(groups_of(list));
    char *whole = groups ? format_text("%.*s,\"warning_groups\":%s%s", (int)(warnings - summary),
                                       summary, groups, warnings)
                         : NULL;
    json_decref(list);
    free(groups);
    return whole;
}
