#include "engine/layers/gather.h"

#include "engine/layers/sweep.h"

qd_pass_cost qd_gathering_cost(const qd_network *n, size_t tokens) {
    return (qd_pass_cost){.operations = qd_forward_operations(n) * (double)tokens,
                          .memory_bytes = qd_block_bytes(n) +
                                          qd_float_bytes(qd_room_floats(n, QD_FOR_OUTPUT, 0), 1),
                          .scratch_bytes = qd_stream_bytes(n, QD_FOR_OUTPUT, tokens)};
}

typedef struct gathering {
    qd_reduction reduction;
    qd_statistics *statistics;
} gathering;

static bool start_record(const gathering *g, const qd_network *n, const qd_tensor *tensor,
                         qd_error *error) {
    if (!tensor)
        return true;
    qd_statistics *record = &g->statistics[qd_index_of(n, tensor)];
    size_t matrices = qd_matrices_in(&tensor->layout), cols = tensor->layout.cols;
    if (g->reduction == QD_LARGEST_MAGNITUDE)
        return record->peaks || qd_start_peaks(record, cols, error);
    return record->routed || (qd_start_squares(record, QD_OF_INPUTS, matrices, cols, error) &&
                              (record->routed = qd_allocate(matrices, sizeof(uint64_t), error)));
}

/* Records that were made during the sweep would split the heap's room for a block's weights. */
static bool start_records(const gathering *g, const qd_network *n, qd_error *error) {
    bool ok = start_record(g, n, n->view.output, error);
    for (size_t index = 0; index < n->graph.blocks.count; index++) {
        const qd_block *block = qd_block_at(&n->graph, index);
        for (const qd_group *group = block->groups; group < block->groups + block->group_count;
             group++)
            for (size_t i = 0; i < group->count; i++)
                for (size_t expert = 0; ok && expert < block->experts.count; expert++)
                    ok =
                        start_record(g, n, qd_calibrated_matrix(n, group, i, expert).tensor, error);
    }
    return ok;
}

static bool add_inputs(const gathering *g, qd_sweep *s, qd_weight weight, qd_matrix inputs,
                       qd_error *error) {
    if (!weight.tensor)
        return true;
    qd_statistics *record = &g->statistics[qd_index_of(s->pass->network, weight.tensor)];
    if (g->reduction == QD_LARGEST_MAGNITUDE)
        return qd_reduce_to(s, g->reduction, record->peaks, 1, inputs, error);
    record->tokens += inputs.rows;
    record->routed[weight.matrix] += inputs.rows;
    return qd_reduce_to(s, g->reduction, record->squares + weight.matrix * inputs.cols, 1, inputs,
                        error);
}

static bool add_cached(const gathering *g, qd_run *run, size_t which, qd_error *error) {
    const qd_network *n = run->stream->network;
    const qd_block *block = run->frame.block;
    if (g->reduction != QD_LARGEST_MAGNITUDE || !block->cached[which].role)
        return true;
    qd_weight weight = qd_weight_of(&n->view, block->cached[which].role, false, block->layer, 0);
    qd_matrix cached = qd_operand_in(run->frame.values, block->cached[which].values);
    qd_statistics *record = &g->statistics[qd_index_of(n, weight.tensor)];
    float *peaks = memset(run->sweep->floats, 0, qd_float_bytes(1, cached.cols));
    if (!qd_reduce_to(run->sweep, g->reduction, peaks, 1, cached, error))
        return false;
    for (size_t col = 0; col < cached.cols; col++)
        record->cache_peak = QD_MAX(record->cache_peak, peaks[col]);
    return true;
}

static bool observe(void *context, qd_run *run, qd_batch batch, qd_error *error) {
    const qd_network *n = run->stream->network;
    const qd_block *block = run->frame.block;
    bool ok = qd_run_whole(NULL, run, batch, error);
    for (const qd_group *group = block->groups; group < block->groups + block->group_count; group++)
        for (size_t i = 0; ok && i < group->count; i++)
            ok = add_inputs(context, run->sweep, qd_calibrated_matrix(n, group, i, batch.expert),
                            qd_operand_in(run->frame.values, group->input), error);
    return ok && add_cached(context, run, 0, error) && add_cached(context, run, 1, error) &&
           (block->index + 1 < n->graph.blocks.count ||
            add_inputs(context, run->sweep, (qd_weight){.tensor = n->view.output},
                       run->frame.values[n->graph.output], error));
}

static bool gather(const qd_pass *pass, gathering g, qd_error *error) {
    const qd_network *n = pass->network;
    if (!start_records(&g, n, error))
        return false;
    qd_sweep sweep;
    bool ok = qd_sweep_open(&sweep, pass, qd_room_floats(n, QD_FOR_OUTPUT, 0),
                            qd_gathering_cost(n, pass->sequences.tokens).operations, error) &&
              qd_sweep_forward(&sweep, &(qd_stream){n, QD_FOR_OUTPUT, 0}, observe, &g, error);
    qd_sweep_close(&sweep);
    return ok;
}

bool qd_gather_squares(const qd_pass *pass, qd_statistics *statistics, qd_error *error) {
    return gather(pass, (gathering){QD_SUM_OF_SQUARES, statistics}, error);
}

bool qd_gather_peaks(const qd_pass *pass, qd_statistics *statistics, qd_error *error) {
    return gather(pass, (gathering){QD_LARGEST_MAGNITUDE, statistics}, error);
}
