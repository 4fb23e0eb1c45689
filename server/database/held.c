#include "database/held.h"

bool check_not_held(const char *id, const char *what, qd_error *error) {
    int64_t readers = 0;
    return sql_run(&(query){WITH_HELD("SELECT CAST(1 AS bigint) WHERE $1 IN ", ""),
                            {SQL_TEXT(id)},
                            sql_take_number,
                            .context = &readers},
                   error) &&
           (!readers ||
            qd_fail(error, IN_USE,
                    "an unfinished job reads this %s; wait for that job, or cancel it", what));
}
