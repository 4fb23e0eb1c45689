#include "jobs/upkeep.h"

#include "jobs/queue.h"
#include "store/database.h"
#include "store/results.h"

/* A visitor may not use the database, so rows are gathered first. */
static void gather(const job_row *row, void *list) {
    json_array_append_new(list, json_pack("{ss sI ss*}", "id", row->id, "created",
                                          (json_int_t)row->created, "request", row->request));
}

static bool requeue(const char *id, moment created, const char *request, qd_error *error) {
    order restored = {0};
    job *again = order_restore(&restored, request, error) ? job_new(&restored, error) : NULL;
    order_free(&restored);
    if (!again)
        return qd_fail(error, error->code, "job %s cannot be resumed: %s", id, error->detail);
    snprintf(again->id, sizeof again->id, "%s", id);
    again->created = created;
    again->kept = allocated(strdup(request), error);
    bool ok = again->kept && queue_resume(again, error);
    job_release(again);
    return ok;
}

typedef struct claim {
    const char *name;
    bool wanted;
} claim;

static void judge_blob(const job_row *row, void *context) {
    claim *c = context;
    c->wanted = (is(c->name, result_blob_name(row->id).text) ? row->result : row->request) != NULL;
}

static bool belongs_to_a_job(const char *name) {
    char id[ID_LENGTH + 1];
    qd_error error;
    claim c = {name, false};
    snprintf(id, sizeof id, "%.*s", ID_LENGTH, name);
    return database_get_job(id, judge_blob, &c, &error) ? c.wanted
                                                        : !qd_error_is(&error, NOT_FOUND);
}

bool upkeep_recover(qd_error *error) {
    json_t *rows = json_array(), *row;
    bool ok = blobs_sweep(belongs_to_a_job, error) && database_unfinished_jobs(gather, rows, error);
    size_t index;
    json_array_foreach (rows, index, row) {
        const char *id = json_string_value(json_object_get(row, "id"));
        const char *request = json_string_value(json_object_get(row, "request"));
        /* Without a request it was a waiting job, whose client went with the old process. */
        ok = ok && (request ? requeue(id, json_integer_value(json_object_get(row, "created")),
                                      request, error)
                            : database_delete_job(id, error));
    }
    json_decref(rows);
    return ok;
}

void upkeep_expire(void) {
    for (bool more = true; more;) {
        json_t *rows = json_array();
        qd_error error;
        more = database_expire_jobs(now(), gather, rows, &error);
        for (size_t i = 0; more && i < json_array_size(rows); i++)
            blob_remove(
                result_blob_name(json_string_value(json_object_get(json_array_get(rows, i), "id")))
                    .text);
        if (!more)
            log_event("error", json_pack("{so}", "detail", text_json(error.detail)));
        more &= json_array_size(rows) > 0;
        json_decref(rows);
    }
}
