/* X is a matrix's input in the original model, and X̃ in the quantized one. A block takes three
 * sweeps over the tokens:
 *
 *   1. Sum X̃ᵀX̃ and XᵀX̃ of the normed states, and round the input matrices.
 *   2. Run both models up to the output matrix. Sum X̃ᵀX̃ of its inputs, and YᵀX̃, where Y is what it
 *      would have to give to bring the quantized model's states back to the original's. Round it.
 *   3. Add its output to the quantized model's states.
 *
 * Each expert takes the same sweeps, over the tokens that the quantized model sends to it. */
#include "engine/layers/sequential.h"

#include "engine/correct.h"
#include "engine/layers/embed.h"
#include "engine/layers/experts.h"
#include "forward/rows.h"
#include "rounding/rounding.h"

/* How far a matrix is moved toward its aim. All the way fits the text too closely. */
#define STRENGTH 0.8f

typedef enum stream { ORIGINAL, QUANTIZED, STREAMS } stream;

typedef struct run {
    const qd_pass *pass;
    const qd_sequential *job;
    qd_cpu cpu;
    qd_batch batch;
    size_t index; /* of the block */
    qd_block blocks[STREAMS];
    size_t expert, tokens; /* that the sums are of */
    qd_routing routing;    /* the quantized model's */
    qd_matrix sums;        /* X̃ᵀX̃, on and below the diagonal */
    qd_aim aim;
    double done, total; /* operations */
} run;

/* ---- Costs and places ---- */

static double matrix_operations(size_t outputs, size_t inputs, size_t tokens, size_t aim_rows) {
    double size = (double)inputs;
    return (double)tokens * size * (size + 2 * (double)aim_rows) + size * size * size / 3 +
           qd_correction_operations(outputs, inputs);
}

static double block_operations(const qd_network *n, size_t index, size_t tokens) {
    const qd_block_spec *b = &n->blocks.items[index];
    bool routes = b->kind == QD_ROUTED_EXPERTS;
    size_t width = b->sizes[QD_WIDTH], copies = routes ? b->sizes[QD_EXPERTS] : 1,
           each = routes ? tokens * b->sizes[QD_ROUTED] / copies : tokens;
    return (routes ? 2 * STREAMS : STREAMS) * (double)tokens * qd_block_operations(n, b) +
           (double)copies * (matrix_operations(b->projected_width, width, each, width) +
                             matrix_operations(width, b->inner_width, each, width));
}

qd_pass_cost qd_sequential_cost(const qd_network *n, size_t tokens, size_t threads) {
    size_t width = qd_size_of(n, QD_WIDTH), vocabulary = qd_size_of(n, QD_VOCABULARY),
           widest = qd_widest_input(n);
    double blocks = 0;
    for (size_t i = 0; i < n->blocks.count; i++)
        blocks += block_operations(n, i, tokens);
    uint64_t sums = qd_states_bytes(widest + width, widest);
    uint64_t sweeping = STREAMS * qd_block_bytes(n),
             rounding =
                 qd_states_bytes(widest, widest) + qd_correction_bytes(vocabulary, widest, threads);
    return (qd_pass_cost){
        .operations = blocks + matrix_operations(vocabulary, width, tokens, width),
        .memory_bytes = qd_batch_bytes(n) + sums + QD_MAX(sweeping, rounding),
        .scratch_bytes =
            qd_states_bytes(tokens, STREAMS * (2 * width + n->blocks.carried_width) + widest)};
}

/* The states before block `index`. Blocks take turns with two places, so that a run which is cut
 * off leaves the inputs of its block whole. */
static uint64_t states_at(const qd_pass *pass, size_t index, stream which) {
    return (index % 2 * STREAMS + which) *
           qd_states_bytes(pass->sequences.tokens, qd_size_of(pass->network, QD_WIDTH));
}

/* After the states come what the two models carry, and then the quantized model's `inner`. */
static uint64_t carried_at(const qd_pass *pass, stream which) {
    return states_at(pass, 1, STREAMS) +
           which * qd_states_bytes(pass->sequences.tokens, pass->network->blocks.carried_width);
}

static uint64_t inner_at(const qd_pass *pass) { return carried_at(pass, STREAMS); }

static qd_places places_of(const run *r, stream which) {
    return (qd_places){states_at(r->pass, r->index, which), states_at(r->pass, r->index + 1, which),
                       carried_at(r->pass, which)};
}

