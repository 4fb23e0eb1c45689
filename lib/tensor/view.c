/* A strided range is cut into boxes, and a box is halved along its widest stride until one read
 * can fetch it without fetching much else. */
#include "tensor/view.h"

enum {
    WINDOW_BYTES = 32 << 10,
    CHEAP_READ_BYTES = 4 << 10, /* reading less than this saves nothing */
    MAX_WASTE = 4,              /* bytes read for each byte wanted, above that size */
};

typedef struct box {
    uint64_t dims[QD_MAX_RANK];
    uint64_t from; /* the first element, counted from the view's start */
    uint8_t *to;
} box;

typedef struct gather {
    const qd_view *view;
    uint64_t to_steps[QD_MAX_RANK];
    uint8_t window[WINDOW_BYTES];
} gather;

static void copy_line(uint8_t *to, size_t to_step, const uint8_t *from, size_t from_step,
                      uint64_t count, size_t size) {
    if (to_step == size && from_step == size) {
        memcpy(to, from, count * size);
    } else if (size == sizeof(float)) {
        for (uint64_t i = 0; i < count; i++)
            memcpy(to + i * to_step, from + i * from_step, sizeof(float));
    } else {
        for (uint64_t i = 0; i < count; i++)
            memcpy(to + i * to_step, from + i * from_step, size);
    }
}

static void copy_box(const gather *g, const box *b, int axis, const uint8_t *from, uint8_t *to) {
    const qd_strides *strides = g->view->strides;
    size_t size = g->view->element_bytes;
    size_t from_step = strides->steps[axis] * size, to_step = g->to_steps[axis] * size;
    int next = axis + 1;
    while (next < strides->shape.rank && b->dims[next] == 1)
        next++;
    if (next == strides->shape.rank) {
        copy_line(to, to_step, from, from_step, b->dims[axis], size);
        return;
    }
    for (uint64_t i = 0; i < b->dims[axis]; i++)
        copy_box(g, b, next, from + i * from_step, to + i * to_step);
}

static bool read_box(gather *g, const box *b, qd_error *error) {
    const qd_view *view = g->view;
    const qd_source *source = view->start.source;
    const uint64_t *steps = view->strides->steps;
    size_t size = view->element_bytes;
    uint64_t span = size, wanted = size;
    int widest = 0;
    for (int axis = 0; axis < view->strides->shape.rank; axis++) {
        span += (b->dims[axis] - 1) * steps[axis] * size;
        wanted *= b->dims[axis];
        if (b->dims[axis] > 1 && (b->dims[widest] == 1 || steps[axis] > steps[widest]))
            widest = axis;
    }
    uint64_t offset = view->start.offset + b->from * size;
    if (source->memory) {
        copy_box(g, b, 0, (const uint8_t *)source->memory + offset, b->to);
        return true;
    }
    if (span <= CHEAP_READ_BYTES || (span <= WINDOW_BYTES && span <= MAX_WASTE * wanted)) {
        if (!qd_source_read(source, offset, g->window, span, error))
            return false;
        copy_box(g, b, 0, g->window, b->to);
        return true;
    }
    box low = *b, high = *b;
    low.dims[widest] /= 2;
    high.dims[widest] -= low.dims[widest];
    high.from += low.dims[widest] * steps[widest];
    high.to += low.dims[widest] * g->to_steps[widest] * size;
    return read_box(g, &low, error) && read_box(g, &high, error);
}

static bool read_strided(const qd_view *view, uint64_t first, size_t count, uint8_t *buffer,
                         qd_error *error) {
    const qd_shape *shape = &view->strides->shape;
    gather g = {.view = view};
    for (int axis = 0; axis < shape->rank; axis++)
        g.to_steps[axis] = qd_shape_product(shape, axis + 1, shape->rank);
    while (count > 0) {
        /* The largest box that starts at `first`: one index on the outer axes, a range on the
         * next, and the whole of the inner ones. */
        box b = {.to = buffer};
        uint64_t taken = 0;
        for (int axis = 0; axis < shape->rank; axis++) {
            uint64_t step = g.to_steps[axis], index = first / step % shape->dims[axis];
            b.from += index * view->strides->steps[axis];
            b.dims[axis] = taken ? shape->dims[axis] : 1;
            if (!taken && first % step == 0 && step <= count) {
                b.dims[axis] = QD_MIN(count / step, shape->dims[axis] - index);
                taken = b.dims[axis] * step;
            }
        }
        if (!read_box(&g, &b, error))
            return false;
        first += taken;
        count -= taken;
        buffer += taken * view->element_bytes;
    }
    return true;
}

