#include "weights/lora.h"

#include "codecs/strip.h"
#include "tensor/lazy.h"

enum { SUMMED_VALUES = 256 << 10 /* at once */ };

/* Each matrix of the tensor, as it is stored, gains scale * left * right. */
typedef struct merge {
    qd_tensor base; /* as one matrix, with the experts one below the other */
    qd_lora lora;
    /* These are loaded, and hold the experts one below the other too. For a transposed DoRA,
     * `stretches` is already divided by the lengths. */
    qd_matrix down, up;
    float *stretches;
} merge;

/* `rows` has whole rows, or a part of one from `col` on. */
static bool add_product(const merge *m, qd_isa isa, uint64_t first, uint64_t col, qd_matrix rows,
                        qd_error *error) {
    if (!qd_read_wide(isa, &m->base, first * m->base.layout.cols + col, rows.rows * rows.cols,
                      rows.data, error))
        return false;
    size_t height = m->base.layout.rows / m->lora.experts, rank = m->up.cols,
           outputs = m->up.rows / m->lora.experts;
    for (size_t done = 0, count; done < rows.rows; done += count) {
        size_t expert = (first + done) / height, row = (first + done) % height;
        qd_matrix down = qd_rows(m->down, expert * rank, rank),
                  up = qd_rows(m->up, expert * outputs, outputs),
                  left = m->lora.transposed ? qd_transposed(down) : up,
                  right = m->lora.transposed ? qd_transposed(up) : down;
        count = QD_MIN(rows.rows - done, height - row);
        qd_multiply_here(isa, QD_ADD, qd_rows(rows, done, count), qd_rows(left, row, count),
                         qd_cols(right, col, rows.cols));
    }
    return true;
}

static bool divide_by_column_lengths(merge *m, qd_isa isa, qd_arena *arena, qd_error *error) {
    size_t cols = m->base.layout.cols, batch = qd_ceil_div(SUMMED_VALUES, cols);
    double *squares = qd_arena_own(arena, calloc(cols, sizeof *squares), free, error);
    float *room = squares ? qd_arena_floats(arena, batch * cols, error) : NULL;
    for (uint64_t first = 0; room && first < m->base.layout.rows; first += batch) {
        qd_matrix rows = qd_matrix_of(room, QD_MIN(batch, m->base.layout.rows - first), cols);
        if (!add_product(m, isa, first, 0, rows, error))
            return false;
        for (const float *x = room; x < room + rows.rows * cols; x += cols)
            for (size_t col = 0; col < cols; col++)
                squares[col] += (double)x[col] * x[col];
    }
    for (size_t col = 0; room && col < cols; col++)
        m->stretches[col] /= (float)sqrt(squares[col]);
    return room != NULL;
}

/* Loads A or B with its blocks in place, and with the columns of each expert as a matrix. */
static bool load_factor(qd_isa isa, const qd_tensor *stored, uint64_t blocks, uint64_t experts,
                        float scale, qd_arena *arena, qd_matrix *factor, qd_error *error) {
    size_t rows = stored->layout.shape.dims[0], cols = stored->layout.numel / rows,
           width = cols / experts, batch = QD_MIN(rows, qd_ceil_div(SUMMED_VALUES, cols));
    *factor = qd_matrix_of(qd_arena_floats(arena, rows * cols * blocks, error), rows * experts,
                           width * blocks);
    qd_matrix read = {0};
    bool ok = factor->data && qd_matrix_init(&read, batch, cols, error);
    for (size_t row = 0; ok && row < rows; row++) {
        if (row % batch == 0)
            ok = qd_read_wide(isa, stored, row * cols, QD_MIN(batch, rows - row) * cols, read.data,
                              error);
        for (size_t expert = 0; expert < experts; expert++) {
            const float *from = read.data + row % batch * cols + expert;
            float *to = qd_at(*factor, expert * rows + row, row / (rows / blocks) * width);
            for (size_t col = 0; col < width; col++)
                to[col] = from[col * experts] * scale;
        }
    }
    free(read.data);
    return ok;
}

static const void *load_matrices(const void *context, qd_isa isa, qd_arena *arena,
                                 qd_error *error) {
    merge *m = qd_arena_copy(arena, context, sizeof *m, error);
    const qd_lora *lora = &((const merge *)context)->lora;
    bool ok = m && load_factor(isa, lora->a, lora->a_blocks, 1, 1, arena, &m->down, error) &&
              load_factor(isa, lora->b, lora->b_blocks, lora->experts, lora->scale, arena, &m->up,
                          error) &&
              (!lora->magnitudes ||
               ((m->stretches = qd_load_wide(isa, lora->magnitudes, arena, error)) &&
                (!lora->transposed || divide_by_column_lengths(m, isa, arena, error))));
    return ok ? m : NULL;
}

