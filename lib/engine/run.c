/* Tiles of consecutive tensors are gathered into waves, so that small tensors run side by side. A
 * wave's results are added up in tile order, whatever the threads did. */
#include "engine/run.h"

#include "engine/prepass.h"
#include "engine/scales.h"
#include "engine/sparse.h"

enum { WAVE_TILES = 1024, COPY_BYTES = 4 * QD_TILE_VALUES, CACHED_BYTES = 4 << 20 };

/* A task while it runs. */
typedef struct running_task {
    qd_task *task;
    qd_input input;
    qd_grid grid; /* the scales, if they are chosen before the tiles are encoded */
} running_task;

/* One tile of a task, and what came of it. */
typedef struct tile_work {
    const running_task *owner;
    qd_part part; /* of a copy */
    uint64_t tile, nonzeros, nonfinite;
    qd_sums sums;
    unsigned faults;
} tile_work;

typedef struct run {
    qd_engine *engine;
    const qd_sink *sink; /* NULL to count nonzeros */
    running_task *running;
    tile_work *wave;
    size_t wave_size;
} run;

/* Weighted inputs serve only to choose a scheme. */
static qd_importance importance_of(const qd_task *task) {
    const qd_statistics *s = task->statistics;
    if (task->use != QD_WEIGHTED || !s->squares || s->of == QD_OF_WEIGHTED_INPUTS)
        return (qd_importance){0};
    return (qd_importance){s->squares, task->target->layout.rows / s->matrices,
                           s->of == QD_OF_GUESSED_INPUTS};
}

uint64_t qd_task_bytes(const qd_task *task) {
    const qd_layout *layout = &task->target->input->layout;
    return task->copies ? qd_layout_bytes(layout)
                        : layout->numel * qd_dtypes[layout->code_dtype].bytes;
}

/* `first` is the index in the tensor of the first of these values. */
static bool check_finite(qd_isa isa, tile_work *s, const uint8_t *stored, uint64_t first,
                         size_t count, qd_error *error) {
    const qd_task *task = s->owner->task;
    qd_dtype dtype = task->target->layout.code_dtype;
    float values[QD_STRIP_VALUES + QD_SLACK];
    for (size_t at = 0; at < count; at += QD_STRIP_VALUES) {
        size_t length = QD_MIN(QD_STRIP_VALUES, count - at);
        const uint8_t *strip = stored + at * qd_dtypes[dtype].bytes;
        qd_values[isa]->widen(dtype, strip, length, values);
        if (qd_values[isa]->all_finite(values, length))
            continue;
        for (size_t i = 0; i < length; i++) {
            double value = values[i];
            if (dtype == QD_F64) /* which may only be too large for f32 */
                memcpy(&value, strip + i * sizeof value, sizeof value);
            if (!isfinite(value) && task->copy_check == QD_REFUSE_NONFINITE_COPY)
                return qd_fail_nonfinite(first + at + i, value, error);
            s->nonfinite += !isfinite(value) && value != -INFINITY;
        }
    }
    return true;
}

static bool copy_tile(const run *r, tile_work *s, const qd_workspace *workspace, qd_error *error) {
    const qd_placed *target = s->owner->task->target;
    qd_entry entry;
    qd_layout_entry(&target->layout, s->part, &entry);
    qd_view view = qd_is_quantized(&target->layout)
                       ? (qd_view){target->input->parts[s->part], .element_bytes = 1}
                       : qd_tensor_view(target->input);
    uint64_t offset = s->tile * COPY_BYTES, bytes = QD_MIN(COPY_BYTES, entry.bytes - offset);
    const uint8_t *data = qd_view_read(&view, offset / view.element_bytes,
                                       bytes / view.element_bytes, workspace->input, error);
    return data &&
           (!s->owner->task->copy_check ||
            check_finite(r->engine->isa, s, data, offset / view.element_bytes,
                         bytes / view.element_bytes, error)) &&
           qd_sink_write(r->sink, target->offsets[s->part] + offset, data, bytes, error) &&
           qd_advance(r->engine, bytes, error);
}

