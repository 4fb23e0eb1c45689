/* Rotary position embeddings. Their gradient is the same turn, backwards. */
#include "core/portable_math.h"
#include "ops/rows.h"

static void turn(const qd_row_kernels *k, const qd_call *c, size_t row, float *head,
                 float direction) {
    size_t position = qd_position_of(c->positions, row);
    k->rotate(head + c->op.rope.first, c->op.rope.turns_neighbours,
              qd_head_at(c->in[1], position, 0), direction, c->op.rope.width / 2);
    double periods =
        c->op.rope.growth != 0 ? floor((double)position / c->op.rope.growth_period) : 0;
    if (periods > 0)
        k->scale(head, (float)(1 + c->op.rope.growth * qd_log(1 + periods)), head, NULL,
                 c->out.width);
}

static void forward_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    float *y = qd_head_at(c->out, row, head);
    memmove(y, qd_head_at(c->in[0], row, head), c->out.width * sizeof *y);
    turn(k, c, row, y, 1);
}

static void backward_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    float *d = qd_head_at(c->d_out, row, head);
    turn(k, c, row, d, -1);
    qd_add_scaled(k, qd_head_at(c->d_in[0], row, head), 1, d, c->out.width);
}

static bool rope_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, forward_head, error);
}

static bool rope_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, backward_head, error);
}

static double rope_cost(const qd_call *c) { return 3 * qd_floats_in_row(c->out); }

const qd_op_type qd_rope_op = {rope_forward, rope_backward, rope_cost, .overwrites = 1};
