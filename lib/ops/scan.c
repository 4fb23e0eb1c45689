/* The recurrences of gated DeltaNet and Mamba 2. Each head takes the tokens in turn, with a state S
 * of [key width, value width]:
 *
 *     step = softplus(its input)
 *     S    = exp(decay * step) S + keyᵀ added
 *     out  = query S
 *
 * In Mamba 2, `added` is step * value, and `out` also gets skip * value. By the delta rule, `added`
 * is strength * (value - key S), after S has decayed. */
#include "core/portable_math.h"
#include "ops/rows.h"

enum { QUERIES, KEYS, VALUES, STEPS, DECAYS, STRENGTHS, SKIPS = STRENGTHS };

/* On the way back, the states of so many tokens are made again from the one before them. */
enum { SPAN = 32 };

typedef struct scan {
    const qd_row_kernels *k;
    const qd_call *call;
    bool is_delta;
    size_t keys, values; /* their widths, and so the state's sides */
    size_t group;        /* the heads that share a key */
} scan;

static scan scan_of(qd_cpu cpu, const qd_call *c) {
    return (scan){qd_rows_kernels[cpu.isa],
                  c,
                  c->op.scan.kind == QD_DELTA_RULE,
                  c->in[KEYS].width,
                  c->out.width,
                  c->out.heads / c->in[KEYS].heads};
}

static size_t key_head_of(const scan *s, size_t head) {
    return s->call->op.scan.heads_take_turns ? head % s->call->in[KEYS].heads : head / s->group;
}

static double bounded_exp(double x) { return qd_exp(fmin(fmax(x, -80), 80)); }

/* One head's inputs for one token. */
typedef struct token {
    const float *query, *key, *value;
    float strength, skip; /* in Mamba 2, the first is the step */
    float retained;       /* the share of the state that does not decay */
} token;

static token token_at(const scan *s, size_t row, size_t head) {
    const qd_array *in = s->call->in;
    double x = qd_head_at(in[STEPS], row, 0)[head], step = x > 30 ? x : qd_log(1 + bounded_exp(x));
    return (token){.query = qd_head_at(in[QUERIES], row, key_head_of(s, head)),
                   .key = qd_head_at(in[KEYS], row, key_head_of(s, head)),
                   .value = qd_head_at(in[VALUES], row, head),
                   .strength = s->is_delta ? qd_head_at(in[STRENGTHS], row, 0)[head] : (float)step,
                   .skip = s->is_delta ? 0 : in[SKIPS].data[head],
                   .retained = (float)bounded_exp(in[DECAYS].data[head] * step)};
}

/* y += factor * weights * state */
static void read_state(const scan *s, float *y, float factor, const float *weights,
                       const float *state) {
    for (size_t i = 0; i < s->keys; i++)
        qd_add_scaled(s->k, y, factor * weights[i], state + i * s->values, s->values);
}

/* state += factor * weightsᵀ * x */
static void write_state(const scan *s, float *state, float factor, const float *weights,
                        const float *x) {
    for (size_t i = 0; i < s->keys; i++)
        qd_add_scaled(s->k, state + i * s->values, factor * weights[i], x, s->values);
}

/* Lets the state decay, and fills `added`. */
static void decay(const scan *s, const token *t, float *state, float *added) {
    s->k->scale(state, t->retained, state, NULL, s->keys * s->values);
    s->k->scale(added, t->strength, t->value, NULL, s->values);
    if (s->is_delta)
        read_state(s, added, -t->strength, t->key, state);
}

static void advance(const scan *s, const token *t, float *state, float *added) {
    decay(s, t, state, added);
    write_state(s, state, 1, t->key, added);
}

/* ---- Forward ---- */

static bool forward_head(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread;
    const scan *s = context;
    const qd_call *c = s->call;
    size_t sequence = index / c->out.heads, head = index % c->out.heads,
           length = c->positions.length;
    qd_matrix room;
    if (!qd_matrix_init(&room, 1 + s->keys, s->values, error))
        return false;
    float *state = c->state.data ? qd_head_at(c->state, sequence, 0) + head * s->keys * s->values
                                 : qd_at(room, 1, 0);
    for (size_t row = sequence * length; row < (sequence + 1) * length; row++) {
        token t = token_at(s, row, head);
        float *out = qd_head_at(c->out, row, head);
        advance(s, &t, state, room.data);
        s->k->scale(out, t.skip, t.value, NULL, s->values);
        read_state(s, out, 1, t.query, state);
    }
    free(room.data);
    return true;
}

static bool scan_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    scan s = scan_of(cpu, c);
    return qd_for_each(cpu.runner, c->out.rows / c->positions.length * c->out.heads, forward_head,
                       &s, error);
}

/* ---- Backward ---- */

/* Each has a state's size, or rows of that size. */
typedef struct workspace {
    qd_matrix checkpoints, span;
    float *d_state, *added, *d_added;
} workspace;

