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
    const qd_judged *models;
    size_t count;
    qd_stream streams[MODELS]; /* the original's, and that of the model whose turn it is */
    double *sums;              /* one for each token of a batch */
    totals totals;
} comparison;

static size_t room_floats(const qd_network *n) {
    return qd_room_floats(n, QD_FOR_OUTPUT, qd_predictor_floats(n));
}

qd_pass_cost qd_comparison_cost(const qd_network *n, size_t tokens, size_t count) {
    return (qd_pass_cost){
        .operations = (double)tokens * ((double)(1 + count) * qd_forward_operations(n) +
                                        (double)count * qd_output_operations(n)),
        .memory_bytes = qd_block_bytes(n) + qd_float_bytes(room_floats(n) + qd_spare_floats(n), 1),
        .scratch_bytes = (1 + count) * qd_stream_bytes(n, QD_FOR_OUTPUT, tokens)};
}

static void give_turn(comparison *c, size_t model) {
    size_t tokens = c->sweep.sequences.tokens;
    uint64_t at = qd_stream_bytes(c->streams[0].network, QD_FOR_OUTPUT, tokens);
    for (size_t i = 0; i < model; i++)
        at += qd_stream_bytes(c->models[i].network, QD_FOR_OUTPUT, tokens);
    c->streams[1] = (qd_stream){c->models[model].network, QD_FOR_OUTPUT, at};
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

/* Block 0 is the embeddings. */
static bool run_block(comparison *c, const qd_stream *stream, size_t block, qd_error *error) {
    return block ? qd_run_block(&c->sweep, stream, block, qd_run_whole, NULL, error)
                 : qd_embed(&c->sweep, stream, stream->network->view.embeddings, error);
}

static bool run_layers(comparison *c, qd_error *error) {
    const qd_graph *g = &c->streams[0].network->graph;
    bool ok = true;
    for (size_t i = 0; ok && i < g->blocks.count; i++) {
        const qd_block *block = qd_block_at(g, i);
        ok = run_block(c, &c->streams[0], i, error);
        for (size_t model = 0; ok && model < c->count; model++) {
            give_turn(c, model);
            ok = run_block(c, &c->streams[1], i, error) &&
                 (!i || !block->ends_layer ||
                  measure_states(c, i, &c->models[model].layer_errors[block->layer], error));
        }
    }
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

static bool find_quality(comparison *c, size_t model, qd_error *error) {
    const qd_judged *m = &c->models[model];
    give_turn(c, model);
    c->totals = (totals){0};
    if (!run_output_layer(c, error))
        return false;
    if (!isfinite(c->totals.kl_squares))
        return qd_fail(error, QD_NONFINITE_VALUE, "on this text, the model's logits overflow");
    *m->quality = quality_of(&c->totals);
    m->quality->layers = qd_size_of(m->network, QD_LAYERS);
    m->quality->layer_errors = m->layer_errors;
    return true;
}

bool qd_compare(const qd_pass *pass, const qd_judged *models, size_t count, qd_error *error) {
    const qd_network *n = pass->network;
    size_t room = room_floats(n);
    for (size_t i = 0; i < count; i++) {
        const qd_network *other = models[i].network;
        assert(n->context == other->context && n->context >= 3 && qd_has_same_blocks(n, other));
        assert(qd_size_of(n, QD_WIDTH) == qd_size_of(other, QD_WIDTH) &&
               qd_size_of(n, QD_VOCABULARY) == qd_size_of(other, QD_VOCABULARY));
        room = QD_MAX(room, room_floats(other));
    }
    comparison c = {.models = models, .count = count, .streams = {{n, QD_FOR_OUTPUT, 0}}};
    bool ok =
        qd_sweep_open(&c.sweep, pass, room,
                      qd_comparison_cost(n, pass->sequences.tokens, count).operations, error) &&
        (c.sums = qd_allocate(c.sweep.batch_tokens, sizeof *c.sums, error)) &&
        run_layers(&c, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = find_quality(&c, i, error);
    qd_sweep_close(&c.sweep);
    free(c.sums);
    return ok;
}