static uint64_t matrices_bytes(const void *context) {
    const merge *m = context;
    const qd_lora *lora = &m->lora;
    uint64_t for_dora = m->base.layout.rows + 4 * m->base.layout.cols + SUMMED_VALUES;
    return (lora->a->layout.numel * lora->a_blocks + lora->b->layout.numel * lora->b_blocks +
            (lora->magnitudes ? for_dora : 0)) *
           sizeof(float);
}

static float length_of(const float *x, size_t count) {
    enum { SUMS = 8 };
    double sums[SUMS] = {0}, total = 0;
    for (size_t i = 0; i < count; i++)
        sums[i % SUMS] += (double)x[i] * x[i];
    for (size_t i = 0; i < SUMS; i++)
        total += sums[i];
    return (float)sqrt(total);
}

static bool fill_matrix(const void *loaded, qd_isa isa, uint64_t first, qd_matrix rows,
                        qd_error *error) {
    const merge *m = loaded;
    if (!add_product(m, isa, first, 0, rows, error))
        return false;
    for (size_t row = 0; m->stretches && row < rows.rows; row++) {
        float *x = qd_at(rows, row, 0);
        float stretch =
            m->lora.transposed ? 0 : m->stretches[first + row] / length_of(x, rows.cols);
        for (size_t col = 0; col < rows.cols; col++)
            x[col] *= m->lora.transposed ? m->stretches[col] : stretch;
    }
    return true;
}

static bool fill_span(const void *loaded, qd_isa isa, uint64_t row, uint64_t col, qd_matrix span,
                      qd_error *error) {
    return add_product(loaded, isa, row, col, span, error);
}

bool qd_merge_lora(qd_tensor_cache *cache, const qd_lora *lora, qd_tensor *weight,
                   qd_error *error) {
    static const qd_formula plain = {load_matrices, fill_matrix, matrices_bytes, fill_span},
                            dora = {load_matrices, fill_matrix, matrices_bytes, NULL};
    merge m = {.base = *weight, .lora = *lora};
    qd_layout given = weight->layout;
    uint64_t cols = lora->transposed
                        ? lora->b->layout.shape.dims[0]
                        : qd_shape_product(&lora->a->layout.shape, 1, lora->a->layout.shape.rank) *
                              lora->a_blocks;
    m.base.layout = qd_layout_plain(&(qd_shape){2, {given.numel / cols, cols}}, given.code_dtype);
    if (!qd_computed(cache, lora->magnitudes ? &dora : &plain, &m, sizeof m, &m.base.layout.shape,
                     given.code_dtype, weight, error))
        return false;
    weight->layout = given;
    return true;
}

/* ---- A bias ---- */

static const void *load_bias(const void *context, qd_isa isa, qd_arena *arena, qd_error *error) {
    const merge *m = context;
    float *sum = qd_load_wide(isa, &m->base, arena, error),
          *more = sum ? qd_load_wide(isa, m->lora.b, arena, error) : NULL;
    for (size_t i = 0; more && i < m->base.layout.numel; i++)
        sum[i] += more[i] * m->lora.scale;
    return more ? sum : NULL;
}

static uint64_t bias_bytes(const void *context) {
    return 2 * ((const merge *)context)->base.layout.numel * sizeof(float);
}

static bool fill_bias(const void *loaded, qd_isa isa, uint64_t first, qd_matrix rows,
                      qd_error *error) {
    (void)isa, (void)first, (void)error;
    memcpy(rows.data, loaded, rows.cols * sizeof(float));
    return true;
}

bool qd_merge_lora_bias(qd_tensor_cache *cache, const qd_tensor *more, float scale, qd_tensor *bias,
                        qd_error *error) {
    static const qd_formula formula = {
        .load = load_bias, .fill = fill_bias, .loaded_bytes = bias_bytes};
    merge m = {.base = *bias, .lora = {.b = more, .scale = scale}};
    return qd_computed(cache, &formula, &m, sizeof m, &m.base.layout.shape,
                       m.base.layout.code_dtype, bias, error);
}

/* ---- Trained tokens ---- */

typedef struct replacement {
    qd_tensor base;
    const qd_tensor *rows;
    const uint32_t *places;
} replacement;

static bool fill_replaced(const void *context, qd_isa isa, uint64_t first, qd_matrix rows,
                          qd_error *error) {
    const replacement *r = context;
    bool ok =
        qd_read_wide(isa, &r->base, first * rows.cols, rows.rows * rows.cols, rows.data, error);
    for (uint64_t i = 0; ok && i < r->rows->layout.rows; i++)
        if (r->places[i] >= first && r->places[i] - first < rows.rows)
            ok = qd_read_floats(r->rows, i * rows.cols, rows.cols,
                                qd_at(rows, r->places[i] - first, 0), error);
    return ok;
}

bool qd_replace_rows(qd_tensor_cache *cache, const qd_tensor *rows, const uint32_t *places,
                     qd_tensor *matrix, qd_error *error) {
    static const qd_formula formula = {.fill = fill_replaced};
    replacement r = {*matrix, rows, places};
    return qd_computed(cache, &formula, &r, sizeof r, &r.base.layout.shape,
                       r.base.layout.code_dtype, matrix, error);
}
