/* The scales that are one number for a whole matrix: those of its inputs, of its cached outputs,
 * and of its other scales. The matrices that vLLM joins get the same ones. */
#ifndef QD_PLAN_NUMBERS_H
#define QD_PLAN_NUMBERS_H

#include "engine/run.h"
#include "formats/checkpoint.h"

/* Whether the task needs the peaks of its inputs or outputs. */
static inline bool qd_needs_peaks(const qd_task *task) {
    const qd_recipe *recipe = &task->target->layout.recipe;
    return !task->copies && (qd_input_formats[recipe->inputs].is_static || recipe->scales_cache);
}

/* Call it before the tasks run, once they have their peaks. `placed` are their targets, one for
 * each tensor of the checkpoint. It gives those their global scales, and fills in the `given` scale
 * of the preset fp8. */
bool qd_write_global_scales(qd_engine *engine, const qd_checkpoint *checkpoint, qd_placed *placed,
                            const qd_task *tasks, const qd_sink *sink, qd_error *error);

#endif