/* ---- Whole rows of a transposed matrix ---- */

enum { BAND = 16 }; /* stored rows at once: they give each wanted row a cache line of f32 */

typedef uint32_t four_words __attribute__((vector_size(16), aligned(1), may_alias));

/* Steps count bytes. */
static void transpose_words(uint8_t *to, size_t to_step, const uint8_t *from, size_t from_step) {
    four_words a = *(const four_words *)from, b = *(const four_words *)(from + from_step),
               c = *(const four_words *)(from + 2 * from_step),
               d = *(const four_words *)(from + 3 * from_step);
    four_words front = {a[0], b[0], a[1], b[1]}, back = {c[0], d[0], c[1], d[1]};
    *(four_words *)to = (four_words){front[0], front[1], back[0], back[1]};
    *(four_words *)(to + to_step) = (four_words){front[2], front[3], back[2], back[3]};
    front = (four_words){a[2], b[2], a[3], b[3]};
    back = (four_words){c[2], d[2], c[3], d[3]};
    *(four_words *)(to + 2 * to_step) = (four_words){front[0], front[1], back[0], back[1]};
    *(four_words *)(to + 3 * to_step) = (four_words){front[2], front[3], back[2], back[3]};
}

/* `from` has `height` rows of `width` elements. */
static void transpose_band(uint8_t *to, size_t to_step, const uint8_t *from, size_t from_step,
                           size_t height, size_t width, size_t size) {
    size_t col = 0;
    for (; size == sizeof(uint32_t) && height == BAND && col + 4 <= width; col += 4)
        for (size_t row = 0; row < BAND; row += 4)
            transpose_words(to + col * to_step + row * size, to_step,
                            from + row * from_step + col * size, from_step);
    for (; col < width; col++)
        copy_line(to + col * to_step, size, from + col * size, from_step, height, size);
}

static bool read_transposed(const qd_view *view, uint64_t first, size_t count, uint8_t *buffer,
                            qd_error *error) {
    const qd_source *source = view->start.source;
    size_t size = view->element_bytes, cols = view->strides->shape.dims[1],
           stored_step = view->strides->steps[1] * size;
    if (first % cols || count % cols)
        return read_strided(view, first, count, buffer, error);
    size_t first_row = first / cols, rows = count / cols;
    /* One read of a band costs less than one for each of its rows, unless it fetches much else. */
    bool reads_bands = stored_step <= rows * size + CHEAP_READ_BYTES / 2;
    size_t step = reads_bands ? stored_step : rows * size;
    uint8_t *band = qd_allocate(BAND, step, error);
    bool ok = band != NULL;
    for (size_t col = 0; ok && col < cols; col += BAND) {
        size_t height = QD_MIN(BAND, cols - col);
        uint64_t offset = view->start.offset + col * stored_step + first_row * size;
        if (reads_bands)
            ok = qd_source_read(source, offset, band, (height - 1) * step + rows * size, error);
        for (size_t i = 0; ok && !reads_bands && i < height; i++)
            ok = qd_source_read(source, offset + i * stored_step, band + i * step, step, error);
        transpose_band(buffer + col * size, cols * size, band, step, height, rows, size);
    }
    free(band);
    return ok;
}

/* ---- Any view ---- */

static void swap_words(uint8_t *data, size_t bytes, size_t size) {
    for (size_t at = 0; at < bytes; at += size) {
        uint64_t word = __builtin_bswap64(qd_load_uint(data + at, size)) >> (64 - 8 * size);
        memcpy(data + at, &word, size);
    }
}

const uint8_t *qd_view_read(const qd_view *view, uint64_t first, size_t count, uint8_t *buffer,
                            qd_error *error) {
    const qd_source *source = view->start.source;
    uint64_t offset = view->start.offset + first * view->element_bytes;
    size_t bytes = count * view->element_bytes;
    if (source->memory && !view->strides && !view->swap_bytes)
        return (const uint8_t *)source->memory + offset;
    if (view->strides ? !(view->is_transposed ? read_transposed : read_strided)(view, first, count,
                                                                                buffer, error)
                      : !qd_source_read(source, offset, buffer, bytes, error))
        return NULL;
    if (view->swap_bytes)
        swap_words(buffer, bytes, view->swap_bytes);
    return buffer;
}
