/* job://ID: an earlier result. It is one file, in no folder. */
#include "blobs/results.h"
#include "references/kind.h"

#define PREFIX "job://"

static bool find_blob(const reference *self, blob_name *name, qd_error *error) {
    return result_find(self->url + strlen(PREFIX), self->viewer, name, error);
}

static bool parse_job(reference *self, qd_error *error) {
    blob_name name;
    return find_blob(self, &name, error) && (self->name = allocated(strdup(self->url), error));
}

static bool open_job(reference *self, member *file, qd_error *error) {
    blob_name name;
    return find_blob(self, &name, error) &&
           files_add_spool(self->files, file->name,
                           blob_fetch(name.text, self->client.progress, error), error);
}

const reference_kind job_references = {PREFIX, parse_job, .open = open_job};
