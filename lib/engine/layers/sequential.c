/* X is a matrix's input in the original model, and X̃ in the quantized one. A block takes three
 * sweeps over the tokens:
 *
 *   1. Sum X̃ᵀX̃ and XᵀX̃ of the normed states, and round the input matrices.
 *   2. Run both models up to the output matrix. Sum X̃ᵀX̃ of its inputs, and YᵀX̃, where Y is what it
 *      would have to give to bring the quantized model's states back to the original's. Round it.
 *   3. Add its output to the quantized model's states. */
#include "engine/layers/sequential.h"

#include "engine/correct.h"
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
    qd_matrix sums; /* X̃ᵀX̃, on and below the diagonal */
    qd_aim aim;
    double done, total; /* operations */
} run;

/* ---- Costs and places ---- */

static double matrix_operations(size_t outputs, size_t inputs, size_t tokens, size_t aim_rows) {
    double size = (double)inputs;
    return (double)tokens * size * (size + 2 * (double)aim_rows) + size * size * size / 3 +
           qd_correction_operations(outputs, inputs);
}

static double block_operations(const qd_network *n, qd_block_kind kind, size_t tokens) {
    size_t width = qd_size_of(n, QD_WIDTH), inner = qd_size_of(n, qd_block_table[kind].inner_width);
    return STREAMS * (double)tokens *
               (qd_inner_operations(n, kind) + qd_output_operations(n, kind)) +
           matrix_operations(qd_activation_floats(n, kind) - 2 * width - inner, width, tokens,
                             width) +
           matrix_operations(width, inner, tokens, width);
}

qd_pass_cost qd_sequential_cost(const qd_network *n, size_t tokens, size_t threads) {
    size_t width = qd_size_of(n, QD_WIDTH), vocabulary = qd_size_of(n, QD_VOCABULARY);
    size_t widest = QD_MAX(QD_MAX(qd_size_of(n, QD_FFN_WIDTH), qd_size_of(n, QD_Q_WIDTH)), width);
    double layer =
        block_operations(n, QD_ATTENTION, tokens) + block_operations(n, QD_FEED_FORWARD, tokens);
    uint64_t sums = qd_states_bytes(widest + width, widest);
    uint64_t sweeping = STREAMS * qd_block_bytes(n),
             rounding =
                 qd_states_bytes(widest, widest) + qd_correction_bytes(vocabulary, widest, threads);
    return (qd_pass_cost){.operations = layer * (double)qd_size_of(n, QD_LAYERS) +
                                        matrix_operations(vocabulary, width, tokens, width),
                          .memory_bytes = qd_batch_bytes(n) + sums + QD_MAX(sweeping, rounding),
                          .scratch_bytes = qd_states_bytes(tokens, 2 * STREAMS * width + widest)};
}

/* The states before block `index`. Blocks take turns with two places, so that a run which is cut
 * off leaves the inputs of its block whole. */
static uint64_t states_at(const qd_pass *pass, size_t index, stream which) {
    return (index % 2 * STREAMS + which) *
           qd_states_bytes(pass->sequences.tokens, qd_size_of(pass->network, QD_WIDTH));
}

static uint64_t inner_at(const qd_pass *pass) { return states_at(pass, 1, STREAMS); }

static bool report(const run *r, double share_of_block, qd_error *error) {
    const qd_network *n = r->pass->network;
    double operations = r->index < qd_block_count(n)
                            ? block_operations(n, (qd_block_kind)(r->index % QD_BLOCK_KINDS),
                                               r->pass->sequences.tokens)
                            : 0;
    return r->pass->report(r->pass->context, r->index / QD_BLOCK_KINDS,
                           (r->done + share_of_block * operations) / r->total, error);
}

/* ---- Rounding ---- */

bool qd_rounds_sequentially(const qd_network *n, const qd_task *task, const qd_tensor *tensor) {
    qd_usage usage = qd_usage_of(&n->model, tensor);
    bool in_block =
        usage.spec && qd_is_layer_matrix(usage.role) && usage.layer < qd_size_of(n, QD_LAYERS);
    return !task->copies && qd_can_correct(&task->target->layout) &&
           (in_block || tensor == n->output);
}

static bool start_sums(run *r, size_t size, qd_matrix *aim, size_t aim_rows, qd_error *error) {
    r->aim = (qd_aim){.strength = STRENGTH};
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
static bool add_to_sums(const run *r, qd_matrix inputs, qd_matrix aim, qd_matrix wanted,
                        qd_error *error) {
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
             (qd_prepare_hessian(pass->engine, task, r->sums, pass->sequences.tokens, &hessian,
                                 error) &&
              qd_run_corrected(pass->engine, task, &hessian, &r->aim, &pass->sink, error));
    }
    qd_hessian_free(&hessian);
    free_sums(r);
    return ok;
}

