/* The product in 16-bit integers, of which a CPU multiplies twice as many at once as floats.
 *
 * Each run of terms of a row of a, or of a column of b, is scaled to one length and rounded. By
 * Cauchy and Schwarz no sum over a run can then pass 2^31, so it is exact in any order. */
#include "linalg/kernels.h"
#include "linalg/update.h"

enum {
    RUN = 256, /* the terms that share a scale, and so the same on every set */
    ROWS = PARTS == 1 ? 8 : 4,
    PANELS = PARTS == 1 ? 2 : 1, /* at once: as many as the registers hold sums for */
    CHUNK = 4,                   /* panels that are rounded together, to read whole cache lines */
};
#define LENGTH 32000.0f
#define MIN_SQUARES 1e-30f

/* A run of sixteen rows of a, or columns of b, one in each lane. Of each 32 terms, a lane holds
 * terms k and k + 16 as its low and its high half. */
typedef struct panel {
    vi pairs[RUN / 2];
    vf scales;
} panel;

static size_t pairs_of(size_t terms) { return qd_round_up(terms, 2 * LANES) / 2; }

/* ---- Rounding. What is past an edge becomes zero. ---- */

QD_INLINE vf load_within(const float *from, size_t at, size_t count) {
    if (at + LANES <= count)
        return vf_load(from + at);
    float lanes[LANES] = {0};
    if (at < count)
        memcpy(lanes, from + at, (count - at) * sizeof *from);
    return vf_load(lanes);
}

static vf scales_for(vf squares) {
    float lanes[LANES];
    vf_store(lanes, vf_max(vf_set(MIN_SQUARES), squares));
    for (size_t lane = 0; lane < LANES; lane++)
        lanes[lane] = sqrtf(lanes[lane]) / LENGTH;
    return vf_load(lanes);
}

QD_INLINE vi round_pair(vf low, vf high, vf factor) {
    return vi_or(vi_mask(vf_to_int(vf_mul(low, factor)), 0xffff),
                 vi_shl(vf_to_int(vf_mul(high, factor)), 16));
}

/* `m` is [at most sixteen lanes, terms], and each lane's terms are contiguous. */
QD_INLINE void round_along(qd_matrix m, panel *to) {
    vi square[LANES] = {0};
    for (size_t k = 0; k < m.cols; k += LANES) {
        QD_UNROLL
        for (size_t lane = 0; lane < LANES; lane++) {
            vf x = lane < m.rows ? load_within(qd_at(m, lane, 0), k, m.cols) : vf_zero();
            square[lane] = vf_bits(vf_fma(x, x, vi_as_float(square[lane])));
        }
    }
    to->scales = scales_for(vi_as_float(vi_reduce_each(square, vi_add_floats)));
    float factors[LANES];
    vf_store(factors, vf_div(vf_set(1), to->scales));
    for (size_t lane = 0; lane < LANES; lane++) {
        for (size_t k = 0; k < m.cols; k += 2 * LANES) {
            const float *row = qd_at(m, QD_MIN(lane, m.rows - 1), 0);
            to->pairs[k / 2 + lane] =
                round_pair(load_within(row, k, m.cols), load_within(row, k + LANES, m.cols),
                           vf_set(lane < m.rows ? factors[lane] : 0));
        }
    }
    for (size_t k = 0; k < m.cols; k += 2 * LANES)
        vi_transpose(to->pairs + k / 2);
}

/* The usual size is spelled out, so that its loops check no edges. */
static void round_along_rows(qd_matrix m, panel *to) {
    if (m.rows == LANES && m.cols == RUN)
        round_along((qd_matrix){m.data, LANES, RUN, m.row_step, 1}, to);
    else
        round_along(m, to);
}

/* `m` is [at most a chunk of lanes, terms], and each term's lanes are contiguous. */
static void round_across_rows(qd_matrix m, panel *to) {
    vf copy[CHUNK][RUN + 1], squares[CHUNK] = {0};
    size_t count = qd_ceil_div(m.rows, LANES), pairs = pairs_of(m.cols);
    for (size_t k = 0; k < 2 * pairs; k++) {
        for (size_t p = 0; p < count; p++) {
            __builtin_prefetch(qd_at(m, p * LANES, QD_MIN(k + 8, m.cols - 1)));
            vf x = k < m.cols ? load_within(qd_at(m, 0, k), p * LANES, m.rows) : vf_zero();
            copy[p][k] = x;
            squares[p] = vf_fma(x, x, squares[p]);
        }
    }
    for (size_t p = 0; p < count; p++) {
        to[p].scales = scales_for(squares[p]);
        vf factor = vf_div(vf_set(1), to[p].scales);
        for (size_t i = 0; i < pairs; i++) {
            size_t k = i + i / LANES * LANES;
            to[p].pairs[i] = round_pair(copy[p][k], copy[p][k + LANES], factor);
        }
    }
}

