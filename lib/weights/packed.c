#include "weights/packed.h"

#include "codecs/strip.h"
#include "tensor/lazy.h"

enum { LEVELS = 256, WORD_BITS = 32, AWQ_CODES = 8, MAX_STACKED = 1 << 16 };

static uint64_t blocks_down(const qd_packed *p) {
    return p->flat_block ? 1 : qd_ceil_div(p->rows, p->block_rows);
}

static uint64_t blocks_across(const qd_packed *p) {
    return p->flat_block ? qd_ceil_div(p->rows * p->cols, p->flat_block)
                         : qd_ceil_div(p->cols, p->block_cols);
}

/* ---- Codes ---- */

/* Packed codes in memory, of a matrix of `rows` and `cols` as it is stored. */
typedef struct grid {
    qd_codes codes;
    unsigned bits;
    uint64_t rows, cols, line_bytes;
    const uint8_t *bytes; /* with room for a word past the end */
} grid;

static grid grid_of(qd_codes codes, unsigned bits, uint64_t rows, uint64_t cols) {
    grid g = {codes, bits, codes.transposed ? cols : rows, codes.transposed ? rows : cols, 0, NULL};
    size_t element = qd_dtypes[codes.tensor->layout.dtype].bytes;
    g.line_bytes = codes.packing == QD_DOWN_COLUMNS
                       ? g.cols * sizeof(uint32_t)
                       : qd_round_up(qd_ceil_div(g.cols * bits, 8), element);
    return g;
}

static uint64_t bytes_of(const grid *g) {
    return g->codes.packing == QD_HIGH_FIRST ? qd_ceil_div(g->rows * g->cols * g->bits, 8)
           : g->codes.packing == QD_DOWN_COLUMNS
               ? qd_ceil_div(g->rows * g->bits, WORD_BITS) * g->line_bytes
               : g->rows * g->line_bytes;
}

static bool load_grid(grid *g, qd_arena *arena, qd_error *error) {
    qd_view view = qd_tensor_view(g->codes.tensor);
    size_t size = bytes_of(g);
    uint8_t *bytes = qd_arena_own(arena, calloc(size + sizeof(uint64_t), 1), free, error);
    const uint8_t *read =
        bytes ? qd_view_read(&view, 0, size / view.element_bytes, bytes, error) : NULL;
    g->bytes = read && read != bytes ? memcpy(bytes, read, size) : read;
    return g->bytes != NULL;
}

static inline unsigned code_at(const grid *g, uint64_t row, uint64_t col) {
    uint64_t bit, word;
    switch (g->codes.packing) {
    case QD_HIGH_FIRST:
        bit = ((row * g->cols + col) ^ 1) * g->bits;
        break;
    case QD_DOWN_COLUMNS: {
        bit = row * g->bits;
        const uint8_t *at = g->bytes + bit / WORD_BITS * g->line_bytes + col * sizeof(uint32_t);
        word = qd_load_uint(at, sizeof(uint32_t));
        if (bit % WORD_BITS + g->bits > WORD_BITS)
            word |= qd_load_uint(at + g->line_bytes, sizeof(uint32_t)) << WORD_BITS;
        return (unsigned)(word >> bit % WORD_BITS) & ((1U << g->bits) - 1);
    }
    case QD_AWQ_ALONG_ROWS:
        col = col - col % AWQ_CODES + col % AWQ_CODES / 2 + col % 2 * (AWQ_CODES / 2);
        /* fall through */
    default:
        bit = row * g->line_bytes * 8 + col * g->bits;
    }
    return (unsigned)(qd_load_uint(g->bytes + bit / 8, 2) >> bit % 8) & ((1U << g->bits) - 1);
}

static inline unsigned code_of(const grid *g, uint64_t row, uint64_t col) {
    return g->codes.transposed ? code_at(g, col, row) : code_at(g, row, col);
}

/* ---- What is loaded for a matrix ---- */

