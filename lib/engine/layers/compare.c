/* The logits are made for a tile of the vocabulary at a time, and each token keeps running sums of
 * its two softmaxes. With p and q the logits of the original and the other model:
 *
 *     KL = sum(exp(p) (p - q)) / sum(exp(p)) - log sum(exp(p)) + log sum(exp(q)) */
#include "engine/layers/compare.h"

#include "engine/layers/embed.h"
#include "engine/layers/experts.h"
#include "forward/rows.h"

enum { MODELS = 2, TILE = 1024 /* rows of the output layer */ };

typedef struct softmax {
    float largest, of_next; /* logits; the second is of the token that comes next */
    size_t best;
    double sum; /* of exp(logit - largest) */
} softmax;

typedef struct prediction {
    size_t next;
    softmax of[MODELS];
    double gap; /* the sum of exp(p - largest p) (p - q) */
} prediction;

typedef struct totals {
    double kl, kl_squares, surprise[MODELS];
    uint64_t agreed, count;
} totals;

typedef struct comparison {
    const qd_pass *pass;
    const qd_network *networks[MODELS];
    qd_batch batch;
    double share_of_layers;
    /* For the output layer. */
    qd_block last[MODELS];
    qd_matrix weights, logits[MODELS];
    size_t first_word, words;
    prediction *predictions;
    totals totals;
} comparison;

static bool is_judged(const qd_network *n, size_t token) {
    return token % n->context >= n->context / 2 && token % n->context + 1 < n->context;
}

static double output_operations(const qd_network *n) {
    return (double)(qd_size_of(n, QD_WIDTH) * qd_size_of(n, QD_VOCABULARY));
}

qd_pass_cost qd_comparison_cost(const qd_network *n, size_t tokens) {
    size_t width = qd_size_of(n, QD_WIDTH);
    return (qd_pass_cost){
        .operations = MODELS * (double)tokens * (qd_forward_operations(n) + output_operations(n)),
        .memory_bytes = qd_block_bytes(n) + qd_batch_bytes(n) +
                        qd_states_bytes(TILE, width + MODELS * qd_batch_tokens(n)),
        .scratch_bytes = MODELS * qd_stream_bytes(n, tokens) + qd_spare_bytes(n, tokens)};
}

static uint64_t states_at(const comparison *c, size_t model) {
    return qd_stream_at(c->pass, model).from;
}

/* ---- The layers ---- */

static bool run_block(const comparison *c, size_t index, size_t model, qd_error *error) {
    const qd_pass *pass = c->pass;
    if (c->networks[model]->blocks.items[index].kind == QD_ROUTED_EXPERTS)
        return qd_run_experts(pass, c->networks[model], index, &c->batch, qd_stream_at(pass, model),
                              states_at(c, MODELS), (qd_watcher){0}, error);
    qd_block block;
    qd_activations a;
    bool ok = qd_block_load(pass->engine, c->networks[model], index, &block, error);
    for (size_t first = 0; ok && first < pass->sequences.tokens; first += c->batch.hidden.rows) {
        double runs =
            (double)(index * MODELS + model) + (double)first / (double)pass->sequences.tokens;
        ok =
            pass->report(pass->context, block.spec->layer,
                         c->share_of_layers * runs / (double)(MODELS * pass->network->blocks.count),
                         error) &&
            qd_run_block(pass, &block, &c->batch, first, qd_stream_at(pass, model), &a, error);
    }
    qd_block_free(&block);
    return ok;
}

/* The mean over judged tokens of the squared distance between the states, relative to the
 * original's squared length. */
static bool measure_states(const comparison *c, double *mean, qd_error *error) {
    const qd_pass *pass = c->pass;
    const qd_row_kernels *k = qd_rows_kernels[pass->engine->isa];
    double sum = 0, count = 0;
    for (size_t first = 0; first < pass->sequences.tokens; first += c->batch.hidden.rows) {
        qd_matrix original = qd_rows(c->batch.hidden, 0, qd_batch_at(pass, first)),
                  other = qd_rows(c->batch.other, 0, original.rows);
        if (!qd_load_states(pass, states_at(c, 0), first, original, error) ||
            !qd_load_states(pass, states_at(c, 1), first, other, error))
            return false;
        k->add_scaled(other.data, -1, original.data, other.rows * other.cols);
        for (size_t row = 0; row < other.rows; row++) {
            const float *x = qd_at(original, row, 0), *miss = qd_at(other, row, 0);
            if (is_judged(pass->network, row)) {
                sum += k->dot(miss, miss, other.cols) / fmaxf(k->dot(x, x, other.cols), FLT_MIN);
                count++;
            }
        }
    }
    *mean = sum / count;
    return true;
}

