/* With p and q the logits of the original and the other model:
 *
 *     KL = sum(exp(p) (p - q)) / sum(exp(p)) - log sum(exp(p)) + log sum(exp(q)) */
#include "engine/layers/compare.h"

#include "engine/layers/logits.h"

enum { MODELS = QD_MAX_MODELS };

typedef struct totals {
    double kl, kl_squares, surprise[MODELS];
    uint64_t agreed, count;
} totals;

typedef struct comparison {
    qd_sweep sweep;
    qd_stream streams[MODELS];
    double *sums; /* one for each token of a batch */
    totals totals;
} comparison;

static size_t room_floats(const qd_network *n) {
    return qd_room_floats(n, QD_FOR_OUTPUT, qd_predictor_floats(n));
}

qd_pass_cost qd_comparison_cost(const qd_network *n, size_t tokens) {
    return (qd_pass_cost){
        .operations =
            MODELS * (double)tokens * (qd_forward_operations(n) + qd_output_operations(n) / 2),
        .memory_bytes = qd_block_bytes(n) + qd_float_bytes(room_floats(n) + qd_spare_floats(n), 1),
        .scratch_bytes = MODELS * qd_stream_bytes(n, QD_FOR_OUTPUT, tokens)};
}

/* The judged tokens of the sequence that begins at `start`. */
static qd_batch judged(const comparison *c, size_t start) {
    size_t context = c->sweep.positions.length;
    return qd_range(start + context / 2, context - context / 2 - 1);
}

/* ---- The layers ---- */

/* The mean over judged tokens of the squared distance between the hidden states after a block,
 * relative to the original's squared length. */
static bool measure_states(comparison *c, size_t block, double *mean, qd_error *error) {
    qd_sweep *s = &c->sweep;
    size_t width = qd_size_of(s->pass->network, QD_WIDTH), count = 0;
    double sum = 0;
    for (size_t start = 0; start < s->sequences.tokens; start += s->positions.length) {
        qd_batch batch = judged(c, start);
        qd_matrix states[MODELS];
        for (size_t model = 0; model < MODELS; model++) {
            const qd_stream *stream = &c->streams[model];
            states[model] =
                qd_matrix_of(s->room.data + model * batch.count * width, batch.count, width);
            if (!qd_load(s, stream, qd_block_at(&stream->network->graph, block)->after, batch,
                         states[model], error))
                return false;
        }
        if (!qd_find_dots(s, states[0], states[0], error))
            return false;
        for (size_t row = 0; row < batch.count; row++)
            c->sums[row] = fmaxf(s->floats[row], FLT_MIN);
        if (!qd_add(&s->x, states[1], states[1], -1, states[0], error) ||
            !qd_find_dots(s, states[1], states[1], error))
            return false;
        for (size_t row = 0; row < batch.count; row++, count++)
            sum += s->floats[row] / c->sums[row];
    }
    *mean = sum / (double)count;
    return true;
}

static bool run_layers(comparison *c, double *layer_errors, qd_error *error) {
    const qd_graph *g = &c->streams[0].network->graph;
    bool ok = true;
    for (size_t model = 0; ok && model < MODELS; model++)
        ok = qd_embed(&c->sweep, &c->streams[model], c->streams[model].network->view.embeddings,
                      error);
    for (size_t i = 1; ok && i < g->blocks.count; i++)
        ok = qd_run_block(&c->sweep, &c->streams[0], i, qd_run_whole, NULL, error) &&
             qd_run_block(&c->sweep, &c->streams[1], i, qd_run_whole, NULL, error) &&
             (!qd_block_at(g, i)->ends_layer ||
              measure_states(c, i, &layer_errors[qd_block_at(g, i)->layer], error));
    return ok;
}

/* ---- The output layer ---- */