static bool report(const run *r, double share_of_block, qd_error *error) {
    const qd_network *n = r->pass->network;
    bool is_output = r->index == n->blocks.count;
    double operations = is_output ? 0 : block_operations(n, r->index, r->pass->sequences.tokens);
    return r->pass->report(r->pass->context,
                           is_output ? qd_size_of(n, QD_LAYERS) : n->blocks.items[r->index].layer,
                           (r->done + share_of_block * operations) / r->total, error);
}

/* ---- Rounding ---- */

bool qd_rounds_sequentially(const qd_network *n, const qd_task *task, const qd_tensor *tensor) {
    const qd_layout *layout = &task->target->layout;
    return !task->copies && qd_can_correct(layout) &&
           (layout->shape.rank < 3 || !qd_has_grid(layout)) &&
           (tensor == n->view.output || qd_is_block_matrix(n, tensor));
}

static bool start_sums(run *r, size_t size, qd_matrix *aim, size_t aim_rows, qd_error *error) {
    r->aim = (qd_aim){.strength = STRENGTH};
    r->tokens = 0;
    return qd_matrix_init(&r->sums, size, size, error) &&
           (!aim || qd_matrix_init(aim, aim_rows, size, error));
}

static void free_sums(run *r) {
    free(r->sums.data);
    free(r->aim.cross.data);
    free(r->aim.outputs.data);
    r->sums = (qd_matrix){0};
    r->aim = (qd_aim){0};
}

/* `wanted` is X or Y, and `aim` may have no data. */
static bool add_to_sums(run *r, qd_matrix inputs, qd_matrix aim, qd_matrix wanted,
                        qd_error *error) {
    r->tokens += inputs.rows;
    return qd_multiply(r->cpu, QD_ADD_LOWER, r->sums, qd_transposed(inputs), inputs, error) &&
           (!aim.data || qd_multiply(r->cpu, QD_ADD, aim, qd_transposed(wanted), inputs, error));
}

/* Rounds the matrices, which end with NULL and share the input of the sums, and frees the sums. */
static bool round_matrices(run *r, const qd_tensor *const *matrices, qd_error *error) {
    const qd_pass *pass = r->pass;
    qd_hessian hessian = {0};
    bool ok = true;
    for (; ok && *matrices; matrices++) {
        qd_task *task = &r->job->tasks[qd_index_of(pass->network, *matrices)];
        ok = !qd_rounds_sequentially(pass->network, task, *matrices) ||
             (qd_prepare_hessian(pass->engine, task, r->sums, QD_MAX(r->tokens, 1), &hessian,
                                 error) &&
              ((*matrices)->layout.shape.rank == 3
                   ? qd_run_corrected_in_stack(pass->engine, task, r->expert, &hessian, &r->aim,
                                               &pass->sink, error)
                   : qd_run_corrected(pass->engine, task, &hessian, &r->aim, &pass->sink, error)));
    }
    qd_hessian_free(&hessian);
    free_sums(r);
    return ok;
}

/* ---- The sweeps ---- */

/* Sums over both models' states, as they come out of the blocks' norm of this role. */
static bool sum_normed(run *r, qd_role norm, qd_error *error) {
    const qd_pass *pass = r->pass;
    const qd_block_spec *b = r->blocks[ORIGINAL].spec;
    for (size_t first = 0; first < pass->sequences.tokens; first += r->batch.hidden.rows) {
        size_t count = qd_batch_at(pass, first);
        qd_matrix x[STREAMS] = {qd_rows(r->batch.hidden, 0, count),
                                qd_rows(r->batch.other, 0, count)};
        for (stream s = 0; s < STREAMS; s++) {
            qd_places at = places_of(r, s);
            if (!qd_load_states(
                    pass, b && b->carry == QD_TAKES_INPUT ? qd_carried_at(pass, b, at) : at.from,
                    first, x[s], error) ||
                !qd_norm(r->cpu, pass->network, qd_gains_of(&r->blocks[s], norm), x[s], x[s],
                         error) ||
                !qd_round_as_runtime(r->cpu, r->blocks[s].of_normed, x[s], error))
                return false;
        }
        if (!add_to_sums(r, x[QUANTIZED], r->aim.cross, x[ORIGINAL], error))
            return false;
    }
    return true;
}

static bool round_roles(run *r, const qd_role *roles, qd_error *error) {
    const qd_tensor *matrices[QD_MAX_INPUT_MATRICES + 1] = {0};
    for (size_t i = 0; roles[i]; i++)
        matrices[i] = qd_model_weight(&r->pass->network->view.model, roles[i],
                                      r->blocks[ORIGINAL].spec->layer);
    return round_matrices(r, matrices, error);
}

