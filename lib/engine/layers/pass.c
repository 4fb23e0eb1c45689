#include "engine/layers/pass.h"

#include "engine/scales.h"

enum { BATCH_TOKENS = 1024 };

static size_t largest(const qd_network *n, size_t (*size_of)(const qd_block_spec *)) {
    size_t most = 0;
    for (size_t i = 0; i < n->blocks.count; i++)
        most = QD_MAX(most, size_of(&n->blocks.items[i]));
    return most;
}

/* ---- Batches ---- */

size_t qd_batch_tokens(const qd_network *network) {
    return QD_MAX(BATCH_TOKENS / network->context, 1) * network->context;
}

uint64_t qd_batch_bytes(const qd_network *n) {
    return qd_states_bytes(qd_batch_tokens(n),
                           largest(n, qd_activation_floats) + 2 * qd_size_of(n, QD_WIDTH));
}

bool qd_batch_init(qd_batch *batch, const qd_network *n, qd_error *error) {
    size_t tokens = qd_batch_tokens(n), width = qd_size_of(n, QD_WIDTH);
    qd_matrix room = {0};
    *batch = (qd_batch){0};
    bool ok = qd_matrix_init(&batch->hidden, tokens, width, error) &&
              qd_matrix_init(&batch->other, tokens, width, error) &&
              qd_matrix_init(&room, tokens, largest(n, qd_activation_floats), error);
    batch->activations = room.data;
    return ok;
}

void qd_batch_free(qd_batch *batch) {
    free(batch->hidden.data);
    free(batch->other.data);
    free(batch->activations);
}

/* ---- States ---- */

bool qd_load_states(const qd_pass *pass, uint64_t offset, size_t first, qd_matrix rows,
                    qd_error *error) {
    assert(rows.row_step == rows.cols);
    return qd_source_read(&pass->source, pass->scratch + offset + qd_states_bytes(first, rows.cols),
                          rows.data, qd_states_bytes(rows.rows, rows.cols), error);
}

bool qd_store_states(const qd_pass *pass, uint64_t offset, size_t first, qd_matrix rows,
                     qd_error *error) {
    assert(rows.row_step == rows.cols);
    return qd_sink_write(&pass->sink, pass->scratch + offset + qd_states_bytes(first, rows.cols),
                         rows.data, qd_states_bytes(rows.rows, rows.cols), error);
}

bool qd_load_inputs(const qd_pass *pass, const qd_block_spec *spec, qd_places at, size_t first,
                    qd_matrix hidden, const qd_activations *a, qd_error *error) {
    return qd_load_states(pass, at.from, first, hidden, error) &&
           (!qd_takes_carried(spec) ||
            qd_load_states(pass, qd_carried_at(pass, spec, at), first, a->carried, error));
}

bool qd_run_inner(const qd_pass *pass, const qd_block *block, qd_places at, size_t first,
                  qd_matrix hidden, const qd_activations *a, qd_error *error) {
    return qd_load_inputs(pass, block->spec, at, first, hidden, a, error) &&
           qd_block_inner(qd_cpu_for(pass), block, hidden, a, error) &&
           (!qd_keeps_carried(block->spec) ||
            qd_store_states(pass, qd_carried_at(pass, block->spec, at), first, a->carried, error));
}

bool qd_run_block(const qd_pass *pass, const qd_block *block, const qd_batch *batch, size_t first,
                  qd_places at, qd_activations *a, qd_error *error) {
    qd_matrix hidden = qd_rows(batch->hidden, 0, qd_batch_at(pass, first));
    *a = qd_activations_in(batch->activations, block->spec, hidden.rows);
    return qd_run_inner(pass, block, at, first, hidden, a, error) &&
           qd_block_output(qd_cpu_for(pass), block, a, hidden, error) &&
           qd_store_states(pass, at.to, first, hidden, error);
}

/* ---- Weights ---- */

bool qd_load_tensor(qd_engine *engine, const qd_tensor *tensor, qd_matrix *values,
                    qd_error *error) {
    return qd_matrix_init(values, tensor->layout.rows, tensor->layout.cols, error) &&
           qd_read_rows(engine, tensor, 0, *values, error);
}

