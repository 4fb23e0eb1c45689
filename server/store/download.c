/* A remote file into a spool, over as many attempts as it takes. A later attempt asks for the rest
 * if there is a validator to ask with. If it gets all of the file, the bytes that we hold are
 * compared with it, so that a result never mixes two versions. */
#include "base/config.h"
#include "store/reference_kind.h"

/* A larger file goes to disk, and leaves the memory to uploads. */
enum { MOST_IN_MEMORY = 1 << 20 };

typedef struct arrival {
    receiver receiver;
    reference *from;
    member *file;
    spool *bytes;
    uint64_t at; /* in the file, of this attempt's next byte */
    bool shuns_ranges;
} arrival;

static bool fail_changed(qd_error *error) {
    return qd_fail(error, QD_SOURCE_FAILED, "it changed while it was being read");
}

static bool expect(reference *self, uint64_t bytes, qd_error *error) {
    if (bytes > config.max_upload - self->expected_bytes)
        return qd_fail(error, QD_TOO_LARGE,
                       "the reference is larger than the server's --max-upload of %" PRIu64
                       " bytes",
                       config.max_upload);
    self->expected_bytes += bytes;
    self->client.progress->total_bytes += bytes;
    return true;
}

/* A cache on the way may weaken an ETag in one reply and not in the next. */
static const char *past_weakness(const char *version) {
    return version + (strncmp(version, "W/", 2) ? 0 : 2);
}

/* Holds the latest reply to what earlier ones have said. */
static bool learn(reference *self, member *file, uint64_t size, qd_error *error) {
    const char *version = client_header(&self->client, "ETag");
    version = version ? version : client_header(&self->client, "Last-Modified");
    if (version && strlen(version) < sizeof file->version && !strpbrk(version, "\r\n")) {
        if (*file->version && !is(past_weakness(version), past_weakness(file->version)))
            return fail_changed(error);
        snprintf(file->version, sizeof file->version, "%s", version);
    }
    if (size == UNKNOWN_SIZE || file->size != UNKNOWN_SIZE)
        return size == UNKNOWN_SIZE || size == file->size || fail_changed(error);
    file->size = size;
    return expect(self, size, error) &&
           disk_has_room(self->expected_bytes - files_bytes(self->files), error);
}

/* Whether a 206 has just the rest of the file. */
static bool has_the_rest(const arrival *a) {
    char wanted[80];
    snprintf(wanted, sizeof wanted, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, a->receiver.held,
             a->file->size - 1, a->file->size);
    return is(client_header(&a->from->client, "Content-Range"), wanted);
}

static bool begin(receiver *r, qd_error *error) {
    arrival *a = (arrival *)r;
    member *file = a->file;
    bool partial = a->from->client.status == 206;
    /* Bytes that came with no length have been counted one by one, and must stay so. */
    bool tells_size = !partial && !(r->held && file->size == UNKNOWN_SIZE);
    if (!learn(a->from, file,
               tells_size ? client_length(&a->from->client, UNKNOWN_SIZE) : UNKNOWN_SIZE, error))
        return false;
    if (partial && !has_the_rest(a)) {
        a->shuns_ranges = r->try_again = true;
        r->validator = NULL;
        return qd_fail(error, QD_SOURCE_FAILED, "the reply has a range that was not asked for");
    }
    a->at = partial ? r->held : 0;
    bool resumable = !a->shuns_ranges && file->size != UNKNOWN_SIZE && *file->version &&
                     past_weakness(file->version) == file->version;
    r->validator = resumable ? file->version : NULL;
    return a->bytes ||
           (a->bytes = spool_new(file->size <= MOST_IN_MEMORY ? file->size : UNKNOWN_SIZE, error));
}

static bool compare(const arrival *a, const char *data, size_t bytes, qd_error *error) {
    char held[16 << 10];
    qd_source source = spool_source(a->bytes);
    for (size_t done = 0; done < bytes; done += sizeof held) {
        size_t step = MIN(sizeof held, bytes - done);
        if (!qd_source_read(&source, a->at + done, held, step, error))
            return false;
        if (memcmp(held, data + done, step) != 0)
            return fail_changed(error);
    }
    return true;
}

static bool take(receiver *r, const char *data, size_t bytes, qd_error *error) {
    arrival *a = (arrival *)r;
    size_t old = MIN(bytes, r->held - a->at), fresh = bytes - old;
    if (a->at + bytes > a->file->size)
        return fail_changed(error);
    if (!compare(a, data, old, error) ||
        (a->file->size == UNKNOWN_SIZE && !expect(a->from, fresh, error)) ||
        !spool_append(a->bytes, data + old, fresh, error))
        return false;
    a->at += bytes;
    r->held += fresh;
    a->from->client.progress->done_bytes += fresh;
    return true;
}

static bool is_whole(const arrival *a, qd_error *error) {
    if (a->at < a->receiver.held)
        return fail_changed(error);
    return a->file->size == UNKNOWN_SIZE || a->at == a->file->size ||
           qd_fail(error, QD_SOURCE_FAILED,
                   "the reply was cut short at byte %" PRIu64 " of %" PRIu64, a->at, a->file->size);
}

bool download(reference *self, member *file, qd_error *error) {
    arrival a = {{begin, take, .held = 0}, self, file, .bytes = NULL};
    if (self->kind->send(self, file->name, (exchange){"GET", .receiver = &a.receiver}, error) &&
        is_whole(&a, error))
        return files_add_spool(self->files, file->name, a.bytes, error);
    self->no_such_file = self->client.status == 404 && !a.bytes;
    spool_free(a.bytes);
    return self->client.status == 416 && fail_changed(error);
}

bool download_look_ahead(reference *self, member *file, qd_error *error) {
    /* Some servers refuse a HEAD, or give it a length of 0, and yet serve a GET. */
    if (!self->kind->send(self, file->name, (exchange){.method = "HEAD"}, error))
        return self->client.status >= 400 && self->client.status != 404 &&
               !qd_error_is(error, QD_CANCELLED);
    uint64_t size = client_length(&self->client, 0);
    return learn(self, file, size ? size : UNKNOWN_SIZE, error);
}
