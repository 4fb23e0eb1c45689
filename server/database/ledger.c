#include "database/ledger.h"
#include "database/sql.h"

bool ledger_note(const char *name, moment delay, qd_error *error) {
    return sql_run(
        &(query){"INSERT INTO blobs VALUES ($1, clock() + $2) ON CONFLICT (name) DO UPDATE"
                 " SET due = excluded.due",
                 .values = {SQL_TEXT(name), SQL_NUMBER(delay)}, .promise = DURABLE},
        error);
}

bool ledger_forget(const char *name, qd_error *error) {
    return sql_run(&(query){"DELETE FROM blobs WHERE name = $1", .values = {SQL_TEXT(name)}},
                   error);
}

bool ledger_take_due(text_list *names, qd_error *error) {
    return sql_run(
        &(query){LOCKING("WITH taken AS MATERIALIZED (SELECT name FROM blobs WHERE due <= clock()"
                         " ORDER BY due LIMIT 100",
                         "FOR UPDATE SKIP LOCKED",
                         ") UPDATE blobs SET due = clock() + $1 WHERE name IN (SELECT name"
                         " FROM taken) RETURNING name"),
                 {SQL_NUMBER(LEDGER_GRACE)},
                 sql_take_text,
                 .context = names},
        error);
}
