/* out = f(x) * up. But for the sigmoid itself, each f is x * sigmoid(a x + b x³). */
#include "ops/rows.h"

#define CLAMP_LIMIT 7.0f

enum { AT_ONCE = 256 };

static const struct {
    float linear, cubic;
} forms[] = {[QD_SILU_FUNCTION] = {1, 0},
             [QD_GELU_FUNCTION] = {QD_GELU_A, QD_GELU_B},
             [QD_CLAMPED_SILU_FUNCTION] = {1.702f, 0},
             [QD_SIGMOID_FUNCTION] = {1, 0}};

/* Some values of a head, after any clamping, and the sigmoid of each x. */
typedef struct piece {
    size_t count;
    float x[AT_ONCE], up[AT_ONCE], sigmoid[AT_ONCE];
} piece;

static void take_piece(const qd_row_kernels *k, const qd_call *c, const float *x, const float *up,
                       size_t first, piece *p) {
    float linear = forms[c->op.function].linear, cubic = forms[c->op.function].cubic;
    p->count = QD_MIN(AT_ONCE, c->out.width - first);
    memcpy(p->x, x + first, p->count * sizeof *x);
    for (size_t i = 0; i < p->count; i++)
        p->up[i] = up ? up[first + i] : 1;
    for (size_t i = 0; c->op.function == QD_CLAMPED_SILU_FUNCTION && i < p->count; i++) {
        p->x[i] = QD_MIN(p->x[i], CLAMP_LIMIT);
        p->up[i] = QD_MIN(QD_MAX(p->up[i], -CLAMP_LIMIT), CLAMP_LIMIT) + 1;
    }
    for (size_t i = 0; i < p->count; i++)
        p->sigmoid[i] = p->x[i] * (linear + cubic * p->x[i] * p->x[i]);
    k->sigmoid(p->sigmoid, p->sigmoid, p->count);
}

static void forward_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    const float *x = qd_head_at(c->in[0], row, head), *up = qd_head_or_null(c->in[1], row, head);
    float *y = qd_head_at(c->out, row, head);
    if (c->op.function == QD_SILU_FUNCTION || c->op.function == QD_GELU_FUNCTION) {
        (c->op.function == QD_SILU_FUNCTION ? k->gate : k->gelu_gate)(y, x, up, c->out.width);
        return;
    }
    piece p;
    for (size_t first = 0; first < c->out.width; first += AT_ONCE) {
        take_piece(k, c, x, up, first, &p);
        if (c->op.function == QD_CLAMPED_SILU_FUNCTION)
            k->scale(p.up, 1, p.x, p.up, p.count);
        k->scale(y + first, 1, p.sigmoid, p.up, p.count);
    }
}

/* Leaves the gradients in place of the piece's `x` and `up`. */
static void find_gradients(qd_function function, const float *d, piece *p) {
    float linear = forms[function].linear, cubic = forms[function].cubic;
    for (size_t i = 0; function == QD_SIGMOID_FUNCTION && i < p->count; i++) {
        p->x[i] = d[i] * p->up[i] * p->sigmoid[i] * (1 - p->sigmoid[i]);
        p->up[i] = d[i] * p->sigmoid[i];
    }
    for (size_t i = 0; function != QD_SIGMOID_FUNCTION && i < p->count; i++) {
        float x = p->x[i], sigmoid = p->sigmoid[i], slope = linear + 3 * cubic * x * x;
        p->x[i] = d[i] * p->up[i] * sigmoid * (1 + x * slope * (1 - sigmoid));
        p->up[i] = d[i] * x * sigmoid;
    }
}

static void backward_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    const float *x = qd_head_at(c->in[0], row, head), *up = qd_head_or_null(c->in[1], row, head);
    piece p;
    for (size_t first = 0; first < c->out.width; first += AT_ONCE) {
        take_piece(k, c, x, up, first, &p);
        find_gradients(c->op.function, qd_head_at(c->d_out, row, head) + first, &p);
        for (size_t i = 0; c->op.function == QD_CLAMPED_SILU_FUNCTION && i < p.count; i++) {
            p.x[i] = x[first + i] > CLAMP_LIMIT ? 0 : p.x[i];
            p.up[i] = up && fabsf(up[first + i]) > CLAMP_LIMIT ? 0 : p.up[i];
        }
        qd_add_scaled(k, qd_head_at(c->d_in[0], row, head) + first, 1, p.x, p.count);
        if (up)
            qd_add_scaled(k, qd_head_at(c->d_in[1], row, head) + first, 1, p.up, p.count);
    }
}

static bool activation_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, forward_head, error);
}

static bool activation_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, backward_head, error);
}

static double activation_cost(const qd_call *c) { return 20 * qd_floats_in_row(c->out); }

const qd_op_type qd_activation_op = {activation_forward, activation_backward, activation_cost,
                                     .overwrites = 2};
