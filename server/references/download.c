/* A remote file into a spool, over as many attempts as it takes. A later attempt asks for the rest
 * if there is a validator to ask with. If it gets all of the file, the bytes that we hold are
 * compared with it, so that a result never mixes two versions.
 *
 * The hub's CDN answers 400 when it is asked for more than some tens of gigabytes at once, and so
 * does CloudFront. After a 400, the file is therefore asked for in pieces. */
#include <unistd.h>

#include "base/config.h"
#include "references/kind.h"

/* A larger file goes to disk, and leaves the memory to uploads. */
enum { MAX_IN_MEMORY = 1 << 20, PIECE_BYTES = 64 << 20 };

typedef struct arrival {
    receiver receiver;
    reference *from;
    member *file;
    spool *bytes;
    uint64_t at; /* in the file, of this attempt's next byte */
    bool shuns_ranges, shuns_condition;
    char location[ID_LENGTH + 1]; /* of the bytes that we hold */

    char id[ID_LENGTH + 1];
    int found_damage; /* so many times */
    enum { MAY_CACHE, IN_DRAFT, UNCACHED, LEFT_TO_ANOTHER } caching;
} arrival;

/* Whether a 206 has just the rest of the file, or of the piece. */
static bool has_the_rest(const arrival *a) {
    const receiver *r = &a->receiver;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, r->held,
             MIN(r->end ? r->end : UNKNOWN_SIZE, a->file->size) - 1, a->file->size);
    return is(client_header(&a->from->client, "Content-Range"), wanted) &&
           (!r->held || is(a->location, a->file->location));
}

/* Bytes that came with no length have been counted one by one, and must stay so. */
static uint64_t size_told(const arrival *a) {
    const client *from = &a->from->client;
    if (a->receiver.held && a->file->size == UNKNOWN_SIZE)
        return UNKNOWN_SIZE;
    if (from->status != 206)
        return client_length(from, UNKNOWN_SIZE);
    const char *range = a->receiver.end ? client_header(from, "Content-Range") : NULL;
    const char *total = range ? strchr(range, '/') : NULL;
    uint64_t size = total ? strtoull(total + 1, NULL, 10) : 0;
    return size ? size : UNKNOWN_SIZE;
}

/* Fails, and so ends the transfer, if another has fetched the same or is fetching it now. */
static bool make_spool(arrival *a, qd_error *error) {
    const member *file = a->file;
    cached_file copy;
    bool caches = a->caching == MAY_CACHE && member_version(a->from, file);
    bool found = caches && member_is_cached(a->from, file, &copy);
    int draft = found ? CACHE_BUSY : caches ? cache_begin(a->id, file->size) : CACHE_REFUSED;
    if (found)
        close(copy.fd);
    a->caching = draft >= 0 ? IN_DRAFT : draft == CACHE_BUSY ? LEFT_TO_ANOTHER : UNCACHED;
    if (draft == CACHE_BUSY)
        return qd_fail(error, CONFLICT, "the cache has the file");
    a->bytes = draft >= 0
                   ? spool_of_file(draft, 0, error)
                   : spool_new(file->size <= MAX_IN_MEMORY ? file->size : UNKNOWN_SIZE, error);
    return a->bytes != NULL;
}

static bool begin(receiver *r, qd_error *error) {
    arrival *a = (arrival *)r;
    member *file = a->file;
    bool partial = a->from->client.status == 206;
    if (!member_learn(a->from, file, size_told(a), error))
        return false;
    if (partial && !has_the_rest(a)) {
        a->shuns_ranges = r->try_again = true;
        r->validator = NULL;
        return qd_fail(error, QD_SOURCE_FAILED, "the reply has a range that was not asked for");
    }
    a->at = partial ? r->held : 0;
    memcpy(a->location, file->location, sizeof a->location);
    bool resumable = !a->shuns_ranges && file->size != UNKNOWN_SIZE && *file->version &&
                     strncmp(file->version, "W/", 2) != 0;
    r->validator = resumable ? file->version : NULL;
    return a->bytes || make_spool(a, error);
}

static bool compare(const arrival *a, const char *data, size_t bytes, qd_error *error) {
    char held[16 << 10];
    qd_source source = spool_source(a->bytes);
    for (size_t done = 0; done < bytes; done += sizeof held) {
        size_t step = MIN(sizeof held, bytes - done);
        if (!qd_source_read(&source, a->at + done, held, step, error))
            return false;
        if (memcmp(held, data + done, step) != 0)
            return member_changed(error);
    }
    return true;
}

static bool take(receiver *r, const char *data, size_t bytes, qd_error *error) {
    arrival *a = (arrival *)r;
    size_t old = MIN(bytes, r->held - a->at), fresh = bytes - old;
    if (a->at + bytes > a->file->size)
        return member_changed(error);
    if (!compare(a, data, old, error) ||
        (a->file->size == UNKNOWN_SIZE && !member_expect(a->from, fresh, error)) ||
        !spool_append(a->bytes, data + old, fresh, error))
        return false;
    a->at += bytes;
    r->held += fresh;
    a->from->watch.done_bytes += fresh;
    a->from->watch.total_bytes += a->file->size == UNKNOWN_SIZE ? fresh : 0;
    return true;
}

