#include "engine/layers/squares.h"

#include "forward/kernels.h"

qd_pass_cost qd_squares_cost(const qd_network *n, size_t tokens) {
    return (qd_pass_cost){.operations = qd_forward_operations(n) * (double)tokens,
                          .memory_bytes = qd_block_bytes(n) + qd_batch_bytes(n),
                          .scratch_bytes = qd_states_bytes(tokens, qd_size_of(n, QD_WIDTH))};
}

static bool add_squares(const qd_pass *pass, const qd_tensor *matrix, qd_matrix inputs,
                        float **squares, qd_error *error) {
    float **sums = &squares[qd_index_of(pass->network, matrix)];
    if (!*sums && !(*sums = qd_allocate(inputs.cols, sizeof **sums, error)))
        return false;
    for (size_t row = 0; row < inputs.rows; row++)
        qd_rows_kernels[pass->engine->isa]->add_squares(*sums, 1, qd_at(inputs, row, 0),
                                                        inputs.cols);
    return true;
}

static bool gather_block(const qd_pass *pass, const qd_batch *batch, size_t index, float **squares,
                         qd_error *error) {
    const qd_model *model = &pass->network->model;
    qd_block block;
    bool ok = qd_block_load(pass->engine, pass->network, index, &block, error);
    for (size_t first = 0; ok && first < pass->sequences.tokens; first += batch->hidden.rows) {
        const qd_block_roles *roles = qd_roles_of(&block);
        double share = ((double)index + (double)first / (double)pass->sequences.tokens) /
                       (double)qd_block_count(pass->network);
        qd_activations a;
        ok = pass->report(pass->context, block.layer, share, error) &&
             qd_run_block(pass, &block, batch, first, 0, 0, &a, error) &&
             add_squares(pass, qd_model_weight(model, roles->output, block.layer), a.inner, squares,
                         error);
        for (const qd_role *role = roles->inputs; ok && *role; role++)
            ok = add_squares(pass, qd_model_weight(model, *role, block.layer), a.normed, squares,
                             error);
    }
    qd_block_free(&block);
    return ok;
}

static bool gather_output(const qd_pass *pass, const qd_batch *batch, float **squares,
                          qd_error *error) {
    const qd_network *n = pass->network;
    qd_matrix gains;
    bool ok =
        qd_load_tensor(pass->engine, qd_model_weight(&n->model, QD_OUTPUT_NORM, 0), &gains, error);
    for (size_t first = 0; ok && first < pass->sequences.tokens; first += batch->hidden.rows) {
        qd_matrix hidden = qd_rows(batch->hidden, 0, qd_batch_at(pass, first));
        ok = qd_load_states(pass, 0, first, hidden, error) &&
             qd_rms_norm(qd_cpu_of(pass->engine), n, gains.data, hidden, hidden, error) &&
             add_squares(pass, n->output, hidden, squares, error);
    }
    free(gains.data);
    return ok;
}

bool qd_gather_squares(const qd_pass *pass, float **squares, qd_error *error) {
    qd_batch batch;
    bool ok =
        qd_batch_init(&batch, pass->network, error) && qd_embed(pass, pass->network, 0, error);
    for (size_t index = 0; ok && index < qd_block_count(pass->network); index++)
        ok = gather_block(pass, &batch, index, squares, error);
    ok = ok && (!pass->network->output || gather_output(pass, &batch, squares, error));
    qd_batch_free(&batch);
    return ok;
}
