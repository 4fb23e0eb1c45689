#include "plan/text/smoothing.h"

#include "core/portable_math.h"
#include "engine/prepass.h"
#include "tensor/scaled.h"

/* How much of a channel's size moves from the inputs to the weights. */
#define STRENGTH 0.65

/* In octaves. f16 has few to spare. */
enum { MAX_SHIFT = 10, MAX_F16_SHIFT = 4 };

/* The outputs of a norm, which some matrices take. */
typedef struct channel_set {
    const qd_tensor *takers[QD_MAX_INPUT_MATRICES + 1]; /* ends with NULL */
    float *factors;
    int max_shift;
} channel_set;

/* ---- Views ---- */

static bool wrap(qd_session *s, qd_shelf *shelf, const qd_tensor *given, channel_set *set,
                 qd_error *error) {
    qd_rescaling scaling = given->layout.shape.rank == 1 ? QD_DIVIDE_COLUMNS : QD_MULTIPLY_COLUMNS;
    if (given->layout.dtype == QD_F16)
        set->max_shift = MAX_F16_SHIFT;
    return qd_scale_tensor(shelf, scaling, set->factors, given->layout.dtype,
                           qd_tensor_at(s->plan->prepared, qd_index_of(&s->network, given)), error);
}

static bool has_int8_inputs(const qd_session *s, const qd_tensor *matrix) {
    return s->plan->contents.tensors[qd_index_of(&s->network, matrix)].layout.recipe.inputs ==
           QD_INT8_INPUTS;
}

static bool add_set(qd_session *s, qd_shelf *shelf, const qd_block_spec *b, qd_list *channels,
                    qd_error *error) {
    const qd_model *model = &s->network.view.model;
    const qd_tensor *norm = qd_model_weight(model, b->norm, b->layer);
    channel_set set = {.max_shift = MAX_SHIFT};
    bool suits = norm->layout.dtype <= QD_BF16;
    for (size_t i = 0; b->inputs[i]; i++) {
        set.takers[i] = qd_model_weight(model, b->inputs[i], b->layer);
        suits &= has_int8_inputs(s, set.takers[i]) && set.takers[i]->layout.dtype <= QD_BF16;
    }
    if (!suits)
        return true;
    size_t count = norm->layout.cols;
    if (!(set.factors = qd_arena_floats(&s->plan->arena, count, error)))
        return false;
    for (size_t i = 0; i < count; i++)
        set.factors[i] = 1;
    bool ok = wrap(s, shelf, norm, &set, error);
    for (size_t i = 0; ok && set.takers[i]; i++)
        ok = wrap(s, shelf, set.takers[i], &set, error);
    channel_set *added = ok ? qd_list_extend(channels, 1, sizeof set, error) : NULL;
    if (added)
        *added = set;
    return added != NULL;
}

bool qd_plan_smoothing(qd_session *s, qd_list *channels, qd_error *error) {
    const qd_blocks *blocks = &s->network.blocks;
    if (s->plan->format != &qd_compressed_target)
        return true;
    assert(!s->network.view.model.arch->is_for_gguf); /* so each block has a plain RMS norm */
    qd_shelf *shelf = qd_shelf_new(&s->plan->prepared->arena, error);
    bool ok = shelf != NULL;
    for (const qd_block_spec *b = blocks->items; ok && b < blocks->items + blocks->count; b++)
        ok = add_set(s, shelf, b, channels, error);
    return ok;
}

/* ---- Factors ---- */

static void choose_factors(const channel_set *set, const float *inputs, float *weights,
                           size_t count) {
    double sum = 0, used = 0;
    for (size_t i = 0; i < count; i++) {
        bool is_used = inputs[i] > 0 && weights[i] > 0 && isfinite(inputs[i]);
        weights[i] =
            is_used ? (float)((STRENGTH * qd_log(inputs[i]) - (1 - STRENGTH) * qd_log(weights[i])) *
                              M_LOG2E)
                    : NAN;
        sum += is_used ? weights[i] : 0;
        used += is_used;
    }
    for (size_t i = 0; i < count; i++)
        if (!isnan(weights[i]))
            set->factors[i] = ldexpf(
                1,
                (int)lrint(fmin(fmax(weights[i] - sum / used, -set->max_shift), set->max_shift)));
}

static bool smooth_set(qd_engine *engine, const channel_set *set, const float *inputs,
                       qd_error *error) {
    size_t count = set->takers[0]->layout.cols;
    float *weights = qd_allocate(count, sizeof *weights, error);
    bool ok = weights != NULL;
    for (size_t i = 0; ok && set->takers[i]; i++)
        ok = qd_find_peaks(engine, set->takers[i], QD_PER_CHANNEL, false, weights, error);
    if (ok)
        choose_factors(set, inputs, weights, count);
    free(weights);
    return ok;
}

bool qd_smooth(qd_engine *engine, const qd_network *network, const qd_list *channels,
               float *const *peaks, qd_error *error) {
    const channel_set *sets = channels->items;
    bool ok = true;
    for (size_t i = 0; ok && i < channels->count; i++)
        ok = smooth_set(engine, &sets[i], peaks[qd_index_of(network, sets[i].takers[0])], error);
    return ok;
}
