/* Causal attention with grouped queries. The state is the KV cache: a row for each token so far,
 * with the keys of all heads and then their values. */
#include "ops/rows.h"

enum { QUERIES, KEYS, VALUES, SINKS };
enum { QUERIES_AT_ONCE = 48 };

typedef struct attention {
    qd_isa isa;
    const qd_call *call;
    qd_array keys, values; /* of all tokens so far */
    size_t seen;           /* how many those are in a sequence */
    size_t group;          /* the heads that share a key */
} attention;

static attention attention_of(qd_cpu cpu, const qd_call *c) {
    assert(c->state.data || c->positions.start == 0);
    attention a = {cpu.isa,
                   c,
                   c->in[KEYS],
                   c->in[VALUES],
                   c->positions.start + c->positions.length,
                   c->out.heads / c->in[KEYS].heads};
    if (c->state.data) {
        size_t heads = a.keys.heads, rows = c->state.rows, step = c->state.row_step;
        a.keys = (qd_array){c->state.data, rows, heads, a.keys.width, step, a.keys.width};
        a.values = (qd_array){c->state.data + heads * a.keys.width,
                              rows,
                              heads,
                              a.values.width,
                              step,
                              a.values.width};
    }
    return a;
}

static size_t sequences_in(const qd_call *c) { return c->out.rows / c->positions.length; }

/* The scores are capped here, but not yet scaled. */
static void find_scores(const attention *a, qd_matrix queries, qd_matrix keys, qd_matrix scores) {
    const qd_op *op = &a->call->op;
    qd_multiply_here(a->isa, QD_SET, scores, queries, qd_transposed(keys));
    if (op->attention.cap != 0)
        qd_rows_kernels[a->isa]->cap(scores.data, op->attention.cap / op->attention.scale,
                                     scores.rows * scores.cols);
}

/* Turns the scores into how much each query takes of each value. The last query has the last key.
 */
static void take_softmax(const attention *a, size_t head, qd_matrix scores) {
    const qd_row_kernels *k = qd_rows_kernels[a->isa];
    const float *sinks = a->call->in[SINKS].data, scale = a->call->op.attention.scale;
    size_t window = a->call->op.attention.window;
    for (size_t row = 0; row < scores.rows; row++) {
        size_t end = scores.cols - scores.rows + row + 1,
               count = window ? QD_MIN(end, window) : end, start = end - count;
        float *all = qd_at(scores, row, 0), *seen = all + start;
        float largest = k->largest(seen, count),
              sum = k->exponentiate(seen, scale, seen, largest, count), sunk;
        if (sinks)
            sum += k->exponentiate(&sunk, 1, &sinks[head], scale * largest, 1);
        k->scale(seen, 1 / sum, seen, NULL, count);
        memset(all, 0, start * sizeof *all);
        memset(all + end, 0, (scores.cols - end) * sizeof *all);
    }
}

/* ---- Forward ---- */

static bool forward_head(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread;
    const attention *a = context;
    const qd_call *c = a->call;
    size_t sequence = index / c->out.heads, head = index % c->out.heads,
           length = c->positions.length;
    qd_matrix room;
    if (!qd_matrix_init(&room, QD_MIN(QUERIES_AT_ONCE, length), a->seen, error))
        return false;
    for (size_t first = 0; first < length; first += QUERIES_AT_ONCE) {
        size_t count = QD_MIN(QUERIES_AT_ONCE, length - first), row = sequence * length + first;
        qd_matrix scores = qd_matrix_of(room.data, count, c->positions.start + first + count);
        find_scores(a, qd_head_rows(c->in[QUERIES], head, row, count),
                    qd_head_rows(a->keys, head / a->group, sequence * a->seen, scores.cols),
                    scores);
        take_softmax(a, head, scores);
        qd_multiply_here(a->isa, QD_SET, qd_head_rows(c->out, head, row, count), scores,
                         qd_head_rows(a->values, head / a->group, sequence * a->seen, scores.cols));
    }
    free(room.data);
    return true;
}

static void add_to_cache(const attention *a, qd_array cache, qd_array added) {
    qd_positions positions = a->call->positions;
    for (size_t row = 0; row < added.rows; row++)
        for (size_t head = 0; head < added.heads; head++)
            memcpy(qd_head_at(cache,
                              row / positions.length * a->seen + qd_position_of(positions, row),
                              head),
                   qd_head_at(added, row, head), added.width * sizeof(float));
}