static bool round_inputs(run *r, qd_error *error) {
    const qd_block_spec *b = r->blocks[ORIGINAL].spec;
    size_t width = b->sizes[QD_WIDTH];
    return start_sums(r, width, &r->aim.cross, width, error) && sum_normed(r, b->norm, error) &&
           round_roles(r, b->inputs, error);
}

/* Turns the original's `output` into Y. Both matrices have the states before the block, and the
 * first is overwritten. A norm after the output would undo most of a shift, so there is none. */
static void aim_at_original(const run *r, const qd_activations *a, qd_matrix original,
                            qd_matrix quantized) {
    const qd_block *block = &r->blocks[ORIGINAL];
    const qd_row_kernels *k = qd_rows_kernels[r->cpu.isa];
    if (block->spec->post_norm || block->spec->carry == QD_KEEPS_OUTPUT)
        return;
    k->add_scaled(original.data, -1, quantized.data, original.rows * original.cols);
    k->add_scaled(a->output.data, 1 / qd_block_scale(block), original.data,
                  original.rows * original.cols);
}

/* The next norm divides an error by the length of the state, which for a few tokens is vast.
 * `visits` is NULL without experts. */
static bool add_weighed(run *r, const qd_activations *a, qd_matrix next, const qd_visit *visits,
                        qd_error *error) {
    const qd_block *block = &r->blocks[ORIGINAL];
    const qd_row_kernels *k = qd_rows_kernels[r->cpu.isa];
    double epsilon = block->network->view.hp.norm_epsilon;
    for (size_t row = 0; row < next.rows; row++) {
        float *inner = qd_at(a->inner, row, 0), *output = qd_at(a->output, row, 0);
        float weight = qd_inverse_rms(k, qd_at(next, row, 0), next.cols, epsilon);
        if (block->spec->post_norm)
            weight *= qd_inverse_rms(k, output, next.cols, epsilon);
        weight *= visits ? visits[row].weight : 1;
        k->scale(inner, weight, inner, NULL, a->inner.cols);
        k->scale(output, weight, output, NULL, a->output.cols);
    }
    return add_to_sums(r, a->inner, r->aim.outputs, a->output, error);
}

static bool sum_inner_batch(run *r, size_t first, qd_error *error) {
    const qd_pass *pass = r->pass;
    size_t count = qd_batch_at(pass, first);
    qd_matrix original = qd_rows(r->batch.hidden, 0, count),
              quantized = qd_rows(r->batch.other, 0, count);
    qd_activations a;
    /* The second model's inner steps leave the first model's `output` as it is. */
    if (!qd_run_block(pass, &r->blocks[ORIGINAL], &r->batch, first, places_of(r, ORIGINAL), &a,
                      error) ||
        !qd_load_states(pass, states_at(pass, r->index, ORIGINAL), first, original, error) ||
        !qd_run_inner(pass, &r->blocks[QUANTIZED], places_of(r, QUANTIZED), first, quantized, &a,
                      error) ||
        !qd_store_states(pass, inner_at(pass), first, a.inner, error))
        return false;
    aim_at_original(r, &a, original, quantized);
    return qd_load_states(pass, states_at(pass, r->index + 1, ORIGINAL), first, original, error) &&
           add_weighed(r, &a, original, NULL, error);
}

static bool round_output(run *r, qd_error *error) {
    const qd_pass *pass = r->pass;
    const qd_block_spec *b = r->blocks[ORIGINAL].spec;
    bool ok = qd_block_load_inputs(pass->engine, &r->blocks[ORIGINAL], error) &&
              qd_block_load_output(pass->engine, &r->blocks[ORIGINAL], error) &&
              qd_block_load_inputs(pass->engine, &r->blocks[QUANTIZED], error) &&
              start_sums(r, b->inner_width, &r->aim.outputs, b->sizes[QD_WIDTH], error);
    /* This sweep is about the middle two thirds of a block's work. */
    for (size_t first = 0; ok && first < pass->sequences.tokens; first += r->batch.hidden.rows)
        ok = report(r, (1 + 4 * (double)first / (double)pass->sequences.tokens) / 6, error) &&
             sum_inner_batch(r, first, error);
    for (stream s = 0; s < STREAMS; s++)
        qd_block_free(&r->blocks[s]);
    const qd_tensor *matrix = qd_model_weight(&pass->network->view.model, b->output, b->layer);
    return ok && round_matrices(r, (const qd_tensor *[]){matrix, NULL}, error);
}

