#include "store/sql.h"

static const sql_engine *chosen(void) { return DIALECTS(&sqlite_engine, &postgres_engine); }

bool database_start(qd_error *error) { return chosen()->start(error); }
void database_stop(void) { chosen()->stop(); }

void database_flush(void) {
    if (chosen()->flush)
        chosen()->flush();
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
