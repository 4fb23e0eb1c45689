/* Walks the scheme table with seeded shapes, dtypes, options and awkward values, and holds every
 * instruction set and thread count to the bytes of scalar on one thread, encoding and decoding.
 * Each set's steps are held to those bytes too. It needs no library but libc, so that it runs under
 * qemu-user too. */
#include <stdio.h>

#include "engine/run.h"
#include "engine/scales.h"
#include "layers.h"
#include "steps.h"

/* A scheme's cases are numbered. From STREAMED on, they have the defaults and the shapes of models,
 * as streaming kernels want. From NARROWED on, they have what containers ask for: narrow scales and
 * offset codes. From WEIGHTED on, they have importance. */
enum { STREAMED = 22, NARROWED = 30, WEIGHTED = 33, CASES_PER_SCHEME = 41 };

static const steps_checker *const steps_checkers[] = {QD_EACH_ISA(steps_checker)};

static uint64_t state = 2026;

static uint32_t draw(uint32_t below) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((state >> 32) * below >> 32);
}

#define PICK(...)                                                                                  \
    ((const unsigned[]){__VA_ARGS__})[draw(QD_COUNT(((const unsigned[]){__VA_ARGS__})))]

static float draw_value(unsigned style) {
    float bell = 0;
    for (int i = 0; i < 3; i++)
        bell += (float)draw(1 << 20) * 0x1p-19f - 1;
    switch (style) {
    case 0: /* ties, zeros, and equal magnitudes of both signs */
        return rintf(bell * 8) / 2;
    case 1:
        return bell * 1e-38f;
    case 2:
        return bell * 1e38f;
    case 3:
        return fabsf(bell) + 5;
    default:
        return bell * bell * bell * 0.02f;
    }
}

static qd_shape draw_shape(const qd_scheme *scheme, size_t number) {
    /* Matrices that end inside tiles. The search is slow, so one width stands for the others. */
    if (number == WEIGHTED && scheme->bits == 4)
        return (qd_shape){3, {3, 23, 2048}};
    if (number >= NARROWED)
        return (qd_shape){3, {1 + draw(3), 1 + draw(18), PICK(17, 100, 256, 300)}};
    bool is_slow = scheme->needs_importance; /* a codebook, which has no streaming kernel either */
    if (number >= STREAMED)
        return (qd_shape){2, {1 + draw(is_slow ? 3 : 40), PICK(64, 576, 768, 1024, 4608)}};
    if (number == 0) /* several tiles, so several threads */
        return (qd_shape){2, {is_slow ? 33 : 70, 4096}};
    qd_shape shape = {.rank = 1 + (int)draw(3)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] =
            axis < shape.rank - 1 ? 1 + draw(6) : PICK(1, 3, 17, 32, 100, 256, 768, 1031);
    return shape;
}

static qd_recipe draw_recipe(const qd_scheme *scheme, int rank, size_t number) {
    qd_recipe recipe = qd_recipe_for(scheme);
    if (number >= STREAMED && number < NARROWED) {
        recipe.symmetric |= scheme->uses & QD_USES_AFFINE && scheme->bits > 1;
        return recipe;
    }
    if (scheme->uses & QD_USES_GRID) {
        recipe.granularity = (qd_granularity)draw(QD_PER_GROUP + 1);
        recipe.axis = (int)draw((uint32_t)rank);
        recipe.group_size = PICK(1, 5, 16, 48, 64, 128, 1000);
    }
    if (scheme->uses & QD_USES_AFFINE && scheme->bits > 1)
        recipe.symmetric = draw(2);
    recipe.signs_scales = scheme->uses & QD_USES_AFFINE && recipe.symmetric && number % 3 == 1 &&
                          recipe.granularity == QD_PER_GROUP && recipe.group_size <= 128;
    if (scheme->is_fp4 && number > WEIGHTED && number % 3) {
        recipe.scale_dtype = number % 3 == 1 ? QD_F8_E4M3 : QD_F8_E8M0;
        recipe.global_scale = 1000;
    }
    if (number >= WEIGHTED) { /* only mse reads the weights */
        recipe.method = QD_MSE;
        recipe.group_size = QD_MAX(recipe.group_size, 16);
        recipe.axis = 0;
        return recipe;
    }
    if (number >= NARROWED && scheme->uses & QD_USES_GRID) {
        recipe.scale_dtype = number % 2 ? QD_F16 : QD_BF16;
        recipe.offset_codes = scheme->uses & QD_USES_AFFINE && draw(2);
    }
    qd_method method = (qd_method)draw(QD_MOVING_AVERAGE);
    bool slow = number == 0 || recipe.group_size < 16 ||
                (recipe.granularity == QD_PER_CHANNEL && recipe.axis == rank - 1);
    if (scheme->methods >> method & 1 && !slow)
        recipe.method = method;
    return recipe;
}

