/* SQLite has one connection for all requests, so no statement here reads or removes much at once.
 */
#include "database/calibrations.h"
#include "base/keys.h"
#include "database/held.h"

#define COLUMNS "id, settings, created, batches, owner, ttl, expires, bytes"
/* A statement with that condition between its parts. `expires` is 1 once its removal has begun. */
#define IF_ALIVE(head, tail)                                                                       \
    WITH_HELD(head "(expires = 0 OR expires > clock() OR expires > 1 AND id IN ", ")" tail)

static stored_calibration calibration_of(const sql_value *row) {
    stored_calibration found = {.created = row[2].number,
                                .batches = row[3].number,
                                .ttl = row[5].number,
                                .expires = row[6].number,
                                .bytes = row[7].number};
    snprintf(found.id, sizeof found.id, "%s", row[0].text);
    snprintf(found.settings, sizeof found.settings, "%s", row[1].text);
    snprintf(found.owner, sizeof found.owner, "%s", row[4].text);
    return found;
}

static bool take_calibration(const sql_value *row, void *found, qd_error *error) {
    (void)error;
    *(stored_calibration *)found = calibration_of(row);
    return true;
}

bool calibration_find(const char *id, const char *viewer, stored_calibration *found,
                      qd_error *error) {
    stored_calibration row = {.created = 0};
    if (is_id(id) &&
        !sql_run(&(query){IF_ALIVE("SELECT " COLUMNS " FROM calibrations WHERE id = $1 AND ", ""),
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

typedef struct visit {
    void (*call)(const stored_calibration *, void *context);
    void *context;
} visit;

static bool show_calibration(const sql_value *row, void *context, qd_error *error) {
    (void)error;
    const visit *v = context;
    stored_calibration found = calibration_of(row);
    v->call(&found, v->context);
    return true;
}

bool calibration_list(const char *viewer, moment before, int limit,
                      void (*call)(const stored_calibration *, void *context), void *context,
                      qd_error *error) {
    return sql_run(&(query){IF_ALIVE("SELECT " COLUMNS " FROM calibrations WHERE owner IN ($1, $2)"
                                     " AND created < $3 AND ",
                                     " ORDER BY created DESC LIMIT $4"),
                            {SQL_TEXT(viewer), SQL_TEXT(owner_also_seen(viewer)),
                             SQL_NUMBER(before), SQL_NUMBER(limit)},
                            show_calibration,
                            .context = &(visit){call, context}},
                   error);
}

static qd_calibration *make_empty(const stored_calibration *stored, bool with_histograms,
                                  qd_error *error) {
    qd_options *options = qd_options_new(QD_OBSERVE, NULL, error);
    qd_calibration *empty =
        options && qd_options_set_json(options, stored->settings, error) &&
                (with_histograms || qd_options_set(options, "histogram", "false", error))
            ? qd_calibration_new(options, error)
            : NULL;
    qd_options_free(options);
    return empty;
}

qd_calibration *calibration_empty(const stored_calibration *stored, qd_error *error) {
    return make_empty(stored, true, error);
}

/* The index has the id and the name again. */
static uint64_t row_bytes(const char *name, uint64_t record_bytes) {
    return record_bytes + 2 * (ID_LENGTH + strlen(name));
}

uint64_t calibration_bytes(const qd_calibration *calibration) {
    const char *name;
    const void *data;
    size_t bytes, total = 0;
    for (size_t i = 0; qd_calibration_record(calibration, i, &name, &data, &bytes); i++)
        total += row_bytes(name, bytes);
    return total;
}

typedef struct loader {
    const stored_calibration *from;
    qd_calibration *into;
    size_t count;
    uint64_t stored_bytes, held_bytes;
} loader;

static bool take_record(const sql_value *row, void *context, qd_error *error) {
    loader *l = context;
    const char *name = row[0].text;
    const void *data;
    size_t bytes = (size_t)row[1].number;
    l->stored_bytes += row_bytes(name, bytes);
    if (!qd_calibration_restore(l->into, name, row[1].text, bytes, error))
        return false;
    qd_calibration_record(l->into, l->count++, &name, &data, &bytes);
    return (l->held_bytes += bytes) <= config.max_memory ||
           qd_fail(error, QD_TOO_LARGE,
                   "the calibration holds %" PRId64
                   " MiB, and the server's --max-memory is %" PRIu64 " MiB",
                   (l->from->bytes >> 20) + 1, config.max_memory >> 20);
}

static bool load_record(loader *l, const char *name, qd_error *error) {
    return sql_run(
        &(query){
            "SELECT name, record FROM calibration_tensors WHERE calibration = $1 AND name = $2",
            {SQL_TEXT(l->from->id), SQL_NAME(name)},
            take_record,
            .context = l},
        error);
}

static qd_calibration *loaded(loader *l, bool ok) {
    if (!ok)
        qd_calibration_free(l->into);
    return ok ? l->into : NULL;
}

/* A batch that is added meanwhile may show in some tensors and not yet in others. */
qd_calibration *calibration_load(const stored_calibration *stored, bool with_histograms,
                                 qd_error *error) {
    loader l = {stored, make_empty(stored, with_histograms, error), .count = 0};
    text_list names = {0};
    stored_calibration still;
    bool ok =
        l.into && sql_run(&(query){"SELECT name FROM calibration_tensors WHERE calibration = $1"
                                   " ORDER BY name",
                                   {SQL_TEXT(stored->id)},
                                   sql_take_text,
                                   .context = &names},
                          error);
    for (size_t i = 0; ok && i < names.count; i++)
        ok = load_record(&l, names.items[i], error);
    text_list_free(&names);
    /* If it is being deleted, some records are gone. */
    return loaded(&l, ok && calibration_find(stored->id, stored->owner, &still, error));
}

qd_calibration *calibration_load_like(const stored_calibration *stored, const qd_calibration *batch,
                                      uint64_t *bytes, qd_error *error) {
    loader l = {stored, calibration_empty(stored, error), .count = 0};
    const char *name;
    const void *data;
    size_t size;
    bool ok = l.into != NULL;
    for (size_t i = 0;
         ok && stored->created && qd_calibration_record(batch, i, &name, &data, &size); i++)
        ok = load_record(&l, name, error);
    *bytes = l.stored_bytes;
    return loaded(&l, ok);
}

static bool take_mark(const sql_value *row, void *context, qd_error *error) {
    (void)error;
    batch_mark *mark = context;
    snprintf(mark->calibration, sizeof mark->calibration, "%s", row[0].text);
    snprintf(mark->fingerprint, sizeof mark->fingerprint, "%s", row[1].text);
    return true;
}

bool calibration_find_mark(batch_mark *mark, qd_error *error) {
    *mark->calibration = '\0';
    return sql_run(&(query){"SELECT calibration, fingerprint FROM batches WHERE idempotency = $1",
                            {SQL_TEXT(mark->idempotency)},
                            take_mark,
                            .context = mark},
                   error);
}

typedef struct change {
    const stored_calibration *last, *next;
    const qd_calibration *totals;
    const batch_mark *mark;
    bool written; /* and so all is done but the commit */
} change;

/* The update comes first: its lock on the row is what replicas take turns by. */
static bool put_head(const change *c, qd_error *error) {
    const stored_calibration *s = c->next;
    int64_t found = 0;
    return sql_run(
               &(query){
                   c->last->created
                       ? IF_ALIVE("UPDATE calibrations SET batches = $4, ttl = $6, expires = $7,"
                                  " bytes = $8 WHERE id = $1 AND batches = $9 AND ",
                                  " RETURNING created")
                       : "INSERT INTO calibrations (" COLUMNS
                         ") VALUES ($1, $2, $3, $4, $5, $6, $7, $8) RETURNING created",
                   {SQL_TEXT(s->id), SQL_TEXT(s->settings), SQL_NUMBER(s->created),
                    SQL_NUMBER(s->batches), SQL_TEXT(s->owner), SQL_NUMBER(s->ttl),
                    SQL_NUMBER(s->expires), SQL_NUMBER(s->bytes), SQL_NUMBER(c->last->batches)},
                   sql_take_number,
                   .context = &found},
               error) &&
           (found || qd_fail(error, CONFLICT, "the calibration has changed"));
}

static bool put_all(void *context, qd_error *error) {
    change *c = context;
    const char *id = c->next->id, *name;
    const void *data;
    size_t bytes;
    bool ok = put_head(c, error) &&
              (!c->mark || sql_run(&(query){"INSERT INTO batches VALUES ($1, $2, $3)",
                                            .values = {SQL_TEXT(c->mark->idempotency), SQL_TEXT(id),
                                                       SQL_TEXT(c->mark->fingerprint)}},
                                   error));
    for (size_t i = 0; ok && qd_calibration_record(c->totals, i, &name, &data, &bytes); i++)
        ok = sql_run(&(query){"INSERT INTO calibration_tensors VALUES ($1, $2, $3)"
                              " ON CONFLICT (calibration, name) DO UPDATE SET record = $3",
                              .values = {SQL_TEXT(id), SQL_NAME(name), SQL_BLOB(data, bytes)}},
                     error);
    return c->written = ok;
}

bool calibration_save(const stored_calibration *last, const stored_calibration *next,
                      const qd_calibration *totals, const batch_mark *mark, qd_error *error) {
    change c = {last, next, totals, mark, false};
    if (sql_transaction(put_all, &c, error))
        return true;
    /* A client that is told 503 sends the batch again, which would count it twice. */
    if (c.written && last->created && !mark && qd_error_is(error, UNAVAILABLE))
        qd_fail(error, IN_DOUBT,
                "the database was lost just as the batch was committed; if it was added,"
                " the calibration's `batches` is at least %" PRId64,
                next->batches);
    return false;
}

static bool count_row(const sql_value *row, void *count, qd_error *error) {
    (void)row, (void)error;
    ++*(size_t *)count;
    return true;
}

/* The row of the calibration goes last, so that a removal that is cut short is taken up again. */
static bool remove_some(const char *id, bool *more, qd_error *error) {
    static const char *const steps[] = {
        "DELETE FROM batches WHERE idempotency IN (SELECT idempotency FROM batches"
        " WHERE calibration = $1 LIMIT 64) RETURNING 1",
        "DELETE FROM calibration_tensors WHERE calibration = $1 AND name IN (SELECT name"
        " FROM calibration_tensors WHERE calibration = $1 LIMIT 8) RETURNING 1",
        "DELETE FROM calibrations WHERE id = $1"};
    size_t removed = 0;
    bool ok = true;
    for (size_t i = 0; ok && !removed && i < COUNT(steps); i++)
        ok = sql_run(&(query){steps[i], {SQL_TEXT(id)}, count_row, .context = &removed}, error);
    *more = ok && removed;
    return ok;
}

bool calibration_delete(const char *id, const char *viewer, qd_error *error) {
    stored_calibration found;
    if (!calibration_find(id, viewer, &found, error) || !check_not_held(id, "calibration", error) ||
        !sql_run(&(query){"UPDATE calibrations SET expires = 1, bytes = 0 WHERE id = $1",
                          {SQL_TEXT(id)},
                          .promise = DURABLE},
                 error))
        return false;
    /* It is gone for every client now. What a failure leaves of it is removed as expired. */
    for (bool more = true; more && remove_some(id, &more, error);)
        pause_for(MILLISECOND / 10); /* for others to get the connection */
    return true;
}

bool calibrations_expire(bool *any, qd_error *error) {
    text_list due = {0};
    bool more,
        ok = sql_run(
                 &(query){
                     WITH_HELD(
                         "UPDATE calibrations SET expires = 1 WHERE id = (SELECT id FROM "
                         "calibrations"
                         " WHERE expires > 0 AND expires <= clock() AND (expires = 1 OR id NOT IN ",
                         ") ORDER BY expires LIMIT 1) RETURNING id"),
                     .on_row = sql_take_text, .context = &due},
                 error) &&
             (!due.count || remove_some(due.items[0], &more, error));
    *any = ok && due.count;
    text_list_free(&due);
    return ok;
}
