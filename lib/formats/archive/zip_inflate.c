/* Deflated members as sources. A stream only runs forwards, and threads ask for its tiles a little
 * out of turn:
 *
 *     | read | read | gap | read | gap | read |^cursor
 *
 * What a cursor passes over is kept as a gap until it has been read, so memory depends on how many
 * threads are late and not on how late they are. Any other step back opens another cursor. */
#include <pthread.h>

#include "formats/archive/zip.h"

enum { CURSORS = 16, GAPS = 128, GAP_BYTES = 512 << 10, CHECK_BYTES = 64 << 10 };
enum { CURSOR_BYTES = 64 << 10 /* zlib's window and libzip's buffer */ };

typedef struct stream {
    qd_source source;
    qd_zip *zip;
    size_t index;
} stream;

/* `used` is a reading of the clock, and 0 in a free slot. */
typedef struct cursor {
    const stream *of;
    uint64_t used, position;
    zip_file_t *file;
} cursor;

typedef struct gap {
    const stream *of;
    uint64_t used, offset;
    size_t bytes, unread;
    uint8_t *data;
} gap;

struct qd_inflater {
    pthread_mutex_t lock; /* of all this and of the archive: libzip is for one thread at a time */
    uint64_t clock;
    cursor cursors[CURSORS];
    gap gaps[GAPS];
};

bool qd_zip_fail(qd_zip *zip, zip_error_t *cause, qd_error *error) {
    if (zip->fault.code) {
        *error = zip->fault;
        zip->fault.code = NULL;
        return false;
    }
    if (zip_error_code_zip(cause) == ZIP_ER_MEMORY)
        return qd_fail_memory(error);
    if (zip_error_code_zip(cause) == ZIP_ER_NOZIP)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "it is cut short or damaged: its zip directory is missing");
    return qd_fail(error, QD_MALFORMED_FILE, "its zip data is damaged: %s",
                   zip_error_strerror(cause));
}

static void close_cursor(cursor *c) {
    if (c->file)
        zip_fclose(c->file);
    *c = (cursor){0};
}

static void drop_gap(gap *g) {
    free(g->data);
    *g = (gap){0};
}

static bool open_cursor(cursor *c, const stream *s, qd_error *error) {
    close_cursor(c);
    c->file = zip_fopen_index(s->zip->archive, s->index, 0);
    c->of = c->file ? s : NULL;
    return c->file || qd_zip_fail(s->zip, zip_get_error(s->zip->archive), error);
}

/* libzip reports a fault on the read after a short one, and compares the CRC on the one past the
 * end. A cursor that has failed or ended is closed. */
static bool advance(cursor *c, const stream *s, void *buffer, size_t bytes, qd_error *error) {
    bool whole = zip_fread(c->file, buffer, bytes) == (zip_int64_t)bytes;
    c->position += bytes;
    if (whole && c->position < s->source.size)
        return true;
    uint8_t extra;
    zip_int64_t more = zip_fread(c->file, &extra, 1);
    if (more < 0)
        qd_zip_fail(s->zip, zip_file_get_error(c->file), error);
    else if (!whole || more)
        qd_fail(error, QD_MALFORMED_FILE,
                "its zip data is damaged: it does not inflate to its %" PRIu64 " bytes",
                s->source.size);
    close_cursor(c);
    return whole && more == 0;
}

static bool pass_over(qd_inflater *in, cursor *c, const stream *s, size_t bytes, qd_error *error) {
    gap *oldest = in->gaps;
    for (gap *g = in->gaps; g < in->gaps + GAPS; g++)
        oldest = g->used < oldest->used ? g : oldest;
    drop_gap(oldest);
    *oldest = (gap){s, ++in->clock, c->position, bytes, bytes, malloc(bytes)};
    if (oldest->data ? advance(c, s, oldest->data, bytes, error) : qd_fail_memory(error))
        return true;
    drop_gap(oldest);
    return false;
}

