#include "engine/layers/squares.h"

#include "engine/layers/embed.h"
#include "engine/layers/experts.h"
#include "forward/kernels.h"

qd_pass_cost qd_squares_cost(const qd_network *n, size_t tokens) {
    return (qd_pass_cost){.operations = qd_forward_operations(n) * (double)tokens,
                          .memory_bytes = qd_block_bytes(n) + qd_batch_bytes(n),
                          .scratch_bytes = qd_stream_bytes(n, tokens) + qd_spare_bytes(n, tokens)};
}

typedef struct gathering {
    const qd_pass *pass;
    float **squares;
    bool finds_peaks;
} gathering;

static void raise_peaks(float *peaks, size_t step, qd_matrix values) {
    for (size_t row = 0; row < values.rows; row++)
        for (size_t col = 0; col < values.cols; col++)
            peaks[col * step] = QD_MAX(peaks[col * step], fabsf(*qd_at(values, row, col)));
}

static bool add_squares(const gathering *g, const qd_tensor *matrix, size_t expert,
                        qd_matrix inputs, qd_error *error) {
    float **sums = &g->squares[qd_index_of(g->pass->network, matrix)];
    size_t matrices = qd_matrices_in(&matrix->layout);
    if (!*sums && !(*sums = qd_allocate(matrices * (inputs.cols + 1), sizeof **sums, error)))
        return false;
    if (g->finds_peaks) {
        raise_peaks(*sums + expert * inputs.cols, 1, inputs);
        return true;
    }
    for (size_t row = 0; row < inputs.rows; row++)
        qd_rows_kernels[g->pass->engine->isa]->add_squares(*sums + expert * inputs.cols, 1,
                                                           qd_at(inputs, row, 0), inputs.cols);
    (*sums)[matrices * inputs.cols + expert] += (float)inputs.rows;
    return true;
}

static bool add_batch(void *context, const qd_block *block, const qd_activations *a,
                      qd_error *error) {
    const qd_model *model = &block->network->view.model;
    const qd_block_spec *b = block->spec;
    bool ok = add_squares(context, qd_model_weight(model, b->output, b->layer), block->expert,
                          a->inner, error);
    for (const qd_role *role = b->inputs; ok && *role; role++)
        ok = add_squares(context, qd_model_weight(model, *role, b->layer), block->expert, a->normed,
                         error);
    const gathering *g = context;
    for (size_t i = 1; ok && g->finds_peaks && b->kind == QD_ATTENTION && b->inputs[i]; i++) {
        size_t index = qd_index_of(block->network, qd_model_weight(model, b->inputs[i], b->layer));
        raise_peaks(g->squares[index] + a->normed.cols, 0, a->parts[i]);
    }
    return ok;
}

static bool gather_block(gathering g, const qd_batch *batch, size_t index, qd_error *error) {
    const qd_pass *pass = g.pass;
    const qd_network *n = pass->network;
    size_t tokens = pass->sequences.tokens, layer = n->blocks.items[index].layer;
    double blocks = (double)n->blocks.count;
    if (n->blocks.items[index].kind == QD_ROUTED_EXPERTS)
        return pass->report(pass->context, layer, (double)index / blocks, error) &&
               qd_run_experts(pass, n, index, batch, qd_stream_at(pass, 0),
                              qd_stream_bytes(n, tokens), (qd_watcher){add_batch, &g}, error);
    qd_block block;
    bool ok = qd_block_load(pass->engine, n, index, &block, error);
    for (size_t first = 0; ok && first < tokens; first += batch->hidden.rows) {
        qd_activations a;
        ok = pass->report(pass->context, layer,
                          ((double)index + (double)first / (double)tokens) / blocks, error) &&
             qd_run_block(pass, &block, batch, first, qd_stream_at(pass, 0), &a, error) &&
             add_batch(&g, &block, &a, error);
    }
    qd_block_free(&block);
    return ok;
}

static bool gather_output(gathering g, const qd_batch *batch, qd_error *error) {
    const qd_pass *pass = g.pass;
    const qd_network *n = pass->network;
    qd_block last;
    bool ok = qd_block_open_last(pass->engine, n, &last, error);
    for (size_t first = 0; ok && first < pass->sequences.tokens; first += batch->hidden.rows) {
        qd_matrix hidden = qd_rows(batch->hidden, 0, qd_batch_at(pass, first));
        ok = qd_load_states(pass, 0, first, hidden, error) &&
             qd_norm(qd_cpu_for(pass), n, qd_gains_of(&last, QD_OUTPUT_NORM), hidden, hidden,
                     error) &&
             add_squares(&g, n->view.output, 0, hidden, error);
    }
    qd_block_free(&last);
    return ok;
}

static bool gather(gathering g, qd_error *error) {
    const qd_pass *pass = g.pass;
    const qd_network *n = pass->network;
    qd_batch batch;
    bool ok = qd_batch_init(&batch, n, error) &&
              qd_embed(pass, n, n->view.embeddings, &batch, qd_stream_at(pass, 0), error);
    for (size_t index = 0; ok && index < n->blocks.count; index++)
        ok = gather_block(g, &batch, index, error);
    ok = ok && (!n->view.output || gather_output(g, &batch, error));
    qd_batch_free(&batch);
    return ok;
}

bool qd_gather_squares(const qd_pass *pass, float **squares, qd_error *error) {
    return gather((gathering){pass, squares, false}, error);
}

bool qd_gather_peaks(const qd_pass *pass, float **peaks, qd_error *error) {
    return gather((gathering){pass, peaks, true}, error);
}