/* ---- The sweeps ---- */

/* Sums over both models' states, as they come out of norms with these gains. */
static bool sum_normed(run *r, const float *const gains[STREAMS], qd_error *error) {
    const qd_pass *pass = r->pass;
    for (size_t first = 0; first < pass->sequences.tokens; first += r->batch.hidden.rows) {
        size_t count = qd_batch_at(pass, first);
        qd_matrix x[STREAMS] = {qd_rows(r->batch.hidden, 0, count),
                                qd_rows(r->batch.other, 0, count)};
        for (stream s = 0; s < STREAMS; s++)
            if (!qd_load_states(pass, states_at(pass, r->index, s), first, x[s], error) ||
                !qd_rms_norm(r->cpu, pass->network, gains[s], x[s], x[s], error))
                return false;
        if (!add_to_sums(r, x[QUANTIZED], r->aim.cross, x[ORIGINAL], error))
            return false;
    }
    return true;
}

static bool round_inputs(run *r, qd_error *error) {
    const qd_block *block = &r->blocks[ORIGINAL];
    const qd_block_roles *roles = qd_roles_of(block);
    const qd_tensor *matrices[QD_MAX_INPUT_MATRICES + 1] = {0};
    for (size_t i = 0; roles->inputs[i]; i++)
        matrices[i] = qd_model_weight(&block->network->model, roles->inputs[i], block->layer);
    const float *gains[STREAMS] = {block->weights[roles->norm].data,
                                   r->blocks[QUANTIZED].weights[roles->norm].data};
    size_t width = qd_size_of(block->network, QD_WIDTH);
    return start_sums(r, width, &r->aim.cross, width, error) && sum_normed(r, gains, error) &&
           round_matrices(r, matrices, error);
}

static bool sum_inner_batch(run *r, size_t first, qd_error *error) {
    const qd_pass *pass = r->pass;
    const qd_network *n = pass->network;
    size_t count = qd_batch_at(pass, first);
    qd_matrix original = qd_rows(r->batch.hidden, 0, count),
              quantized = qd_rows(r->batch.other, 0, count);
    qd_activations a;
    /* The second model's inner steps leave the first model's `output` as it is. */
    if (!qd_run_block(pass, &r->blocks[ORIGINAL], &r->batch, first,
                      states_at(pass, r->index, ORIGINAL), states_at(pass, r->index + 1, ORIGINAL),
                      &a, error) ||
        !qd_load_states(pass, states_at(pass, r->index, ORIGINAL), first, original, error) ||
        !qd_load_states(pass, states_at(pass, r->index, QUANTIZED), first, quantized, error) ||
        !qd_block_inner(r->cpu, &r->blocks[QUANTIZED], quantized, &a, error) ||
        !qd_store_states(pass, inner_at(pass), first, a.inner, error))
        return false;
    const qd_row_kernels *k = qd_rows_kernels[r->cpu.isa];
    k->add_scaled(original.data, -1, quantized.data, count * original.cols);
    k->add_scaled(a.output.data, 1 / n->scalings[QD_RESIDUAL_SCALE], original.data,
                  count * original.cols);
    if (!qd_load_states(pass, states_at(pass, r->index + 1, ORIGINAL), first, original, error))
        return false;
    /* The next norm divides an error by the state's length, which for a few tokens is vast. */
    for (size_t row = 0; row < count; row++) {
        float weight =
            qd_inverse_rms(k, qd_at(original, row, 0), original.cols, n->hp.norm_epsilon);
        k->scale(qd_at(a.inner, row, 0), weight, qd_at(a.inner, row, 0), NULL, a.inner.cols);
        k->scale(qd_at(a.output, row, 0), weight, qd_at(a.output, row, 0), NULL, a.output.cols);
    }
    return add_to_sums(r, a.inner, r->aim.outputs, a.output, error);
}

