#include "core/warnings.h"

#include <stdarg.h>
#include <stdio.h>

bool qd_warn(qd_list *warnings, const char *code, const char *tensor, qd_error *error,
             const char *format, ...) {
    char detail[sizeof error->detail];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    char *texts = qd_format(error, "%s%c%s", detail, '\0', tensor ? tensor : "");
    qd_warning *warning = texts ? qd_list_extend(warnings, 1, sizeof *warning, error) : NULL;
    if (!warning) {
        free(texts);
        return false;
    }
    *warning = (qd_warning){code, tensor ? texts + strlen(detail) + 1 : NULL, texts};
    return true;
}

bool qd_warn_all(qd_list *warnings, const qd_list *more, qd_error *error) {
    for (size_t i = 0; i < more->count; i++) {
        const qd_warning *w = (const qd_warning *)more->items + i;
        if (!qd_warn(warnings, w->code, w->tensor, error, "%s", w->detail))
            return false;
    }
    return true;
}

void qd_warnings_free(qd_list *warnings) {
    for (size_t i = 0; i < warnings->count; i++)
        free((char *)((qd_warning *)warnings->items)[i].detail);
    free(warnings->items);
    *warnings = (qd_list){0};
}