/* `state` is the one before the token, and is overwritten. `d_state` comes as the gradient of the
 * state after the token, and is left as that of the one before. */
static void backward_token(const scan *s, const workspace *w, size_t row, size_t head,
                           float *state) {
    const qd_row_kernels *k = s->k;
    const qd_call *c = s->call;
    const float *d_out = qd_head_at(c->d_out, row, head);
    float *d_query = qd_head_at(c->d_in[QUERIES], row, key_head_of(s, head)),
          *d_key = qd_head_at(c->d_in[KEYS], row, key_head_of(s, head)),
          *d_value = qd_head_at(c->d_in[VALUES], row, head);
    token t = token_at(s, row, head);
    decay(s, &t, state, w->added);
    write_state(s, w->d_state, 1, t.query, d_out);
    memset(w->d_added, 0, s->values * sizeof(float));
    read_state(s, w->d_added, 1, t.key, w->d_state);
    float along = k->dot(w->added, d_out, s->values),
          d_strength = k->dot(w->d_added, t.value, s->values);
    for (size_t i = 0; i < s->keys; i++) {
        const float *line = state + i * s->values;
        float recalled = s->is_delta ? k->dot(line, w->d_added, s->values) : 0;
        d_query[i] += k->dot(line, d_out, s->values) + t.key[i] * along;
        d_key[i] += k->dot(w->d_state + i * s->values, w->added, s->values) - t.strength * recalled;
        d_strength -= t.key[i] * recalled;
    }
    qd_add_scaled(k, d_value, t.strength, w->d_added, s->values);
    qd_add_scaled(k, d_value, t.skip, d_out, s->values);
    if (s->is_delta) {
        write_state(s, w->d_state, -t.strength, t.key, w->d_added);
        qd_head_at(c->d_in[STRENGTHS], row, 0)[head] += d_strength;
    }
    float d_step = c->in[DECAYS].data[head] * k->dot(w->d_state, state, s->keys * s->values) +
                   (s->is_delta ? 0 : d_strength),
          slope;
    k->sigmoid(&slope, qd_head_at(c->in[STEPS], row, 0) + head, 1);
    qd_head_at(c->d_in[STEPS], row, 0)[head] += d_step * slope;
    k->scale(w->d_state, t.retained, w->d_state, NULL, s->keys * s->values);
}

/* Fills the rows of `states` after its first, each `apart` tokens after the last. */
static void replay(const scan *s, const workspace *w, size_t row, size_t head, qd_matrix states,
                   size_t apart) {
    for (size_t i = 1; i < states.rows; i++) {
        memcpy(qd_at(states, i, 0), qd_at(states, i - 1, 0), states.cols * sizeof(float));
        for (size_t end = row + apart; row < end; row++) {
            token t = token_at(s, row, head);
            advance(s, &t, qd_at(states, i, 0), w->added);
        }
    }
}

static void backward_head(const scan *s, const workspace *w, size_t start, size_t head) {
    size_t bytes = w->span.cols * sizeof(float);
    memset(w->d_state, 0, bytes);
    replay(s, w, start, head, w->checkpoints, SPAN);
    for (size_t i = w->checkpoints.rows; i-- > 0;) {
        size_t first = start + i * SPAN, count = QD_MIN(SPAN, s->call->positions.length - i * SPAN);
        memcpy(w->span.data, qd_at(w->checkpoints, i, 0), bytes);
        replay(s, w, first, head, qd_rows(w->span, 0, count), 1);
        while (count-- > 0)
            backward_token(s, w, first + count, head, qd_at(w->span, count, 0));
    }
}

/* The heads that share a key add to the same gradients, so one thread takes them all. */
static bool backward_group(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread;
    const scan *s = context;
    const qd_call *c = s->call;
    size_t key_heads = c->in[KEYS].heads, spans = qd_ceil_div(c->positions.length, SPAN);
    qd_matrix room;
    if (!qd_matrix_init(&room, 3 + SPAN + spans, s->keys * s->values, error))
        return false;
    workspace w = {qd_rows(room, 3 + SPAN, spans), qd_rows(room, 3, SPAN), qd_at(room, 0, 0),
                   qd_at(room, 1, 0), qd_at(room, 2, 0)};
    for (size_t head = 0; head < c->out.heads; head++)
        if (key_head_of(s, head) == index % key_heads)
            backward_head(s, &w, index / key_heads * c->positions.length, head);
    free(room.data);
    return true;
}

static bool scan_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    scan s = scan_of(cpu, c);
    return qd_for_each(cpu.runner, c->out.rows / c->positions.length * c->in[KEYS].heads,
                       backward_group, &s, error);
}

static double scan_cost(const qd_call *c) {
    return 6 * (double)c->in[KEYS].width * qd_floats_in_row(c->out);
}

const qd_op_type qd_scan_op = {scan_forward, scan_backward, scan_cost, .overwrites = 0};
