/* Members of JSON objects such as config.json, where null is the same as absent. */
#ifndef QD_FORMATS_JSON_SETTINGS_H
#define QD_FORMATS_JSON_SETTINGS_H

#include <jansson.h>

#include "core/base.h"

/* NULL if `object` is no object, or has no such member. */
static inline const json_t *qd_setting(const json_t *object, const char *name) {
    const json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

static inline bool qd_setting_is(const json_t *object, const char *name, const char *text) {
    const char *given = json_string_value(json_object_get(object, name));
    return given && !strcmp(given, text);
}

#endif
