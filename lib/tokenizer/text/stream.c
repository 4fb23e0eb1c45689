#include "tokenizer/text/stream.h"

#include <zlib.h>

#include "core/parallel.h"

enum { BLOCK_BYTES = 16 << 10, GZIP_ONLY = 16, MAX_INFLATED_GIB = 4, USUAL_RATIO = 3 };

static const uint8_t gzip_magic[] = {0x1f, 0x8b};

typedef struct qd_inflater {
    z_stream z;
    bool is_between_members;
    uint8_t input[BLOCK_BYTES];
} inflater;

static bool find_gzip(const qd_source *source, bool *is_gzip, qd_error *error) {
    uint8_t start[sizeof gzip_magic] = {0};
    bool ok = source->size < sizeof start || qd_source_read(source, 0, start, sizeof start, error);
    *is_gzip = ok && !memcmp(start, gzip_magic, sizeof start);
    return ok;
}

static bool read_source(qd_text_stream *s, void *buffer, size_t *bytes, qd_error *error) {
    *bytes = QD_MIN(*bytes, s->source->size - s->offset);
    s->offset += *bytes;
    return (!s->runner || qd_count_progress(s->runner, 0, error)) &&
           (!*bytes || qd_source_read(s->source, s->offset - *bytes, buffer, *bytes, error));
}

/* A file may hold several members, as pigz and `cat a.gz b.gz` write them, and zeros after those.
 */
static bool inflate_some(qd_text_stream *s, qd_error *error) {
    inflater *g = s->gzip;
    if (!g->z.avail_in) {
        size_t bytes = sizeof g->input;
        if (!read_source(s, g->input, &bytes, error))
            return false;
        g->z.next_in = g->input, g->z.avail_in = (uInt)bytes;
    }
    s->has_ended = g->is_between_members && (!g->z.avail_in || !*g->z.next_in);
    if (s->has_ended)
        return true;
    int status = inflate(&g->z, Z_NO_FLUSH);
    g->is_between_members = status == Z_STREAM_END;
    if (status == Z_OK || (g->is_between_members && inflateReset(&g->z) == Z_OK))
        return true;
    if (status == Z_MEM_ERROR)
        return qd_fail_memory(error);
    return qd_fail(error, QD_MALFORMED_FILE, "its gzip data is %s; copy or compress it again",
                   status == Z_BUF_ERROR ? "cut short" : "damaged");
}

static bool fill(qd_text_stream *s, char *buffer, size_t *bytes, qd_error *error) {
    if (!s->gzip) {
        bool ok = read_source(s, buffer, bytes, error);
        s->has_ended = s->offset == s->source->size;
        return ok;
    }
    if (s->position >> 30 >= MAX_INFLATED_GIB)
        return qd_fail(error, QD_TOO_LARGE,
                       "its first %d GiB hold too few tokens; send only the column with the text",
                       MAX_INFLATED_GIB);
    z_stream *z = &s->gzip->z;
    z->next_out = (Bytef *)buffer, z->avail_out = (uInt)*bytes;
    while (z->avail_out && !s->has_ended)
        if (!inflate_some(s, error))
            return false;
    *bytes -= z->avail_out;
    return true;
}

bool qd_text_stream_read_on(qd_text_stream *s, qd_error *error) {
    size_t kept = s->bytes.count - s->taken, more = QD_MAX(BLOCK_BYTES, kept);
    if (s->bytes.items)
        memmove(s->bytes.items, qd_text_ahead(s).start, kept);
    s->bytes.count = kept, s->taken = 0;
    if (!s->gzip)
        more = QD_MIN(more, s->source->size - s->offset);
    char *room = qd_list_extend(&s->bytes, more + 1, 1, error);
    if (!room || !fill(s, room, &more, error))
        return false;
    room[more] = '\0';
    s->bytes.count = kept + more;
    return true;
}

bool qd_text_stream_open(qd_text_stream *s, const qd_source *source, const qd_runner *runner,
                         qd_error *error) {
    *s = (qd_text_stream){.source = source, .runner = runner};
    bool is_gzip;
    if (!find_gzip(source, &is_gzip, error))
        return false;
    if (is_gzip && !(s->gzip = qd_allocate(1, sizeof *s->gzip, error)))
        return false;
    if (is_gzip && inflateInit2(&s->gzip->z, GZIP_ONLY + MAX_WBITS) != Z_OK)
        return qd_fail_memory(error);
    return qd_text_stream_read_on(s, error);
}

void qd_text_stream_close(qd_text_stream *s) {
    if (s->gzip)
        inflateEnd(&s->gzip->z);
    free(s->gzip);
    free(s->bytes.items);
}

/* gzip ends with the size, but only that of its last member, and modulo 4 GiB. */
uint64_t qd_guess_stream_bytes(const qd_source *source) {
    qd_error ignored; /* reading the text will meet it again */
    bool is_gzip;
    uint32_t size = 0;
    if (source->size < sizeof size || !find_gzip(source, &is_gzip, &ignored) || !is_gzip ||
        !qd_source_read(source, source->size - sizeof size, &size, sizeof size, &ignored))
        return source->size;
    return QD_MAX(size, USUAL_RATIO * source->size);
}
