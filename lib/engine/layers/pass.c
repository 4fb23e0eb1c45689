#include "engine/layers/pass.h"

#include "forward/kernels.h"

enum { BATCH_TOKENS = 1024, EMBEDDING_VALUES = 1 << 20 /* read at once */ };

/* ---- Batches ---- */

size_t qd_batch_tokens(const qd_network *network) {
    return QD_MAX(BATCH_TOKENS / network->context, 1) * network->context;
}

static size_t activation_floats(const qd_network *n) {
    return QD_MAX(qd_activation_floats(n, QD_ATTENTION), qd_activation_floats(n, QD_FEED_FORWARD));
}

uint64_t qd_batch_bytes(const qd_network *n) {
    return qd_states_bytes(qd_batch_tokens(n), activation_floats(n) + 2 * qd_size_of(n, QD_WIDTH));
}

bool qd_batch_init(qd_batch *batch, const qd_network *n, qd_error *error) {
    size_t tokens = qd_batch_tokens(n), width = qd_size_of(n, QD_WIDTH);
    qd_matrix room = {0};
    *batch = (qd_batch){0};
    bool ok = qd_matrix_init(&batch->hidden, tokens, width, error) &&
              qd_matrix_init(&batch->other, tokens, width, error) &&
              qd_matrix_init(&room, tokens, activation_floats(n), error);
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

/* The table is read once, in order, as it may be quantized or compressed. */
bool qd_embed(const qd_pass *pass, const qd_network *n, uint64_t offset, qd_error *error) {
    size_t width = qd_size_of(n, QD_WIDTH), vocabulary = qd_size_of(n, QD_VOCABULARY),
           height = qd_ceil_div(EMBEDDING_VALUES, width);
    qd_matrix room;
    bool ok = qd_matrix_init(&room, height, width, error);
    for (size_t first = 0; ok && first < vocabulary; first += height) {
        qd_matrix table = qd_rows(room, 0, QD_MIN(height, vocabulary - first));
        ok = qd_read_rows(pass->engine, n->embeddings, first, table, error);
        qd_rows_kernels[pass->engine->isa]->scale(table.data, n->scalings[QD_EMBEDDING_SCALE],
                                                  table.data, NULL, table.rows * width);
        for (size_t token = 0; ok && token < pass->sequences.tokens; token++) {
            size_t row = pass->sequences.ids[token] - first;
            ok = row >= table.rows ||
                 qd_store_states(pass, offset, token, qd_rows(table, row, 1), error);
        }
    }
    free(room.data);
    return ok;
}

bool qd_run_block(const qd_pass *pass, const qd_block *block, const qd_batch *batch, size_t first,
                  uint64_t from, uint64_t to, qd_activations *a, qd_error *error) {
    qd_cpu cpu = qd_cpu_of(pass->engine);
    qd_matrix hidden = qd_rows(batch->hidden, 0, qd_batch_at(pass, first));
    *a = qd_activations_in(batch->activations, block->network, block->kind, hidden.rows);
    return qd_load_states(pass, from, first, hidden, error) &&
           qd_block_inner(cpu, block, hidden, a, error) &&
           qd_block_output(cpu, block, a, hidden, error) &&
           qd_store_states(pass, to, first, hidden, error);
}

/* ---- Weights ---- */

bool qd_load_tensor(qd_engine *engine, const qd_tensor *tensor, qd_matrix *values,
                    qd_error *error) {
    return qd_matrix_init(values, tensor->layout.rows, tensor->layout.cols, error) &&
           qd_read_rows(engine, tensor, 0, *values, error);
}

/* Passes over a tensor that the model does not have. */
static bool load(qd_engine *engine, qd_block *block, qd_role role, bool is_bias, qd_error *error) {
    const qd_network *n = block->network;
    const qd_tensor_spec *spec = qd_spec_for(n->model.arch, role, is_bias);
    return !spec || !qd_has_tensor(&n->hp, spec) ||
           qd_load_tensor(engine, qd_spec_tensor(&n->model, spec, block->layer),
                          is_bias ? &block->biases[role] : &block->weights[role], error);
}

static bool load_each(qd_engine *engine, qd_block *block, const qd_role *roles, bool is_bias,
                      qd_error *error) {
    for (; *roles; roles++)
        if (!load(engine, block, *roles, is_bias, error))
            return false;
    return true;
}

bool qd_block_open(qd_engine *engine, const qd_network *network, size_t index, qd_block *block,
                   qd_error *error) {
    *block = (qd_block){.network = network,
                        .kind = (qd_block_kind)(index % QD_BLOCK_KINDS),
                        .layer = index / QD_BLOCK_KINDS};
    const qd_block_roles *roles = qd_roles_of(block);
    return load(engine, block, roles->norm, false, error) &&
           load_each(engine, block, roles->head_norms, false, error) &&
           load_each(engine, block, roles->inputs, true, error) &&
           load(engine, block, roles->output, true, error);
}

bool qd_block_load_inputs(qd_engine *engine, qd_block *block, qd_error *error) {
    return load_each(engine, block, qd_roles_of(block)->inputs, false, error);
}

bool qd_block_load_output(qd_engine *engine, qd_block *block, qd_error *error) {
    return load(engine, block, qd_roles_of(block)->output, false, error);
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
    return qd_states_bytes(qd_size_of(n, QD_WIDTH),
                           activation_floats(n) - 2 * qd_size_of(n, QD_WIDTH));
}

double qd_forward_operations(const qd_network *n) {
    double layer = 0;
    for (qd_block_kind kind = 0; kind < QD_BLOCK_KINDS; kind++)
        layer += qd_inner_operations(n, kind) + qd_output_operations(n, kind);
    return layer * (double)qd_size_of(n, QD_LAYERS);
}
