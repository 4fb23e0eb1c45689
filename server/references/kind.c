#include "references/kind.h"

reference *reference_new(const char *url, const char *viewer, const progress *watch,
                         qd_error *error) {
    reference *self = allocated(malloc(sizeof *self), error);
    if (!self)
        return NULL;
    *self = (reference){.url = allocated(strdup(url), error),
                        .viewer = viewer,
                        .client = {&self->watch, QD_SOURCE_FAILED, .status = 0},
                        .watch = watch ? *watch : (progress){0},
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .holders = 1};
    if (self->url)
        return self;
    free(self);
    return NULL;
}

void reference_release(reference *self) {
    if (!self || --self->holders > 0)
        return;
    client_free(&self->client);
    free(self->url);
    free(self->folder);
    free(self->name);
    free(self->repository);
    free(self->revision);
    free(self->branch);
    free(self->authorization);
    free(self);
}

bool reference_split(reference *self, const char *path, qd_error *error) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    return (self->folder = allocated(strndup(path, (size_t)(name - path)), error)) &&
           (self->name = allocated(strdup(name), error));
}