/* Measured or guessed weights, for the whole tensor or for each of its matrices. */
static qd_importance draw_importance(const qd_layout *layout, size_t number) {
    if (number < WEIGHTED)
        return (qd_importance){0};
    qd_importance importance = {.rows = (number - WEIGHTED) % 4 < 2 ? layout->shape.dims[1]
                                                                    : layout->rows,
                                .guessed = number % 2};
    size_t count = layout->rows / importance.rows * layout->cols;
    importance.weights = calloc(count + QD_SLACK, sizeof(float));
    for (size_t i = 0; i < count; i++) {
        int exponent = -4 - (int)draw(12); /* apart, as compilers order arguments differently */
        importance.weights[i] = ldexpf((float)(1 + draw(255)), exponent);
    }
    return importance;
}

typedef struct result {
    qd_placed placed;
    uint8_t *bytes;
    size_t size;
    qd_sums sums;
    qd_error error;
} result;

static result run(const qd_tensor *input, const qd_layout *layout, qd_importance importance,
                  const qd_runner *runner) {
    result r = {.placed = {.input = input, .layout = *layout}};
    r.size = qd_place_parts(&r.placed, 0);
    r.bytes = calloc(r.size + 1, 1);
    qd_sink sink = qd_sink_memory(r.bytes);
    qd_statistics statistics = {.of = importance.guessed ? QD_OF_GUESSED_INPUTS : QD_OF_INPUTS,
                                .matrices = importance.weights ? layout->rows / importance.rows : 0,
                                .squares = importance.weights};
    qd_task task = {.target = &r.placed,
                    .measures = !qd_is_quantized(&input->layout),
                    .statistics = &statistics,
                    .use = QD_WEIGHTED};
    qd_engine engine;
    if (!qd_engine_start(&engine, runner, &r.error) ||
        !qd_write_number(&r.placed, QD_GLOBAL_SCALE, layout->recipe.global_scale, &sink,
                         &r.error) ||
        !qd_run_tasks(&engine, &task, 1, &sink, &r.error))
        memset(r.bytes, 0, r.size);
    qd_engine_stop(&engine);
    r.sums = task.sums;
    return r;
}

static uint64_t mix(uint64_t digest, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        digest = (digest ^ ((const uint8_t *)data)[i]) * 0x100000001b3u;
    return digest;
}

typedef struct test_case {
    qd_tensor input;
    qd_layout layout;
    qd_importance importance;
    const float *values; /* the input's */
} test_case;

static const char *check_steps(const test_case *c, const qd_tensor *stored, uint8_t *bytes,
                               const char *isa_name) {
    steps_case given = {
        .layout = &c->layout, .values = c->values, .importance = c->importance, .codes = bytes};
    qd_isa isa;
    qd_error error;
    bool ready =
        qd_isa_select(isa_name, &isa, &error) &&
        (!qd_has_grid(&c->layout) || (qd_grid_init(&given.grid, c->layout.units, &error) &&
                                      qd_read_scales(stored, 0, c->layout.units, given.grid.scales,
                                                     given.grid.zero_points, &error)));
    const char *problem = ready ? steps_checkers[isa]->check(&given) : "the scales cannot be read";
    qd_grid_free(&given.grid);
    return problem;
}

typedef struct outcome {
    uint64_t digest; /* of the codes, the error figures or the error, and the decoded values */
    bool refused;
    const char *problem;
} outcome;

