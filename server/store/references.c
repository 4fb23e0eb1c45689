#include "store/references.h"

#include <strings.h>

#include "store/results.h"

#define JOB_PREFIX "job://"

static bool open_job(const char *url, file_set *files, qd_error *error) {
    const char *id = url + strlen(JOB_PREFIX);
    stored_job job;
    bool ok = stored_job_load(&job, id, error) &&
              files_add_spool(files, url, stored_job_open_result(&job, id, error), error);
    stored_job_free(&job);
    return ok;
}

static bool check_job(const char *url, qd_error *error) {
    file_set files = {0};
    bool ok = open_job(url, &files, error);
    files_free(&files);
    return ok;
}

static const reference_kind job_references = {JOB_PREFIX, check_job, open_job};
extern const reference_kind file_references;

static const reference_kind *const kinds[] = {&file_references, &job_references};

static const reference_kind *kind_of(const char *url, qd_error *error) {
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (!strncasecmp(url, kinds[i]->prefix, strlen(kinds[i]->prefix)))
            return kinds[i];
    qd_fail(error, QD_INVALID_OPTION, "`source` must begin with file:// or job://");
    return NULL;
}

bool reference_check(const char *url, qd_error *error) {
    const reference_kind *kind = kind_of(url, error);
    return kind && kind->check(url, error);
}

bool reference_open(const char *url, file_set *files, qd_error *error) {
    const reference_kind *kind = kind_of(url, error);
    return kind && kind->open(url, files, error);
}
