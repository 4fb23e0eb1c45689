/* Triggers keep the table `usage` in step with the jobs and the calibrations. */
#include "database/sql.h"

#define SUMS "SELECT owner, CAST(sum(bytes) AS bigint), CAST(sum(queued) AS bigint) FROM usage"

typedef struct visit {
    void (*call)(const usage *, void *context);
    void *context;
} visit;

static bool show_usage(const sql_value *row, void *context, qd_error *error) {
    (void)error;
    const visit *v = context;
    v->call(&(usage){row[0].text, MAX(row[1].number, 0), row[2].number}, v->context);
    return true;
}

bool database_usage(const char *owner, void (*call)(const usage *, void *context), void *context,
                    qd_error *error) {
    return sql_run(
        &(query){owner ? SUMS " WHERE owner = $1 GROUP BY owner" : SUMS " GROUP BY owner",
                 {SQL_TEXT(owner)},
                 show_usage,
                 .context = &(visit){call, context}},
        error);
}
