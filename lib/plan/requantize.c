#include "plan/requantize.h"

#include <pthread.h>

#include "arch/folder/mxfp4_experts.h"
#include "core/warnings.h"
#include "engine/rows.h"
#include "formats/safetensors/compressed.h"
#include "tensor/computed.h"

/* A few quantized tensors among plain ones are an earlier step of the same work. GGUF has its
 * scheme as a whole, in general.file_type. */
void qd_start_requantizing(qd_planner *p) {
    const qd_contents *contents = &p->plan->contents;
    p->requantizes = contents->checkpoint->gguf || qd_is_compressed(contents->checkpoint->config) ||
                     2 * qd_count_quantized(contents) > qd_count_values(contents);
}

/* Any thread may read rows, and needs an engine's buffers to decode them. Those that are not in use
 * wait here, so there are never more than threads. */
typedef struct qd_decoders {
    pthread_mutex_t lock;
    qd_list idle; /* qd_engine */
    qd_tensor_cache *cache;
} qd_decoders;

static void free_decoders(void *object) {
    qd_decoders *d = object;
    for (size_t i = 0; i < d->idle.count; i++)
        qd_engine_stop((qd_engine *)d->idle.items + i);
    free(d->idle.items);
    free(d);
}

static qd_decoders *decoders_new(qd_arena *arena, qd_error *error) {
    qd_decoders *d = qd_arena_own(arena, calloc(1, sizeof *d), free_decoders, error);
    if (d)
        *d = (qd_decoders){PTHREAD_MUTEX_INITIALIZER, .cache = qd_tensor_cache_new(arena, error)};
    return d && d->cache ? d : NULL;
}

typedef struct decoding {
    const qd_tensor *stored;
    qd_decoders *decoders;
} decoding;

static bool decode_rows(const void *context, qd_isa isa, uint64_t first, qd_matrix rows,
                        qd_error *error) {
    const decoding *of = context;
    qd_decoders *d = of->decoders;
    pthread_mutex_lock(&d->lock);
    qd_engine engine =
        d->idle.count ? ((qd_engine *)d->idle.items)[--d->idle.count] : (qd_engine){0};
    pthread_mutex_unlock(&d->lock);
    bool ok = engine.workspaces || qd_engine_start(&engine, NULL, error);
    engine.isa = isa;
    ok = ok && qd_read_rows(&engine, of->stored, first, rows, error);
    pthread_mutex_lock(&d->lock);
    qd_engine *kept = ok ? qd_list_extend(&d->idle, 1, sizeof engine, error) : NULL;
    if (kept)
        *kept = engine;
    pthread_mutex_unlock(&d->lock);
    if (!kept)
        qd_engine_stop(&engine);
    return kept != NULL;
}

static bool warn_kept(qd_plan *plan, const qd_tensor *stored, qd_error *error) {
    return qd_warn(&plan->warnings, QD_ALREADY_QUANTIZED, stored->name, error,
                   "it is already %s, and is kept as it is", stored->layout.recipe.scheme->name);
}

bool qd_decode_input(qd_planner *p, size_t index, qd_error *error) {
    static const qd_formula formula = {.fill = decode_rows};
    qd_plan *plan = p->plan;
    const qd_tensor *stored = plan->contents.tensors[index].input;
    const qd_layout *layout = &stored->layout;
    if (!p->requantizes || layout->shape.rank == 0 ||
        qd_is_trained_quantized(plan->contents.checkpoint, stored))
        return warn_kept(plan, stored, error);
    qd_tensor *decoded = qd_arena_copy(&plan->arena, stored, sizeof *stored, error);
    if (!decoded || (!p->decoders && !(p->decoders = decoders_new(&plan->arena, error))))
        return false;
    plan->contents.tensors[index].input = decoded;
    qd_dtype dtype = qd_dtypes[layout->dtype].kind == QD_FLOAT ? layout->dtype : QD_F32;
    return qd_computed(p->decoders->cache, &formula, &(decoding){stored, p->decoders},
                       sizeof(decoding), &layout->shape, dtype, decoded, error);
}

static bool are_alike(const qd_layout *a, const qd_layout *b) {
    return a->recipe.scheme == b->recipe.scheme && a->recipe.granularity == QD_PER_BLOCK;
}

bool qd_finish_requantizing(qd_planner *p, qd_error *error) {
    qd_plan *plan = p->plan;
    for (size_t i = 0; p->decoders && i < plan->contents.count; i++) {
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
        if (!(stays ? warn_kept(plan, stored, error)
                    : qd_warn(&plan->warnings, QD_ALREADY_QUANTIZED, stored->name, error,
                              "it was already %s, and is decoded first; the two errors add up, so "
                              "start from the original model if you can",
                              stored->layout.recipe.scheme->name)))
            return false;
    }
    return true;
}
