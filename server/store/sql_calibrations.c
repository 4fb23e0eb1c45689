#include "base/keys.h"
#include "store/calibrations.h"
#include "store/spools.h"
#include "store/sql.h"

static bool take_calibration(const sql_value *row, void *context, qd_error *error) {
    (void)error;
    stored_calibration *found = context;
    snprintf(found->id, sizeof found->id, "%s", row[0].text);
    snprintf(found->settings, sizeof found->settings, "%s", row[1].text);
    found->created = row[2].number;
    found->batches = row[3].number;
    snprintf(found->owner, sizeof found->owner, "%s", row[4].text);
    return true;
}

bool calibration_find(const char *id, const char *viewer, stored_calibration *found,
                      qd_error *error) {
    stored_calibration row = {.created = 0};
    if (is_id(id) &&
        !sql_run(
            &(query){"SELECT id, settings, created, batches, owner FROM calibrations WHERE id = $1",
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

static bool take_record(const sql_value *row, void *calibration, qd_error *error) {
    return qd_calibration_restore(calibration, row[0].text, row[1].text, (size_t)row[1].number,
                                  error);
}

qd_calibration *calibration_load(const stored_calibration *stored, qd_error *error) {
    qd_calibration *calibration = calibration_empty(stored, error);
    if (calibration &&
        sql_run(
            &(query){
                "SELECT name, record FROM calibration_tensors WHERE calibration = $1 ORDER BY name",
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
    bool written; /* and so all is done but the commit */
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
                "SELECT name, record FROM calibration_tensors WHERE calibration = $1 AND name = $2",
                {SQL_TEXT(id), SQL_NAME(name)},
                take_record,
                .context = a->totals},
            error);
    uint64_t before = record_bytes(a->totals);
    ok = ok && qd_calibration_merge(a->totals, a->batch, error);
    uint64_t after = record_bytes(a->totals);
    ok = ok && (after <= before || disk_has_room(after - before, error));
    for (size_t i = 0; ok && qd_calibration_record(a->totals, i, &name, &data, &bytes); i++)
        ok = sql_run(&(query){"INSERT INTO calibration_tensors VALUES ($1, $2, $3)"
                              " ON CONFLICT (calibration, name) DO UPDATE SET record = $3",
                              .values = {SQL_TEXT(id), SQL_NAME(name), SQL_BLOB(data, bytes)}},
                     error);
    return ok;
}

/* Batches that come together, to any replicas, take turns by this. */
static bool lock_row(const char *id, qd_error *error) {
    return sql_run(&(query){LOCKING("SELECT id FROM calibrations WHERE id = $1", "FOR UPDATE", ""),
                            .values = {SQL_TEXT(id)}},
                   error);
}

static bool add(void *context, qd_error *error) {
    addition *a = context;
    stored_calibration *s = a->stored;
    /* Others may have added to it, or deleted it. */
    if (s->created && !(lock_row(s->id, error) && calibration_find(s->id, s->owner, s, error)))
        return false;
    if (!s->created && !disk_has_room(sizeof *s, error))
        return false;
    s->created = s->created ? s->created : now();
    s->batches += a->batch != NULL;
    return a->written = (!a->batch || merge_records(a, error)) &&
                        sql_run(&(query){"INSERT INTO calibrations VALUES ($1, $2, $3, $4, $5)"
                                         " ON CONFLICT (id) DO UPDATE SET batches = $4",
                                         .values = {SQL_TEXT(s->id), SQL_TEXT(s->settings),
                                                    SQL_NUMBER(s->created), SQL_NUMBER(s->batches),
                                                    SQL_TEXT(s->owner)}},
                                error);
}

qd_calibration *calibration_add(stored_calibration *stored, const qd_calibration *batch,
                                qd_error *error) {
    bool existed = stored->created;
    addition a = {stored, batch, calibration_empty(stored, error), false};
    if (a.totals && sql_transaction(add, &a, error))
        return a.totals;
    /* A client that is told 503 sends the batch again, which would count it twice. */
    if (a.written && existed && qd_error_is(error, UNAVAILABLE))
        qd_fail(error, IN_DOUBT,
                "the database was lost just as the batch was committed; if it was added,"
                " the calibration's `batches` is at least %" PRId64,
                stored->batches);
    qd_calibration_free(a.totals);
    return NULL;
}

static bool delete_all(void *context, qd_error *error) {
    const char *id = context;
    return lock_row(id, error) &&
           sql_run(&(query){"DELETE FROM calibration_tensors WHERE calibration = $1",
                            .values = {SQL_TEXT(id)}},
                   error) &&
           sql_run(&(query){"DELETE FROM calibrations WHERE id = $1", .values = {SQL_TEXT(id)}},
                   error);
}

bool calibration_delete(const char *id, const char *viewer, qd_error *error) {
    stored_calibration found;
    return calibration_find(id, viewer, &found, error) &&
           sql_transaction(delete_all, (void *)id, error);
}