static bool encode_strip(const run *r, tile_work *s, const qd_tile *tile, qd_strip *strip,
                         const uint8_t *stored, qd_error *error) {
    const running_task *a = s->owner;
    const qd_layout *layout = &a->task->target->layout;
    const qd_workspace *w = tile->workspace;
    qd_isa isa = r->engine->isa;
    const qd_codec *codec = layout->recipe.scheme->codec[isa];
    qd_sums *sums = a->task->measures && r->sink ? &s->sums : NULL;
    strip->scales = a->grid.scales ? a->grid.scales : w->scales;
    strip->zero_points = a->grid.scales ? a->grid.zero_points : w->zero_points;
    strip->first_unit = a->grid.scales ? 0 : tile->first_unit;
    strip->has_the_scale = a->grid.scales && layout->units == 1;

    bool streams = codec->stream && (!a->grid.scales || strip->has_the_scale) &&
                   layout->recipe.method == QD_MINMAX && layout->recipe.scale_dtype == QD_F32 &&
                   !layout->recipe.signs_scales;
    bool is_bf16 = stored && a->input.tensor->layout.code_dtype == QD_BF16 && !a->input.replaces;
    if (streams && is_bf16 && codec->stream(layout, strip, QD_BF16, stored, sums))
        return true;
    const float *values = qd_tile_values(tile, strip);
    if (streams && !is_bf16 && codec->stream(layout, strip, QD_F32, (const uint8_t *)values, sums))
        return true;

    unsigned faults = 0;
    if (a->grid.scales)
        faults = qd_values[isa]->all_finite(values, strip->count) ? 0 : QD_FAULT_NONFINITE;
    else if (qd_has_grid(layout))
        faults = qd_calibrators[isa]->fit_strip(layout, strip, values);
    s->faults |= faults ? faults : codec->encode(layout, strip, values);
    if (s->faults & QD_FATAL_FAULTS)
        return qd_tile_fail(tile, strip, values, s->faults, error);
    if (sums) {
        codec->decode(layout, strip, w->decoded);
        qd_values[isa]->measure(values, w->decoded, strip->count, sums);
    }
    return true;
}

static uint64_t plane_offset(const qd_placed *target, const qd_region *region, size_t plane) {
    const qd_layout *layout = &target->layout;
    return target->offsets[QD_CODES] + plane * layout->rows * layout->row_bytes +
           qd_codes_offset(layout, region);
}

static bool write_codes(const run *r, const tile_work *s, const qd_tile *tile,
                        uint8_t *const planes[2], qd_error *error) {
    const qd_task *task = s->owner->task;
    const qd_layout *layout = &task->target->layout;
    if (layout->recipe.storage == QD_SPARSE) {
        const uint64_t *before = task->nonzeros_before + s->tile;
        if (qd_sparse_count(layout, &tile->region, planes) != before[1] - before[0])
            return qd_fail(error, QD_SOURCE_FAILED, "the file changed while it was being read");
        return qd_sparse_write(task->target, &tile->region, planes, before[0],
                               tile->workspace->spare, r->sink, error);
    }
    for (size_t plane = 0; plane <= layout->recipe.scheme->two_planes && !r->sink->memory; plane++)
        if (!qd_sink_write(r->sink, plane_offset(task->target, &tile->region, plane), planes[plane],
                           qd_codes_bytes(layout, &tile->region), error))
            return false;
    return true;
}

