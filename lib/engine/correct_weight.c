/* A model's matrix may be one of a stack, and may be stored transposed. */
#include "engine/correct_weight.h"

#include "rounding/rounding.h"
#include "tensor/lazy.h"

/* The layout of one matrix of a stack. False if its bytes are not apart from the others'. */
static bool layout_of_matrix(const qd_layout *stack, qd_layout *one) {
    qd_recipe recipe = stack->recipe;
    if (recipe.granularity == QD_PER_CHANNEL && recipe.axis == 0)
        recipe.granularity = QD_PER_TENSOR;
    return !recipe.scheme->two_planes && recipe.granularity != QD_PER_CHANNEL &&
           qd_layout_init(one, &recipe, &(qd_shape){2, {stack->shape.dims[1], stack->cols}},
                          stack->dtype, &(qd_error){0}) &&
           qd_layout_bytes(one) * stack->shape.dims[0] == qd_layout_bytes(stack);
}

bool qd_can_correct_each_matrix(const qd_task *task) {
    const qd_layout *layout = &task->target->layout;
    qd_layout one;
    if (task->copies || layout->shape.rank != 3)
        return !task->copies && qd_can_correct(layout);
    return !task->given.scales && layout_of_matrix(layout, &one) && qd_can_correct(&one);
}

/* Makes `target` that of one of its matrices. */
static bool take_matrix(qd_placed *target, size_t index, qd_arena *arena, qd_error *error) {
    qd_layout stack = target->layout;
    qd_tensor *input = qd_arena_copy(arena, target->input, sizeof *input, error);
    layout_of_matrix(&stack, &target->layout);
    for (qd_part part = 0; part < QD_PART_COUNT; part++) {
        qd_entry entry;
        qd_layout_entry(&target->layout, part, &entry);
        target->offsets[part] += index * entry.bytes;
    }
    if (!input || !qd_lazy_slice(arena, (qd_piece_of){target->input, index * target->layout.numel},
                                 &target->layout.shape, input, error))
        return false;
    input->name = target->input->name;
    target->input = input;
    return true;
}

bool qd_correct_weight(qd_engine *engine, qd_task *task, const qd_weight *matrix, qd_matrix gram,
                       uint64_t tokens, const qd_regression_target *aim, qd_hessian *hessian,
                       const qd_sink *sink, qd_error *error) {
    static const qd_statistics of_rows = {.of = QD_OF_ROW_INPUTS};
    qd_arena arena = {0};
    qd_placed target = *task->target;
    qd_task one = *task;
    one.target = &target;
    if (matrix->is_transposed) {
        one.use = QD_BY_GRAM;
        one.statistics = &of_rows;
    }
    bool ok =
        (target.layout.shape.rank == 2 || take_matrix(&target, matrix->matrix, &arena, error)) &&
        qd_prepare_hessian(engine, &one, gram, tokens, hessian, error) &&
        (matrix->is_transposed ? qd_run_corrected_by_rows(engine, &one, hessian, sink, error)
                               : qd_run_corrected(engine, &one, hessian, aim, sink, error));
    qd_sums_add(&task->sums, &one.sums);
    task->faults |= one.faults;
    qd_arena_free(&arena);
    return ok;
}
