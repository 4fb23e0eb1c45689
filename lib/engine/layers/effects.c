/* A sweep forward keeps the states before every block, and a sweep back runs each block again to
 * take its gradient. */
#include "engine/layers/effects.h"

#include "core/portable_math.h"
#include "engine/layers/embed.h"
#include "forward/backward.h"
#include "forward/rows.h"
#include "rounding/hessian.h"

enum { TILE = 1024 /* rows of the output layer */ };

/* Sums over the tokens for matrices that share an input. Each token counts by the squared length of
 * its gradients. */
typedef struct input_sums {
    qd_matrix products; /* on and below the diagonal */
    double of_matrix[QD_MAX_INPUT_MATRICES], total, total_squares;
    float
        *row_weights[QD_MAX_INPUT_MATRICES]; /* each row's mean square, with a mean of 1; or NULL */
} input_sums;

typedef struct measuring {
    const qd_pass *pass;
    qd_cpu cpu;
    const qd_row_kernels *k;
    bool corrects;
    qd_effect *effects;
    qd_batch batch, gradients;
} measuring;

qd_pass_cost qd_effects_cost(const qd_network *n, size_t tokens) {
    size_t width = qd_size_of(n, QD_WIDTH), widest = qd_widest_input(n);
    double products =
        (double)qd_size_of(n, QD_LAYERS) * (double)(widest * widest + 3 * width * width);
    return (qd_pass_cost){.operations =
                              (double)tokens * (3 * qd_forward_operations(n) + products +
                                                4 * (double)(width * qd_size_of(n, QD_VOCABULARY))),
                          .memory_bytes = 2 * qd_batch_bytes(n) + qd_block_bytes(n) +
                                          qd_states_bytes(2 * widest + width, widest),
                          .scratch_bytes = (n->blocks.count + 2) * qd_states_bytes(tokens, width)};
}

static uint64_t states_at(const qd_pass *pass, size_t index) {
    return index * qd_states_bytes(pass->sequences.tokens, qd_size_of(pass->network, QD_WIDTH));
}

static uint64_t gradient_at(const qd_pass *pass) {
    return states_at(pass, pass->network->blocks.count + 1);
}

/* ---- From gradients to costs ---- */

static void free_sums(input_sums *s) {
    free(s->products.data);
    for (size_t i = 0; i < QD_MAX_INPUT_MATRICES; i++)
        free(s->row_weights[i]);
    *s = (input_sums){0};
}

/* A row's errors grow with its weights. */
static bool weigh_rows(const measuring *m, qd_matrix weights, float **row_weights,
                       qd_error *error) {
    float *squares = *row_weights = qd_allocate(weights.rows, sizeof(float), error);
    for (size_t row = 0; squares && row < weights.rows; row++)
        squares[row] = m->k->dot(qd_at(weights, row, 0), qd_at(weights, row, 0), weights.cols);
    if (squares)
        qd_importance_from_squares(squares, weights.rows, UINT32_MAX);
    return squares != NULL;
}

static void weigh_token(const measuring *m, input_sums *s, float *input, double weight) {
    s->total += weight;
    s->total_squares += weight * weight;
    m->k->scale(input, (float)sqrt(weight), input, NULL, s->products.cols);
}

/* Overwrites the inputs. */
static bool add_batch(const measuring *m, input_sums *s, qd_matrix inputs,
                      const qd_matrix *gradients, size_t count, qd_error *error) {
    for (size_t row = 0; row < inputs.rows; row++) {
        double weight = 0;
        for (size_t i = 0; i < count; i++) {
            float *gradient = qd_at(gradients[i], row, 0);
            m->k->scale(gradient, 1, gradient, gradient, gradients[i].cols);
            double square = m->k->dot(gradient, s->row_weights[i], gradients[i].cols);
            s->of_matrix[i] += square;
            weight += square;
        }
        weigh_token(m, s, qd_at(inputs, row, 0), weight);
    }
    return qd_multiply(m->cpu, QD_ADD_LOWER, s->products, qd_transposed(inputs), inputs, error);
}

/* What is left of each column's sum of squares for its errors to be multiplied by. */
static bool find_variances(const measuring *m, const input_sums *s, uint64_t tokens,
                           float *variances, qd_error *error) {
    for (size_t i = 0; i < s->products.rows; i++)
        variances[i] = *qd_at(s->products, i, i);
    if (!m->corrects)
        return true;
    qd_hessian h;
    bool ok = qd_hessian_init(m->cpu, &h, s->products, tokens, QD_SINGLE_COLUMNS, error);
    for (size_t i = 0; ok && h.unit > 0 && i < s->products.rows; i++) {
        float pivot = *qd_at(h.factor.lower, i, i);
        variances[h.order[i]] = fmaxf(pivot * pivot - h.damping[i], 0) / h.unit;
    }
    qd_hessian_free(&h);
    return ok;
}

