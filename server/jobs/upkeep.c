#include "jobs/upkeep.h"

#include "base/config.h"
#include "base/log.h"
#include "jobs/queue.h"
#include "jobs/record.h"
#include "store/database.h"
#include "store/results.h"

/* A visitor may not use the database, so rows are gathered first. */
static void gather(const job_row *row, void *list) {
    json_array_append_new(list, json_pack("{ss sI ss* ss* sI sb ss* ss*}", "id", row->id, "created",
                                          (json_int_t)row->created, "request", row->request,
                                          "owner", row->owner, "crashes", (json_int_t)row->crashes,
                                          "running", is(row->status, "running"), "idempotency",
                                          row->idempotency, "fingerprint", row->fingerprint));
}

static const char *text_in(const json_t *row, const char *name) {
    const char *text = json_string_value(json_object_get(row, name));
    return text ? text : "";
}

static job *restore(const json_t *row, qd_error *error) {
    order restored = {0};
    job *again =
        order_restore(&restored, text_in(row, "request"), error) ? job_new(&restored, error) : NULL;
    order_free(&restored);
    if (!again || !(again->kept = allocated(strdup(text_in(row, "request")), error))) {
        job_release(again);
        qd_fail(error, error->code, "job %s cannot be resumed: %s", text_in(row, "id"),
                error->detail);
        return NULL;
    }
    snprintf(again->id, sizeof again->id, "%s", text_in(row, "id"));
    snprintf(again->order.owner, sizeof again->order.owner, "%s", text_in(row, "owner"));
    snprintf(again->idempotency, sizeof again->idempotency, "%s", text_in(row, "idempotency"));
    snprintf(again->fingerprint, sizeof again->fingerprint, "%s", text_in(row, "fingerprint"));
    again->created = json_integer_value(json_object_get(row, "created"));
    again->crashes = json_integer_value(json_object_get(row, "crashes"));
    return again;
}

static bool requeue(const json_t *row, qd_error *error) {
    job *again = restore(row, error);
    if (!again)
        return false;
    bool crashed = json_is_true(json_object_get(row, "running")), ok = true;
    qd_error fault;
    again->crashes += crashed;
    if (crashed && (uint64_t)again->crashes >= config.max_attempts) {
        qd_fail(&fault, CRASHED,
                "the server died %" PRId64 " times while it ran this job, which is its "
                "--max-attempts; it may lack the memory for it",
                again->crashes);
        job_conclude(again, &fault);
    } else {
        if (crashed && !job_save(again, &fault))
            log_error(again->id, &fault);
        ok = queue_resume(again, error);
    }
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
    return database_get_job(id, NULL, judge_blob, &c, &error) ? c.wanted
                                                              : !qd_error_is(&error, NOT_FOUND);
}

bool upkeep_recover(qd_error *error) {
    json_t *rows = json_array(), *row;
    bool ok = blobs_sweep(belongs_to_a_job, error) && database_unfinished_jobs(gather, rows, error);
    size_t index;
    json_array_foreach (rows, index, row) {
        /* Without a request it was a waiting job, whose client went with the old process. */
        ok = ok && (*text_in(row, "request") ? requeue(row, error)
                                             : database_delete_job(text_in(row, "id"), error));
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
            blob_remove(result_blob_name(text_in(json_array_get(rows, i), "id")).text);
        if (!more)
            log_error(NULL, &error);
        more &= json_array_size(rows) > 0;
        json_decref(rows);
    }
}