static bool encode_tile(const run *r, tile_work *s, const qd_workspace *w, qd_error *error) {
    const running_task *a = s->owner;
    const qd_placed *target = a->task->target;
    const qd_layout *layout = &target->layout;
    qd_tile tile;
    if (!qd_tile_open(&tile, &a->input, s->tile, w, error))
        return false;
    uint8_t *planes[2] = {w->output, w->output + qd_codes_bytes(layout, &tile.region)};
    bool direct = r->sink && r->sink->memory && layout->recipe.storage == QD_DENSE;
    bool bypass_cache = direct && layout->rows * layout->row_bytes > CACHED_BYTES;
    for (size_t plane = 0; direct && plane <= layout->recipe.scheme->two_planes; plane++)
        planes[plane] = (uint8_t *)r->sink->memory + plane_offset(target, &tile.region, plane);

    uint64_t start = qd_codes_offset(layout, &tile.region);
    for (uint64_t i = 0; i < tile.strip_count; i++) {
        qd_strip strip;
        const uint8_t *stored = qd_tile_place(&tile, i, &strip);
        size_t offset = qd_codes_offset(layout, &strip.region) - start;
        strip.bypass_cache = bypass_cache;
        strip.codes[0] = planes[0] + offset;
        strip.codes[1] = layout->recipe.scheme->two_planes ? planes[1] + offset : NULL;
        if (!encode_strip(r, s, &tile, &strip, stored, error))
            return false;
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST); /* stores past the caches need a full fence */
    if (!r->sink) {
        s->nonzeros = qd_sparse_count(layout, &tile.region, planes);
        return true;
    }
    return write_codes(r, s, &tile, planes, error) &&
           (!qd_has_grid(layout) || a->grid.scales ||
            qd_write_scales(target, r->sink, tile.first_unit, tile.unit_count, w->scales,
                            w->zero_points, error)) &&
           qd_advance(r->engine,
                      tile.region.rows * tile.region.cols *
                          qd_dtypes[target->input->layout.code_dtype].bytes,
                      error);
}

static bool do_tile(void *context, size_t index, const qd_workspace *workspace, qd_error *error) {
    const run *r = context;
    tile_work s = r->wave[index]; /* a copy, as its neighbours share its cache line */
    bool ok = s.owner->task->copies ? copy_tile(r, &s, workspace, error)
                                    : encode_tile(r, &s, workspace, error);
    r->wave[index] = s;
    return ok || qd_blame(error, "tensor", s.owner->task->target->input->name);
}

static bool flush(run *r, qd_error *error) {
    if (!qd_parallel(r->engine, r->wave_size, do_tile, r, error))
        return false;
    for (const tile_work *s = r->wave; s < r->wave + r->wave_size; s++) {
        qd_task *task = s->owner->task;
        qd_sums_add(&task->sums, &s->sums);
        task->faults |= s->faults;
        task->replaced += s->nonfinite;
        if (!r->sink)
            task->nonzeros_before[s->tile + 1] = task->nonzeros_before[s->tile] + s->nonzeros;
    }
    r->wave_size = 0;
    return true;
}

static bool enqueue(run *r, const running_task *a, qd_part part, uint64_t tiles, qd_error *error) {
    for (uint64_t tile = 0; tile < tiles; tile++) {
        r->wave[r->wave_size++] = (tile_work){.owner = a, .part = part, .tile = tile};
        if (r->wave_size == WAVE_TILES && !flush(r, error))
            return false;
    }
    return true;
}

static bool enqueue_copy(run *r, const running_task *a, qd_error *error) {
    qd_entry entry;
    for (qd_part part = 0; part < QD_PART_COUNT; part++) {
        qd_layout_entry(&a->task->target->layout, part, &entry);
        qd_engine_reserve(r->engine, QD_MIN(entry.bytes, COPY_BYTES) / 4);
        if (!enqueue(r, a, part, qd_ceil_div(entry.bytes, COPY_BYTES), error))
            return false;
    }
    return true;
}

static bool fits_locally(const qd_task *task, const qd_layout *layout) {
    if (!qd_has_grid(layout))
        return true;
    /* A tensor's only scale is worth the finest histogram and the longest search. */
    bool searched = layout->units == 1 &&
                    (layout->recipe.method == QD_MSE || layout->recipe.method == QD_ENTROPY);
    return qd_units_fit_tiles(layout) && !task->observed && !task->given.scales &&
           !task->least_peaks && !searched;
}