/* ---- The output layer ---- */

/* Adds a tile's logits, and leaves exp(logit - largest) in `powers`. Returns what the earlier sums
 * were multiplied by. */
static double add_logits(const qd_row_kernels *k, const comparison *c, const float *logits,
                         size_t next, softmax *s, float *powers) {
    float largest = k->largest(logits, c->words);
    double shrink = 1;
    if (c->first_word == 0 || largest > s->largest) {
        shrink = c->first_word ? exp((double)s->largest - largest) : 0;
        s->largest = largest;
        for (size_t i = c->words; i-- > 0;)
            s->best = logits[i] == largest ? c->first_word + i : s->best;
    }
    if (next - c->first_word < c->words)
        s->of_next = logits[next - c->first_word];
    s->sum = s->sum * shrink + k->exponentiate(powers, 1, logits, s->largest, c->words);
    return shrink;
}

static void add_tile_row(const qd_row_kernels *k, const void *context, size_t row) {
    const comparison *c = context;
    prediction *p = &c->predictions[row];
    float powers[TILE], *original = qd_at(c->logits[0], row, 0),
                        *other = qd_at(c->logits[1], row, 0);
    for (size_t model = 0; model < MODELS; model++)
        if (c->networks[model]->view.hp.logit_cap != 0)
            k->cap(qd_at(c->logits[model], row, 0), (float)c->networks[model]->view.hp.logit_cap,
                   c->words);
    add_logits(k, c, other, p->next, &p->of[1], powers);
    double shrink = add_logits(k, c, original, p->next, &p->of[0], powers);
    k->add_scaled(original, -1, other, c->words);
    p->gap = p->gap * shrink + k->dot(powers, original, c->words);
}

static void add_prediction(totals *t, const prediction *p) {
    double logs[MODELS];
    for (size_t model = 0; model < MODELS; model++) {
        logs[model] = p->of[model].largest + log(p->of[model].sum);
        t->surprise[model] += logs[model] - p->of[model].of_next;
    }
    double kl = p->gap / p->of[0].sum - logs[0] + logs[1];
    t->kl += kl;
    t->kl_squares += kl * kl;
    t->agreed += p->of[0].best == p->of[1].best;
    t->count++;
}

/* `states` are those of the predictions, in each model. */
static bool judge(comparison *c, const qd_matrix states[MODELS], qd_error *error) {
    qd_cpu cpu = qd_cpu_for(c->pass);
    size_t vocabulary = qd_size_of(c->networks[0], QD_VOCABULARY), count = states[0].rows;
    for (size_t model = 0; model < MODELS; model++)
        if (!qd_norm(cpu, c->networks[model], qd_gains_of(&c->last[model], QD_OUTPUT_NORM),
                     states[model], states[model], error))
            return false;
    for (c->first_word = 0; c->first_word < vocabulary; c->first_word += TILE) {
        c->words = QD_MIN(TILE, vocabulary - c->first_word);
        qd_matrix weights = qd_rows(c->weights, 0, c->words);
        for (size_t model = 0; model < MODELS; model++)
            if (!qd_read_rows(c->pass->engine, c->networks[model]->view.output, c->first_word,
                              weights, error) ||
                !qd_multiply(cpu, QD_SET, qd_submatrix(c->logits[model], 0, 0, count, c->words),
                             states[model], qd_transposed(weights), error))
                return false;
        if (!qd_each_row(cpu, count, add_tile_row, c, error))
            return false;
    }
    for (size_t row = 0; row < count; row++)
        add_prediction(&c->totals, &c->predictions[row]);
    return true;
}

