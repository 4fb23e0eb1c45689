#include "blobs/results.h"

#define INPUT_MARK ".input-"
#define SCRATCH_MARK ".scratch"
#define RESULT_MARK ".result"

blob_name result_blob_name(const char *id, const json_t *result) {
    const char *claim = json_string_value(json_object_get(result, "claim"));
    blob_name name;
    snprintf(name.text, sizeof name.text, "%.*s" RESULT_MARK "%s%.*s", ID_LENGTH, id,
             claim ? "-" : "", ID_LENGTH, claim ? claim : "");
    return name;
}

blob_name row_blob_name(const job_row *row) {
    json_t *result = json_loads(row->result, 0, NULL);
    blob_name name = result_blob_name(row->id, result);
    json_decref(result);
    return name;
}

static const char *past(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) ? NULL : text + strlen(start);
}

bool is_blob_name(const char *name) {
    const char *mark = name + strspn(name, "0123456789abcdef");
    const char *claim = past(mark, RESULT_MARK "-"), *index = past(mark, INPUT_MARK);
    return mark - name == ID_LENGTH &&
           (is(mark, RESULT_MARK) || is(mark, SCRATCH_MARK) || (claim && is_id(claim)) ||
            (index && *index && !index[strspn(index, "0123456789")]));
}

bool is_working_blob(const char *name) {
    return strstr(name, INPUT_MARK) || strstr(name, SCRATCH_MARK);
}

blob_name scratch_blob_name(const char *id) {
    blob_name name;
    snprintf(name.text, sizeof name.text, "%.*s" SCRATCH_MARK, ID_LENGTH, id);
    return name;
}

blob_name input_blob_name(const char *id, size_t index) {
    blob_name name;
    snprintf(name.text, sizeof name.text, "%.*s" INPUT_MARK "%zu", ID_LENGTH, id, index);
    return name;
}

json_t *place_json(uint64_t offset, uint64_t bytes, json_t *filename) {
    return json_pack("{sI sI so}", "offset", (json_int_t)offset, "bytes", (json_int_t)bytes,
                     "filename", filename);
}

place place_of(const json_t *json) {
    return (place){(uint64_t)json_integer_value(json_object_get(json, "offset")),
                   (uint64_t)json_integer_value(json_object_get(json, "bytes")),
                   json_string_value(json_object_get(json, "filename"))};
}

static void copy_row(const job_row *row, void *context) {
    *(stored_job *)context = (stored_job){
        strdup(row->status), strdup(row->summary), row->tensors ? strdup(row->tensors) : NULL,
        row->expires != 0, row->result ? json_loads(row->result, 0, NULL) : NULL};
}

bool stored_job_load(stored_job *job, const char *id, const char *viewer, qd_error *error) {
    *job = (stored_job){0};
    return database_get_job(id, viewer, copy_row, job, error) && allocated(job->status, error) &&
           allocated(job->summary, error);
}

void stored_job_free(stored_job *job) {
    free(job->status);
    free(job->summary);
    free(job->tensors);
    json_decref(job->result);
}

bool stored_job_has_result(const stored_job *job, const char *id, qd_error *error) {
    if (job->result && !json_object_get(job->result, "reply"))
        return true;
    if (!job->finished)
        qd_fail(error, NOT_READY, "job %s is still %s; GET /jobs/%s?wait=60 waits for it", id,
                job->status, id);
    else if (is(job->status, "succeeded"))
        qd_fail(
            error, NOT_FOUND,
            "job %s kept no result: it was a dry run or an evaluation, or its blob was the reply",
            id);
    else
        qd_fail(error, NOT_FOUND, "job %s has no result: its status is %s", id, job->status);
    return false;
}

bool result_find(const char *id, const char *viewer, blob_name *name, qd_error *error) {
    stored_job job;
    bool ok = stored_job_load(&job, id, viewer, error) && stored_job_has_result(&job, id, error);
    *name = result_blob_name(id, job.result);
    stored_job_free(&job);
    return ok;
}