/* Gets the scales of all units: from the input if it is being decoded, else for the target. */
static bool prepare_grid(run *r, running_task *a, qd_error *error) {
    const qd_task *task = a->task;
    const qd_layout *layout = a->input.layout;
    if (layout != &task->target->layout)
        return qd_grid_init(&a->input.grid, layout->units, error) &&
               qd_read_scales(a->input.tensor, 0, layout->units, a->input.grid.scales,
                              a->input.grid.zero_points, error);
    if (!qd_grid_init(&a->grid, layout->units, error))
        return false;
    if (task->given.scales) {
        memcpy(a->grid.scales, task->given.scales, layout->units * sizeof(float));
        memcpy(a->grid.zero_points, task->given.zero_points, layout->units * sizeof(int32_t));
    } else if (task->observed
                   ? !qd_fit_observed_units(r->engine, &layout->recipe, task->observed, &a->grid,
                                            error)
                   : !qd_prepass_fit(r->engine, &a->input, task->least_peaks, &a->grid, error)) {
        return false;
    }
    qd_values[r->engine->isa]->round_scales(&layout->recipe, a->grid.scales, layout->units);
    return !r->sink || qd_write_scales(task->target, r->sink, 0, layout->units, a->grid.scales,
                                       a->grid.zero_points, error);
}

bool qd_settle_scales(qd_engine *engine, qd_task *task, const qd_sink *sink, qd_grid *grid,
                      qd_error *error) {
    running_task a = {.task = task};
    qd_input_init(&a.input, engine, task->target->input, &task->target->layout, false);
    a.input.importance = importance_of(task);
    bool ok = prepare_grid(&(run){.engine = engine, .sink = sink}, &a, error);
    *grid = a.grid;
    return ok;
}

static bool start_task(run *r, running_task *a, qd_error *error) {
    qd_task *task = a->task;
    const qd_tensor *tensor = task->target->input;
    if (task->copies)
        return enqueue_copy(r, a, error);
    const qd_layout *layout =
        qd_is_quantized(&tensor->layout) ? &tensor->layout : &task->target->layout;
    if (layout->numel == 0)
        return true;
    bool local = fits_locally(task, layout);
    qd_input_init(&a->input, r->engine, tensor, layout, local);
    a->input.importance = importance_of(task);
    if (!r->sink &&
        !(task->nonzeros_before = qd_allocate(a->input.tile_count + 1, sizeof(uint64_t), error)))
        return false;
    /* Tensors before this one finish first, so that the first fault is the one reported. */
    if (!local && !flush(r, error))
        return false;
    if ((task->replaces_nonfinite &&
         !qd_prepass_nonfinite(r->engine, &a->input, &task->replaced, error)) ||
        (!local && !prepare_grid(r, a, error)))
        return qd_blame(error, "tensor", tensor->name);
    return enqueue(r, a, QD_CODES, a->input.tile_count, error) && (local || flush(r, error));
}

static bool run_all(run *r, qd_task *tasks, size_t count, qd_error *error) {
    r->running = qd_allocate(count, sizeof *r->running, error);
    r->wave = malloc(WAVE_TILES * sizeof *r->wave);
    bool ok = r->running && r->wave;
    if (!ok)
        qd_fail_memory(error);
    for (size_t i = 0; ok && i < count; i++) {
        r->running[i].task = &tasks[i];
        ok = start_task(r, &r->running[i], error);
        qd_grid_free(&r->running[i].grid); /* a task with a grid has finished by now */
        qd_grid_free(&r->running[i].input.grid);
    }
    ok = ok && flush(r, error);
    free(r->wave);
    return ok;
}

bool qd_run_tasks(qd_engine *engine, qd_task *tasks, size_t count, const qd_sink *sink,
                  qd_error *error) {
    run r = {.engine = engine, .sink = sink};
    bool ok = run_all(&r, tasks, count, error);
    free(r.running);
    return ok;
}

bool qd_count_nonzeros(qd_engine *engine, qd_task *task, uint64_t *nonzeros, qd_error *error) {
    assert(task->target->layout.recipe.scheme->two_planes);
    run r = {.engine = engine};
    bool ok = run_all(&r, task, 1, error);
    if (ok)
        *nonzeros = task->nonzeros_before[r.running->input.tile_count];
    free(r.running);
    return ok;
}
