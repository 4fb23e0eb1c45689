#include "formats/slice.h"

typedef struct slice {
    qd_source source;
    qd_extent start;
} slice;

static bool read_slice(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                       qd_error *error) {
    const qd_extent *start = self->context;
    return qd_source_read(start->source, start->offset + offset, buffer, bytes, error);
}

const qd_source *qd_slice(qd_checkpoint *checkpoint, const qd_source *whole, uint64_t offset,
                          uint64_t bytes, qd_error *error) {
    if (offset > whole->size || bytes > whole->size - offset) {
        qd_fail(error, QD_MALFORMED_FILE, "it is cut short: the file ends at byte %" PRIu64,
                whole->size);
        return NULL;
    }
    slice part = {{bytes, .read = read_slice, .fd = -1}, {whole, offset}};
    if (whole->memory)
        part.source = qd_source_memory((const uint8_t *)whole->memory + offset, bytes);
    slice *kept = qd_checkpoint_copy(checkpoint, &part, sizeof part, error);
    if (!kept)
        return NULL;
    kept->source.context = &kept->start;
    return &kept->source;
}
