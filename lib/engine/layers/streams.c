/* Between buffers and the scratch file. */
#include "engine/layers/sweep.h"

/* How many of the batch's tokens from `first` on follow each other. */
static size_t run_at(qd_batch batch, size_t first) {
    size_t end = batch.routed ? first + 1 : batch.count;
    while (end < batch.count && batch.routed[end].token == batch.routed[end - 1].token + 1)
        end++;
    return end - first;
}

static bool transfer(const qd_sweep *s, uint64_t at, qd_batch batch, qd_matrix rows,
                     qd_access access, qd_error *error) {
    const qd_pass *pass = s->pass;
    qd_matrix mapped;
    assert(rows.rows == batch.count);
    if (!s->x.device->map(rows, access, &mapped, error))
        return false;
    bool ok = true;
    for (size_t i = 0, count; ok && i < batch.count; i += count) {
        count = run_at(batch, i);
        uint64_t offset =
            pass->scratch + at +
            qd_float_bytes(batch.routed ? batch.routed[i].token : batch.first, rows.cols);
        size_t bytes = qd_float_bytes(count, rows.cols);
        ok = access == QD_TO_WRITE
                 ? qd_source_read(&pass->source, offset, qd_at(mapped, i, 0), bytes, error)
                 : qd_sink_write(&pass->sink, offset, qd_at(mapped, i, 0), bytes, error);
    }
    s->x.device->unmap(rows, access, mapped);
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