static bool add_output(run *r, qd_error *error) {
    const qd_pass *pass = r->pass;
    qd_block *block = &r->blocks[QUANTIZED];
    bool ok = qd_block_open(pass->engine, r->job->result, r->index, block, error) &&
              qd_block_load_output(pass->engine, block, error);
    for (size_t first = 0; ok && first < pass->sequences.tokens; first += r->batch.hidden.rows) {
        qd_matrix hidden = qd_rows(r->batch.hidden, 0, qd_batch_at(pass, first));
        qd_activations a = qd_activations_in(r->batch.activations, block->spec, hidden.rows);
        ok = qd_load_inputs(pass, block->spec, places_of(r, QUANTIZED), first, hidden, &a, error) &&
             qd_load_states(pass, inner_at(pass), first, a.inner, error) &&
             qd_block_output(r->cpu, block, &a, hidden, error) &&
             qd_store_states(pass, states_at(pass, r->index + 1, QUANTIZED), first, hidden, error);
    }
    return ok;
}

/* ---- The sweeps of an expert ---- */

static bool gather_both(const run *r, qd_visits visits, qd_matrix x[STREAMS], qd_error *error) {
    x[ORIGINAL] = qd_rows(r->batch.hidden, 0, visits.count);
    x[QUANTIZED] = qd_rows(r->batch.other, 0, visits.count);
    return qd_gather_states(r->pass, states_at(r->pass, r->index, ORIGINAL), visits, x[ORIGINAL],
                            error) &&
           qd_gather_states(r->pass, states_at(r->pass, r->index, QUANTIZED), visits, x[QUANTIZED],
                            error);
}

static bool sum_experts_inputs(run *r, qd_visits visits, qd_error *error) {
    qd_matrix x[STREAMS];
    if (!gather_both(r, visits, x, error))
        return false;
    for (stream s = 0; s < STREAMS; s++) {
        if (!qd_norm(r->cpu, r->pass->network, qd_gains_of(&r->blocks[s], r->blocks[s].spec->norm),
                     x[s], x[s], error))
            return false;
        for (size_t row = 0; row < visits.count; row++)
            qd_rows_kernels[r->cpu.isa]->scale(qd_at(x[s], row, 0), visits.items[row].weight,
                                               qd_at(x[s], row, 0), NULL, x[s].cols);
    }
    return add_to_sums(r, x[QUANTIZED], r->aim.cross, x[ORIGINAL], error);
}

/* A token's weights add up to 1, so each of its experts aims to make up for all of its drift. */
static bool sum_experts_inner(run *r, qd_visits visits, qd_error *error) {
    const qd_pass *pass = r->pass;
    qd_matrix x[STREAMS];
    qd_activations a =
        qd_activations_in(r->batch.activations, r->blocks[ORIGINAL].spec, visits.count);
    if (!gather_both(r, visits, x, error) ||
        !qd_block_inner(r->cpu, &r->blocks[ORIGINAL], x[ORIGINAL], &a, error) ||
        !qd_multiply(r->cpu, QD_SET, a.output, a.inner,
                     qd_transposed(r->blocks[ORIGINAL].weights[QD_EXPERT_DOWN]), error) ||
        !qd_block_inner(r->cpu, &r->blocks[QUANTIZED], x[QUANTIZED], &a, error))
        return false;
    aim_at_original(r, &a, x[ORIGINAL], x[QUANTIZED]);
    return qd_gather_states(pass, states_at(pass, r->index + 1, ORIGINAL), visits, x[ORIGINAL],
                            error) &&
           add_weighed(r, &a, x[ORIGINAL], visits.items, error);
}

static bool sweep_expert(run *r, bool (*sum)(run *, qd_visits, qd_error *), qd_error *error) {
    for (qd_visits v; (v = qd_visits_of(r->pass, &r->routing, r->expert, r->tokens)).count;)
        if (!sum(r, v, error))
            return false;
    return true;
}

/* The fewer its tokens, the more its Hessian is damped. With none, it gets the nearest codes. */
static bool quantize_expert(run *r, qd_error *error) {
    const qd_pass *pass = r->pass;
    const qd_block_spec *b = r->blocks[ORIGINAL].spec;
    size_t width = b->sizes[QD_WIDTH];
    const qd_tensor *last[] = {qd_model_weight(&pass->network->view.model, b->output, b->layer),
                               NULL};
    qd_cover(&r->job->tasks[qd_index_of(pass->network, *last)].coverage,
             r->routing.starts[r->expert + 1] - r->routing.starts[r->expert]);
    return report(r, (double)r->expert / (double)b->sizes[QD_EXPERTS], error) &&
           start_sums(r, width, &r->aim.cross, width, error) &&
           sweep_expert(r, sum_experts_inputs, error) && round_roles(r, b->inputs, error) &&
           qd_load_expert(pass->engine, &r->blocks[ORIGINAL], r->expert, true, error) &&
           qd_load_expert(pass->engine, &r->blocks[QUANTIZED], r->expert, false, error) &&
           start_sums(r, b->inner_width, &r->aim.outputs, width, error) &&
           sweep_expert(r, sum_experts_inner, error) && round_matrices(r, last, error) &&
           qd_add_expert(pass, &r->blocks[QUANTIZED], &r->batch, &r->routing, r->expert,
                         places_of(r, QUANTIZED), (qd_watcher){0}, error);
}