static bool is_whole(const arrival *a, qd_error *error) {
    if (a->at < a->receiver.held)
        return member_changed(error);
    return a->file->size == UNKNOWN_SIZE || a->at == a->file->size ||
           qd_fail(error, QD_SOURCE_FAILED,
                   "the reply was cut short at byte %" PRIu64 " of %" PRIu64, a->at, a->file->size);
}

static void end_draft(const arrival *a, bool whole) {
    const char *version = member_version(a->from, a->file);
    cached_file draft = {whole ? spool_source(a->bytes).fd : -1, .size = a->file->size};
    snprintf(draft.label.version, sizeof draft.label.version, "%s", version ? version : "");
    memcpy(draft.label.location, a->location, sizeof a->location);
    if (whole && version)
        cache_commit(a->id, &draft, &a->from->watch);
    else
        cache_abandon(a->id);
}

static bool get(arrival *a, const char *header, qd_error *error) {
    exchange x = {"GET", .receiver = &a->receiver, .headers = (const char *[]){header, NULL}};
    return a->from->kind->send(a->from, a->file->name, x, error);
}

static bool get_in_pieces(arrival *a, qd_error *error) {
    receiver *r = &a->receiver;
    bool ok;
    do {
        r->end = r->held + PIECE_BYTES;
        ok = get(a, NULL, error);
    } while (ok && a->from->client.status == 206 && r->held == r->end && r->held < a->file->size);
    return ok;
}

/* After a 304, the copy tells what is known of the file; unless it is from another location. */
static void learn_from_copy(arrival *a, const cached_file *copy, qd_error *error) {
    char location[ID_LENGTH + 1];
    if (!member_locate(a->from, location, error))
        return;
    a->shuns_condition = true;
    if (is(location, copy->label.location)) {
        memcpy(a->file->version, copy->label.version, sizeof a->file->version);
        if (!member_learn(a->from, a->file, copy->size, error))
            return;
    }
    a->caching = LEFT_TO_ANOTHER;
}

/* If nothing is known of the file yet, the request names the version that the cache has. */
static bool transfer(arrival *a, qd_error *error) {
    const client *from = &a->from->client;
    cached_file copy;
    char condition[MAX_VERSION + 16];
    bool asks = a->caching == MAY_CACHE && a->file->size == UNKNOWN_SIZE && !a->shuns_condition &&
                cache_open(a->id, &copy);
    if (asks) {
        close(copy.fd);
        snprintf(condition, sizeof condition, "If-None-Match: %s", copy.label.version);
        asks = *copy.label.version == '"';
    }
    bool ok =
        (get(a, asks ? condition : NULL, error) ||
         (from->status == 400 && !qd_error_is(error, QD_CANCELLED) && get_in_pieces(a, error))) &&
        is_whole(a, error);
    if (a->caching == IN_DRAFT)
        end_draft(a, ok);
    if (!ok && asks && !a->bytes && from->status == 304)
        learn_from_copy(a, &copy, error);
    return ok;
}

/* One that has stopped writing, such as a command that was suspended, is not waited for. */
static bool await_other(arrival *a, qd_error *error) {
    progress *watch = &a->from->watch;
    uint64_t before = watch->done_bytes, seen = 0, written;
    moment moved = steady_now();
    bool ok = true;
    a->caching = MAY_CACHE;
    while (ok && a->caching == MAY_CACHE && cache_is_busy(a->id, &written)) {
        moved = written == seen ? moved : steady_now();
        seen = written;
        watch->done_bytes = before + MIN(written, a->file->size);
        a->caching = steady_now() - moved > config.network_timeout ? UNCACHED : MAY_CACHE;
        ok = client_pause(&a->from->client, 20 * MILLISECOND, error);
    }
    watch->done_bytes = before;
    return ok;
}

/* A damaged copy that cannot be removed must not be found again. */
static bool open_copy(arrival *a, cached_file *copy) {
    if (a->found_damage > 1 || !member_is_cached(a->from, a->file, copy))
        return false;
    if (cache_verify(a->id, copy, &a->from->watch))
        return true;
    close(copy->fd);
    if (++a->found_damage > 1)
        a->caching = UNCACHED;
    return false;
}

static bool obtain(arrival *a, qd_error *error) {
    cached_file copy;
    while (!open_copy(a, &copy)) {
        if (transfer(a, error))
            return true;
        if (a->caching != LEFT_TO_ANOTHER || !await_other(a, error))
            return false;
    }
    a->from->watch.done_bytes += a->file->size;
    return (a->bytes = spool_of_file(copy.fd, copy.size, error)) != NULL;
}

bool download(reference *self, member *file, qd_error *error) {
    arrival a = {{begin, take, .held = 0}, self, file, .bytes = NULL};
    bool ok = member_id(self, file, a.id, error) && obtain(&a, error);
    self->missing_bytes -= file->missing ? file->size : 0;
    if (ok)
        return files_add_spool(self->files, file->name, a.bytes, error);
    self->no_such_file = self->client.status == 404 && !a.bytes;
    spool_free(a.bytes);
    return self->client.status == 416 && member_changed(error);
}
