/* A strided tensor in a deflated member, such as an array in Fortran order. Each tile of it lies
 * all over the stream, so one pass gathers a whole band of rows, and tiles are copied from that.
 * The band before is kept too, for threads that are late. */
#include <pthread.h>

#include "formats/archive/zip.h"

/* Bands grow with the tensor, so that the passes stay few and the time linear. Their memory is held
 * to a quarter of the archive, or else to LARGE_BAND_BYTES, and what then needs too many is
 * refused. */
enum { MIN_BAND_BYTES = 64 << 20, LARGE_BAND_BYTES = 256 << 20, USUAL_PASSES = 4, MAX_PASSES = 8 };

typedef struct banded {
    qd_source source;
    qd_bands *bands;
    qd_view view;
    uint64_t band_bytes;
} banded;

typedef struct band {
    const banded *of;
    uint64_t offset;
    uint8_t *data;
} band;

struct qd_bands {
    pthread_mutex_t lock;
    band newer, older;
};

static const uint8_t *band_at(const banded *b, uint64_t offset, qd_error *error) {
    band *newer = &b->bands->newer, *older = &b->bands->older;
    if (newer->of == b && newer->offset == offset)
        return newer->data;
    if (older->of == b && older->offset == offset)
        return older->data;
    size_t bytes = QD_MIN(b->band_bytes, b->source.size - offset), size = b->view.element_bytes;
    free(older->data);
    *older = *newer;
    *newer = (band){NULL, offset, qd_allocate(bytes, 1, error)};
    if (!newer->data || !qd_view_read(&b->view, offset / size, bytes / size, newer->data, error))
        return NULL;
    newer->of = b;
    return newer->data;
}

static bool read_banded(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                        qd_error *error) {
    const banded *b = (const banded *)self;
    size_t done = 0;
    pthread_mutex_lock(&b->bands->lock);
    while (done < bytes) {
        uint64_t within = (offset + done) % b->band_bytes;
        const uint8_t *data = band_at(b, offset + done - within, error);
        if (!data)
            break;
        size_t taken = QD_MIN(bytes - done, b->band_bytes - within);
        memcpy((uint8_t *)buffer + done, data + within, taken);
        done += taken;
    }
    pthread_mutex_unlock(&b->bands->lock);
    return done == bytes;
}

static void free_bands(void *object) {
    qd_bands *bands = object;
    free(bands->newer.data);
    free(bands->older.data);
    pthread_mutex_destroy(&bands->lock);
    free(bands);
}

/* A view reads a box from front to back only if each stride clears all the shorter ones. */
static bool interleaves(const qd_strides *strides) {
    const uint64_t *dims = strides->shape.dims, *steps = strides->steps;
    for (int axis = 0; axis < strides->shape.rank; axis++) {
        uint64_t reach = 0;
        for (int other = 0; other < strides->shape.rank; other++)
            reach +=
                other != axis && steps[other] <= steps[axis] ? (dims[other] - 1) * steps[other] : 0;
        if (dims[axis] > 1 && steps[axis] && reach > steps[axis])
            return true;
    }
    return false;
}

bool qd_band(qd_zip *zip, qd_tensor *tensor, uint64_t *passes, qd_error *error) {
    const qd_shape *shape = &tensor->strides->shape;
    if (interleaves(tensor->strides))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "its strides overlap, which quantd cannot read from a compressed zip; save "
                       "it without compression");
    if (!zip->bands) {
        qd_bands *bands = calloc(1, sizeof *bands);
        if (bands)
            pthread_mutex_init(&bands->lock, NULL);
        if (!(zip->bands = qd_checkpoint_own(zip->checkpoint, bands, free_bands, error)))
            return false;
    }
    /* Whole rows make one box, and so one pass; or two, where a band spans an outer axis. */
    size_t size = qd_dtypes[tensor->layout.code_dtype].bytes;
    uint64_t bytes = tensor->layout.numel * size, row = bytes;
    uint64_t room = QD_MAX(MIN_BAND_BYTES, QD_MIN(bytes / USUAL_PASSES,
                                                  QD_MAX(LARGE_BAND_BYTES, zip->file->size / 4)));
    for (int axis = 0; row > room; axis++)
        row /= shape->dims[axis];
    banded b = {{bytes, .read = read_banded, .fd = -1},
                zip->bands,
                {tensor->parts[QD_CODES], size, .strides = tensor->strides},
                room / row * row};
    *passes = qd_ceil_div(bytes, b.band_bytes);
    if (*passes > MAX_PASSES)
        return qd_fail(error, QD_TOO_LARGE,
                       "its values are so far from C order that it would be inflated over %d "
                       "times; save it in C order, or without compression",
                       MAX_PASSES);
    uint64_t held = QD_MAX(zip->band_bytes, QD_MIN(zip->band_bytes + bytes, 2 * b.band_bytes));
    zip->checkpoint->held_bytes += held - zip->band_bytes;
    zip->band_bytes = held;
    tensor->strides = NULL;
    tensor->parts[QD_CODES] =
        (qd_extent){qd_checkpoint_copy(zip->checkpoint, &b, sizeof b, error), 0};
    return tensor->parts[QD_CODES].source != NULL;
}
