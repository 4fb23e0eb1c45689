/* job://ID: an earlier result. It is one file, in no folder. */
#include "store/reference_kind.h"
#include "store/results.h"

#define PREFIX "job://"

static spool *open_blob(const reference *self, qd_error *error) {
    const char *id = self->url + strlen(PREFIX);
    stored_job job;
    spool *blob = stored_job_load(&job, id, self->viewer, error)
                      ? stored_job_open_result(&job, id, error)
                      : NULL;
    stored_job_free(&job);
    return blob;
}

static bool parse_job(reference *self, qd_error *error) {
    spool *blob = open_blob(self, error);
    bool ok = blob && (self->name = allocated(strdup(self->url), error));
    spool_free(blob);
    return ok;
}

static bool open_job(reference *self, member *file, qd_error *error) {
    return files_add_spool(self->files, file->name, open_blob(self, error), error);
}

const reference_kind job_references = {PREFIX, parse_job, .open = open_job};