static bool attention_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    attention a = attention_of(cpu, c);
    if (c->state.data) {
        add_to_cache(&a, a.keys, c->in[KEYS]);
        add_to_cache(&a, a.values, c->in[VALUES]);
    }
    return qd_for_each(cpu.runner, sequences_in(c) * c->out.heads, forward_head, &a, error);
}

/* ---- Backward ---- */

/* The slope of cap * tanh(x / cap), from that value. */
static void find_cap_slopes(const qd_op *op, qd_matrix scores, float *slopes) {
    float unit = op->attention.scale / op->attention.cap;
    for (size_t i = 0; i < scores.rows * scores.cols; i++)
        slopes[i] = 1 - (unit * scores.data[i]) * (unit * scores.data[i]);
}

/* Takes the queries from `first` on, in the sequence that begins at row `start`. */
static void backward_queries(const attention *a, size_t start, size_t first, size_t head,
                             qd_matrix room) {
    const qd_call *c = a->call;
    const qd_row_kernels *k = qd_rows_kernels[a->isa];
    size_t count = QD_MIN(QUERIES_AT_ONCE, a->seen - first), seen = first + count,
           kv_head = head / a->group;
    qd_matrix weights = qd_matrix_of(qd_at(room, 0, 0), count, seen),
              d_scores = qd_matrix_of(qd_at(room, 1, 0), count, seen),
              queries = qd_head_rows(c->in[QUERIES], head, start + first, count),
              keys = qd_head_rows(a->keys, kv_head, start, seen),
              d_out = qd_head_rows(c->d_out, head, start + first, count);
    float *slopes = c->op.attention.cap != 0 ? qd_at(room, 2, 0) : NULL,
          scale = c->op.attention.scale;
    find_scores(a, queries, keys, weights);
    if (slopes)
        find_cap_slopes(&c->op, weights, slopes);
    take_softmax(a, head, weights);
    qd_multiply_here(a->isa, QD_ADD, qd_head_rows(c->d_in[VALUES], kv_head, start, seen),
                     qd_transposed(weights), d_out);
    qd_multiply_here(a->isa, QD_SET, d_scores, d_out,
                     qd_transposed(qd_head_rows(a->values, kv_head, start, seen)));
    for (size_t row = 0; row < count; row++) {
        float *d = qd_at(d_scores, row, 0), *p = qd_at(weights, row, 0), mean = k->dot(d, p, seen);
        k->scale(d, scale, d, p, seen);
        qd_add_scaled(k, d, -mean * scale, p, seen);
    }
    if (slopes)
        k->scale(d_scores.data, 1, d_scores.data, slopes, count * seen);
    qd_multiply_here(a->isa, QD_ADD, qd_head_rows(c->d_in[QUERIES], head, start + first, count),
                     d_scores, keys);
    qd_multiply_here(a->isa, QD_ADD, qd_head_rows(c->d_in[KEYS], kv_head, start, seen),
                     qd_transposed(d_scores), queries);
}

/* The heads that share keys and values add to the same gradients, so one thread takes them all. */
static bool backward_group(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread;
    const attention *a = context;
    size_t start = index / a->keys.heads * a->seen, first_head = index % a->keys.heads * a->group;
    qd_matrix room;
    if (!qd_matrix_init(&room, 3, QUERIES_AT_ONCE * a->seen, error))
        return false;
    for (size_t head = first_head; head < first_head + a->group; head++)
        for (size_t first = 0; first < a->seen; first += QUERIES_AT_ONCE)
            backward_queries(a, start, first, head, room);
    free(room.data);
    return true;
}

static bool attention_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    attention a = attention_of(cpu, c);
    return qd_for_each(cpu.runner, sequences_in(c) * a.keys.heads, backward_group, &a, error);
}

/* A token attends to half its sequence on average, in two products. */
static double attention_cost(const qd_call *c) {
    return (double)c->positions.length *
           (qd_floats_in_row(c->in[QUERIES]) + qd_floats_in_row(c->out));
}

const qd_op_type qd_attention_op = {attention_forward, attention_backward, attention_cost,
                                    .overwrites = 0};
