#include "engine/layers/experts.h"

#include "forward/kernels.h"
#include "forward/routing.h"

/* ---- Routing ---- */

/* The output that a block keeps starts as zeros. */
static bool start_carried(const qd_pass *pass, const qd_block_spec *spec, qd_places at,
                          size_t first, qd_matrix hidden, qd_matrix room, qd_error *error) {
    if (spec->carry == QD_KEEPS_OUTPUT)
        memset(room.data, 0, qd_states_bytes(hidden.rows, hidden.cols));
    return !spec->carry ||
           qd_store_states(pass, qd_carried_at(pass, spec, at), first,
                           spec->carry == QD_KEEPS_OUTPUT ? qd_rows(room, 0, hidden.rows) : hidden,
                           error);
}

static bool choose_all(const qd_pass *pass, const qd_block *block, const qd_batch *batch,
                       qd_places at, qd_choice_of_expert *chosen, qd_error *error) {
    const uint64_t *s = block->spec->sizes;
    qd_cpu cpu = qd_cpu_of(pass->engine); /* in f32, since a near tie decides much */
    qd_matrix room;
    bool ok = qd_matrix_init(&room, batch->hidden.rows, s[QD_EXPERTS], error);
    for (size_t first = 0; ok && first < pass->sequences.tokens; first += batch->hidden.rows) {
        qd_matrix hidden = qd_rows(batch->hidden, 0, qd_batch_at(pass, first));
        ok = qd_load_states(pass, at.from, first, hidden, error) &&
             qd_store_states(pass, at.to, first, hidden, error) &&
             start_carried(pass, block->spec, at, first, hidden, batch->other, error) &&
             qd_choose_experts(cpu, block, hidden, qd_rows(room, 0, hidden.rows),
                               chosen + first * s[QD_ROUTED], error);
    }
    free(room.data);
    return ok;
}

bool qd_route(const qd_pass *pass, const qd_block *block, const qd_batch *batch, qd_places at,
              qd_routing *routing, qd_error *error) {
    size_t routed = qd_size_of(block->network, QD_ROUTED), count = pass->sequences.tokens * routed;
    *routing = (qd_routing){qd_allocate(count, sizeof(qd_visit), error), .starts = {0}};
    qd_choice_of_expert *chosen =
        routing->visits ? qd_allocate(count, sizeof *chosen, error) : NULL;
    bool ok = chosen && choose_all(pass, block, batch, at, chosen, error);
    /* Each start is first the expert's end, and moves down as its visits are filled in. */
    for (size_t i = 0; ok && i < count; i++)
        routing->starts[chosen[i].expert]++;
    for (size_t expert = 0; expert < QD_MAX_EXPERTS; expert++)
        routing->starts[expert + 1] += routing->starts[expert];
    for (size_t i = count; ok && i-- > 0;)
        routing->visits[--routing->starts[chosen[i].expert]] =
            (qd_visit){(uint32_t)(i / routed), chosen[i].weight};
    free(chosen);
    return ok;
}

qd_visits qd_visits_of(const qd_pass *pass, const qd_routing *routing, size_t expert,
                       size_t first) {
    size_t start = routing->starts[expert] + first;
    return (qd_visits){routing->visits + start,
                       QD_MIN(routing->starts[expert + 1] - start, qd_batch_tokens(pass->network))};
}

/* ---- One expert ---- */

/* How many visits from `first` on are of tokens that follow each other. */
static size_t run_at(qd_visits visits, size_t first) {
    size_t end = first + 1;
    while (end < visits.count && visits.items[end].token == visits.items[end - 1].token + 1)
        end++;
    return end - first;
}

bool qd_gather_states(const qd_pass *pass, uint64_t offset, qd_visits visits, qd_matrix room,
                      qd_error *error) {
    for (size_t i = 0, count; i < visits.count; i += count) {
        count = run_at(visits, i);
        if (!qd_load_states(pass, offset, visits.items[i].token, qd_rows(room, i, count), error))
            return false;
    }
    return true;
}

static bool scatter_states(const qd_pass *pass, uint64_t offset, qd_visits visits, qd_matrix rows,
                           qd_error *error) {
    for (size_t i = 0, count; i < visits.count; i += count) {
        count = run_at(visits, i);
        if (!qd_store_states(pass, offset, visits.items[i].token, qd_rows(rows, i, count), error))
            return false;
    }
    return true;
}

static bool load_matrix(qd_engine *engine, qd_block *block, qd_role role, qd_error *error) {
    const qd_tensor *stack = qd_model_weight(&block->network->view.model, role, block->spec->layer);
    size_t rows = stack->layout.rows / block->spec->sizes[QD_EXPERTS];
    qd_matrix *weights = &block->weights[role];
    return (weights->data || qd_matrix_init(weights, rows, stack->layout.cols, error)) &&
           qd_read_rows(engine, stack, block->expert * rows, *weights, error);
}

bool qd_load_expert(qd_engine *engine, qd_block *block, size_t expert, bool with_output,
                    qd_error *error) {
    block->expert = expert;
    for (const qd_role *role = block->spec->inputs; *role; role++)
        if (!load_matrix(engine, block, *role, error))
            return false;
    return !with_output || load_matrix(engine, block, block->spec->output, error);
}

bool qd_add_expert(const qd_pass *pass, qd_block *block, const qd_batch *batch,
                   const qd_routing *routing, size_t expert, qd_places at, qd_watcher watcher,
                   qd_error *error) {
    qd_cpu cpu = qd_cpu_for(pass);
    uint64_t to =
        block->spec->carry == QD_KEEPS_OUTPUT ? qd_carried_at(pass, block->spec, at) : at.to;
    qd_visits visits;
    for (size_t first = 0; (visits = qd_visits_of(pass, routing, expert, first)).count;
         first += visits.count) {
        qd_matrix hidden = qd_rows(batch->hidden, 0, visits.count);
        qd_activations a = qd_activations_in(batch->activations, block->spec, visits.count);
        if ((!first && !qd_load_expert(pass->engine, block, expert, true, error)) ||
            !qd_gather_states(pass, at.from, visits, hidden, error) ||
            !qd_block_inner(cpu, block, hidden, &a, error) ||
            (watcher.see && !watcher.see(watcher.context, block, &a, error)))
            return false;
        a.shares = batch->other.data;
        for (size_t row = 0; row < visits.count; row++)
            batch->other.data[row] = visits.items[row].weight;
        if (!qd_gather_states(pass, to, visits, hidden, error) ||
            !qd_block_output(cpu, block, &a, hidden, error) ||
            !scatter_states(pass, to, visits, hidden, error))
            return false;
    }
    return true;
}

bool qd_run_experts(const qd_pass *pass, const qd_network *network, size_t index,
                    const qd_batch *batch, qd_places at, uint64_t spare, qd_watcher watcher,
                    qd_error *error) {
    qd_places routed = at, added = at;
    if (at.from == at.to)
        routed.to = added.from = spare;
    qd_block block;
    qd_routing routing = {0};
    bool ok = qd_block_open(pass->engine, network, index, &block, error) &&
              qd_route(pass, &block, batch, routed, &routing, error);
    for (size_t expert = 0; ok && expert < qd_size_of(network, QD_EXPERTS); expert++)
        ok = qd_add_expert(pass, &block, batch, &routing, expert, added, watcher, error);
    free(routing.visits);
    qd_block_free(&block);
    return ok;
}
