#include "layers.h"

#include "blocks.h"
#include "engine/gram.h"
#include "engine/rows.h"
#include "ops/rows.h"
#include "seeded.h"

/* None is a multiple of a vector, a panel or a block. */
enum { ROWS = 19, COLS = 83, TERMS = 270 };

typedef uint64_t trial(qd_engine *engine, const qd_scheme *scheme);

static uint64_t run_rows(const qd_row_kernels *k, const float *x, const float *other, float *y) {
    float found[] = {k->dot(x, other, TERMS), k->largest(x, TERMS),
                     k->exponentiate(y, 40, x, 2, TERMS)};
    uint64_t hash = hash_of(hash_of(1, found, sizeof found), y, TERMS * sizeof *y);
    k->scale(y, 30, x, other, TERMS);
    k->gate(y, y, other, TERMS);
    k->gelu_gate(y, y, other, TERMS);
    k->cap(y, 7, TERMS);
    qd_add_scaled(k, y, 0.3f, x, TERMS);
    k->add_squares(y, 0.7f, other, TERMS);
    k->rotate(y, false, other, 1, 21);
    k->rotate(y, true, other, -1, 21);
    for (qd_inputs inputs = QD_PLAIN_INPUTS + 1; inputs < QD_INPUTS_COUNT; inputs++) {
        const qd_input_format *format = &qd_input_formats[inputs];
        qd_add_scaled(k, y, 0.9f, x, TERMS);
        k->round_inputs(y, TERMS, format, qd_scheme_find(format->scheme), 0.7f);
        hash = hash_of(hash, y, TERMS * sizeof *y);
    }
    k->sigmoid(y, y, TERMS);
    return hash_of(hash, y, TERMS * sizeof *y);
}

static uint64_t run_arithmetic(qd_engine *engine, const qd_scheme *scheme) {
    (void)scheme;
    qd_matrix a = seeded(COLS, TERMS, 1), b = seeded(TERMS, TERMS, 2), c = seeded(COLS, TERMS, 3);
    qd_cpu cpu = qd_cpu_of(engine);
    qd_error error;
    for (qd_precision p = 0; p < QD_PRECISIONS; p++)
        require(qd_multiply_in(cpu, p, QD_ADD, c, a, b, &error) &&
                    qd_multiply_in(cpu, p, QD_SUBTRACT, c, a, qd_transposed(b), &error) &&
                    qd_multiply_in(cpu, p, QD_SET, b, qd_transposed(a), c, &error),
                &error);
    uint64_t hash =
        hash_matrix(run_rows(qd_rows_kernels[cpu.isa], a.data, qd_at(a, 1, 0), c.data), b);
    free(a.data);
    free(b.data);
    free(c.data);
    return hash;
}

static qd_tensor tensor_of(qd_matrix m, const qd_source *source) {
    return (qd_tensor){.name = "tensor",
                       .layout = qd_layout_plain(&(qd_shape){2, {m.rows, m.cols}}, QD_F32),
                       .parts = {[QD_CODES] = {.source = source}}};
}

static uint64_t run_rounding(qd_engine *engine, const qd_scheme *scheme) {
    qd_matrix weights = seeded(ROWS, COLS, 4), inputs = seeded(COLS, COLS, 5),
              sums = seeded(COLS, COLS, 6);
    qd_source sources[] = {qd_source_memory(weights.data, sizeof(float) * ROWS * COLS),
                           qd_source_memory(sums.data, sizeof(float) * COLS * COLS)};
    qd_tensor tensor = tensor_of(weights, &sources[0]), square = tensor_of(sums, &sources[1]);
    qd_recipe recipe = qd_recipe_for(scheme);
    recipe.method = scheme->methods & 1u << QD_MSE ? QD_MSE : recipe.method;
    recipe.group_size = scheme->uses & QD_USES_GRID ? 24 : recipe.group_size;
    qd_placed target = {.input = &tensor};
    qd_statistics statistics = {.channels = COLS, .tokens = 999, .gram.square = &square};
    qd_task task = {.target = &target, .statistics = &statistics, .use = QD_BY_GRAM};
    qd_error error;
    require(qd_layout_init(&target.layout, &recipe, &tensor.layout.shape, QD_F32, &error) &&
                qd_multiply(qd_cpu_of(engine), QD_SET, sums, qd_transposed(inputs), inputs, &error),
            &error);
    size_t bytes = qd_place_parts(&target, 0);
    qd_sink sink = qd_sink_memory(qd_allocate(bytes, 1, &error));
    require(sink.memory && qd_run_by_gram(engine, &task, &sink, &error), &error);
    uint64_t hash = hash_of(1, sink.memory, bytes);
    free(sink.memory);
    free(sums.data);
    free(inputs.data);
    free(weights.data);
    return hash;
}

static uint64_t run_on(const char *isa, int threads, trial *run, const qd_scheme *scheme) {
    qd_engine engine;
    qd_error error;
    require(qd_engine_start(&engine, &(qd_runner){.isa = isa, .threads = threads}, &error), &error);
    uint64_t hash = run(&engine, scheme);
    qd_engine_stop(&engine);
    return hash;
}

static bool compare(trial *run, const char *name, const qd_scheme *scheme, uint64_t *digest) {
    uint64_t expected = run_on("scalar", 1, run, scheme);
    bool ok = true;
    for (size_t i = 0; qd_isa_name(i + 1); i++) { /* the last is scalar */
        if (run_on(qd_isa_name(i), 3, run, scheme) == expected)
            continue;
        printf("%s: %s differs from scalar\n", name, qd_isa_name(i));
        ok = false;
    }
    *digest = hash_of(*digest, &expected, sizeof expected);
    return ok;
}

bool compare_arithmetic(uint64_t *digest) {
    return compare(run_arithmetic, "the arithmetic of layers", NULL, digest);
}

bool compare_blocks(uint64_t *digest) { return compare(run_blocks, "a whole block", NULL, digest); }

bool compare_rounding(const qd_scheme *scheme, uint64_t *digest) {
    return scheme->granularity == QD_NO_SCALES ||
           compare(run_rounding, scheme->name, scheme, digest);
}
