#include "plan/text/balance.h"

#include "core/portable_math.h"
#include "engine/layers/sequential.h"
#include "engine/layers/squares.h"
#include "engine/whole_rows.h"
#include "forward/kernels.h"
#include "rounding/hessian.h"
#include "tensor/scaled.h"

/* A column's size becomes this power of what it adds to the outputs. The errors alone would call
 * for a half, but a group's scale follows its largest weight. */
#define STRENGTH 0.25
/* As a share of a typical input's square: other text may use what this one did not. */
#define UNSEEN 0.35
#define MAX_FACTOR 8.0

enum {
    MEASURED_TOKENS = 2048,
    MAX_TAKERS = 2 * (QD_MAX_INPUT_MATRICES + 1), /* of two blocks, each with a router */
    SLAB_ROWS = 256,
};

/* Some channels, with the tensors that give them and those that take them, in the session's own
 * network. Both lists end with NULL. */
typedef struct site {
    const qd_tensor *givers[3], *takers[MAX_TAKERS + 1];
    size_t count, sets; /* each expert has a set of its own between its matrices */
    float *factors;
} site;

/* ---- Where to balance ---- */

static const qd_task *task_of(const qd_session *s, const qd_tensor *tensor) {
    return &s->plan->tasks[qd_index_of(&s->network, tensor)];
}

static bool stays(const qd_session *s, const qd_tensor *tensor, qd_dtype dtype) {
    const qd_layout *layout = &task_of(s, tensor)->target->layout;
    return !qd_is_quantized(layout) && layout->code_dtype == dtype &&
           tensor->layout.code_dtype == dtype;
}

/* nvfp4's own scales have too little range for rows of other sizes. */
static bool gains(const qd_session *s, const qd_tensor *matrix) {
    const qd_task *task = task_of(s, matrix);
    const qd_recipe *recipe = &task->target->layout.recipe;
    return qd_rounds_sequentially(&s->network, task, matrix) && qd_fits_own_scales(task) &&
           recipe->inputs == QD_PLAIN_INPUTS && recipe->scheme != qd_scheme_find("nvfp4");
}

/* A tensor that is kept in 16 bits would be rounded again. */
static bool bears(const qd_session *s, const qd_tensor *tensor) {
    return gains(s, tensor) || stays(s, tensor, QD_F32);
}

static const qd_tensor *bias_of(const qd_model *model, qd_role role, size_t layer) {
    return qd_spec_tensor(model, qd_spec_for(model->arch, role, true), layer);
}

static bool shares_norm(const qd_blocks *blocks, const qd_block_spec *a, const qd_block_spec *b) {
    return b < blocks->items + blocks->count && a->layer == b->layer && a->norm == b->norm;
}

/* Between a norm and all that takes its outputs. */
static bool find_at_norm(const qd_session *s, const qd_block_spec *first, site *at) {
    const qd_model *model = &s->network.model;
    const qd_blocks *blocks = &s->network.blocks;
    if (!first->norm || (first > blocks->items && shares_norm(blocks, first - 1, first)))
        return false;
    const qd_tensor *norm = qd_model_weight(model, first->norm, first->layer),
                    *bias = bias_of(model, first->norm, first->layer);
    *at = (site){.givers = {norm, bias}, .count = norm->layout.cols, .sets = 1};
    const qd_tensor **next = at->takers;
    for (const qd_block_spec *b = first; shares_norm(blocks, first, b); b++) {
        for (const qd_role *role = b->inputs; *role; role++)
            *next++ = qd_model_weight(model, *role, b->layer);
        for (const qd_role *role = b->small; *role; role++)
            if (*role == QD_SHARED_ROUTER ||
                (*role == QD_ROUTER && !qd_model_weight(model, QD_ROUTER_NORM, b->layer)))
                *next++ = qd_model_weight(model, *role, b->layer);
        assert(next <= at->takers + MAX_TAKERS);
    }
    qd_dtype dtype = norm->layout.code_dtype;
    bool suits = dtype <= QD_BF16 && stays(s, norm, dtype) && (!bias || stays(s, bias, QD_F32)) &&
                 gains(s, at->takers[0]);
    for (next = at->takers; *next; next++)
        suits &= bears(s, *next);
    return suits;
}