static void round_to_panels(qd_matrix m, panel *to) {
    size_t step = m.col_step == 1 ? LANES : CHUNK * LANES;
    for (size_t row = 0; row < m.rows; row += step)
        (m.col_step == 1 ? round_along_rows : round_across_rows)(
            qd_rows(m, row, QD_MIN(step, m.rows - row)), to + row / LANES);
}

/* ---- Some rows of one panel times some panels ---- */

QD_INLINE void multiply_panels(bool fused, const panel *a, size_t lane, const panel *b,
                               size_t pairs, qd_update update, qd_matrix c) {
    vi sums[ROWS * PANELS];
    QD_UNROLL
    for (size_t i = 0; i < ROWS * PANELS; i++) {
        __builtin_prefetch(qd_at(c, QD_MIN(i / PANELS, c.rows - 1), 0) + i % PANELS * LANES, 1);
        sums[i] = vi_set(0);
    }
    const uint8_t *factors = (const uint8_t *)a->pairs + 4 * lane;
    for (size_t k = 0; k < pairs; k++) {
        QD_UNROLL
        for (size_t row = 0; row < ROWS; row++) {
            int32_t factor;
            memcpy(&factor, factors + k * sizeof(vi) + 4 * row, 4);
            QD_UNROLL
            for (size_t p = 0; p < PANELS; p++)
                sums[row * PANELS + p] = vi_add_pair_products(fused, sums[row * PANELS + p],
                                                              vi_set(factor), b[p].pairs[k]);
        }
    }
    vi totals[ROWS * PANELS];
    QD_UNROLL
    for (size_t i = 0; i < ROWS * PANELS; i++)
        totals[i] = sums[i];
    KEEP_IN_MEMORY(totals); /* or gcc moves every sum between registers for every term */
    float scales[LANES];
    vf_store(scales, a->scales);
    vf values[ROWS * PANELS];
    QD_UNROLL
    for (size_t i = 0; i < ROWS * PANELS; i++)
        values[i] = vf_mul(vf_mul(vi_to_float(totals[i]), b[i % PANELS].scales),
                           vf_set(scales[lane + i / PANELS]));
    qd_update_block(update, c, values, ROWS, PANELS);
}

QD_INLINE void multiply_chunk(bool fused, const qd_matmul_args *p, size_t first, const panel *a,
                              const panel *b, size_t pairs, qd_update update) {
    for (size_t row = 0; row < QD_MIN(CHUNK * LANES, p->c.rows - first); row += ROWS) {
        qd_matrix c = qd_needed_rows(p, first + row, ROWS);
        for (size_t col = 0; col < c.cols; col += PANELS * LANES)
            multiply_panels(fused, &a[row / LANES], row % LANES, &b[col / LANES], pairs, update,
                            qd_cols(c, col, QD_MIN(PANELS * LANES, c.cols - col)));
    }
}

void ISA(qd_multiply_fixed_tile)(const qd_matmul_args *p) {
    assert(p->c.cols <= QD_FIXED_TILE_COLS && p->c.col_step == 1);
    panel a[CHUNK], b[QD_FIXED_TILE_COLS / LANES];
    bool fused = fuses_pair_products();
    for (size_t i = qd_ceil_div(p->c.cols, LANES); i % PANELS; i++)
        b[i] = (panel){0};
    for (size_t k = 0; k < p->a.cols; k += RUN) {
        size_t terms = QD_MIN(RUN, p->a.cols - k);
        qd_update update = k > 0 && p->update == QD_SET ? QD_ADD : p->update;
        round_to_panels(qd_transposed(qd_rows(p->b, k, terms)), b);
        for (size_t row = 0; row < p->c.rows; row += CHUNK * LANES) {
            round_to_panels(
                qd_submatrix(p->a, row, k, QD_MIN(CHUNK * LANES, p->c.rows - row), terms), a);
            if (fused)
                multiply_chunk(true, p, row, a, b, pairs_of(terms), update);
            else
                multiply_chunk(false, p, row, a, b, pairs_of(terms), update);
        }
    }
}
