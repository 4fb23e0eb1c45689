#include "database/sql.h"

static const sql_driver *chosen(void) { return DIALECTS(&sqlite_driver, &postgres_driver); }

bool database_start(qd_error *error) { return chosen()->start(error); }
void database_stop(void) { chosen()->stop(); }

bool database_maintain(void) { return chosen()->maintain && chosen()->maintain(); }

bool database_has_room(uint64_t bytes, qd_error *error) {
    return !chosen()->has_room || chosen()->has_room(bytes, error);
}

bool sql_run(const query *q, qd_error *error) { return chosen()->run(q, error); }

bool sql_transaction(sql_work work, void *context, qd_error *error) {
    return chosen()->transaction(work, context, error);
}

bool sql_take_number(const sql_value *row, void *number, qd_error *error) {
    (void)error;
    *(int64_t *)number = row->number;
    return true;
}

bool sql_take_text(const sql_value *row, void *list, qd_error *error) {
    return text_list_add(list, strdup(row->text)) || qd_fail_memory(error);
}
