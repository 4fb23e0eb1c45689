/* Between buffers and the scratch file. */
#include "engine/layers/sweep.h"

enum { ROWS_PER_READ = 64 };

typedef struct copy {
    const qd_pass *pass;
    uint64_t at;
    qd_batch batch;
    qd_matrix rows;
    bool reads;
    size_t piece_rows;
} copy;

static uint64_t token_at(qd_batch batch, size_t row) {
    return batch.routed ? batch.routed[row].token : batch.first + row;
}

/* Tokens that follow each other go in one call. */
static bool copy_piece(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread;
    const copy *c = context;
    size_t end = QD_MIN((index + 1) * c->piece_rows, c->batch.count);
    bool ok = true;
    for (size_t row = index * c->piece_rows, next; ok && row < end; row = next) {
        next = c->batch.routed ? row + 1 : end;
        while (next < end && token_at(c->batch, next) == token_at(c->batch, next - 1) + 1)
            next++;
        uint64_t offset = c->at + qd_float_bytes(token_at(c->batch, row), c->rows.cols);
        size_t bytes = qd_float_bytes(next - row, c->rows.cols);
        float *values = qd_at(c->rows, row, 0);
        ok = c->reads ? qd_source_read(&c->pass->source, offset, values, bytes, error)
                      : qd_sink_write(&c->pass->sink, offset, values, bytes, error);
    }
    return ok;
}

/* One thread writes, as a file takes one write at a time. */
static bool transfer(const qd_sweep *s, uint64_t at, qd_batch batch, qd_matrix rows,
                     qd_access access, qd_error *error) {
    copy c = {s->pass, s->pass->scratch + at, batch, .reads = access == QD_TO_WRITE};
    c.piece_rows = c.reads ? ROWS_PER_READ : QD_MAX(batch.count, 1);
    assert(rows.rows == batch.count);
    if (!s->x.device->map(rows, access, &c.rows, error))
        return false;
    bool ok =
        qd_for_each(s->x.cpu.runner, qd_ceil_div(batch.count, c.piece_rows), copy_piece, &c, error);
    s->x.device->unmap(rows, access, c.rows);
    return ok;
}

bool qd_read_scratch(const qd_sweep *s, uint64_t at, qd_batch batch, qd_matrix rows,
                     qd_error *error) {
    return transfer(s, at, batch, rows, QD_TO_WRITE, error);
}

bool qd_write_scratch(const qd_sweep *s, uint64_t at, qd_batch batch, qd_matrix rows,
                      qd_error *error) {
    return transfer(s, at, batch, rows, QD_TO_READ, error);
}

uint64_t qd_place_of(const qd_sweep *s, const qd_stream *stream, uint32_t value) {
    const qd_value *v = qd_value_at(&stream->network->graph, value);
    assert(qd_is_carried(v));
    return stream->at + qd_float_bytes(s->sequences.tokens, v->places[stream->purpose]);
}

bool qd_store_sum(qd_sweep *s, const qd_stream *stream, uint32_t to, uint32_t a, uint32_t b,
                  qd_error *error) {
    size_t width = qd_value_at(&stream->network->graph, to)->width,
           most = s->room.cols / (2 * width);
    bool ok = true;
    for (size_t first = 0; ok && first < s->sequences.tokens; first += most) {
        qd_batch batch = qd_range(first, QD_MIN(most, s->sequences.tokens - first));
        qd_matrix sum = qd_matrix_of(s->room.data, batch.count, width),
                  more = qd_matrix_of(s->room.data + most * width, batch.count, width);
        if (!a)
            s->x.device->clear(sum);
        ok = (!a || qd_load(s, stream, a, batch, sum, error)) &&
             (!b || (qd_load(s, stream, b, batch, more, error) &&
                     qd_add(&s->x, sum, sum, 1, more, error))) &&
             qd_store(s, stream, to, batch, sum, error);
    }
    return ok;
}
