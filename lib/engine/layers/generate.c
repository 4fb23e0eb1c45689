#include "engine/layers/generate.h"

#include "engine/layers/logits.h"

enum { STATE_FLOATS_AT_ONCE = 1 << 24 };

typedef struct generation {
    qd_sweep sweep;
    qd_stream stream;
    size_t sequences;
    uint64_t
        states_at; /* of the block that runs; each state has all sequences, one after another */
} generation;

/* ---- States ---- */

/* How many rows a sequence of so many tokens has. */
static size_t rows_of(const qd_value *state, size_t tokens) {
    return state->origin == QD_KV_CACHE ? tokens : QD_MIN(tokens, 1);
}

/* For one such sequence. */
static size_t state_floats(const qd_graph *g, size_t first_node, size_t end_node, size_t tokens) {
    size_t sum = 0;
    for (size_t i = first_node; i < end_node; i++) {
        const qd_value *state = qd_value_at(g, qd_node_at(g, i)->state.value);
        sum += rows_of(state, tokens) * state->width;
    }
    return sum;
}

static size_t room_floats(const qd_network *n) {
    return qd_room_floats(n, QD_FOR_OUTPUT, qd_predictor_floats(n));
}

qd_pass_cost qd_generation_cost(const qd_network *n, size_t tokens) {
    size_t most = STATE_FLOATS_AT_ONCE;
    for (size_t i = 0; i < n->graph.blocks.count; i++)
        most = QD_MAX(most, state_floats(&n->graph, qd_block_at(&n->graph, i)->first_node,
                                         qd_block_at(&n->graph, i)->end_node, n->context));
    return (qd_pass_cost){
        .operations = (double)tokens * (qd_forward_operations(n) + qd_output_operations(n)),
        .memory_bytes = qd_block_bytes(n) + qd_float_bytes(room_floats(n) + most, 1),
        .scratch_bytes =
            qd_stream_bytes(n, QD_FOR_OUTPUT, tokens) +
            qd_float_bytes(tokens / n->context,
                           state_floats(&n->graph, 0, n->graph.nodes.count, n->context))};
}

/* Reads what earlier steps have left of a node's state, or writes what this one has changed. */
static bool move_state(const generation *g, qd_run *run, size_t node, qd_batch batch,
                       qd_access access, qd_error *error) {
    const qd_sweep *s = &g->sweep;
    const qd_graph *graph = run->frame.graph;
    uint32_t value = qd_node_at(graph, node)->state.value;
    const qd_value *state = qd_value_at(graph, value);
    qd_matrix *buffer = &run->frame.values[value];
    size_t start = s->positions.start, length = s->positions.length,
           context = g->stream.network->context, rows = rows_of(state, start + length), first = 0,
           count = rows_of(state, start);
    if (access == QD_TO_WRITE) {
        s->x.device->release(*buffer);
        if (!s->x.device->allocate(buffer, batch.count / length * rows, state->width, error))
            return false;
    } else {
        count = rows_of(state, length);
        first = rows - count;
    }
    uint64_t at = g->states_at +
                  qd_float_bytes(g->sequences,
                                 state_floats(graph, run->frame.block->first_node, node, context));
    bool ok = true;
    for (size_t i = 0; ok && count && i < batch.count / length; i++)
        ok = (access == QD_TO_WRITE ? qd_read_scratch : qd_write_scratch)(
            s, at, qd_range((batch.first / length + i) * rows_of(state, context) + first, count),
            qd_rows(*buffer, i * rows + first, count), error);
    return ok;
}

static bool move_states(const generation *g, qd_run *run, qd_batch batch, qd_access access,
                        qd_error *error) {
    bool ok = true;
    for (size_t i = run->frame.block->first_node; ok && i < run->frame.block->end_node; i++)
        ok = !qd_node_at(run->frame.graph, i)->state.width ||
             move_state(g, run, i, batch, access, error);
    return ok;
}

