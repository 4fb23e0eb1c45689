#include "weights/lora.h"

#include "codecs/strip.h"

enum { SUMMED_VALUES = 256 << 10 /* at once */ };

/* As it is stored, the matrix gains scale * left * right. */
typedef struct merge {
    qd_tensor base;
    qd_lora lora;
    /* These are loaded. For a transposed DoRA, `stretches` is already divided by the lengths. */
    qd_matrix left, right;
    float *stretches;
} merge;

static bool add_product(const merge *m, qd_isa isa, uint64_t first, qd_matrix rows,
                        qd_error *error) {
    if (!qd_read_wide(isa, &m->base, first * rows.cols, rows.rows * rows.cols, rows.data, error))
        return false;
    qd_multiply_here(isa, QD_ADD, rows, qd_rows(m->left, first, rows.rows), m->right);
    return true;
}

static bool divide_by_column_lengths(merge *m, qd_isa isa, qd_arena *arena, qd_error *error) {
    size_t cols = m->base.layout.cols, batch = qd_ceil_div(SUMMED_VALUES, cols);
    double *squares = qd_arena_own(arena, calloc(cols, sizeof *squares), free, error);
    float *room = squares ? qd_arena_floats(arena, batch * cols, error) : NULL;
    for (uint64_t first = 0; room && first < m->base.layout.rows; first += batch) {
        qd_matrix rows = qd_matrix_of(room, QD_MIN(batch, m->base.layout.rows - first), cols);
        if (!add_product(m, isa, first, rows, error))
            return false;
        for (const float *x = room; x < room + rows.rows * cols; x += cols)
            for (size_t col = 0; col < cols; col++)
                squares[col] += (double)x[col] * x[col];
    }
    for (size_t col = 0; room && col < cols; col++)
        m->stretches[col] /= (float)sqrt(squares[col]);
    return room != NULL;
}

static const void *load_matrices(const void *context, qd_isa isa, qd_arena *arena,
                                 qd_error *error) {
    merge *m = qd_arena_copy(arena, context, sizeof *m, error);
    const qd_lora *lora = &((const merge *)context)->lora;
    float *a = m ? qd_load_wide(isa, lora->a, arena, error) : NULL,
          *b = a ? qd_load_wide(isa, lora->b, arena, error) : NULL;
    if (!b)
        return NULL;
    for (size_t i = 0; i < lora->b->layout.numel; i++)
        b[i] *= lora->scale;
    qd_matrix down = qd_matrix_of(a, lora->a->layout.rows, lora->a->layout.cols),
              up = qd_matrix_of(b, lora->b->layout.rows, lora->b->layout.cols);
    m->left = lora->transposed ? qd_transposed(down) : up;
    m->right = lora->transposed ? qd_transposed(up) : down;
    bool ok = !lora->magnitudes ||
              ((m->stretches = qd_load_wide(isa, lora->magnitudes, arena, error)) &&
               (!lora->transposed || divide_by_column_lengths(m, isa, arena, error)));
    return ok ? m : NULL;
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
    if (!add_product(m, isa, first, rows, error))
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

bool qd_merge_lora(qd_shelf *shelf, const qd_lora *lora, qd_tensor *matrix, qd_error *error) {
    static const qd_formula formula = {load_matrices, fill_matrix};
    merge m = {.base = *matrix, .lora = *lora};
    return qd_computed(shelf, &formula, &m, sizeof m, &m.base.layout.shape,
                       m.base.layout.code_dtype, matrix, error);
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

static bool fill_bias(const void *loaded, qd_isa isa, uint64_t first, qd_matrix rows,
                      qd_error *error) {
    (void)isa, (void)first, (void)error;
    memcpy(rows.data, loaded, rows.cols * sizeof(float));
    return true;
}

bool qd_merge_lora_bias(qd_shelf *shelf, const qd_tensor *more, float scale, qd_tensor *bias,
                        qd_error *error) {
    static const qd_formula formula = {load_bias, fill_bias};
    merge m = {.base = *bias, .lora = {.b = more, .scale = scale}};
    return qd_computed(shelf, &formula, &m, sizeof m, &m.base.layout.shape,
                       m.base.layout.code_dtype, bias, error);
}