/* Passes over a tensor that the model does not have. */
static bool load_of_layer(qd_engine *engine, qd_block *block, size_t layer, qd_role role,
                          bool is_bias, qd_error *error) {
    const qd_network *n = block->network;
    const qd_tensor_spec *spec = qd_spec_for(n->view.model.arch, role, is_bias);
    return !qd_has_tensor(&n->view.hp, spec, layer) ||
           qd_load_tensor(engine, qd_spec_tensor(&n->view.model, spec, layer),
                          is_bias ? &block->biases[role] : &block->weights[role], error);
}

static bool load(qd_engine *engine, qd_block *block, qd_role role, bool is_bias, qd_error *error) {
    return load_of_layer(engine, block, block->spec->layer, role, is_bias, error);
}

static bool load_each(qd_engine *engine, qd_block *block, const qd_role *roles, bool is_bias,
                      qd_error *error) {
    for (; *roles; roles++)
        if (!load(engine, block, *roles, is_bias, error))
            return false;
    return true;
}

/* Of the matrix's inputs, or of its cached outputs. */
static bool load_rounding(const qd_block *block, qd_role role, qd_part part,
                          qd_runtime_rounding *rounding, qd_error *error) {
    const qd_tensor *matrix =
        role ? qd_model_weight(&block->network->view.model, role, block->spec->layer) : NULL;
    if (!matrix)
        return true;
    const qd_recipe *recipe = &matrix->layout.recipe;
    rounding->format = part == QD_INPUT_SCALE ? recipe->inputs
                       : recipe->scales_cache ? QD_FP8_STATIC_INPUTS
                                              : QD_PLAIN_INPUTS;
    return qd_read_number(matrix, part, &rounding->scale, error) ||
           qd_blame(error, "tensor", matrix->name);
}

bool qd_block_open(qd_engine *engine, const qd_network *network, size_t index, qd_block *block,
                   qd_error *error) {
    const qd_block_spec *b = &network->blocks.items[index];
    *block = (qd_block){.network = network, .spec = b};
    return load_rounding(block, b->inputs[0], QD_INPUT_SCALE, &block->of_normed, error) &&
           load_rounding(block, b->output, QD_INPUT_SCALE, &block->of_inner, error) &&
           load_rounding(block, b->inputs[1], QD_CACHE_SCALE, &block->of_keys, error) &&
           load_rounding(block, b->inputs[2], QD_CACHE_SCALE, &block->of_values, error) &&
           load(engine, block, b->norm, false, error) &&
           load(engine, block, b->norm, true, error) &&
           load(engine, block, b->post_norm, false, error) &&
           load_each(engine, block, b->small, false, error) &&
           load_each(engine, block, b->small, true, error) &&
           load_each(engine, block, b->inputs, true, error) &&
           load(engine, block, b->output, true, error) &&
           (!b->ends_layer || load(engine, block, QD_LAYER_SCALE, false, error));
}

bool qd_block_open_last(qd_engine *engine, const qd_network *network, qd_block *block,
                        qd_error *error) {
    *block = (qd_block){.network = network};
    return load_of_layer(engine, block, 0, QD_OUTPUT_NORM, false, error) &&
           load_of_layer(engine, block, 0, QD_OUTPUT_NORM, true, error);
}

bool qd_block_load_inputs(qd_engine *engine, qd_block *block, qd_error *error) {
    return load_each(engine, block, block->spec->inputs, false, error);
}

bool qd_block_load_output(qd_engine *engine, qd_block *block, qd_error *error) {
    return load(engine, block, block->spec->output, false, error);
}

bool qd_block_load(qd_engine *engine, const qd_network *network, size_t index, qd_block *block,
                   qd_error *error) {
    return qd_block_open(engine, network, index, block, error) &&
           qd_block_load_inputs(engine, block, error) && qd_block_load_output(engine, block, error);
}

void qd_block_free(qd_block *block) {
    for (qd_role role = 0; role < QD_ROLE_COUNT; role++) {
        free(block->weights[role].data);
        free(block->biases[role].data);
    }
    *block = (qd_block){0};
}

uint64_t qd_block_bytes(const qd_network *n) {
    return largest(n, qd_weight_floats) * sizeof(float);
}

static size_t inner_width(const qd_block_spec *spec) { return spec->inner_width; }

size_t qd_widest_input(const qd_network *n) {
    return QD_MAX(largest(n, inner_width), qd_size_of(n, QD_WIDTH));
}

double qd_forward_operations(const qd_network *n) {
    double sum = 0;
    for (size_t i = 0; i < n->blocks.count; i++)
        sum += qd_block_operations(n, &n->blocks.items[i]);
    return sum;
}
