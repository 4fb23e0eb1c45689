#include "base/keys.h"
#include "store/blobs.h"
#include "store/calibrations.h"
#include "store/sqlite.h"

static bool take_calibration(sqlite3_stmt *row, void *context, qd_error *error) {
    (void)error;
    stored_calibration *found = context;
    snprintf(found->id, sizeof found->id, "%s", sql_text(row, 0));
    snprintf(found->settings, sizeof found->settings, "%s", sql_text(row, 1));
    found->created = sqlite3_column_int64(row, 2);
    found->batches = sqlite3_column_int64(row, 3);
    snprintf(found->owner, sizeof found->owner, "%s", sql_text(row, 4));
    return true;
}

bool calibration_find(const char *id, const char *viewer, stored_calibration *found,
                      qd_error *error) {
    stored_calibration row = {.created = 0};
    if (!sql_run(
            &(query){"SELECT id, settings, created, batches, owner FROM calibrations WHERE id = ?",
                     {SQL_TEXT(id)},
                     take_calibration,
                     .context = &row},
            error))
        return false;
    if (!row.created || !owner_sees(viewer, row.owner))
        return qd_fail(error, NOT_FOUND, "there is no calibration '%.100s'", id);
    *found = row;
    return true;
}

qd_calibration *calibration_empty(const stored_calibration *stored, qd_error *error) {
    qd_options *options = qd_options_new(QD_OBSERVE, NULL, error);
    qd_calibration *empty = options && qd_options_set_json(options, stored->settings, error)
                                ? qd_calibration_new(options, error)
                                : NULL;
    qd_options_free(options);
    return empty;
}

static bool take_record(sqlite3_stmt *row, void *calibration, qd_error *error) {
    const void *data = sqlite3_column_blob(row, 1);
    return qd_calibration_restore(calibration, sql_text(row, 0), data,
                                  (size_t)sqlite3_column_bytes(row, 1), error);
}

qd_calibration *calibration_load(const stored_calibration *stored, qd_error *error) {
    qd_calibration *calibration = calibration_empty(stored, error);
    if (calibration &&
        sql_run(
            &(query){
                "SELECT name, record FROM calibration_tensors WHERE calibration = ? ORDER BY name",
                {SQL_TEXT(stored->id)},
                take_record,
                .context = calibration},
            error))
        return calibration;
    qd_calibration_free(calibration);
    return NULL;
}

typedef struct addition {
    stored_calibration *stored;
    const qd_calibration *batch;
    qd_calibration *totals;
} addition;

static uint64_t record_bytes(const qd_calibration *calibration) {
    const char *name;
    const void *data;
    size_t bytes, total = 0;
    for (size_t i = 0; qd_calibration_record(calibration, i, &name, &data, &bytes); i++)
        total += bytes + 2 * (ID_LENGTH + strlen(name)); /* the index has those again */
    return total;
}

static bool merge_records(const addition *a, qd_error *error) {
    const char *id = a->stored->id, *name;
    const void *data;
    size_t bytes;
    bool ok = true;
    for (size_t i = 0; ok && qd_calibration_record(a->batch, i, &name, &data, &bytes); i++)
        ok = sql_run(
            &(query){
                "SELECT name, record FROM calibration_tensors WHERE calibration = ? AND name = ?",
                {SQL_TEXT(id), SQL_TEXT(name)},
                take_record,
                .context = a->totals},
            error);
    uint64_t before = record_bytes(a->totals);
    ok = ok && qd_calibration_merge(a->totals, a->batch, error);
    uint64_t after = record_bytes(a->totals);
    ok = ok && (after <= before || blobs_have_room(after - before, error));
    for (size_t i = 0; ok && qd_calibration_record(a->totals, i, &name, &data, &bytes); i++)
        ok = sql_run(&(query){"INSERT INTO calibration_tensors VALUES (?1, ?2, ?3) ON CONFLICT DO "
                              "UPDATE SET record = ?3",
                              .values = {SQL_TEXT(id), SQL_TEXT(name), SQL_BLOB(data, bytes)}},
                     error);
    return ok;
}

static bool add(void *context, qd_error *error) {
    const addition *a = context;
    stored_calibration *s = a->stored;
    if (s->created && !calibration_find(s->id, s->owner, s,
                                        error)) /* others may have added to it, or deleted it */
        return false;
    if (!s->created && !blobs_have_room(sizeof *s, error))
        return false;
    s->created = s->created ? s->created : now();
    s->batches += a->batch != NULL;
    return (!a->batch || merge_records(a, error)) &&
           sql_run(
               &(query){"REPLACE INTO calibrations VALUES (?, ?, ?, ?, ?)",
                        .values = {SQL_TEXT(s->id), SQL_TEXT(s->settings), SQL_NUMBER(s->created),
                                   SQL_NUMBER(s->batches), SQL_TEXT(s->owner)}},
               error);
}

qd_calibration *calibration_add(stored_calibration *stored, const qd_calibration *batch,
                                qd_error *error) {
    addition a = {stored, batch, calibration_empty(stored, error)};
    if (a.totals && sql_transaction(add, &a, error))
        return a.totals;
    qd_calibration_free(a.totals);
    return NULL;
}

static bool delete_all(void *context, qd_error *error) {
    const char *id = context;
    return sql_run(&(query){"DELETE FROM calibration_tensors WHERE calibration = ?",
                            .values = {SQL_TEXT(id)}},
                   error) &&
           sql_run(&(query){"DELETE FROM calibrations WHERE id = ?", .values = {SQL_TEXT(id)}},
                   error);
}

bool calibration_delete(const char *id, const char *viewer, qd_error *error) {
    stored_calibration found;
    return calibration_find(id, viewer, &found, error) &&
           sql_transaction(delete_all, (void *)id, error);
}
