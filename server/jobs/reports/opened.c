#include "jobs/reports/opened.h"

#include <pthread.h>

enum { MAX_IDLE = 4 };
#define LIFE (3 * SECOND)

struct opened_job {
    char id[ID_LENGTH + 1], viewer[ID_LENGTH + 1];
    stored_job stored;
    const char **lines; /* where each tensor begins in its list */
    size_t count;
    blob_reader *blob;
    qd_checkpoint *result;
    json_int_t member;    /* of a family, that `result` is of */
    struct slice *slices; /* its files */
    moment used;
    opened_job *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static opened_job *idle; /* the latest first */

static void close_job(opened_job *self) {
    if (!self)
        return;
    qd_checkpoint_free(self->result);
    free(self->slices);
    blob_close(self->blob);
    free((void *)self->lines);
    stored_job_free(&self->stored);
    free(self);
}

/* The list's first line is its bracket, and each later one a tensor and perhaps a comma. */
static bool find_lines(opened_job *self, qd_error *error) {
    const char *tensors = self->stored.tensors;
    size_t room = 1;
    for (const char *at = tensors; (at = strstr(at, "\n{")); at++)
        room++;
    if (!(self->lines = (const char **)allocated(calloc(room, sizeof *self->lines), error)))
        return false;
    for (const char *at = tensors; (at = strstr(at, "\n{"));)
        self->lines[self->count++] = ++at;
    return true;
}

static opened_job *open_job(const char *id, const char *viewer, qd_error *error) {
    opened_job *self = allocated(calloc(1, sizeof *self), error);
    if (!self)
        return NULL;
    snprintf(self->id, sizeof self->id, "%.*s", ID_LENGTH, id);
    snprintf(self->viewer, sizeof self->viewer, "%s", viewer);
    if (stored_job_load(&self->stored, id, viewer, error)) {
        if (!self->stored.tensors)
            stored_job_has_result(&self->stored, id, error); /* which says why there are none */
        else if (find_lines(self, error))
            return self;
    }
    close_job(self);
    return NULL;
}

opened_job *opened_take(const char *id, const char *viewer, qd_error *error) {
    opened_job **at = &idle;
    pthread_mutex_lock(&lock);
    while (*at && !(is(id, (*at)->id) && is(viewer, (*at)->viewer)))
        at = &(*at)->next;
    opened_job *found = *at;
    if (found)
        *at = found->next;
    pthread_mutex_unlock(&lock);
    bool exists = false;
    if (found && database_has_job(id, &exists, error) && exists)
        return found;
    close_job(found);
    return open_job(id, viewer, error);
}

/* Takes out those past the first `kept`, or else from the first that was used before `since`. */
static opened_job *take_rest(size_t kept, moment since) {
    opened_job **at = &idle;
    while (*at && kept-- > 0 && (*at)->used >= since)
        at = &(*at)->next;
    opened_job *rest = *at;
    *at = NULL;
    return rest;
}

static void close_all(opened_job *first) {
    for (opened_job *next; first; first = next) {
        next = first->next;
        close_job(first);
    }
}

void opened_give_back(opened_job *self) {
    if (!self)
        return;
    pthread_mutex_lock(&lock);
    self->used = steady_now();
    self->next = idle;
    idle = self;
    opened_job *rest = take_rest(MAX_IDLE, 0);
    pthread_mutex_unlock(&lock);
    close_all(rest);
}

void opened_expire(void) {
    pthread_mutex_lock(&lock);
    opened_job *rest = take_rest(MAX_IDLE, steady_now() - LIFE);
    pthread_mutex_unlock(&lock);
    close_all(rest);
}

char *opened_tensor(const opened_job *self, const char *index, qd_error *error) {
    char *end;
    unsigned long long number = strtoull(index, &end, 10);
    if (*end || number >= self->count) {
        qd_fail(error, NOT_FOUND, "the job has no tensor %s; they are numbered from 0", index);
        return NULL;
    }
    const char *line = self->lines[number];
    size_t length = strcspn(line, "\n");
    return allocated(strndup(line, length - (line[length - 1] == ',')), error);
}

bool opened_has_scales(const opened_job *self) {
    qd_error ignored;
    return stored_job_has_result(&self->stored, self->id, &ignored) &&
           strstr(self->stored.summary, "\"operation\":\"quantize\"");
}

typedef struct slice {
    qd_source whole;
    uint64_t offset;
} slice;

static bool read_slice(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                       qd_error *error) {
    const slice *s = self->context;
    return qd_source_read(&s->whole, s->offset + offset, buffer, bytes, error);
}

static qd_checkpoint *open_member(opened_job *self, qd_error *error) {
    const json_t *places = json_object_get(self->stored.result, "files");
    size_t count = 0, most = json_array_size(places);
    qd_file *files = allocated(calloc(most, sizeof *files), error);
    free(self->slices);
    self->slices = allocated(calloc(most, sizeof *self->slices), error);
    for (size_t i = 0; files && self->slices && i < most; i++) {
        const json_t *member = json_object_get(json_array_get(places, i), "member");
        if (!member || json_integer_value(member) != self->member)
            continue;
        place file = place_of(json_array_get(places, i));
        const char *slash = strchr(file.filename, '/');
        self->slices[i] = (slice){blob_source(self->blob), file.offset};
        files[count++] = (qd_file){slash ? slash + 1 : file.filename,
                                   {file.bytes, NULL, read_slice, &self->slices[i], -1}};
    }
    qd_checkpoint *opened = count ? qd_checkpoint_open(files, count, NULL, error) : NULL;
    free(files);
    return opened;
}

const qd_checkpoint *opened_result(opened_job *self, const json_t *member, qd_error *error) {
    if (json_integer_value(member) != self->member) {
        qd_checkpoint_free(self->result);
        self->result = NULL;
        self->member = json_integer_value(member);
    }
    if (!self->blob)
        self->blob = blob_open(result_blob_name(self->id, self->stored.result).text, 0, error);
    if (self->blob && !self->result)
        self->result = member ? open_member(self, error)
                              : qd_checkpoint_open(&(qd_file){"result", blob_source(self->blob)}, 1,
                                                   NULL, error);
    return self->result;
}