static outcome round_trip(const test_case *c, const qd_runner *runner) {
    result codes = run(&c->input, &c->layout, c->importance, runner);
    outcome o = {.digest = mix(mix(1, codes.bytes, codes.size), &codes.sums, sizeof codes.sums),
                 .refused = codes.error.code};
    o.digest = mix(o.digest, codes.error.detail, strlen(codes.error.detail));
    if (!o.refused) {
        qd_source source = qd_source_memory(codes.bytes, codes.size);
        qd_tensor stored = qd_as_written(&codes.placed, &source);
        result values = run(&stored, &c->input.layout, (qd_importance){0}, runner);
        o.digest = mix(o.digest, values.bytes, values.size);
        o.refused = values.error.code;
        o.problem = check_steps(c, &stored, codes.bytes, runner->isa);
        free(values.bytes);
    }
    free(codes.bytes);
    return o;
}

static bool compare(const qd_scheme *scheme, size_t number, uint64_t *digest) {
    qd_shape shape = draw_shape(scheme, number);
    qd_recipe recipe = draw_recipe(scheme, shape.rank, number);
    qd_dtype dtype =
        (qd_dtype)PICK(QD_F32, QD_F32, QD_BF16, QD_BF16, QD_F16, QD_F64, QD_F8_E4M3, QD_F8_E5M2);
    unsigned style = draw(8);
    size_t count = qd_shape_numel(&shape), bytes = count * qd_dtypes[dtype].bytes;
    float *values = calloc(count + QD_SLACK, sizeof *values);
    uint8_t *stored = malloc(bytes);
    for (size_t i = 0; i < count; i++)
        values[i] = draw_value(style);
    qd_values[QD_SCALAR]->narrow(dtype, values, count, stored);
    qd_values[QD_SCALAR]->widen(dtype, stored, count, values);

    qd_source source = qd_source_memory(stored, bytes);
    test_case c = {
        .input = {.name = "w", .layout = qd_layout_plain(&shape, dtype), .parts = {{&source, 0}}},
        .values = values};
    qd_error error;
    if (!qd_layout_init(&c.layout, &recipe, &shape, dtype, &error))
        abort();
    c.importance = draw_importance(&c.layout, number);
    const char *isa = "scalar";
    outcome expected = round_trip(&c, &(qd_runner){.isa = isa});
    const char *problem = expected.problem;
    if (expected.refused && style != 2)
        problem = "values that are not huge were refused";
    for (size_t i = 0; !problem && qd_isa_name(i + 1); i++) {
        isa = qd_isa_name(i);
        outcome got = round_trip(&c, &(qd_runner){.isa = isa, .threads = 3 - (int)i});
        problem = got.digest == expected.digest ? got.problem : "the bytes are not scalar's";
    }
    if (problem)
        printf("FAIL %s case %zu on %s: %s (%s, %s, style %u, rows of %" PRIu64 ")\n", scheme->name,
               number, isa, problem, qd_dtypes[dtype].name, qd_method_names[recipe.method], style,
               c.layout.cols);
    *digest = mix(*digest, &expected.digest, sizeof expected.digest);
    free(c.importance.weights);
    free(values);
    free(stored);
    return !problem;
}

int main(void) {
    size_t passed = 0, failed = 0;
    uint64_t digest = 1;
    printf("sets:");
    for (size_t i = 0; qd_isa_name(i); i++)
        printf(" %s", qd_isa_name(i));
    printf("\n");
    for (const qd_scheme *scheme = qd_keep + 1; scheme < qd_schemes + qd_scheme_count; scheme++) {
        size_t cases = scheme->uses & QD_USES_IMPORTANCE ? CASES_PER_SCHEME : WEIGHTED;
        for (size_t number = 0; number < cases; number++)
            ++*(compare(scheme, number, &digest) ? &passed : &failed);
        ++*(compare_rounding(scheme, &digest) ? &passed : &failed);
    }
    ++*(compare_arithmetic(&digest) ? &passed : &failed);
    ++*(compare_blocks(&digest) ? &passed : &failed);
    printf("digest %016" PRIx64 "\n%zu passed, %zu failed\n", digest, passed, failed);
    return failed > 0;
}