static bool quantize_experts(run *r, qd_error *error) {
    const qd_pass *pass = r->pass;
    bool ok = qd_run_experts(pass, pass->network, r->index, &r->batch, places_of(r, ORIGINAL), 0,
                             (qd_watcher){0}, error) &&
              qd_route(pass, &r->blocks[QUANTIZED], &r->batch, places_of(r, QUANTIZED), &r->routing,
                       error);
    for (r->expert = 0; ok && r->expert < qd_size_of(pass->network, QD_EXPERTS); r->expert++)
        ok = quantize_expert(r, error);
    free(r->routing.visits);
    r->routing.visits = NULL;
    return ok;
}

/* ---- A block ---- */

static bool quantize_block(run *r, qd_error *error) {
    const qd_pass *pass = r->pass;
    bool ok = report(r, 0, error) &&
              qd_block_open(pass->engine, pass->network, r->index, &r->blocks[ORIGINAL], error) &&
              qd_block_open(pass->engine, r->job->result, r->index, &r->blocks[QUANTIZED], error) &&
              (r->blocks[ORIGINAL].spec->kind == QD_ROUTED_EXPERTS
                   ? quantize_experts(r, error)
                   : round_inputs(r, error) && round_output(r, error) && add_output(r, error));
    for (stream s = 0; s < STREAMS; s++)
        qd_block_free(&r->blocks[s]);
    return ok && r->job->save(r->job->context, r->index + 1, error);
}

/* ---- The two ends ---- */

/* Embeddings that are also the output layer are rounded last, so both models start from the
 * original's. */
static bool embed(const run *r, qd_error *error) {
    const qd_pass *pass = r->pass;
    const qd_network *n = pass->network;
    bool is_pending = qd_rounds_sequentially(n, &r->job->tasks[qd_index_of(n, n->view.embeddings)],
                                             n->view.embeddings);
    const qd_network *result = r->job->result;
    return qd_embed(pass, n, n->view.embeddings, &r->batch, places_of(r, ORIGINAL), error) &&
           qd_embed(pass, result, (is_pending ? n : result)->view.embeddings, &r->batch,
                    places_of(r, QUANTIZED), error);
}

/* Tied embeddings must stay near their own values too, so they are not moved. */
static bool quantize_output_layer(run *r, qd_error *error) {
    const qd_network *networks[STREAMS] = {r->pass->network, r->job->result},
                     *n = networks[ORIGINAL];
    if (!n->view.output ||
        !qd_rounds_sequentially(n, &r->job->tasks[qd_index_of(n, n->view.output)], n->view.output))
        return true;
    bool ok = report(r, 0, error), is_tied = n->view.output == n->view.embeddings;
    for (stream s = 0; ok && s < STREAMS; s++)
        ok = qd_block_open_last(r->pass->engine, networks[s], &r->blocks[s], error);
    size_t width = qd_size_of(n, QD_WIDTH);
    ok = ok && start_sums(r, width, is_tied ? NULL : &r->aim.cross, width, error) &&
         sum_normed(r, QD_OUTPUT_NORM, error) &&
         round_matrices(r, (const qd_tensor *[]){n->view.output, NULL}, error);
    for (stream s = 0; s < STREAMS; s++)
        qd_block_free(&r->blocks[s]);
    return ok;
}

bool qd_quantize_sequentially(const qd_pass *pass, const qd_sequential *job, qd_error *error) {
    const qd_network *n = pass->network;
    run r = {.pass = pass,
             .job = job,
             .cpu = qd_cpu_for(pass),
             .total = qd_sequential_cost(n, pass->sequences.tokens, 1).operations};
    bool ok = qd_batch_init(&r.batch, n, error) && (job->first_block > 0 || embed(&r, error));
    for (; ok && r.index < n->blocks.count; r.index++) {
        ok = r.index < job->first_block || quantize_block(&r, error);
        r.done += block_operations(n, r.index, pass->sequences.tokens);
    }
    ok = ok && quantize_output_layer(&r, error);
    free_sums(&r);
    qd_batch_free(&r.batch);
    return ok;
}
