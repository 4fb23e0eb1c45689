/* Queries, keys and values first pass a short causal convolution and a SiLU. Then each head takes
 * the tokens in turn, with a state S of [key width, value width]:
 *
 *     step = softplus(its projection + a bias)
 *     S    = exp(decay * step) S + keyᵀ added
 *     out  = query S
 *
 * In Mamba 2, `added` is step * value, and `out` also gets skip * value. In DeltaNet, queries and
 * keys have length 1, and `added` is strength * (value - key S), after S has decayed. */
#include "forward/recurrence.h"

#include "core/portable_math.h"
#include "forward/rows.h"

#define LENGTH_EPSILON 1e-6f

typedef struct recurrence {
    const qd_row_kernels *k;
    const qd_block *block;
    const qd_activations *a;
    bool is_delta;
    qd_matrix mixed, gates, steps;   /* among the projections */
    qd_matrix queries, keys, values; /* in `work`, after the convolution */
} recurrence;

static void convolve_row(const qd_row_kernels *k, const void *context, size_t row) {
    const recurrence *r = context;
    const uint64_t *s = r->block->spec->sizes;
    const float *taps = r->block->weights[QD_CONVOLUTION].data,
                *bias = r->block->biases[QD_CONVOLUTION].data;
    size_t length = s[QD_CONV_LENGTH], width = r->mixed.cols, key_width = s[QD_STATE_WIDTH];
    float *y = qd_at(r->a->work, row, 0);
    for (size_t col = 0; col < width; col++)
        y[col] = bias ? bias[col] : 0;
    for (size_t back = 0; back < length && back <= row % r->block->network->context; back++) {
        const float *x = qd_at(r->mixed, row - back, 0);
        for (size_t col = 0; col < width; col++)
            y[col] += taps[col * length + length - 1 - back] * x[col];
    }
    k->gate(y, y, NULL, width);
    for (size_t col = 0; r->is_delta && col < 2 * r->keys.cols; col += key_width) {
        float square = k->dot(y + col, y + col, key_width) + LENGTH_EPSILON;
        k->scale(y + col, 1 / sqrtf(col < r->keys.cols ? square * (float)key_width : square),
                 y + col, NULL, key_width);
    }
}

static double bounded_exp(double x) { return qd_exp(fmin(fmax(x, -80), 80)); }

static double softplus(double x) { return x > 30 ? x : qd_log(1 + bounded_exp(x)); }

/* y += factor * weights * state */
static void read_state(const qd_row_kernels *k, float *y, float factor, const float *weights,
                       qd_matrix state) {
    for (size_t i = 0; i < state.rows; i++)
        k->add_scaled(y, factor * weights[i], qd_at(state, i, 0), state.cols);
}

static void take_token(const recurrence *r, size_t row, size_t head, qd_matrix state,
                       float *added) {
    const qd_row_kernels *k = r->k;
    const qd_matrix *weights = r->block->weights;
    const uint64_t *s = r->block->spec->sizes;
    /* DeltaNet's heads are in the order of GGUF, where they take turns with the keys. */
    size_t groups = s[QD_STATE_GROUPS],
           group = r->is_delta ? head % groups : head / (s[QD_STATE_HEADS] / groups);
    const float *key = qd_at(r->keys, row, group * state.rows),
                *value = qd_at(r->values, row, head * state.cols);
    float *out = qd_at(r->a->inner, row, head * state.cols);
    double step = softplus(*qd_at(r->steps, row, head) + weights[QD_STEP_BIAS].data[head]);
    float strength = (float)step;
    if (r->is_delta)
        k->sigmoid(&strength, qd_at(r->a->projected[3], row, head), 1);
    k->scale(state.data, (float)bounded_exp(weights[QD_DECAY].data[head] * step), state.data, NULL,
             state.rows * state.cols);
    k->scale(added, strength, value, NULL, state.cols);
    if (r->is_delta)
        read_state(k, added, -strength, key, state);
    for (size_t i = 0; i < state.rows; i++)
        k->add_scaled(qd_at(state, i, 0), key[i], added, state.cols);
    k->scale(out, r->is_delta ? 0 : weights[QD_SKIP].data[head], value, NULL, state.cols);
    read_state(k, out, 1, qd_at(r->queries, row, group * state.rows), state);
}

static bool run_head(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread;
    const recurrence *r = context;
    const uint64_t *s = r->block->spec->sizes;
    size_t heads = s[QD_STATE_HEADS], tokens = r->block->network->context,
           key_width = s[QD_STATE_WIDTH];
    qd_matrix room;
    if (!qd_matrix_init(&room, key_width + 1, r->values.cols / heads, error))
        return false;
    for (size_t i = 0; i < tokens; i++)
        take_token(r, index / heads * tokens + i, index % heads, qd_rows(room, 0, key_width),
                   qd_at(room, key_width, 0));
    free(room.data);
    return true;
}

/* DeltaNet norms each head, and then gates it. Mamba 2 gates first, and norms each group. */
static void finish_row(const qd_row_kernels *k, const void *context, size_t row) {
    const recurrence *r = context;
    size_t width = r->a->inner.cols,
           each = r->block->spec->sizes[r->is_delta ? QD_STATE_WIDTH : QD_STATE_GROUP_WIDTH];
    const float *gates = qd_at(r->gates, row, 0), *gains = r->block->weights[QD_STATE_NORM].data;
    float *y = qd_at(r->a->inner, row, 0);
    if (!r->is_delta)
        k->gate(y, gates, y, width);
    for (size_t col = 0; col < width; col += each)
        k->scale(y + col, qd_inverse_rms(k, y + col, each, r->block->network->view.hp.norm_epsilon),
                 y + col, r->is_delta ? gains : gains + col, each);
    if (r->is_delta)
        k->gate(y, gates, y, width);
}

bool qd_recur(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_error *error) {
    const uint64_t *s = block->spec->sizes;
    size_t inner = a->inner.cols, mixed = a->work.cols, keys = (mixed - inner) / 2,
           tokens = a->inner.rows;
    recurrence r = {qd_rows_kernels[cpu.isa], block, a,
                    .is_delta = block->spec->kind == QD_DELTA_NET};
    r.mixed = r.is_delta ? a->projected[0] : qd_cols(a->projected[0], inner, mixed);
    r.gates = r.is_delta ? a->projected[1] : qd_cols(a->projected[0], 0, inner);
    r.steps =
        r.is_delta ? a->projected[2] : qd_cols(a->projected[0], inner + mixed, s[QD_STATE_HEADS]);
    r.queries = qd_cols(a->work, r.is_delta ? 0 : inner + keys, keys);
    r.keys = qd_cols(a->work, r.is_delta ? keys : inner, keys);
    r.values = qd_cols(a->work, r.is_delta ? 2 * keys : 0, inner);
    return qd_each_row(cpu, tokens, convolve_row, &r, error) &&
           qd_for_each(cpu.runner, tokens / block->network->context * s[QD_STATE_HEADS], run_head,
                       &r, error) &&
           qd_each_row(cpu, tokens, finish_row, &r, error);
}