static bool run_with_states(void *context, qd_run *run, qd_batch batch, qd_error *error) {
    return move_states(context, run, batch, QD_TO_WRITE, error) &&
           qd_run_whole(NULL, run, batch, error) &&
           move_states(context, run, batch, QD_TO_READ, error);
}

/* ---- A step ---- */

static bool run_blocks(generation *g, qd_error *error) {
    qd_sweep *s = &g->sweep;
    const qd_network *n = g->stream.network;
    size_t length = s->positions.length;
    g->states_at = qd_stream_bytes(n, QD_FOR_OUTPUT, s->pass->sequences.tokens);
    bool ok = qd_embed(s, &g->stream, n->view.embeddings, error);
    for (size_t i = 1; ok && i < n->graph.blocks.count; i++) {
        const qd_block *block = qd_block_at(&n->graph, i);
        size_t floats = state_floats(&n->graph, block->first_node, block->end_node,
                                     s->positions.start + length),
               fitting = STATE_FLOATS_AT_ONCE / QD_MAX(floats, 1);
        s->batch_tokens = QD_MIN(QD_MAX(fitting, 1), qd_batch_tokens(n) / length) * length;
        ok = qd_run_block(s, &g->stream, i, run_with_states, g, error);
        g->states_at += qd_float_bytes(
            g->sequences, state_floats(&n->graph, block->first_node, block->end_node, n->context));
    }
    return ok;
}

static bool choose_tokens(generation *g, const size_t *prompts, uint32_t *written,
                          qd_error *error) {
    qd_sweep *s = &g->sweep;
    const qd_network *n = g->stream.network;
    size_t length = s->positions.length, position = s->positions.start + length,
           at_once = qd_batch_tokens(n);
    qd_predictor p;
    bool ok = qd_predictor_open(&p, s, NULL, error);
    for (size_t first = 0; ok && first < g->sequences; first += at_once) {
        size_t count = QD_MIN(at_once, g->sequences - first);
        qd_predictor_resize(&p, count);
        for (size_t i = 0; ok && i < count; i++)
            ok = qd_load(s, &g->stream, n->graph.output, qd_range((first + i + 1) * length - 1, 1),
                         qd_rows(p.inputs[0], i, 1), error);
        ok = ok && qd_predict(&p, NULL, NULL, error);
        for (size_t i = 0; ok && i < count; i++)
            if (position >= prompts[first + i])
                written[(first + i) * n->context + position] = (uint32_t)p.softmaxes[0][i].best;
    }
    qd_predictor_close(&p);
    return ok;
}

/* The first step takes as many tokens as every prompt has. */
bool qd_generate(const qd_pass *pass, const size_t *prompts, uint32_t *written, qd_error *error) {
    const qd_network *n = pass->network;
    size_t context = n->context, tokens = pass->sequences.tokens;
    generation g = {.stream = {n, QD_FOR_OUTPUT, 0}, .sequences = tokens / context};
    qd_positions *at = &g.sweep.positions;
    uint32_t *ids = NULL;
    assert(n->view.output);
    memmove(written, pass->sequences.ids, tokens * sizeof *written);
    bool ok = qd_sweep_open(&g.sweep, pass, room_floats(n),
                            qd_generation_cost(n, tokens).operations, error) &&
              (ids = qd_allocate(tokens, sizeof *ids, error));
    for (size_t i = 0; i < g.sequences; i++)
        at->length = QD_MIN(at->length, prompts[i]);
    for (; ok && at->start + at->length < context;
         *at = (qd_positions){at->start + at->length, 1}) {
        for (size_t i = 0; i < g.sequences; i++)
            memcpy(ids + i * at->length, written + i * context + at->start,
                   at->length * sizeof *ids);
        g.sweep.sequences = (qd_sequences){ids, g.sequences * at->length};
        ok = run_blocks(&g, error) && choose_tokens(&g, prompts, written, error);
    }
    qd_sweep_close(&g.sweep);
    free(ids);
    return ok;
}
