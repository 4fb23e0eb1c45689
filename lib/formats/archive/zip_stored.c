/* Stored members as sources that check their CRC as they are read, so that opening reads no values
 * and a run reads each but once.
 *
 * Without its two inversions a CRC is linear: that of a member is the XOR of those of its pieces,
 * each followed by zeros up to the end. So threads add each chunk when they first touch it, in any
 * order, and the one that adds the last compares the sum. */
#include <stdatomic.h>
#include <zlib.h>

#include "formats/archive/zip.h"

enum { CHUNK_BYTES = 32 << 10, CHUNK_WORDS = CHUNK_BYTES / sizeof(uint64_t), SPAN = 300 };

typedef struct stored {
    qd_source source;
    const qd_source *member;
    const char *name;
    uint32_t wanted; /* the sum, if all is well */
    _Atomic uint32_t sum;
    _Atomic uint64_t unsummed; /* bytes */
    atomic_bool is_damaged, is_read_in_part;
    atomic_flag taken[]; /* for each chunk */
} stored;

static uint32_t linear_crc(const void *data, size_t bytes) {
    return ~(uint32_t)crc32_z(UINT32_MAX, data, bytes);
}

static uint32_t with_zeros(uint32_t crc, uint64_t count) {
    return (uint32_t)crc32_combine(crc, 0, (z_off_t)count);
}

/* zlib's CRC takes longer than quantizing does. But x^300 + x^155 + x^117 + x^89 + 1 is a multiple
 * of the CRC's polynomial, and so is its 64th power. A word may thus be taken out and XORed into
 * those 145, 183, 211 and 300 words later, which leaves only the last 300 for zlib. */
static uint32_t crc_of_chunk(const uint8_t *data) {
    uint64_t room[SPAN + CHUNK_WORDS], *w = room + SPAN, rest[SPAN];
    ptrdiff_t folded = CHUNK_WORDS - SPAN;
    memset(room, 0, SPAN * sizeof *room);
    for (ptrdiff_t i = 0; i < folded; i++)
        w[i] = qd_load_uint(data + i * 8, 8) ^ w[i - 145] ^ w[i - 183] ^ w[i - 211] ^ w[i - 300];
    memset(w + folded, 0, SPAN * sizeof *w);
    for (ptrdiff_t i = folded; i < folded + SPAN; i++)
        rest[i - folded] =
            qd_load_uint(data + i * 8, 8) ^ w[i - 145] ^ w[i - 183] ^ w[i - 211] ^ w[i - 300];
    return linear_crc(rest, sizeof rest);
}

/* `data` is the chunk's bytes, or NULL if they must be read. */
static bool add_chunk(stored *s, uint64_t at, size_t bytes, const uint8_t *data, qd_error *error) {
    uint8_t room[CHUNK_BYTES];
    if (!data && !qd_source_read(s->member, at, room, bytes, error)) {
        atomic_flag_clear(&s->taken[at / CHUNK_BYTES]);
        return false;
    }
    data = data ? data : room;
    uint32_t crc = bytes == CHUNK_BYTES ? crc_of_chunk(data) : linear_crc(data, bytes);
    s->sum ^= with_zeros(crc, s->source.size - at - bytes);
    if (atomic_fetch_sub(&s->unsummed, bytes) == bytes && s->sum != s->wanted)
        s->is_damaged = true;
    return true;
}

static bool read_stored(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                        qd_error *error) {
    stored *s = self->context;
    if (!qd_source_read(s->member, offset, buffer, bytes, error))
        return false;
    bool takes_all = s->is_read_in_part && atomic_exchange(&s->is_read_in_part, false);
    uint64_t end = takes_all ? self->size : offset + bytes;
    for (uint64_t at = takes_all ? 0 : offset - offset % CHUNK_BYTES; at < end && s->unsummed;
         at += CHUNK_BYTES) {
        size_t length = QD_MIN(CHUNK_BYTES, self->size - at);
        bool is_at_hand = at >= offset && at + length <= offset + bytes;
        if (!atomic_flag_test_and_set(&s->taken[at / CHUNK_BYTES]) &&
            !add_chunk(s, at, length, is_at_hand ? (uint8_t *)buffer + (at - offset) : NULL, error))
            return false;
    }
    return !s->is_damaged ||
           qd_fail(error, QD_MALFORMED_FILE,
                   "its zip data is damaged: member '%.200s' has a bad CRC; copy or download the "
                   "file again",
                   s->name);
}

const qd_source *qd_checked(qd_zip *zip, const zip_stat_t *stat, const qd_source *member,
                            qd_error *error) {
    size_t chunks = qd_ceil_div(member->size, CHUNK_BYTES);
    stored *s = qd_checkpoint_own(zip->checkpoint, calloc(1, sizeof *s + chunks * sizeof *s->taken),
                                  free, error);
    if (!s)
        return NULL;
    s->source = (qd_source){member->size, .read = read_stored, .context = s, .fd = -1};
    s->member = member;
    s->name = stat->name;
    s->wanted = stat->crc ^ ~with_zeros(UINT32_MAX, member->size);
    s->unsummed = member->size;
    return &s->source;
}

void qd_check_whole_member(const qd_source *source) {
    if (source->read == read_stored)
        ((stored *)source->context)->is_read_in_part = true;
}