static bool judge_all(comparison *c, qd_error *error) {
    const qd_pass *pass = c->pass;
    qd_matrix room[MODELS] = {c->batch.hidden, c->batch.other};
    for (size_t token = 0; token < pass->sequences.tokens;) {
        double share = c->share_of_layers +
                       (1 - c->share_of_layers) * (double)token / (double)pass->sequences.tokens;
        size_t count = 0;
        for (; count < room[0].rows && token < pass->sequences.tokens; token++) {
            if (!is_judged(pass->network, token))
                continue;
            for (size_t model = 0; model < MODELS; model++)
                if (!qd_load_states(pass, states_at(c, model), token,
                                    qd_rows(room[model], count, 1), error))
                    return false;
            c->predictions[count++] = (prediction){.next = pass->sequences.ids[token + 1]};
        }
        if (!pass->report(pass->context, qd_size_of(pass->network, QD_LAYERS), share, error) ||
            (count &&
             !judge(c, (qd_matrix[]){qd_rows(room[0], 0, count), qd_rows(room[1], 0, count)},
                    error)))
            return false;
    }
    return true;
}

static bool run_output_layer(comparison *c, qd_error *error) {
    size_t rows = c->batch.hidden.rows;
    bool ok = (c->predictions = qd_allocate(rows, sizeof *c->predictions, error)) &&
              qd_matrix_init(&c->weights, TILE, c->batch.hidden.cols, error);
    for (size_t model = 0; ok && model < MODELS; model++) {
        const qd_network *n = c->networks[model];
        qd_matrix *gains = &c->last[model].weights[QD_OUTPUT_NORM];
        ok = qd_matrix_init(&c->logits[model], rows, TILE, error) &&
             qd_block_open_last(c->pass->engine, n, &c->last[model], error);
        for (size_t i = 0; ok && i < gains->cols; i++)
            gains->data[i] /= n->view.scalings[QD_LOGIT_DIVISOR];
    }
    ok = ok && judge_all(c, error);
    for (size_t model = 0; model < MODELS; model++) {
        qd_block_free(&c->last[model]);
        free(c->logits[model].data);
    }
    free(c->weights.data);
    free(c->predictions);
    return ok;
}

static qd_quality quality_of(const totals *t) {
    double count = (double)t->count, mean = t->kl / count;
    return (qd_quality){.tokens = t->count,
                        .kl_divergence = fmax(mean, 0),
                        .kl_standard_error =
                            sqrt(fmax(t->kl_squares / count - mean * mean, 0) / fmax(count - 1, 1)),
                        .top1_agreement = (double)t->agreed / count,
                        .original_perplexity = exp(t->surprise[0] / count),
                        .perplexity = exp(t->surprise[1] / count)};
}

bool qd_compare(const qd_pass *pass, const qd_network *other, qd_quality *quality,
                double *layer_errors, qd_error *error) {
    const qd_network *n = pass->network;
    assert(n->context == other->context && n->context >= 3 &&
           n->blocks.count == other->blocks.count &&
           n->blocks.carried_width == other->blocks.carried_width);
    assert(qd_size_of(n, QD_WIDTH) == qd_size_of(other, QD_WIDTH) &&
           qd_size_of(n, QD_VOCABULARY) == qd_size_of(other, QD_VOCABULARY));
    comparison c = {.pass = pass,
                    .networks = {n, other},
                    .share_of_layers = qd_forward_operations(n) /
                                       (qd_forward_operations(n) + output_operations(n))};
    bool ok = qd_batch_init(&c.batch, qd_batch_bytes(other) > qd_batch_bytes(n) ? other : n, error);
    for (size_t model = 0; ok && model < MODELS; model++)
        ok = qd_embed(pass, c.networks[model], c.networks[model]->view.embeddings, &c.batch,
                      qd_stream_at(pass, model), error);
    for (size_t index = 0; ok && index < n->blocks.count; index++)
        ok = run_block(&c, index, 0, error) && run_block(&c, index, 1, error) &&
             (!n->blocks.items[index].ends_layer ||
              measure_states(&c, &layer_errors[n->blocks.items[index].layer], error));
    ok = ok && run_output_layer(&c, error);
    qd_batch_free(&c.batch);
    if (!ok)
        return false;
    if (!isfinite(c.totals.kl_squares))
        return qd_fail(error, QD_NONFINITE_VALUE, "on this text, the model's logits overflow");
    *quality = quality_of(&c.totals);
    quality->layers = qd_size_of(n, QD_LAYERS);
    quality->layer_errors = layer_errors;
    return true;
}
