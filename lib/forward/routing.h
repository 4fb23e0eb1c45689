/* Which experts a token goes to, and how much each of them counts. */
#ifndef QD_FORWARD_ROUTING_H
#define QD_FORWARD_ROUTING_H

#include "forward/block.h"

typedef struct qd_choice_of_expert {
    uint32_t expert;
    float weight; /* a token's weights add up to about 1 */
} qd_choice_of_expert;

/* Gives each token as many choices as the model routes to. It overwrites the states, and `scores`,
 * which is [tokens, experts]. */
bool qd_choose_experts(qd_cpu cpu, const qd_block *block, qd_matrix hidden, qd_matrix scores,
                       qd_choice_of_expert *chosen, qd_error *error);

#endif