typedef struct decoder {
    qd_packed packed;
    grid codes;
    float *levels, *scales, *zeros; /* the last two by block, row after row */
    uint32_t *groups;               /* by column */
} decoder;

static bool load_levels(decoder *d, qd_isa isa, qd_arena *arena, qd_error *error) {
    static const float e2m1[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    const qd_packed *p = &d->packed;
    if (!(d->levels = p->levels == QD_TABLE ? qd_load_wide(isa, p->table, arena, error)
                                            : qd_arena_floats(arena, LEVELS, error)))
        return false;
    uint8_t bytes[LEVELS];
    for (size_t code = 0; p->levels != QD_TABLE && code < LEVELS; code++) {
        bytes[code] = (uint8_t)code;
        d->levels[code] = p->levels != QD_E2M1_LEVELS ? (float)code
                          : code & 8                  ? -e2m1[code & 7]
                                                      : e2m1[code & 7];
    }
    if (p->levels == QD_STORED_LEVELS)
        qd_values[isa]->widen(p->codes.tensor->layout.dtype, bytes, LEVELS, d->levels);
    return true;
}

static bool load_scales(decoder *d, qd_isa isa, qd_arena *arena, qd_error *error) {
    const qd_packed *p = &d->packed;
    qd_tensor stored = *p->scales;
    bool are_bytes = stored.layout.dtype == QD_U8 || stored.layout.dtype == QD_F8_E8M0;
    stored.layout.code_dtype = are_bytes ? QD_U8 : stored.layout.code_dtype;
    uint64_t down = blocks_down(p), across = blocks_across(p);
    float *given = qd_load_wide(isa, &stored, arena, error), *table = NULL, *outer = NULL,
          *divisor = NULL;
    if (!given || !(d->scales = qd_arena_floats(arena, down * across, error)) ||
        (p->divisor && !(divisor = qd_load_wide(isa, p->divisor, arena, error))) ||
        (p->scale_table && !((table = qd_load_wide(isa, p->scale_table, arena, error)) &&
                             (outer = qd_load_wide(isa, p->outer_scales, arena, error)))))
        return false;
    for (uint64_t i = 0; i < down * across; i++) {
        float scale = given[p->scales_transposed ? i % across * down + i / across : i];
        scale = table       ? table[(uint8_t)scale] * outer[i / p->outer_block] + p->scale_offset
                : are_bytes ? ldexpf(1, (int)scale - 127)
                            : scale;
        scale = p->scale_factor != 0 ? scale * p->scale_factor : scale;
        d->scales[i] = divisor ? scale / *divisor : scale;
    }
    return true;
}

static bool load_zeros(decoder *d, qd_isa isa, qd_arena *arena, qd_error *error) {
    const qd_packed *p = &d->packed;
    uint64_t down = blocks_down(p), across = blocks_across(p);
    if (p->zeros.tensor && p->levels == QD_STORED_LEVELS)
        return (d->zeros = qd_load_wide(isa, p->zeros.tensor, arena, error)) != NULL;
    grid g = p->zeros.tensor ? grid_of(p->zeros, p->bits, down, across) : (grid){0};
    if (!(d->zeros = qd_arena_floats(arena, down * across, error)) ||
        (p->zeros.tensor && !load_grid(&g, arena, error)))
        return false;
    for (uint64_t i = 0; i < down * across; i++)
        d->zeros[i] = (float)(((g.bytes ? code_of(&g, i / across, i % across) : 0) +
                               (unsigned)p->zero_shift) &
                              ((1U << p->bits) - 1));
    return true;
}

static bool load_groups(decoder *d, qd_isa isa, qd_arena *arena, qd_error *error) {
    const qd_packed *p = &d->packed;
    const float *given = p->groups ? qd_load_wide(isa, p->groups, arena, error) : NULL;
    if ((p->groups && !given) ||
        !(d->groups = qd_arena_own(arena, calloc(p->cols, sizeof *d->groups), free, error)))
        return false;
    for (uint64_t col = 0; !p->flat_block && col < p->cols; col++) {
        if (given && !(given[col] >= 0 && given[col] < (float)blocks_across(p)))
            return qd_fail(error, QD_MALFORMED_FILE, "'%.200s' names a group that has no scale",
                           p->groups->name);
        d->groups[col] = given ? (uint32_t)given[col] : (uint32_t)(col / p->block_cols);
    }
    return true;
}

/* All of a matrix's codes are held, since some packings spread a row over the whole tensor. */
static const void *load(const void *context, qd_isa isa, qd_arena *arena, qd_error *error) {
    const qd_packed *p = context;
    decoder start = {*p, grid_of(p->codes, p->bits, p->rows, p->cols), .levels = NULL};
    decoder *d = qd_arena_copy(arena, &start, sizeof start, error);
    return d && load_grid(&d->codes, arena, error) && load_levels(d, isa, arena, error) &&
                   load_scales(d, isa, arena, error) && load_zeros(d, isa, arena, error) &&
                   load_groups(d, isa, arena, error)
               ? d
               : NULL;
}

static uint64_t loaded_bytes(const void *context) {
    const qd_packed *p = context;
    /* The scales as given and as used, the zeros and their codes; and two lists of groups. */
    return qd_layout_bytes(&p->codes.tensor->layout) +
           (4 * blocks_down(p) * blocks_across(p) + 2 * p->cols) * sizeof(float);
}

static bool fill(const void *loaded, qd_isa isa, uint64_t first, qd_matrix rows, qd_error *error) {
    (void)isa, (void)error;
    const decoder *d = loaded;
    const qd_packed *p = &d->packed;
    const grid codes = d->codes;
    for (uint64_t row = first; row < first + rows.rows; row++) {
        float *values = qd_at(rows, row - first, 0);
        uint64_t start = p->flat_block ? 0 : row / p->block_rows * blocks_across(p);
        for (uint64_t col = 0; col < rows.cols; col++) {
            uint64_t block =
                p->flat_block ? (row * rows.cols + col) / p->flat_block : start + d->groups[col];
            values[col] =
                (d->levels[code_of(&codes, row, col)] - d->zeros[block]) * d->scales[block];
        }
    }
    return true;
}

/* ---- Checking ---- */

static bool has_bytes(const qd_tensor *tensor, uint64_t bytes) {
    return qd_layout_bytes(&tensor->layout) == bytes;
}

static bool has_numbers(const qd_tensor *tensor, uint64_t count) {
    qd_dtype dtype = tensor->layout.dtype;
    return tensor->layout.numel == count && (qd_dtypes[dtype].kind != QD_OPAQUE);
}

static const qd_tensor *misfit_of(const qd_packed *p) {
    uint64_t blocks = blocks_down(p) * blocks_across(p);
    grid codes = grid_of(p->codes, p->bits, p->rows, p->cols),
         zeros = p->zeros.tensor ? grid_of(p->zeros, p->bits, blocks_down(p), blocks_across(p))
                                 : (grid){0};
    bool is_stored = p->levels == QD_STORED_LEVELS;
    const struct {
        const qd_tensor *tensor;
        uint64_t count;
    } lists[] = {
        {p->scales->layout.dtype == QD_F8_E8M0 ? NULL : p->scales, blocks},
        {p->table, 1U << p->bits},
        {p->groups, p->cols},
        {p->divisor, 1},
        {is_stored ? p->zeros.tensor : NULL, blocks},
        {is_stored ? p->codes.tensor : NULL, p->rows * p->cols},
        {p->scale_table, LEVELS},
        {p->outer_scales, p->outer_block ? qd_ceil_div(blocks, p->outer_block) : 0},
    };
    for (size_t i = 0; i < QD_COUNT(lists); i++)
        if (lists[i].tensor && !has_numbers(lists[i].tensor, lists[i].count))
            return lists[i].tensor;
    if (p->scales->layout.numel != blocks || (p->scale_table && p->scales->layout.dtype != QD_U8))
        return p->scales;
    if (!has_bytes(p->codes.tensor, bytes_of(&codes)))
        return p->codes.tensor;
    return !p->zeros.tensor || is_stored || has_bytes(p->zeros.tensor, bytes_of(&zeros))
               ? NULL
               : p->zeros.tensor;
}

static bool unpack_matrix(qd_tensor_cache *cache, const qd_packed *p, qd_dtype dtype,
                          qd_tensor *matrix, qd_error *error) {
    static const qd_formula formula = {.load = load, .fill = fill, .loaded_bytes = loaded_bytes};
    assert(p->bits >= 1 && p->bits <= 8 && p->codes.tensor && p->scales);
    bool has_sizes = p->rows >= 1 && p->rows <= INT32_MAX && p->cols >= 1 && p->cols <= INT32_MAX &&
                     p->rows * p->cols <= QD_MAX_NUMEL &&
                     (p->flat_block || (p->block_rows && p->block_cols)) &&
                     (p->codes.packing != QD_AWQ_ALONG_ROWS || p->rows % AWQ_CODES == 0);
    const qd_tensor *misfit = has_sizes ? misfit_of(p) : p->codes.tensor;
    if (misfit)
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "'%.200s' has the wrong size for a %" PRIu64 " x %" PRIu64
                       " matrix of %u bits",
                       misfit->name, p->rows, p->cols, p->bits);
    return qd_computed(cache, &formula, p, sizeof *p, &(qd_shape){2, {p->rows, p->cols}}, dtype,
                       matrix, error);
}