/* The matrices end with NULL. */
static bool settle(const measuring *m, const input_sums *s, const qd_tensor *const *matrices,
                   qd_error *error) {
    size_t cols = s->products.cols;
    /* Tokens of uneven weight tell as much as fewer of even weight. */
    uint64_t tokens = s->total_squares > 0 && isfinite(s->total_squares)
                          ? (uint64_t)fmax(s->total * s->total / s->total_squares, 1)
                          : 1;
    float *variances = qd_allocate(cols, sizeof *variances, error);
    bool ok = variances && (find_variances(m, s, tokens, variances, error) ||
                            qd_blame(error, "tensor", (*matrices)->name));
    double sum = 0;
    for (size_t col = 0; ok && col < cols; col++)
        sum += variances[col];
    if (ok)
        qd_importance_from_squares(variances, cols, tokens);
    for (size_t i = 0; ok && matrices[i]; i++) {
        qd_effect *effect = &m->effects[qd_index_of(m->pass->network, matrices[i])];
        effect->cost = s->total > 0 ? sum * s->of_matrix[i] / s->total /
                                          (2 * (double)m->pass->sequences.tokens)
                                    : 0;
        ok = (effect->weights = qd_allocate(cols, sizeof(float), error)) &&
             memcpy(effect->weights, variances, cols * sizeof(float));
    }
    free(variances);
    return ok;
}

/* ---- The output layer ---- */

/* The loss is -log p(next token). Its gradient at the layer's input is the mean of the layer's rows
 * under p, less the next token's row. At the logits its squared length is about 1 - sum(p²). */
typedef struct softmax {
    float largest;
    double sum, squares;
} softmax;

typedef struct output_batch {
    qd_matrix logits, mean_rows;
    softmax *softmaxes;
    float cap;
} output_batch;

static void add_logits(const qd_row_kernels *k, const void *context, size_t row) {
    const output_batch *b = context;
    softmax *s = &b->softmaxes[row];
    if (b->cap != 0)
        k->cap(qd_at(b->logits, row, 0), b->cap, b->logits.cols);
    float *logits = qd_at(b->logits, row, 0), *mean = qd_at(b->mean_rows, row, 0),
          largest = fmaxf(k->largest(logits, b->logits.cols), s->largest);
    double shrink = s->sum > 0 ? qd_exp(fmax((double)s->largest - largest, -100)) : 0;
    k->scale(mean, (float)shrink, mean, NULL, b->mean_rows.cols);
    s->sum = s->sum * shrink + k->exponentiate(logits, 1, logits, largest, b->logits.cols);
    s->squares = s->squares * shrink * shrink + k->dot(logits, logits, b->logits.cols);
    s->largest = largest;
}

/* From `normed` to its `gradient`. */
static bool predict(const measuring *m, size_t first, qd_matrix normed, qd_matrix gradient,
                    softmax *softmaxes, qd_error *error) {
    const qd_network *n = m->pass->network;
    size_t vocabulary = qd_size_of(n, QD_VOCABULARY), width = normed.cols;
    qd_matrix next_rows = qd_matrix_of(m->gradients.activations, normed.rows, width), room = {0},
              logits = {0};
    memset(gradient.data, 0, qd_states_bytes(gradient.rows, width));
    bool ok = qd_matrix_init(&room, TILE, width, error) &&
              qd_matrix_init(&logits, normed.rows, TILE, error);
    for (size_t word = 0; ok && word < vocabulary; word += TILE) {
        qd_matrix tile = qd_rows(room, 0, QD_MIN(TILE, vocabulary - word));
        output_batch b = {qd_cols(logits, 0, tile.rows), gradient, softmaxes,
                          (float)n->view.hp.logit_cap};
        ok = qd_read_rows(m->pass->engine, n->view.output, word, tile, error) &&
             qd_multiply(m->cpu, QD_SET, b.logits, normed, qd_transposed(tile), error) &&
             qd_each_row(m->cpu, normed.rows, add_logits, &b, error) &&
             qd_multiply(m->cpu, QD_ADD, gradient, b.logits, tile, error);
        for (size_t row = 0; ok && row + 1 < normed.rows; row++)
            if (m->pass->sequences.ids[first + row + 1] - word < tile.rows)
                memcpy(qd_at(next_rows, row, 0),
                       qd_at(tile, m->pass->sequences.ids[first + row + 1] - word, 0),
                       width * sizeof(float));
    }
    for (size_t row = 0; ok && row < normed.rows; row++) {
        float *g = qd_at(gradient, row, 0);
        bool has_next = (row + 1) % n->context != 0;
        m->k->scale(g, has_next ? (float)(1 / softmaxes[row].sum) : 0, g, NULL, width);
        if (has_next)
            m->k->add_scaled(g, -1, qd_at(next_rows, row, 0), width);
    }
    free(room.data);
    free(logits.data);
    return ok;
}

