/* One block as it runs: a buffer for each of its values. The caller fills those of its weights, of
 * its states if it keeps any, and of what is carried to it. */
#ifndef QD_FORWARD_FRAME_H
#define QD_FORWARD_FRAME_H

#include "forward/graph.h"
#include "ops/device.h"

typedef struct qd_frame {
    const qd_graph *graph;
    const qd_block *block;
    qd_positions positions;
    qd_matrix *values, *gradients; /* by the values' numbers */
} qd_frame;

/* It is to be closed after a failure too, which releases its weights and states. */
bool qd_frame_open(qd_frame *frame, const qd_graph *graph, size_t block, qd_positions positions,
                   qd_error *error);
void qd_frame_close(qd_frame *frame, const qd_device *device);

/* In floats for each token. */
static inline size_t qd_room_width(const qd_block *block, qd_purpose purpose) {
    return (purpose == QD_FOR_GRADIENT ? 2 : 1) * block->widths[purpose];
}

/* Lays out the computed values of so many tokens in `room`, and for the gradient, theirs as zeros.
 */
void qd_frame_place(qd_frame *frame, const qd_device *device, qd_purpose purpose, float *room,
                    size_t tokens);

/* Whether an earlier block made the value; and whether this one makes it for a later one. */
static inline bool qd_is_imported(const qd_frame *f, const qd_slot *slot) {
    return qd_value_at(f->graph, slot->value)->first_block < f->block->index;
}

static inline bool qd_is_exported(const qd_frame *f, const qd_slot *slot) {
    return !qd_is_imported(f, slot) && qd_is_carried(qd_value_at(f->graph, slot->value));
}

/* An operand of one head. */
static inline qd_matrix qd_operand_in(const qd_matrix *buffers, qd_operand operand) {
    return qd_cols(buffers[operand.value], operand.col, operand.width);
}

/* Runs the nodes from `first` to before `end`. */
bool qd_frame_forward(const qd_executor *x, const qd_frame *frame, size_t first, size_t end,
                      qd_error *error);
/* Runs all nodes forward as far as the gradient needs, and then back. */
bool qd_frame_backward(const qd_executor *x, const qd_frame *frame, qd_error *error);

#endif
