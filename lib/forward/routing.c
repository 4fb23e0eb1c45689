#include "forward/routing.h"

#include "forward/rows.h"

typedef struct routing {
    const qd_block *block;
    qd_matrix scores;
    qd_choice_of_expert *chosen;
} routing;

/* Of equal values, the first is the better. It is left as minus infinity. */
static uint32_t take_best(float *values, size_t count) {
    uint32_t top = 0;
    for (uint32_t i = 1; i < count; i++)
        top = values[i] > values[top] ? i : top;
    values[top] = -INFINITY;
    return top;
}

/* A group counts as much as its best two experts together. */
static void close_weak_groups(const uint64_t *s, float *merits) {
    size_t each = s[QD_EXPERTS] / s[QD_GROUPS];
    float of_group[QD_MAX_EXPERTS] = {0}, left[QD_MAX_EXPERTS];
    memcpy(left, merits, s[QD_EXPERTS] * sizeof *left);
    for (size_t i = 0; i < 2 * s[QD_GROUPS]; i++)
        of_group[i / 2] += merits[i / 2 * each + take_best(left + i / 2 * each, each)];
    for (size_t i = 0; i < s[QD_ROUTED_GROUPS]; i++)
        take_best(of_group, s[QD_GROUPS]);
    for (size_t expert = 0; expert < s[QD_EXPERTS]; expert++)
        merits[expert] = isinf(of_group[expert / each]) ? merits[expert] : -INFINITY;
}

static void route_row(const qd_row_kernels *k, const void *context, size_t row) {
    const routing *r = context;
    const uint64_t *s = r->block->spec->sizes;
    const float *bias = r->block->biases[QD_ROUTER].data,
                *favour = r->block->weights[QD_CHOICE_BIAS].data,
                *scales = r->block->weights[QD_EXPERT_SCALES].data;
    bool by_sigmoid = r->block->network->view.model.arch->routes_by_sigmoid;
    size_t experts = s[QD_EXPERTS], routed = s[QD_ROUTED];
    float *scores = qd_at(r->scores, row, 0), merits[QD_MAX_EXPERTS], best[QD_MAX_EXPERTS] = {0},
          sum = FLT_MIN;
    qd_choice_of_expert *chosen = r->chosen + row * routed;
    if (bias)
        k->add_scaled(scores, 1, bias, experts);
    if (by_sigmoid)
        k->sigmoid(scores, scores, experts);
    memcpy(merits, scores, experts * sizeof *scores);
    if (favour)
        k->add_scaled(merits, 1, favour, experts);
    if (s[QD_GROUPS] > 1)
        close_weak_groups(s, merits);
    for (size_t i = 0; i < routed; i++) {
        chosen[i].expert = take_best(merits, experts);
        sum += best[i] = scores[chosen[i].expert];
    }
    if (!by_sigmoid)
        sum = k->exponentiate(best, 1, best, best[0], routed);
    for (size_t i = 0; i < routed; i++)
        chosen[i].weight = best[i] / sum * (scales ? scales[chosen[i].expert] : 1);
}

bool qd_choose_experts(qd_cpu cpu, const qd_block *block, qd_matrix hidden, qd_matrix scores,
                       qd_choice_of_expert *chosen, qd_error *error) {
    bool has_own_norm = block->weights[QD_ROUTER_NORM].data != NULL;
    if (!qd_norm(cpu, block->network,
                 qd_gains_of(block, has_own_norm ? QD_ROUTER_NORM : block->spec->norm), hidden,
                 hidden, error))
        return false;
    if (has_own_norm) /* which leaves a length of 1 */
        qd_rows_kernels[cpu.isa]->scale(hidden.data, 1 / sqrtf((float)hidden.cols), hidden.data,
                                        NULL, hidden.rows * hidden.cols);
    return qd_multiply(cpu, QD_SET, scores, hidden, qd_transposed(block->weights[QD_ROUTER]),
                       error) &&
           qd_each_row(cpu, hidden.rows, route_row, &(routing){block, scores, chosen}, error);
}