static bool measure_output_batch(const measuring *m, size_t first, const float *gains,
                                 input_sums *s, qd_error *error) {
    const qd_pass *pass = m->pass;
    size_t count = qd_batch_at(pass, first);
    qd_matrix hidden = qd_rows(m->batch.hidden, 0, count),
              normed = qd_rows(m->batch.other, 0, count),
              gradient = qd_rows(m->gradients.hidden, 0, count);
    softmax *softmaxes = qd_allocate(count, sizeof *softmaxes, error);
    for (size_t row = 0; softmaxes && row < count; row++)
        softmaxes[row].largest = -FLT_MAX;
    bool ok =
        softmaxes &&
        qd_load_states(pass, states_at(pass, pass->network->blocks.count), first, hidden, error) &&
        qd_norm(m->cpu, pass->network, (qd_gains){gains, NULL}, hidden, normed, error) &&
        predict(m, first, normed, gradient, softmaxes, error) &&
        qd_rms_norm_backward(m->cpu, pass->network, gains, hidden, gradient, error) &&
        qd_store_states(pass, gradient_at(pass), first, gradient, error);
    for (size_t row = 0; ok && row < count; row++)
        weigh_token(
            m, s, qd_at(normed, row, 0),
            fmax(1 - softmaxes[row].squares / (softmaxes[row].sum * softmaxes[row].sum), 0));
    free(softmaxes);
    s->of_matrix[0] = s->total;
    return ok &&
           qd_multiply(m->cpu, QD_ADD_LOWER, s->products, qd_transposed(normed), normed, error);
}

static bool measure_output(const measuring *m, qd_error *error) {
    const qd_network *n = m->pass->network;
    qd_matrix gains;
    input_sums sums = {0};
    bool ok = qd_load_tensor(m->pass->engine, qd_model_weight(&n->view.model, QD_OUTPUT_NORM, 0),
                             &gains, error) &&
              qd_matrix_init(&sums.products, gains.cols, gains.cols, error);
    if (ok)
        m->k->scale(gains.data, 1 / n->view.scalings[QD_LOGIT_DIVISOR], gains.data, NULL,
                    gains.cols);
    for (size_t first = 0; ok && first < m->pass->sequences.tokens; first += m->batch.hidden.rows)
        ok = measure_output_batch(m, first, gains.data, &sums, error);
    ok = ok && settle(m, &sums, (const qd_tensor *[]){n->view.output, NULL}, error);
    free_sums(&sums);
    free(gains.data);
    return ok;
}

/* ---- The blocks ---- */

static bool measure_batch(const measuring *m, const qd_block *block, size_t index, size_t first,
                          input_sums sums[2], size_t inputs, qd_error *error) {
    const qd_pass *pass = m->pass;
    size_t count = qd_batch_at(pass, first);
    qd_matrix hidden = qd_rows(m->batch.hidden, 0, count),
              gradient = qd_rows(m->gradients.hidden, 0, count);
    qd_activations a = qd_activations_in(m->batch.activations, block->spec, count),
                   d = qd_activations_in(m->gradients.activations, block->spec, count);
    return qd_load_states(pass, states_at(pass, index), first, hidden, error) &&
           qd_load_states(pass, gradient_at(pass), first, gradient, error) &&
           qd_block_inner(m->cpu, block, hidden, &a, error) &&
           qd_block_backward(m->cpu, block, hidden, &a, &d, gradient, error) &&
           qd_store_states(pass, gradient_at(pass), first, gradient, error) &&
           add_batch(m, &sums[0], a.normed, d.projected, inputs, error) &&
           add_batch(m, &sums[1], a.inner, &d.output, 1, error);
}

