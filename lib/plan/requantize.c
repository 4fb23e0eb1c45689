#include "plan/requantize.h"

#include "arch/folder/mxfp4_experts.h"
#include "core/warnings.h"
#include "engine/rows.h"

/* A few quantized tensors among plain ones are an earlier step of the same work. GGUF has its
 * scheme as a whole, in general.file_type. */
void qd_start_requantizing(qd_planner *p) {
    const qd_contents *contents = &p->plan->contents;
    uint64_t quantized = 0;
    for (size_t i = 0; i < contents->count; i++) {
        const qd_layout *layout = &contents->tensors[i].layout;
        quantized += qd_is_quantized(layout) ? layout->numel : 0;
    }
    p->requantizes = contents->checkpoint->gguf || 2 * quantized > qd_count_values(contents);
}

static bool decode_rows(const void *tensor, qd_isa isa, uint64_t first, qd_matrix rows,
                        qd_error *error) {
    qd_engine engine;
    bool ok = qd_engine_start(&engine, NULL, error);
    engine.isa = isa;
    ok = ok && qd_read_rows(&engine, tensor, first, rows, error);
    qd_engine_stop(&engine);
    return ok;
}

bool qd_decode_input(qd_planner *p, size_t index, qd_error *error) {
    static const qd_formula formula = {.fill = decode_rows};
    qd_plan *plan = p->plan;
    const qd_tensor *stored = plan->contents.tensors[index].input;
    const qd_layout *layout = &stored->layout;
    if (!p->requantizes || layout->shape.rank == 0 ||
        qd_is_trained_quantized(plan->contents.checkpoint, stored))
        return qd_warn(&plan->warnings, QD_ALREADY_QUANTIZED, stored->name, error,
                       "it is already %s, and is kept as it is", layout->recipe.scheme->name);
    qd_tensor *decoded = qd_arena_copy(&plan->arena, stored, sizeof *stored, error);
    if (!decoded || (!p->shelf && !(p->shelf = qd_shelf_new(&plan->arena, error))))
        return false;
    plan->contents.tensors[index].input = decoded;
    qd_dtype dtype = qd_dtypes[layout->dtype].kind == QD_FLOAT ? layout->dtype : QD_F32;
    return qd_computed(p->shelf, &formula, stored, sizeof *stored, &layout->shape, dtype, decoded,
                       error);
}

static bool are_alike(const qd_layout *a, const qd_layout *b) {
    return a->recipe.scheme == b->recipe.scheme && a->recipe.granularity == QD_PER_BLOCK;
}

bool qd_finish_requantizing(qd_planner *p, qd_error *error) {
    qd_plan *plan = p->plan;
    for (size_t i = 0; p->shelf && i < plan->contents.count; i++) {
        qd_placed *target = &plan->contents.tensors[i];
        qd_task *task = &plan->tasks[i];
        const qd_tensor *stored = qd_tensor_at(plan->contents.checkpoint, i);
        if (!qd_is_quantized(&stored->layout) || target->input == stored)
            continue;
        bool stays = task->copies || are_alike(&target->layout, &stored->layout);
        if (stays) {
            *target = (qd_placed){.input = stored, .layout = stored->layout};
            *task = (qd_task){.target = target, .copies = true, .statistics = task->statistics};
        }
        if (!qd_warn(&plan->warnings, QD_ALREADY_QUANTIZED, stored->name, error,
                     stays ? "it is already %s, and is kept as it is"
                           : "it was already %s, and is decoded first; the two errors add up, so "
                             "start from the original model if you can",
                     stored->layout.recipe.scheme->name))
            return false;
    }
    return true;
}
