#ifndef QD_CORE_WARNINGS_H
#define QD_CORE_WARNINGS_H

#include "core/base.h"

/* Adds to a list of qd_warning, with copies of the texts. `tensor` may be NULL. */
bool qd_warn(qd_list *warnings, const char *code, const char *tensor, qd_error *error,
             const char *format, ...) __attribute__((format(printf, 5, 6)));
bool qd_warn_all(qd_list *warnings, const qd_list *more, qd_error *error);
void qd_warnings_free(qd_list *warnings);

#endif
