/* The folder is always asked first: it has what a server stored before it was given a bucket. */
#include "blobs/blobs.h"

#include "base/config.h"
#include "blobs/bucket.h"

/* A reader's window doubles while reads follow on each other. The largest makes S3's delay before
 * each small beside its time of transfer. */
enum { MIN_WINDOW = 256 << 10, MAX_WINDOW = 16 << 20 };

struct blob_reader {
    char *name; /* in the bucket; NULL if the window is all of it */
    spool *window;
    uint64_t offset; /* of the window */
    uint64_t size;
};

bool blob_keep(spool *bytes, const char *name, progress *watch, qd_error *error) {
    return config.blob_store ? bucket_put(name, spool_source(bytes), watch, error)
                             : folder_keep(bytes, name, error);
}

static bool may_be_in_bucket(const qd_error *error) {
    return config.blob_store && qd_error_is(error, NOT_FOUND);
}

spool *blob_fetch(const char *name, progress *watch, qd_error *error) {
    spool *found = folder_open(name, error);
    return found || !may_be_in_bucket(error)
               ? found
               : bucket_get(name, 0, UNKNOWN_SIZE, &(uint64_t){0}, watch, error);
}

void blob_remove(const char *name) {
    if (!folder_remove(name) && config.blob_store)
        bucket_remove(name);
}

blob_reader *blob_of_spool(spool *bytes, qd_error *error) {
    blob_reader *self = allocated(malloc(sizeof *self), error);
    if (self)
        *self = (blob_reader){.window = spool_hold(bytes), .size = spool_source(bytes).size};
    return self;
}

blob_reader *blob_open(const char *name, uint64_t first, qd_error *error) {
    blob_reader *self = allocated(calloc(1, sizeof *self), error);
    if (!self)
        return NULL;
    if ((self->window = folder_open(name, error))) {
        self->size = spool_source(self->window).size;
    } else if (may_be_in_bucket(error) && (self->name = allocated(strdup(name), error))) {
        self->offset = first;
        self->window = bucket_get(name, first, MIN_WINDOW, &self->size, NULL, error);
    }
    if (self->window)
        return self;
    blob_close(self);
    return NULL;
}

void blob_close(blob_reader *self) {
    if (!self)
        return;
    spool_free(self->window);
    free(self->name);
    free(self);
}

uint64_t blob_at_hand(const blob_reader *self, uint64_t offset) {
    uint64_t end = self->offset + spool_source(self->window).size;
    return offset >= self->offset && offset < end ? end - offset : 0;
}

bool blob_bring(blob_reader *self, uint64_t offset, uint64_t end, qd_error *error) {
    if (blob_at_hand(self, offset))
        return true;
    if (offset >= self->size)
        return qd_fail(error, QD_IO_ERROR, "a stored file is shorter than it was");
    uint64_t last = spool_source(self->window).size;
    uint64_t bytes =
        offset == self->offset + last ? MIN(MAX(2 * last, MIN_WINDOW), MAX_WINDOW) : MIN_WINDOW;
    spool *next =
        bucket_get(self->name, offset, MIN(bytes, end - offset), &self->size, NULL, error);
    if (!next)
        return false;
    spool_free(self->window);
    self->window = next;
    self->offset = offset;
    return true;
}

static bool read_windows(const qd_source *source, uint64_t offset, void *buffer, size_t bytes,
                         qd_error *error) {
    blob_reader *self = source->context;
    for (size_t done = 0, step; done < bytes; done += step, offset += step) {
        if (!blob_bring(self, offset, self->size, error))
            return false;
        qd_source window = spool_source(self->window);
        step = MIN(bytes - done, blob_at_hand(self, offset));
        if (!qd_source_read(&window, offset - self->offset, (char *)buffer + done, step, error))
            return false;
    }
    return true;
}

qd_source blob_source(blob_reader *self) {
    return self->name ? (qd_source){self->size, .read = read_windows, .context = self, .fd = -1}
                      : spool_source(self->window);
}