/* Between the up projection and the down projection. The gate only multiplies what passes. */
static bool find_inside(const qd_session *s, const qd_block_spec *b, site *at) {
    const qd_model *model = &s->network.model;
    if (b->kind < QD_ROUTED_EXPERTS || b->kind > QD_SHARED_EXPERT ||
        model->arch->activation > QD_GELU)
        return false;
    qd_role up = b->inputs[b->inputs[1] != 0]; /* which alone has the gate's rows too, first */
    const qd_tensor *down = qd_model_weight(model, b->output, b->layer);
    *at = (site){.givers = {qd_model_weight(model, up, b->layer)},
                 .takers = {down},
                 .count = b->inner_width,
                 .sets = qd_matrices_in(&down->layout)};
    return gains(s, down) && bears(s, at->givers[0]) && !bias_of(model, up, b->layer);
}

/* ---- The views ---- */

static bool make_views(qd_session *s, qd_shelf *shelf, const qd_checkpoint *scaled, site *at,
                       qd_error *error) {
    bool ok = (at->factors = qd_arena_floats(&s->plan->arena, at->sets * at->count, error)) != NULL;
    for (const qd_tensor *const *t = at->givers; ok && *t; t++) {
        bool is_matrix = (*t)->layout.shape.rank > 1;
        qd_factors factors = {at->factors, .divide = true, .rows = (*t)->layout.rows / at->sets,
                              .count = at->count, .of_rows = is_matrix};
        ok = qd_scale_tensor(shelf, factors, is_matrix ? QD_F32 : (*t)->layout.code_dtype,
                             qd_tensor_at(scaled, qd_index_of(&s->network, *t)), error);
    }
    for (const qd_tensor *const *t = at->takers; ok && *t; t++) {
        qd_factors factors = {at->factors, .rows = (*t)->layout.rows / at->sets,
                              .count = at->count};
        ok = qd_scale_tensor(shelf, factors, QD_F32,
                             qd_tensor_at(scaled, qd_index_of(&s->network, *t)), error);
    }
    return ok;
}

static bool make_network(qd_session *s, qd_balance *balance, qd_error *error) {
    const qd_checkpoint *original = s->network.model.checkpoint;
    qd_checkpoint *scaled = qd_checkpoint_derive(original, error);
    qd_shelf *shelf =
        scaled && qd_plan_own(s->plan, scaled, error) ? qd_shelf_new(&scaled->arena, error) : NULL;
    bool ok = shelf != NULL;
    for (size_t i = 0; ok && i < original->tensors.count; i++)
        ok = qd_checkpoint_add(scaled, qd_tensor_at(original, i)->name, qd_tensor_at(original, i),
                               error);
    ok = ok && qd_network_init(&balance->network, scaled, error) &&
         qd_network_set_context(&balance->network, s->samples.context, error);
    for (size_t i = 0; ok && i < balance->sites.count; i++)
        ok = make_views(s, shelf, scaled, (site *)balance->sites.items + i, error);
    return ok;
}

static bool add_site(qd_balance *balance, const site *at, qd_error *error) {
    site *added = qd_list_extend(&balance->sites, 1, sizeof *at, error);
    if (added)
        *added = *at;
    return added != NULL;
}

static qd_pass_cost pass_cost(const qd_session *s) {
    return qd_squares_cost(&s->network, qd_thinned_tokens(&s->samples, MEASURED_TOKENS));
}

bool qd_plan_balance(qd_session *s, qd_balance *balance, qd_error *error) {
    const qd_blocks *blocks = &s->network.blocks;
    bool ok = true;
    site at;
    for (const qd_block_spec *b = blocks->items; ok && b < blocks->items + blocks->count; b++)
        ok = (!find_at_norm(s, b, &at) || add_site(balance, &at, error)) &&
             (!find_inside(s, b, &at) || add_site(balance, &at, error));
    return ok && (!balance->sites.count ||
                  (qd_session_expect(s, pass_cost(s), error) && make_network(s, balance, error)));
}

void qd_balance_free(qd_balance *balance) {
    qd_network_free(&balance->network);
    free(balance->sites.items);
}

/* ---- The factors ---- */

