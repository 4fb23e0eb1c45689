#include "forward/network.h"

#include <assert.h>

bool qd_network_init(qd_network *n, const qd_checkpoint *checkpoint, qd_error *error) {
    *n = (qd_network){0};
    return qd_open_view(&n->view, checkpoint, error) &&
           qd_list_blocks(n->view.model.arch, &n->view.hp, &n->blocks, error);
}

void qd_network_free(qd_network *network) {
    free(network->blocks.items);
    free(network->rotations);
}

bool qd_is_block_matrix(const qd_network *n, const qd_tensor *tensor) {
    qd_usage usage = qd_usage_of(&n->view.model, tensor);
    bool found = false;
    for (const qd_block_spec *b = n->blocks.items;
         usage.spec && b < n->blocks.items + n->blocks.count; b++)
        for (const qd_role *role = b->inputs; b->layer == usage.layer && *role; role++)
            found |= usage.spec->role == *role || usage.spec->role == b->output;
    return found && !usage.spec->is_bias;
}

bool qd_network_set_context(qd_network *n, size_t context, qd_error *error) {
    assert(!n->rotations && context > 0);
    n->context = context;
    n->rotated_width = qd_rotated_width(&n->view.hp);
    return (n->rotations = qd_allocate(2 * context * n->rotated_width, sizeof(float), error)) &&
           qd_fill_rope_table(&n->view, context, n->rotations, error);
}
