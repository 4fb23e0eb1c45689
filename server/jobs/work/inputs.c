#include "jobs/work/inputs.h"

#include "base/problem.h"

typedef struct watched {
    qd_source source;
    const qd_runner *runner;
} watched;

static bool read_watched(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                         qd_error *error) {
    const watched *w = self->context;
    if (w->runner->advance(w->runner->context, 0))
        return qd_source_read(&w->source, offset, buffer, bytes, error);
    *error = job_cancelled;
    return false;
}

/* What is in memory is small, unless it is a zip, and is faster read where it lies. */
static bool needs_watching(const qd_source *source) {
    return !source->memory || (source->size >= 2 && !memcmp(source->memory, "PK", 2));
}

bool inputs_may_expand(const file_set *files) {
    for (size_t i = 0; i < files->count; i++) {
        qd_file file = files_at(files, i);
        if (needs_watching(&file.source))
            return true;
    }
    return false;
}

bool inputs_open(inputs *self, const file_set *files, const qd_options *options,
                 const qd_runner *runner, qd_error *error) {
    qd_file list[MAX_FILES];
    if (!(self->sources = allocated(calloc(files->count + 1, sizeof(watched)), error)))
        return false;
    for (size_t i = 0; i < files->count; i++) {
        list[i] = files_at(files, i);
        self->sources[i] = (watched){list[i].source, runner};
        if (runner && needs_watching(&list[i].source))
            list[i].source = (qd_source){list[i].source.size, .read = read_watched,
                                         .context = &self->sources[i], .fd = -1};
    }
    return (self->checkpoint = qd_checkpoint_open(list, files->count, options, error)) != NULL;
}

void inputs_close(inputs *self) {
    qd_checkpoint_free(self->checkpoint);
    free(self->sources);
}
