/* Which experts a token goes to. The output has their weights, which add up to about 1, and then
 * their numbers. */
#include "ops/rows.h"

enum { SCORES, CHOICE_BIAS, SCALES };

typedef struct choice {
    size_t count, experts[QD_MAX_ROUTED_SCORES];
    float scores[QD_MAX_ROUTED_SCORES]; /* of all experts, after any sigmoid */
    float shares[QD_MAX_ROUTED_SCORES]; /* of the chosen ones, before their scales */
} choice;

/* Of equal values, the first is the better. It is left as minus infinity. */
static size_t take_best(float *values, size_t count) {
    size_t top = 0;
    for (size_t i = 1; i < count; i++)
        top = values[i] > values[top] ? i : top;
    values[top] = -INFINITY;
    return top;
}

/* A group counts as much as its best two experts together. */
static void close_weak_groups(const qd_op *op, float *merits, size_t experts) {
    size_t groups = op->route.groups, each = experts / groups;
    float of_group[QD_MAX_ROUTED_SCORES] = {0}, left[QD_MAX_ROUTED_SCORES];
    memcpy(left, merits, experts * sizeof *left);
    for (size_t i = 0; i < 2 * groups; i++)
        of_group[i / 2] += merits[i / 2 * each + take_best(left + i / 2 * each, each)];
    for (size_t i = 0; i < op->route.routed_groups; i++)
        take_best(of_group, groups);
    for (size_t expert = 0; expert < experts; expert++)
        merits[expert] = isinf(of_group[expert / each]) ? merits[expert] : -INFINITY;
}

static void choose(const qd_row_kernels *k, const qd_call *c, size_t row, choice *made) {
    size_t experts = c->in[SCORES].width;
    float merits[QD_MAX_ROUTED_SCORES], sum = FLT_MIN;
    memcpy(made->scores, qd_head_at(c->in[SCORES], row, 0), experts * sizeof(float));
    if (c->op.route.by_sigmoid)
        k->sigmoid(made->scores, made->scores, experts);
    memcpy(merits, made->scores, experts * sizeof(float));
    if (c->in[CHOICE_BIAS].data)
        qd_add_scaled(k, merits, 1, c->in[CHOICE_BIAS].data, experts);
    if (c->op.route.groups > 1)
        close_weak_groups(&c->op, merits, experts);
    for (size_t i = 0; i < made->count; i++) {
        made->experts[i] = take_best(merits, experts);
        sum += made->shares[i] = made->scores[made->experts[i]];
    }
    if (!c->op.route.by_sigmoid)
        sum = k->exponentiate(made->shares, 1, made->shares, made->shares[0], made->count);
    for (size_t i = 0; i < made->count; i++)
        made->shares[i] /= sum;
}

static float weight_of(const qd_call *c, const choice *made, size_t i) {
    return made->shares[i] * (c->in[SCALES].data ? c->in[SCALES].data[made->experts[i]] : 1);
}

static void forward_row(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    choice made = {.count = c->out.width / 2};
    float *out = qd_head_at(c->out, row, head);
    choose(k, c, row, &made);
    for (size_t i = 0; i < made.count; i++) {
        out[i] = weight_of(c, &made, i);
        out[made.count + i] = (float)made.experts[i];
    }
}

/* The choice has no gradient, but the weights have. A share is in proportion to exp(score) or to
 * sigmoid(score), whose logarithms have the slopes 1 and 1 - sigmoid(score). */
static void backward_row(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    choice made = {.count = c->out.width / 2};
    const float *d = qd_head_at(c->d_out, row, head);
    float *d_scores = qd_head_at(c->d_in[SCORES], row, head), total = 0;
    choose(k, c, row, &made);
    for (size_t i = 0; i < made.count; i++)
        total += weight_of(c, &made, i) * d[i];
    for (size_t i = 0; i < made.count; i++)
        d_scores[made.experts[i]] +=
            (weight_of(c, &made, i) * d[i] - made.shares[i] * total) *
            (c->op.route.by_sigmoid ? 1 - made.scores[made.experts[i]] : 1);
}

static bool route_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, forward_row, error);
}

static bool route_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, backward_row, error);
}

static double route_cost(const qd_call *c) {
    return qd_floats_in_row(c->in[SCORES]) * qd_floats_in_row(c->out);
}

const qd_op_type qd_route_op = {route_forward, route_backward, route_cost, .overwrites = 0};