static bool round_output(run *r, qd_error *error) {
    const qd_pass *pass = r->pass;
    const qd_network *n = pass->network;
    const qd_block_roles *roles = qd_roles_of(&r->blocks[ORIGINAL]);
    const qd_tensor *matrices[] = {
        qd_model_weight(&n->model, roles->output, r->blocks[ORIGINAL].layer), NULL};
    bool ok = qd_block_load_inputs(pass->engine, &r->blocks[ORIGINAL], error) &&
              qd_block_load_output(pass->engine, &r->blocks[ORIGINAL], error) &&
              qd_block_load_inputs(pass->engine, &r->blocks[QUANTIZED], error) &&
              start_sums(r, qd_size_of(n, roles->inner_width), &r->aim.outputs,
                         qd_size_of(n, QD_WIDTH), error);
    /* This sweep is about the middle two thirds of a block's work. */
    for (size_t first = 0; ok && first < pass->sequences.tokens; first += r->batch.hidden.rows)
        ok = report(r, (1 + 4 * (double)first / (double)pass->sequences.tokens) / 6, error) &&
             sum_inner_batch(r, first, error);
    for (stream s = 0; s < STREAMS; s++)
        qd_block_free(&r->blocks[s]);
    return ok && round_matrices(r, matrices, error);
}

static bool add_output(run *r, qd_error *error) {
    const qd_pass *pass = r->pass;
    qd_block *block = &r->blocks[QUANTIZED];
    bool ok = qd_block_open(pass->engine, r->job->result, r->index, block, error) &&
              qd_block_load_output(pass->engine, block, error);
    for (size_t first = 0; ok && first < pass->sequences.tokens; first += r->batch.hidden.rows) {
        qd_matrix hidden = qd_rows(r->batch.hidden, 0, qd_batch_at(pass, first));
        qd_activations a =
            qd_activations_in(r->batch.activations, pass->network, block->kind, hidden.rows);
        ok = qd_load_states(pass, states_at(pass, r->index, QUANTIZED), first, hidden, error) &&
             qd_load_states(pass, inner_at(pass), first, a.inner, error) &&
             qd_block_output(r->cpu, block, &a, hidden, error) &&
             qd_store_states(pass, states_at(pass, r->index + 1, QUANTIZED), first, hidden, error);
    }
    return ok;
}

static bool quantize_block(run *r, qd_error *error) {
    const qd_pass *pass = r->pass;
    bool ok = report(r, 0, error) &&
              qd_block_open(pass->engine, pass->network, r->index, &r->blocks[ORIGINAL], error) &&
              qd_block_open(pass->engine, r->job->result, r->index, &r->blocks[QUANTIZED], error) &&
              round_inputs(r, error) && round_output(r, error) && add_output(r, error);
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
    bool is_pending =
        qd_rounds_sequentially(n, &r->job->tasks[qd_index_of(n, n->embeddings)], n->embeddings);
    return qd_embed(pass, n, states_at(pass, 0, ORIGINAL), error) &&
           qd_embed(pass, is_pending ? n : r->job->result, states_at(pass, 0, QUANTIZED), error);
}

/* Tied embeddings must stay near their own values too, so they are not moved. */
static bool quantize_output_layer(run *r, qd_error *error) {
    const qd_network *networks[STREAMS] = {r->pass->network, r->job->result},
                     *n = networks[ORIGINAL];
    if (!n->output ||
        !qd_rounds_sequentially(n, &r->job->tasks[qd_index_of(n, n->output)], n->output))
        return true;
    bool ok = report(r, 0, error), is_tied = n->output == n->embeddings;
    qd_matrix gains[STREAMS] = {0};
    for (stream s = 0; ok && s < STREAMS; s++)
        ok =
            qd_load_tensor(r->pass->engine, qd_model_weight(&networks[s]->model, QD_OUTPUT_NORM, 0),
                           &gains[s], error);
    size_t width = qd_size_of(n, QD_WIDTH);
    ok = ok && start_sums(r, width, is_tied ? NULL : &r->aim.cross, width, error) &&
         sum_normed(r, (const float *[]){gains[ORIGINAL].data, gains[QUANTIZED].data}, error) &&
         round_matrices(r, (const qd_tensor *[]){n->output, NULL}, error);
    for (stream s = 0; s < STREAMS; s++)
        free(gains[s].data);
    return ok;
}

bool qd_quantize_sequentially(const qd_pass *pass, const qd_sequential *job, qd_error *error) {
    const qd_network *n = pass->network;
    run r = {.pass = pass,
             .job = job,
             .cpu = qd_cpu_of(pass->engine),
             .total = qd_sequential_cost(n, pass->sequences.tokens, 1).operations};
    bool ok = qd_batch_init(&r.batch, n, error) && (job->first_block > 0 || embed(&r, error));
    for (; ok && r.index < qd_block_count(n); r.index++) {
        ok = r.index < job->first_block || quantize_block(&r, error);
        r.done +=
            block_operations(n, (qd_block_kind)(r.index % QD_BLOCK_KINDS), pass->sequences.tokens);
    }
    ok = ok && quantize_output_layer(&r, error);
    free_sums(&r);
    qd_batch_free(&r.batch);
    return ok;
}
