#include "jobs/queue/restore.h"

#include "base/problem.h"
#include "jobs/work/cost.h"

static void copy_id(char to[ID_LENGTH + 1], const char *text) {
    snprintf(to, ID_LENGTH + 1, "%s", text ? text : "");
}

static job *restore(const job_row *row, order restored, bool ok, qd_error *error) {
    job *again = ok ? job_new(&restored, error) : NULL;
    order_free(&restored);
    if (!again || !(again->run->kept = allocated(strdup(row->request), error))) {
        job_release(again);
        qd_fail(error, error->code, "job %s cannot be resumed: %s", row->id, error->detail);
        return NULL;
    }
    copy_id(again->id, row->id);
    copy_id(again->order.owner, row->owner);
    copy_id(again->idempotency, row->idempotency);
    copy_id(again->fingerprint, row->fingerprint);
    again->keeps_result |= row->idempotency != NULL;
    again->created = row->created;
    again->run->crashes = row->crashes;
    again->run->has_early_row = true;
    again->run->cost =
        row->cost ? (job_cost){row->cost, .memory = (uint64_t)row->memory} : cost_guess(again);
    return again;
}

job *job_restore(const job_row *row) {
    order restored = {0}, bare;
    qd_error unreadable, error;
    bool ok = order_restore(&restored, row->request, &unreadable);
    job *again = restore(row, restored, ok, &unreadable);
    if (again)
        return again;
    ok = order_init(&bare, QD_QUANTIZE, &error);
    if ((again = restore(row, bare, ok, &error)))
        again->error = unreadable;
    return again;
}

void job_adopt(job *self, stored_job *stored) {
    job_status status = QUEUED;
    while (status < CANCELLED && !is(stored->status, status_names[status]))
        status++;
    json_t *summary = json_loads(stored->summary, 0, NULL);
    problem_restore(json_object_get(summary, "error"), &self->error);
    self->outcome.compression_ratio =
        json_number_value(json_object_get(summary, "compression_ratio"));
    json_decref(summary);
    if (status == CANCELLED)
        self->error = job_cancelled;
    self->outcome.tensors = stored->tensors;
    self->outcome.result = stored->result;
    job_move(self, status, stored->summary);
    *stored = (stored_job){.status = stored->status};
}