/* Adds up the squares by column. Every row counts the same, since each has scales of its own. */
static bool add_sizes(qd_engine *engine, const site *at, const qd_tensor *matrix, qd_matrix room,
                      qd_error *error) {
    const qd_row_kernels *k = qd_rows_kernels[engine->isa];
    uint64_t rows = matrix->layout.rows;
    for (uint64_t first = 0; first < rows; first += room.rows) {
        qd_matrix slab = qd_rows(room, 0, QD_MIN(room.rows, rows - first));
        if (!qd_read_rows(engine, matrix, first, slab, error))
            return false;
        for (size_t row = 0; row < slab.rows; row++) {
            const float *w = qd_at(slab, row, 0);
            float length = k->dot(w, w, slab.cols);
            if (length > FLT_MIN && length < FLT_MAX)
                k->add_squares(at->factors + (first + row) / (rows / at->sets) * at->count,
                               1 / length, w, slab.cols);
        }
    }
    return true;
}

/* Turns the columns' summed squares into their factors, whose geometric mean is 1. */
static void choose_factors(float *sizes, const float *inputs, size_t count, uint64_t rows) {
    double unseen = UNSEEN * qd_typical_square(inputs, count), mean = 0;
    bool was_reached = unseen > 0 && isfinite(unseen);
    qd_importance_from_squares(sizes, count, rows);
    for (size_t i = 0; i < count; i++) {
        double input = was_reached ? qd_log(inputs[i] / unseen + 1) : 0;
        sizes[i] = (float)((STRENGTH * input - (1 - STRENGTH) * qd_log(sizes[i])) / 2);
        mean += sizes[i] / (double)count;
    }
    for (size_t i = 0; i < count; i++)
        sizes[i] = (float)fmin(fmax(qd_exp(sizes[i] - mean), 1 / MAX_FACTOR), MAX_FACTOR);
}

/* A gain of 16 bits is rounded when it is divided, so its factor becomes what it was divided by. */
static bool match_gains(qd_engine *engine, const site *at, const qd_tensor *scaled, qd_matrix room,
                        qd_error *error) {
    float *before = qd_at(room, 0, 0), *after = qd_at(room, 1, 0);
    if (!qd_read_rows(engine, at->givers[0], 0, qd_rows(room, 0, 1), error) ||
        !qd_read_wide(engine->isa, scaled, 0, at->count, after, error))
        return false;
    for (size_t i = 0; i < at->count; i++)
        at->factors[i] = isnormal(after[i]) ? before[i] / after[i] : 1;
    return true;
}

static bool balance_site(const qd_session *s, qd_engine *engine, const qd_network *scaled,
                         const site *at, float *const *squares, qd_error *error) {
    float *inputs = squares[qd_index_of(&s->network, at->takers[0])];
    for (size_t i = 1; at->sets == 1 && i < qd_matrices_in(&at->takers[0]->layout); i++)
        qd_rows_kernels[engine->isa]->add_scaled(inputs, 1, inputs + i * at->count, at->count);
    memset(at->factors, 0, at->sets * at->count * sizeof *at->factors);
    qd_matrix room;
    uint64_t rows = 0;
    bool ok = qd_matrix_init(&room, SLAB_ROWS, at->count, error);
    for (const qd_tensor *const *t = at->takers; ok && *t; t++) {
        ok = add_sizes(engine, at, *t, room, error);
        rows += (*t)->layout.rows / at->sets;
    }
    for (size_t i = 0; ok && i < at->sets; i++)
        choose_factors(at->factors + i * at->count, inputs + i * at->count, at->count, rows);
    size_t giver = qd_index_of(&s->network, at->givers[0]);
    ok =
        ok && (at->givers[0]->layout.shape.rank > 1 ||
               match_gains(engine, at, qd_tensor_at(scaled->model.checkpoint, giver), room, error));
    free(room.data);
    return ok;
}

bool qd_find_balance(qd_session *s, qd_engine *engine, const qd_balance *balance, qd_error *error) {
    if (!balance->sites.count)
        return true;
    size_t count = s->plan->contents.count;
    qd_sequences thinned;
    uint32_t *ids = qd_thin_samples(&s->samples, MEASURED_TOKENS, &thinned, error);
    qd_pass pass = qd_session_pass(s, engine, "calibrating", thinned, pass_cost(s).operations);
    float **squares = ids ? qd_allocate(count, sizeof *squares, error) : NULL;
    bool ok = squares && qd_gather_squares(&pass, squares, error);
    for (size_t i = 0; ok && i < balance->sites.count; i++)
        ok = balance_site(s, engine, &balance->network, (const site *)balance->sites.items + i,
                          squares, error);
    for (size_t i = 0; squares && i < count; i++)
        free(squares[i]);
    free(squares);
    free(ids);
    return ok;
}
