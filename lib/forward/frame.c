#include "forward/frame.h"

bool qd_frame_open(qd_frame *f, const qd_graph *graph, size_t block, qd_positions positions,
                   qd_error *error) {
    *f = (qd_frame){graph, qd_block_at(graph, block), positions, .values = NULL};
    f->values = qd_allocate(2 * graph->values.count, sizeof *f->values, error);
    f->gradients = f->values ? f->values + graph->values.count : NULL;
    return f->values != NULL;
}

void qd_frame_close(qd_frame *f, const qd_device *device) {
    for (size_t i = 0; f->values && i < f->graph->values.count; i++)
        if (qd_value_at(f->graph, i)->origin != QD_COMPUTED)
            device->release(f->values[i]);
    free(f->values);
    *f = (qd_frame){0};
}

void qd_frame_place(qd_frame *f, const qd_device *device, qd_purpose purpose, float *room,
                    size_t tokens) {
    float *gradients = room + tokens * f->block->widths[purpose];
    for (size_t i = f->block->first_slot; i < f->block->end_slot; i++) {
        const qd_slot *slot = qd_slot_at(f->graph, i);
        size_t width = qd_value_at(f->graph, slot->value)->width,
               offset = tokens * slot->offsets[purpose];
        f->values[slot->value] = qd_matrix_of(room + offset, tokens, width);
        if (purpose == QD_FOR_GRADIENT)
            f->gradients[slot->value] = qd_matrix_of(gradients + offset, tokens, width);
    }
    if (purpose == QD_FOR_GRADIENT)
        device->clear(qd_matrix_of(gradients, tokens, f->block->widths[purpose]));
}

static qd_array array_of(const qd_matrix *buffers, qd_operand operand) {
    qd_matrix m = buffers[operand.value];
    return (qd_array){m.data ? m.data + operand.col : NULL,
                      m.rows,
                      operand.heads,
                      operand.width,
                      m.row_step,
                      operand.head_step};
}

static qd_call call_of(const qd_executor *x, const qd_frame *f, size_t index) {
    const qd_node *node = qd_node_at(f->graph, index);
    qd_call call = {node->op,
                    x->precision,
                    f->positions,
                    .out = array_of(f->values, node->out),
                    .state = array_of(f->values, node->state),
                    .d_out = array_of(f->gradients, node->out)};
    for (size_t i = 0; i < QD_MAX_OP_INPUTS; i++) {
        call.in[i] = array_of(f->values, node->in[i]);
        call.d_in[i] = array_of(f->gradients, node->in[i]);
    }
    return call;
}

bool qd_frame_forward(const qd_executor *x, const qd_frame *f, size_t first, size_t end,
                      qd_error *error) {
    for (size_t i = first; i < end; i++) {
        qd_call call = call_of(x, f, i);
        if (!x->device->forward(x->cpu, &call, error))
            return false;
    }
    return true;
}

/* No backward kernel reads its output, and that of a sum reads no values at all. So the last node
 * before the final sums need not run, which in most blocks is their last matmul. */
static size_t end_of_needed(const qd_frame *f) {
    size_t end = f->block->end_node;
    while (end > f->block->first_node && qd_node_at(f->graph, --end)->op.kind == QD_OP_ADD)
        continue;
    return end;
}

bool qd_frame_backward(const qd_executor *x, const qd_frame *f, qd_error *error) {
    bool ok = qd_frame_forward(x, f, f->block->first_node, end_of_needed(f), error);
    for (size_t i = f->block->end_node; ok && i-- > f->block->first_node;) {
        qd_call call = call_of(x, f, i);
        ok = x->device->backward(x->cpu, &call, error);
    }
    return ok;
}
