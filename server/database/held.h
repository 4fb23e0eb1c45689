/* A result or a calibration is held while an unfinished job names it: it neither expires nor can be
 * deleted. That is read from the jobs' own rows, so no crash can lose a hold or leave one behind.
 */
#ifndef DATABASE_HELD_H
#define DATABASE_HELD_H

#include "database/postgres.h"

/* Each is a subquery for the ids. An option's last 32 characters are the id, with or without a
 * job:// before it. LIKE spares most rows from being parsed. */
#define INPUT_OPTIONS "('source', 'calibration', 'importance', 'text', 'quantized', 'adapter')"
#define MAY_REFER                                                                                  \
    "(lower(summary) LIKE '%job://%' OR summary LIKE '%\"calibration\"%'"                          \
    " OR summary LIKE '%\"importance\"%')"
#define HELD_IN_SQLITE                                                                             \
    "(SELECT substr(named.value, -32) FROM jobs reader, json_each(summary, '$.options') named"     \
    " WHERE reader.expires = 0 AND " MAY_REFER " AND named.key IN " INPUT_OPTIONS                  \
    " AND named.value IS NOT NULL)"
#define HELD_IN_POSTGRES                                                                           \
    "(SELECT right(named.value, 32) FROM jobs reader,"                                             \
    " json_each_text(summary::json -> 'options') named WHERE (" WAITER " IS NOT NULL"              \
    " OR status = 'running') AND " MAY_REFER " AND named.key IN " INPUT_OPTIONS                    \
    " AND named.value IS NOT NULL)"
/* A statement with that subquery between its two parts. */
#define WITH_HELD(head, tail) DIALECTS(head HELD_IN_SQLITE tail, head HELD_IN_POSTGRES tail)

/* Fails with IN_USE if it is held. `what` is for the message. */
bool check_not_held(const char *id, const char *what, qd_error *error);

#endif
