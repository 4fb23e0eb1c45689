/* A matrix is read in slabs of rows, and each thread rounds some rows of a slab at a time. Rows do
 * not affect each other, so neither size shows in the result. */
#include "engine/correct.h"

#include "engine/rows.h"
#include "engine/whole_rows.h"
#include "rounding/rounding.h"

enum { SLAB_VALUES = 1 << 22 };

typedef struct piece {
    qd_sums sums;
    unsigned faults;
} piece;

typedef struct correction {
    const qd_engine *engine;
    qd_task *task;
    const qd_hessian *hessian;
    qd_row_writer writer;
    float strength;
    uint64_t first_row; /* of the slab */
    qd_matrix weights, aim;
    piece *pieces;
} correction;

static size_t slab_rows(size_t rows, size_t cols, size_t threads) {
    return QD_MIN(rows, QD_MAX(SLAB_VALUES / cols / QD_ROUNDED_ROWS, threads) * QD_ROUNDED_ROWS);
}

double qd_correction_operations(size_t rows, size_t cols) {
    return 5 * (double)rows * (double)cols * (double)cols;
}

size_t qd_correction_bytes(size_t rows, size_t cols, size_t threads) {
    return 2 * sizeof(float) * slab_rows(rows, cols, threads) * cols +
           2 * threads * qd_rounding_bytes(cols);
}

static bool round_piece(void *context, size_t index, const qd_workspace *w, qd_error *error) {
    const correction *c = context;
    const qd_layout *layout = &c->task->target->layout;
    qd_isa isa = c->engine->isa;
    size_t first = index * QD_ROUNDED_ROWS, rows = QD_MIN(QD_ROUNDED_ROWS, c->weights.rows - first);
    qd_rounding job = {.isa = isa,
                       .layout = layout,
                       .hessian = c->hessian,
                       .weights = qd_rows(c->weights, first, rows),
                       .aim = c->aim.data ? qd_rows(c->aim, first, rows) : c->aim,
                       .strength = c->strength,
                       .strip = qd_strip_of_rows(&c->writer, c->first_row + first, rows, w),
                       .scales_given = c->writer.grid.scales != NULL};
    piece done = {.faults = qd_rounders[isa]->round_rows(&job)};
    if (!qd_write_rows(&c->writer, &job.strip, done.faults, error))
        return false;
    if (c->task->measures) {
        layout->recipe.scheme->codec[isa]->decode(layout, &job.strip, w->decoded);
        qd_values[isa]->measure(job.weights.data, w->decoded, job.strip.count, &done.sums);
    }
    c->pieces[index] = done;
    return true;
}

static bool round_slab(qd_engine *engine, correction *c, const qd_regression_target *aim,
                       qd_error *error) {
    const qd_tensor *tensor = c->task->target->input;
    if (!qd_read_rows(engine, tensor, c->first_row, c->weights, error))
        return false;
    if (aim->outputs.data)
        c->aim = qd_rows(aim->outputs, c->first_row, c->weights.rows);
    size_t count = qd_ceil_div(c->weights.rows, QD_ROUNDED_ROWS);
    if ((aim->cross.data &&
         !qd_multiply(qd_cpu_of(engine), QD_SET, c->aim, c->weights, aim->cross, error)) ||
        !qd_parallel(engine, count, round_piece, c, error))
        return qd_blame(error, "tensor", tensor->name);
    for (size_t i = 0; i < count; i++) {
        qd_sums_add(&c->task->sums, &c->pieces[i].sums);
        c->task->faults |= c->pieces[i].faults;
    }
    return true;
}

bool qd_prepare_hessian(qd_engine *engine, const qd_task *task, qd_matrix sums, uint64_t tokens,
                        qd_hessian *hessian, qd_error *error) {
    const qd_layout *layout = &task->target->layout;
    bool may_search = qd_fits_own_scales(task) &&
                      !(task->use == QD_BY_GRAM && task->statistics->of == QD_OF_ROW_INPUTS);
    qd_column_runs runs = may_search ? qd_rounders[engine->isa]->runs(layout) : QD_SINGLE_COLUMNS;
    if (hessian->runs.group_cols == runs.group_cols &&
        hessian->runs.vector_cols == runs.vector_cols)
        return true;
    qd_hessian_free(hessian);
    return qd_hessian_init(qd_cpu_of(engine), hessian, sums, tokens, runs, error) ||
           qd_blame(error, "tensor", task->target->input->name);
}

bool qd_run_corrected(qd_engine *engine, qd_task *task, const qd_hessian *hessian,
                      const qd_regression_target *aim, const qd_sink *sink, qd_error *error) {
    const qd_layout *layout = &task->target->layout;
    assert(qd_can_correct(layout) && !(aim->cross.data && aim->outputs.data));
    size_t height = slab_rows(layout->rows, layout->cols, (size_t)engine->runner.threads);
    correction c = {.engine = engine,
                    .task = task,
                    .hessian = hessian,
                    .strength = aim->strength,
                    .pieces =
                        qd_allocate(qd_ceil_div(height, QD_ROUNDED_ROWS), sizeof(piece), error)};
    qd_matrix weights = {0}, aims = {0};
    qd_engine_reserve(engine, qd_padded_values(layout, &(qd_region){.rows = QD_ROUNDED_ROWS,
                                                                    .cols = layout->cols}));
    task->sums = (qd_sums){0};
    bool ok = c.pieces && qd_matrix_init(&weights, height, layout->cols, error) &&
              (!aim->cross.data || qd_matrix_init(&aims, height, layout->cols, error)) &&
              qd_row_writer_init(&c.writer, engine, task, hessian->importance, sink, error);
    for (; ok && c.first_row < layout->rows; c.first_row += height) {
        c.weights = qd_rows(weights, 0, QD_MIN(height, layout->rows - c.first_row));
        c.aim = aims.data ? qd_rows(aims, 0, c.weights.rows) : aims;
        ok = round_slab(engine, &c, aim, error);
    }
    qd_grid_free(&c.writer.grid);
    free(aims.data);
    free(weights.data);
    free(c.pieces);
    return ok;
}
