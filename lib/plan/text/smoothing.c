#include "plan/text/smoothing.h"

#include "engine/prepass.h"
#include "plan/statistics/smoothquant.h"
#include "tensor/scaled.h"

/* How much of a channel's size moves from the inputs to the weights. */
#define STRENGTH 0.65

/* In octaves. f16 has few to spare. */
enum { MAX_SHIFT = 10, MAX_F16_SHIFT = 4 };

enum { MAX_TAKERS = 8 };

/* The outputs of a norm, and the matrices that take them. */
typedef struct channel_set {
    const qd_tensor *gains, *biases; /* the second may be NULL */
    const qd_tensor *takers[MAX_TAKERS];
    size_t count;
    float *factors;
    int max_shift;
} channel_set;

static size_t index_of(const qd_plan *plan, const qd_tensor *tensor) {
    return (size_t)(tensor - qd_tensor_at(plan->prepared, 0));
}

/* ---- Where it is done ---- */

static bool is_plain_floats(const qd_tensor *tensor) {
    return tensor && tensor->layout.dtype <= QD_BF16 && !qd_is_quantized(&tensor->layout);
}

static bool can_take_factors(const qd_plan *plan, const qd_tensor_spec *spec,
                             const qd_tensor *matrix) {
    return is_plain_floats(matrix) && matrix->layout.shape.rank == 2 &&
           spec->form != QD_TRANSPOSED && spec->form != QD_GROUPED_COLS &&
           plan->contents.tensors[index_of(plan, matrix)].layout.recipe.inputs == QD_INT8_INPUTS;
}

/* Whether all that takes the norm's outputs can make up for the factors. A router takes those of
 * the feed-forward norm, and must see them as they are. */
static bool find_set(const qd_plan *plan, const qd_hparams *hp, const qd_tensor_spec *norm,
                     uint64_t layer, channel_set *set) {
    const qd_model *model = &plan->model;
    *set = (channel_set){qd_spec_tensor(model, norm, layer),
                         qd_spec_tensor(model, qd_spec_for(model->arch, norm->role, true), layer),
                         .max_shift = MAX_SHIFT};
    bool suits = !norm->cols && !norm->is_bias && is_plain_floats(set->gains) &&
                 (!set->biases || is_plain_floats(set->biases)) &&
                 !(norm->role == QD_FFN_NORM && qd_features_at(hp, layer) & QD_ROUTES);
    for (const qd_tensor_spec *spec = model->arch->tensors->layer; suits && spec->hub_name;
         spec++) {
        if (!spec->norm || spec->norm != norm->role || !qd_has_tensor(hp, spec, layer))
            continue;
        const qd_tensor *matrix = qd_spec_tensor(model, spec, layer);
        assert(set->count < MAX_TAKERS);
        set->takers[set->count++] = matrix;
        suits = can_take_factors(plan, spec, matrix);
    }
    return suits && set->count;
}

static bool wrap(qd_plan *plan, qd_tensor_cache *cache, const qd_tensor *given, channel_set *set,
                 qd_error *error) {
    qd_rescaling scaling = given->layout.shape.rank == 1 ? QD_DIVIDE_COLUMNS : QD_MULTIPLY_COLUMNS;
    if (given->layout.dtype == QD_F16)
        set->max_shift = MAX_F16_SHIFT;
    return qd_scale_tensor(cache, scaling, set->factors, given->layout.dtype,
                           qd_tensor_at(plan->prepared, index_of(plan, given)), error);
}

static bool add_set(qd_plan *plan, qd_tensor_cache *cache, channel_set set, qd_list *channels,
                    qd_error *error) {
    size_t count = set.gains->layout.cols;
    if (!(set.factors = qd_arena_floats(&plan->arena, count, error)))
        return false;
    for (size_t i = 0; i < count; i++)
        set.factors[i] = 1;
    bool ok = wrap(plan, cache, set.gains, &set, error) &&
              (!set.biases || wrap(plan, cache, set.biases, &set, error));
    for (size_t i = 0; ok && i < set.count; i++)
        ok = wrap(plan, cache, set.takers[i], &set, error);
    channel_set *added = ok ? qd_list_extend(channels, 1, sizeof set, error) : NULL;
    if (added)
        *added = set;
    return added != NULL;
}

/* A gain that is stored less one cannot be divided exactly in its own dtype. */
bool qd_plan_smoothing(qd_session *s, qd_list *channels, qd_error *error) {
    qd_plan *plan = s->plan;
    const qd_hparams *hp = &s->network.view.hp;
    const qd_arch *arch = plan->model.arch;
    if (!plan->format->takes_presets || !arch || arch->has_gains_less_one)
        return true;
    qd_tensor_cache *cache = qd_tensor_cache_new(&plan->prepared->arena, error);
    bool ok = cache != NULL;
    channel_set set;
    for (uint64_t layer = 0; layer < hp->sizes[QD_LAYERS]; layer++)
        for (const qd_tensor_spec *norm = arch->tensors->layer; ok && norm->hub_name; norm++)
            ok = !find_set(plan, hp, norm, layer, &set) ||
                 add_set(plan, cache, set, channels, error);
    return ok;
}

/* ---- Factors ---- */

static bool smooth_set(qd_engine *engine, const channel_set *set, const qd_statistics *inputs,
                       qd_error *error) {
    size_t count = set->takers[0]->layout.cols;
    float *weights = qd_allocate(count, sizeof *weights, error);
    bool ok = weights != NULL;
    for (size_t i = 0; ok && i < set->count; i++)
        ok = qd_find_peaks(engine, set->takers[i], QD_PER_CHANNEL, false, weights, error);
    qd_smoothing_rule rule = {STRENGTH,        1 - STRENGTH,   QD_GEOMETRIC_MEAN,
                              -set->max_shift, set->max_shift, .whole_octaves = true};
    ok = ok && qd_smoothing_factors(&rule, inputs, weights, set->factors, error);
    free(weights);
    return ok;
}

bool qd_smooth(qd_engine *engine, const qd_plan *plan, const qd_list *channels, qd_error *error) {
    const channel_set *sets = channels->items;
    bool ok = true;
    for (size_t i = 0; ok && i < channels->count; i++) {
        const qd_statistics *inputs = &plan->statistics[index_of(plan, sets[i].takers[0])];
        ok = !inputs->peaks || smooth_set(engine, &sets[i], inputs, error);
    }
    return ok;
}