/* Each token's sum is that of exp(p - largest p) (p - q). */
static bool add_gaps(void *context, qd_predictor *p, qd_error *error) {
    comparison *c = context;
    if (!qd_add(&c->sweep.x, p->logits[1], p->logits[0], -1, p->logits[1], error) ||
        !qd_find_dots(&c->sweep, p->powers, p->logits[1], error))
        return false;
    for (size_t row = 0; row < p->powers.rows; row++)
        c->sums[row] = c->sums[row] * p->softmaxes[0][row].shrink + c->sweep.floats[row];
    return true;
}

static void add_prediction(totals *t, const qd_predictor *p, size_t row, double gap) {
    double logs[MODELS];
    for (size_t model = 0; model < MODELS; model++) {
        const qd_softmax *s = &p->softmaxes[model][row];
        logs[model] = s->largest + log(s->sum);
        t->surprise[model] += logs[model] - s->of_next;
    }
    double kl = gap / p->softmaxes[0][row].sum - logs[0] + logs[1];
    t->kl += kl;
    t->kl_squares += kl * kl;
    t->agreed += p->softmaxes[0][row].best == p->softmaxes[1][row].best;
    t->count++;
}

static bool judge(comparison *c, qd_predictor *p, size_t start, size_t sequences, qd_error *error) {
    const qd_sweep *s = &c->sweep;
    size_t each = judged(c, 0).count;
    qd_predictor_resize(p, sequences * each);
    for (size_t i = 0; i < sequences; i++) {
        qd_batch batch = judged(c, start + i * s->positions.length);
        memcpy(p->next + i * each, s->sequences.ids + batch.first + 1, each * sizeof *p->next);
        for (size_t model = 0; model < MODELS; model++)
            if (!qd_load(s, &c->streams[model], p->networks[model]->graph.output, batch,
                         qd_rows(p->inputs[model], i * each, each), error))
                return false;
    }
    if (!qd_predict(p, add_gaps, c, error))
        return false;
    for (size_t row = 0; row < sequences * each; row++)
        add_prediction(&c->totals, p, row, c->sums[row]);
    return true;
}

static bool run_output_layer(comparison *c, qd_error *error) {
    const qd_sweep *s = &c->sweep;
    size_t context = s->positions.length, sequences = s->sequences.tokens / context,
           at_once = s->batch_tokens / judged(c, 0).count;
    qd_predictor p;
    bool ok = qd_predictor_open(&p, &c->sweep, c->streams[1].network, error);
    for (size_t first = 0; ok && first < sequences; first += at_once)
        ok = judge(c, &p, first * context, QD_MIN(at_once, sequences - first), error);
    qd_predictor_close(&p);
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
    size_t tokens = pass->sequences.tokens;
    assert(n->context == other->context && n->context >= 3 && qd_has_same_blocks(n, other));
    assert(qd_size_of(n, QD_WIDTH) == qd_size_of(other, QD_WIDTH) &&
           qd_size_of(n, QD_VOCABULARY) == qd_size_of(other, QD_VOCABULARY));
    comparison c = {.streams = {{n, QD_FOR_OUTPUT, 0},
                                {other, QD_FOR_OUTPUT, qd_stream_bytes(n, QD_FOR_OUTPUT, tokens)}}};
    bool ok = qd_sweep_open(&c.sweep, pass, QD_MAX(room_floats(n), room_floats(other)),
                            qd_comparison_cost(n, tokens).operations, error) &&
              (c.sums = qd_allocate(c.sweep.batch_tokens, sizeof *c.sums, error)) &&
              run_layers(&c, layer_errors, error) && run_output_layer(&c, error);
    qd_sweep_close(&c.sweep);
    free(c.sums);
    if (!ok)
        return false;
    if (!isfinite(c.totals.kl_squares))
        return qd_fail(error, QD_NONFINITE_VALUE, "on this text, the model's logits overflow");
    *quality = quality_of(&c.totals);
    quality->layers = qd_size_of(n, QD_LAYERS);
    quality->layer_errors = layer_errors;
    return true;
}
