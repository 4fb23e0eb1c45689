/* A remote file of which only the parts that are read are fetched: as a rule, its header. */
#include "references/kind.h"

/* A range doubles while reads follow on each other. The latest ones are held, up to a sum. */
enum { MIN_RANGE = 64 << 10, MAX_RANGE = 4 << 20, MAX_HELD = 64 << 20 };

typedef struct ranged_file {
    reference *from;
    member member;
} ranged_file;

typedef struct range {
    struct range *older;
    const ranged_file *file;
    uint64_t offset, bytes;
    char data[];
} range;

typedef struct arrival {
    receiver receiver;
    ranged_file *file;
    range *range;
    uint64_t filled;
} arrival;

static bool begin(receiver *r, qd_error *error) {
    arrival *a = (arrival *)r;
    reference *from = a->file->from;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, a->range->offset,
             a->range->offset + a->range->bytes - 1, a->file->member.size);
    a->filled = 0;
    return member_learn(from, &a->file->member, UNKNOWN_SIZE, error) &&
           ((from->client.status == 206 &&
             is(client_header(&from->client, "Content-Range"), wanted)) ||
            qd_fail(error, QD_SOURCE_FAILED, "the reply is not the range that was asked for"));
}

static bool take(receiver *r, const char *data, size_t bytes, qd_error *error) {
    arrival *a = (arrival *)r;
    if (bytes > a->range->bytes - a->filled)
        return member_changed(error);
    memcpy(a->range->data + a->filled, data, bytes);
    a->filled += bytes;
    return true;
}

/* Drops those of `file`, which may be NULL, and those past the sum. */
static void drop_ranges(reference *from, const ranged_file *file) {
    uint64_t held = 0;
    for (range **at = &from->ranges, *each; (each = *at);) {
        if (each->file != file && (held += each->bytes) <= MAX_HELD) {
            at = &each->older;
        } else {
            *at = each->older;
            free(each);
        }
    }
}

static const range *fetch(ranged_file *self, uint64_t offset, uint64_t bytes, qd_error *error) {
    reference *from = self->from;
    arrival a = {
        {begin, take, .held = 0}, self, allocated(malloc(sizeof(range) + bytes), error), 0};
    char line[80];
    if (!a.range)
        return NULL;
    *a.range = (range){from->ranges, self, offset, bytes};
    snprintf(line, sizeof line, "Range: bytes=%" PRIu64 "-%" PRIu64, offset, offset + bytes - 1);
    exchange x = {"GET", .receiver = &a.receiver, .headers = (const char *[]){line, NULL}};
    if (!from->kind->send(from, self->member.name, x, error) ||
        !(a.filled == bytes || qd_fail(error, QD_SOURCE_FAILED, "the reply was cut short"))) {
        free(a.range);
        return NULL;
    }
    from->ranges = a.range;
    drop_ranges(from, NULL);
    return from->ranges;
}

static const range *range_at(ranged_file *self, uint64_t offset, size_t wanted, qd_error *error) {
    uint64_t bytes = MAX(wanted, MIN_RANGE);
    for (const range *each = self->from->ranges; each; each = each->older) {
        if (each->file != self || offset < each->offset || offset > each->offset + each->bytes)
            continue;
        if (offset < each->offset + each->bytes)
            return each;
        bytes = MAX(bytes, 2 * each->bytes);
    }
    return fetch(self, offset, MIN(MIN(bytes, MAX_RANGE), self->member.size - offset), error);
}

static bool read_ranges(const qd_source *source, uint64_t offset, void *buffer, size_t bytes,
                        qd_error *error) {
    ranged_file *self = source->context;
    pthread_mutex_lock(&self->from->lock);
    for (const range *found; bytes && (found = range_at(self, offset, bytes, error));) {
        size_t step = MIN(bytes, found->offset + found->bytes - offset);
        buffer = mempcpy(buffer, found->data + (offset - found->offset), step);
        offset += step;
        bytes -= step;
    }
    pthread_mutex_unlock(&self->from->lock);
    return !bytes;
}

static void close_ranged(void *context) {
    ranged_file *self = context;
    drop_ranges(self->from, self);
    reference_release(self->from);
    free(self->member.name);
    free(self);
}

/* NULL if the first range cannot be had. A download will then work, or say what is wrong. */
static ranged_file *try_ranges(reference *from, const member *file) {
    qd_error ignored;
    ranged_file *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (ranged_file){from, *file};
    from->holders++;
    bool is_proven = from->is_text && from->ranges; /* by another of its many files */
    if ((self->member.name = strdup(file->name)) && (is_proven || range_at(self, 0, 0, &ignored)))
        return self;
    close_ranged(self);
    return NULL;
}

/* Ranges beat the cache's copy, all of which would have to be read to check it. */
bool open_remote(reference *self, member *file, qd_error *error) {
    if (member_suits_ranges(self, file) && file->size == UNKNOWN_SIZE &&
        !member_look_ahead(self, file, error) && self->client.status != 404)
        return false;
    if (file->size == UNKNOWN_SIZE || !member_suits_ranges(self, file))
        return download(self, file, error);
    ranged_file *ranged = try_ranges(self, file);
    if (ranged)
        return files_add_remote(
            self->files, file->name,
            (qd_source){file->size, .read = read_ranges, .context = ranged, .fd = -1}, close_ranged,
            error);
    self->watch.total_bytes += file->size;
    return (!self->is_text || member_expect(self, file->size, error)) &&
           download(self, file, error);
}
