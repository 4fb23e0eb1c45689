#include "engine/layers/embed.h"

#include "forward/kernels.h"

enum { VALUES_AT_ONCE = 1 << 20 };

typedef struct embedding {
    const qd_pass *pass;
    const qd_network *network;
    const qd_row_kernels *k;
    const qd_batch *batch;
    qd_places at;
} embedding;

typedef bool row_store(const embedding *e, size_t token, qd_matrix row, qd_error *error);

/* The table is read once, in order, as it may be quantized or compressed. */
static bool look_up(const embedding *e, const qd_tensor *tensor, float scale, row_store *store,
                    qd_error *error) {
    size_t width = tensor->layout.cols, vocabulary = tensor->layout.rows,
           height = qd_ceil_div(VALUES_AT_ONCE, width);
    qd_matrix room;
    bool ok = qd_matrix_init(&room, height, width, error);
    for (size_t first = 0; ok && first < vocabulary; first += height) {
        qd_matrix table = qd_rows(room, 0, QD_MIN(height, vocabulary - first));
        ok = qd_read_rows(e->pass->engine, tensor, first, table, error);
        e->k->scale(table.data, scale, table.data, NULL, table.rows * width);
        for (size_t token = 0; ok && token < e->pass->sequences.tokens; token++) {
            size_t row = e->pass->sequences.ids[token] - first;
            ok = row >= table.rows || store(e, token, qd_rows(table, row, 1), error);
        }
    }
    free(room.data);
    return ok;
}

static bool store_state(const embedding *e, size_t token, qd_matrix row, qd_error *error) {
    return qd_store_states(e->pass, e->at.from, token, row, error);
}

static bool add_positions(const embedding *e, const qd_tensor *tensor, qd_error *error) {
    size_t context = e->network->context;
    qd_matrix states = qd_rows(e->batch->hidden, 0, context),
              positions = qd_rows(e->batch->other, 0, context);
    bool ok = qd_read_rows(e->pass->engine, tensor, 0, positions, error);
    for (size_t first = 0; ok && first < e->pass->sequences.tokens; first += context) {
        ok = qd_load_states(e->pass, e->at.from, first, states, error);
        e->k->add_scaled(states.data, 1, positions.data, context * states.cols);
        ok = ok && qd_store_states(e->pass, e->at.from, first, states, error);
    }
    return ok;
}

/* ---- A layer's input is (its part of a second table + a normed projection of the state) / √2 ----
 */

static bool store_layer_inputs(const embedding *e, size_t token, qd_matrix row, qd_error *error) {
    const qd_blocks *blocks = &e->network->blocks;
    for (const qd_block_spec *b = blocks->items; b < blocks->items + blocks->count; b++)
        if (b->carry == QD_TAKES_LAYER_INPUT &&
            !qd_store_states(
                e->pass, qd_carried_at(e->pass, b, e->at), token,
                qd_matrix_of(row.data + b->layer * b->carried_width, 1, b->carried_width), error))
            return false;
    return true;
}

static bool add_projection(const embedding *e, const qd_block_spec *b, qd_matrix weights,
                           const float *gains, qd_error *error) {
    const qd_pass *pass = e->pass;
    qd_cpu cpu = qd_cpu_for(pass);
    for (size_t first = 0; first < pass->sequences.tokens; first += e->batch->hidden.rows) {
        qd_matrix states = qd_rows(e->batch->hidden, 0, qd_batch_at(pass, first));
        qd_activations a = qd_activations_in(e->batch->activations, b, states.rows);
        size_t count = a.inner.rows * a.inner.cols;
        if (!qd_load_inputs(pass, b, e->at, first, states, &a, error) ||
            !qd_multiply(cpu, QD_SET, a.inner, states, qd_transposed(weights), error))
            return false;
        e->k->scale(a.inner.data, 1 / sqrtf((float)states.cols), a.inner.data, NULL, count);
        if (!qd_norm(cpu, e->network, (qd_gains){gains, NULL}, a.inner, a.inner, error))
            return false;
        e->k->add_scaled(a.carried.data, (float)M_SQRT1_2, a.inner.data, count);
        if (!qd_store_states(pass, qd_carried_at(pass, b, e->at), first, a.carried, error))
            return false;
    }
    return true;
}

static bool make_layer_inputs(const embedding *e, qd_error *error) {
    const qd_network *n = e->network;
    size_t width = qd_size_of(n, QD_LAYER_INPUT_WIDTH);
    qd_matrix gains = {0}, weights = {0};
    bool ok = look_up(e, qd_model_weight(&n->view.model, QD_LAYER_EMBEDDING, 0),
                      sqrtf((float)width / 2), store_layer_inputs, error) &&
              qd_load_tensor(e->pass->engine,
                             qd_model_weight(&n->view.model, QD_LAYER_PROJECTION_NORM, 0), &gains,
                             error) &&
              qd_matrix_init(&weights, width, qd_size_of(n, QD_WIDTH), error);
    for (const qd_block_spec *b = n->blocks.items; ok && b < n->blocks.items + n->blocks.count; b++)
        ok = b->carry != QD_TAKES_LAYER_INPUT ||
             (qd_read_rows(e->pass->engine, qd_model_weight(&n->view.model, QD_LAYER_PROJECTION, 0),
                           b->layer * width, weights, error) &&
              add_projection(e, b, weights, gains.data, error));
    free(gains.data);
    free(weights.data);
    return ok;
}

bool qd_embed(const qd_pass *pass, const qd_network *n, const qd_tensor *table,
              const qd_batch *batch, qd_places at, qd_error *error) {
    embedding e = {pass, n, qd_rows_kernels[pass->engine->isa], batch, at};
    const qd_tensor *positions = qd_model_weight(&n->view.model, QD_POSITIONS, 0);
    return look_up(&e, table, n->view.scalings[QD_EMBEDDING_SCALE], store_state, error) &&
           (!positions || add_positions(&e, positions, error)) &&
           (!(n->view.hp.features & QD_LAYER_INPUTS) || make_layer_inputs(&e, error));
}