static bool read_ahead(qd_inflater *in, const stream *s, uint64_t offset, void *buffer,
                       size_t bytes, qd_error *error) {
    cursor *nearest = NULL, *oldest = in->cursors;
    for (cursor *c = in->cursors; c < in->cursors + CURSORS; c++) {
        oldest = c->used < oldest->used ? c : oldest;
        if (c->of == s && c->position <= offset && (!nearest || c->position > nearest->position))
            nearest = c;
    }
    if (!nearest && !open_cursor(nearest = oldest, s, error))
        return false;
    nearest->used = ++in->clock;
    while (nearest->position < offset)
        if (!pass_over(in, nearest, s, QD_MIN(offset - nearest->position, GAP_BYTES), error))
            return false;
    return advance(nearest, s, buffer, bytes, error);
}

/* Returns how many of the first bytes one gap had. */
static size_t read_gap(qd_inflater *in, const stream *s, uint64_t offset, void *buffer,
                       size_t bytes) {
    for (gap *g = in->gaps; g < in->gaps + GAPS; g++) {
        if (g->of != s || offset < g->offset || offset >= g->offset + g->bytes)
            continue;
        size_t taken = QD_MIN(bytes, g->offset + g->bytes - offset);
        memcpy(buffer, g->data + (offset - g->offset), taken);
        g->unread -= QD_MIN(taken, g->unread);
        if (!g->unread)
            drop_gap(g);
        return taken;
    }
    return 0;
}

static bool read_stream(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                        qd_error *error) {
    const stream *s = (const stream *)self;
    qd_inflater *in = s->zip->inflater;
    uint8_t *to = buffer;
    size_t done = 0;
    pthread_mutex_lock(&in->lock);
    for (size_t taken = 1; taken && done < bytes; done += taken)
        taken = read_gap(in, s, offset + done, to + done, bytes - done);
    bool ok = done == bytes || read_ahead(in, s, offset + done, to + done, bytes - done, error);
    pthread_mutex_unlock(&in->lock);
    return ok;
}

static void free_inflater(void *object) {
    qd_inflater *in = object;
    for (size_t i = 0; i < CURSORS; i++)
        close_cursor(&in->cursors[i]);
    for (size_t i = 0; i < GAPS; i++)
        drop_gap(&in->gaps[i]);
    pthread_mutex_destroy(&in->lock);
    free(in);
}

const qd_source *qd_inflated(qd_zip *zip, size_t index, uint64_t bytes, qd_error *error) {
    if (!zip->inflater) {
        qd_inflater *in = calloc(1, sizeof *in);
        if (in)
            pthread_mutex_init(&in->lock, NULL);
        zip->inflater = qd_checkpoint_own(zip->checkpoint, in, free_inflater, error);
        zip->checkpoint->held_bytes += (uint64_t)CURSORS * CURSOR_BYTES;
    }
    stream s = {{bytes, .read = read_stream, .fd = -1}, zip, index};
    return zip->inflater ? qd_checkpoint_copy(zip->checkpoint, &s, sizeof s, error) : NULL;
}

void qd_inflated_count(const qd_source *inflated, bool is_in_order) {
    qd_zip *zip = ((const stream *)inflated)->zip;
    qd_checkpoint *checkpoint = zip->checkpoint;
    uint64_t late = QD_MIN(inflated->size, 4 * (uint64_t)GAP_BYTES),
             skipped = QD_MIN(inflated->size, (uint64_t)GAPS * GAP_BYTES - zip->gap_bytes);
    checkpoint->reading_bytes = QD_MAX(checkpoint->reading_bytes, late);
    zip->gap_bytes += is_in_order ? 0 : skipped;
    checkpoint->held_bytes += is_in_order ? 0 : skipped;
}

bool qd_inflated_check(const qd_source *inflated, qd_error *error) {
    const stream *s = (const stream *)inflated;
    uint8_t scratch[CHECK_BYTES];
    cursor c = {0};
    bool ok = open_cursor(&c, s, error);
    while (ok && c.file)
        ok = advance(&c, s, scratch, QD_MIN(inflated->size - c.position, CHECK_BYTES), error);
    return ok;
}
