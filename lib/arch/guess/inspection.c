#include "arch/guess/inspection.h"

#include <stdarg.h>
#include <stdio.h>

#include "core/warnings.h"

bool qd_report_damage(const qd_inspection *in, const char *code, const char *format, ...) {
    char detail[sizeof in->error->detail];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    return in->is_familiar ? qd_fail(in->error, code, "%s", detail)
                           : qd_warn(in->warnings, QD_SUSPECT_MODEL, NULL, in->error, "%s", detail);
}

const char *qd_first_count(const json_t *config, const char *const *keys, uint64_t *count) {
    for (; *keys; keys++) {
        double value = json_number_value(json_object_get(config, *keys));
        if (value >= 1 && value <= UINT32_MAX) {
            *count = (uint64_t)value;
            return *keys;
        }
    }
    return NULL;
}

const json_t *qd_text_config(const json_t *config) {
    const json_t *text = json_object_get(config, "text_config");
    return json_is_object(text) ? text : config;
}
