/* What a plan tells its caller. */
#include "plan/report.h"

#include "engine/scales.h"

qd_stats qd_stats_of(const qd_task *task) {
    const qd_sums *sums = &task->sums;
    double count = (double)task->target->layout.numel;
    return (qd_stats){sqrt(sums->squared_error / count), sums->max_error,
                      sums->absolute_error / count, 10 * log10(sums->signal / sums->squared_error),
                      (double)sums->zeros / count};
}

const qd_options *qd_plan_options(const qd_plan *plan) { return plan->options; }

const char *qd_plan_name(const qd_plan *plan) { return *plan->name ? plan->name : NULL; }

/* ---- The result ---- */

uint64_t qd_plan_bytes(const qd_plan *plan) { return qd_shown(plan)->image.bytes; }

static uint64_t input_bytes(const qd_plan *plan) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan->contents.count; i++)
        bytes += qd_task_bytes(&plan->tasks[i]);
    return bytes;
}

uint64_t qd_plan_work_bytes(const qd_plan *plan) {
    if (plan->stages.shared_bytes)
        return plan->stages.shared_bytes;
    uint64_t bytes = input_bytes(plan);
    for (size_t i = 0; i < plan->members.count; i++)
        bytes += input_bytes(qd_member_at(plan, i));
    return bytes;
}

void qd_plan_result(const qd_plan *plan, qd_result_info *info) {
    const qd_image *image = &qd_shown(plan)->image;
    *info = (qd_result_info){
        plan->format->name, image->files.count ? "tar" : plan->format->extension,
        image->payload_offset, image->payload_offset ? image->payload_bytes : image->bytes};
}

const qd_result_file *qd_plan_file(const qd_plan *plan, size_t index) {
    const qd_list *files = &qd_shown(plan)->image.files;
    return index < files->count ? (const qd_result_file *)files->items + index : NULL;
}

qd_checkpoint *qd_plan_checkpoint(const qd_plan *plan, const qd_source *written, qd_error *error) {
    if (plan->members.count) {
        qd_fail(error, QD_INVALID_OPTION, "a family is no one checkpoint; open a member's files");
        return NULL;
    }
    plan = qd_shown(plan);
    qd_checkpoint *checkpoint = qd_checkpoint_new(error);
    const qd_source *source =
        checkpoint ? qd_checkpoint_copy(checkpoint, written, sizeof *written, error) : NULL;
    bool ok = source != NULL;
    for (size_t i = 0; ok && i < plan->contents.count; i++) {
        qd_tensor tensor = qd_as_written(&plan->contents.tensors[i], source);
        ok = qd_checkpoint_add(checkpoint, tensor.name, &tensor, error);
    }
    if (ok)
        return checkpoint;
    qd_checkpoint_free(checkpoint);
    return NULL;
}

const qd_member_info *qd_plan_member(const qd_plan *plan, size_t index) {
    return index < plan->members.count ? (const qd_member_info *)plan->members.items + index : NULL;
}

/* ---- Costs and losses ---- */

const qd_stage *qd_plan_stage(const qd_plan *plan, size_t index) {
    return index < plan->stages.count ? &plan->stages.items[index].priced : NULL;
}

const qd_cost *qd_plan_cost(const qd_plan *plan) { return plan->cost.tokens ? &plan->cost : NULL; }

const qd_quality *qd_plan_quality(const qd_plan *plan) {
    plan = qd_shown(plan);
    return plan->has_run && plan->quality.tokens ? &plan->quality : NULL;
}

const qd_attempt *qd_plan_attempt(const qd_plan *plan, size_t index) {
    return index < plan->attempts.count ? (const qd_attempt *)plan->attempts.items + index : NULL;
}

/* ---- Tensors and warnings ---- */

size_t qd_plan_count(const qd_plan *plan) {
    size_t count = qd_shown(plan)->contents.count;
    for (size_t i = 0; i < plan->members.count; i++)
        count += qd_member_at(plan, i)->contents.count;
    return count;
}

void qd_plan_tensor(const qd_plan *plan, size_t index, qd_tensor_info *info) {
    size_t member = 0;
    while (member < plan->members.count && index >= qd_member_at(plan, member)->contents.count)
        index -= qd_member_at(plan, member++)->contents.count;
    plan = plan->members.count ? qd_member_at(plan, member) : qd_shown(plan);
    const qd_task *task = &plan->tasks[index];
    const qd_tensor *input = task->target->input;
    qd_describe(input->name,
                plan->contents.operation == QD_DEQUANTIZE ? &input->layout : &task->target->layout,
                info);
    if (task->given.scales && !task->target->layout.recipe.inputs)
        info->method = NULL;
    info->has_stats = plan->has_run && task->measures;
    if (info->has_stats)
        info->stats = qd_stats_of(task);
}

const qd_warning *qd_plan_warning(const qd_plan *plan, size_t index) {
    plan = qd_shown(plan);
    return index < plan->warnings.count ? (const qd_warning *)plan->warnings.items + index : NULL;
}

const qd_warning_group *qd_plan_warning_group(const qd_plan *plan, size_t index) {
    const qd_list *groups = &qd_shown(plan)->warning_groups;
    return index < groups->count ? (const qd_warning_group *)groups->items + index : NULL;
}

bool qd_checkpoint_scales(const qd_checkpoint *checkpoint, size_t index, uint64_t first,
                          size_t count, qd_scale *scales, qd_error *error) {
    const qd_tensor *tensor = qd_tensor_at(checkpoint, index);
    return qd_list_scales(tensor, first, count, scales, error) ||
           qd_blame(error, "tensor", tensor->name);
}