static bool measure_block(const measuring *m, size_t index, qd_error *error) {
    const qd_network *n = m->pass->network;
    qd_block block;
    input_sums sums[2] = {0}; /* of the input matrices, and of the output matrix */
    const qd_tensor *matrices[2][QD_MAX_INPUT_MATRICES + 1] = {0};
    bool ok = qd_block_load(m->pass->engine, n, index, &block, error);
    const qd_block_spec *spec = block.spec;
    size_t inputs = 0, widths[2] = {qd_size_of(n, QD_WIDTH), spec->inner_width};
    for (; ok && spec->inputs[inputs]; inputs++) {
        matrices[0][inputs] = qd_model_weight(&n->view.model, spec->inputs[inputs], spec->layer);
        ok =
            weigh_rows(m, block.weights[spec->inputs[inputs]], &sums[0].row_weights[inputs], error);
    }
    matrices[1][0] = qd_model_weight(&n->view.model, spec->output, spec->layer);
    ok = ok && weigh_rows(m, block.weights[spec->output], &sums[1].row_weights[0], error);
    for (size_t i = 0; ok && i < 2; i++)
        ok = qd_matrix_init(&sums[i].products, widths[i], widths[i], error);
    for (size_t first = 0; ok && first < m->pass->sequences.tokens; first += m->batch.hidden.rows)
        ok = measure_batch(m, &block, index, first, sums, inputs, error);
    qd_block_free(&block);
    for (size_t i = 0; i < 2; i++) {
        ok = ok && settle(m, &sums[i], matrices[i], error);
        free_sums(&sums[i]);
    }
    return ok;
}

/* An embedding's error goes straight into the states. If the table is the output layer too, both
 * costs count. */
static bool measure_embeddings(const measuring *m, qd_error *error) {
    const qd_pass *pass = m->pass;
    const qd_network *n = pass->network;
    size_t width = qd_size_of(n, QD_WIDTH);
    qd_effect *effect = &m->effects[qd_index_of(n, n->view.embeddings)];
    float *squares = qd_allocate(width, sizeof *squares, error),
          scale = n->view.scalings[QD_EMBEDDING_SCALE];
    qd_matrix gradient = qd_rows(m->gradients.hidden, 0, 1);
    bool ok = squares != NULL;
    for (size_t token = 0; ok && token < pass->sequences.tokens; token++) {
        ok = qd_load_states(pass, gradient_at(pass), token, gradient, error);
        m->k->add_squares(squares, scale * scale / (2 * (float)pass->sequences.tokens),
                          gradient.data, width);
    }
    if (ok && effect->weights)
        m->k->add_scaled(squares, (float)(effect->cost / (double)width), effect->weights, width);
    free(effect->weights);
    *effect = (qd_effect){.weights = squares};
    for (size_t col = 0; ok && col < width; col++)
        effect->cost += squares[col];
    if (ok)
        qd_importance_from_squares(squares, width, pass->sequences.tokens);
    return ok;
}

static bool run_forward(const measuring *m, size_t index, qd_error *error) {
    const qd_pass *pass = m->pass;
    qd_block block;
    qd_activations a;
    bool ok = qd_block_load(pass->engine, pass->network, index, &block, error);
    for (size_t first = 0; ok && first < pass->sequences.tokens; first += m->batch.hidden.rows)
        ok = qd_run_block(
            pass, &block, &m->batch, first,
            (qd_places){.from = states_at(pass, index), .to = states_at(pass, index + 1)}, &a,
            error);
    qd_block_free(&block);
    return ok;
}

bool qd_measure_effects(const qd_pass *pass, bool corrects, qd_effect *effects, qd_error *error) {
    const qd_network *n = pass->network;
    assert(n->view.output && qd_has_gradient(n));
    measuring m = {.pass = pass,
                   .cpu = qd_cpu_for(pass),
                   .k = qd_rows_kernels[pass->engine->isa],
                   .corrects = corrects,
                   .effects = effects};
    size_t blocks = n->blocks.count;
    bool ok = qd_batch_init(&m.batch, n, error) && qd_batch_init(&m.gradients, n, error) &&
              qd_embed(pass, n, n->view.embeddings, &m.batch, (qd_places){0}, error);
    /* The way forward is about a quarter of the work. */
    for (size_t index = 0; ok && index < blocks; index++)
        ok = pass->report(pass->context, n->blocks.items[index].layer,
                          0.25 * (double)index / (double)blocks, error) &&
             run_forward(&m, index, error);
    ok = ok && measure_output(&m, error);
    for (size_t index = blocks; ok && index-- > 0;)
        ok = pass->report(pass->context, n->blocks.items[index].layer,
                          1 - 0.75 * (double)(index + 1) / (double)blocks, error) &&
             measure_block(&m, index, error);
    ok = ok && measure_embeddings(&m, error);
    qd_batch_free(&m.batch);
    qd_batch_free(&m.gradients);
    return ok;
}