/* ---- Stacks ---- */

static bool take_share(qd_arena *arena, const qd_tensor **part, uint64_t index, uint64_t count,
                       qd_error *error) {
    const qd_tensor *whole = *part;
    if (!whole || whole->layout.numel == 1)
        return true;
    if (whole->layout.shape.rank == 0 || whole->layout.shape.dims[0] != count)
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "'%.200s' does not have a part for each of %" PRIu64 " experts", whole->name,
                       count);
    qd_shape shape = {1, {whole->layout.numel / count}};
    qd_tensor share;
    if (!qd_lazy_slice(arena, (qd_piece_of){whole, index * shape.dims[0]}, &shape, &share, error))
        return false;
    share.name = whole->name;
    return (*part = qd_arena_copy(arena, &share, sizeof share, error)) != NULL;
}

/* Each matrix of a stack is loaded by itself. */
bool qd_unpack(qd_tensor_cache *cache, qd_arena *arena, const qd_packed *packed, qd_dtype dtype,
               qd_tensor *tensor, qd_error *error) {
    if (!packed->is_stack)
        return unpack_matrix(cache, packed, dtype, tensor, error);
    uint64_t count = packed->codes.tensor->layout.shape.dims[0];
    if (count < 1 || count > MAX_STACKED)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "a stack may have 1 to %d experts",
                       MAX_STACKED);
    qd_tensor *matrices = qd_arena_own(arena, calloc(count, sizeof *matrices), free, error);
    qd_piece_of *pieces = matrices ? qd_allocate(count, sizeof *pieces, error) : NULL;
    bool ok = pieces != NULL;
    for (uint64_t i = 0; ok && i < count; i++) {
        qd_packed p = *packed;
        pieces[i].tensor = &matrices[i];
        ok = take_share(arena, &p.codes.tensor, i, count, error) &&
             take_share(arena, &p.scales, i, count, error) &&
             take_share(arena, &p.zeros.tensor, i, count, error) &&
             unpack_matrix(cache, &p, dtype, &matrices[i], error);
    }
    ok = ok && qd_lazy_stack(arena, pieces, count,
                             &(qd_shape){3, {count, packed->rows, packed->cols}}, tensor, error);
    free(pieces);
    return ok;
}
