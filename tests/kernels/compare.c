/* Walks the scheme table with seeded shapes, dtypes, options and awkward values, and holds every
 * instruction set and thread count to the bytes of scalar on one thread, encoding and decoding. It
 * needs no library but libc, so that it runs under qemu-user too. */
#include <stdio.h>

#include "engine/run.h"

/* From STREAMED on, cases have the defaults and the shapes of models, as streaming kernels want. */
enum { CASES_PER_SCHEME = 30, STREAMED = 22 };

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

static qd_shape draw_shape(size_t number) {
    if (number >= STREAMED)
        return (qd_shape){2, {1 + draw(40), PICK(64, 576, 768, 1024, 4608)}};
    if (number == 0) /* several tiles, so several threads */
        return (qd_shape){2, {70, 4096}};
    qd_shape shape = {.rank = 1 + (int)draw(3)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] =
            axis < shape.rank - 1 ? 1 + draw(6) : PICK(1, 3, 17, 32, 100, 256, 768, 1031);
    return shape;
}

static qd_recipe draw_recipe(const qd_scheme *scheme, int rank, size_t number) {
    qd_recipe recipe = qd_recipe_for(scheme);
    if (number >= STREAMED) {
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
    qd_method method = (qd_method)draw(QD_MOVING_AVERAGE);
    bool slow = number == 0 || recipe.group_size < 16 ||
                (recipe.granularity == QD_PER_CHANNEL && recipe.axis == rank - 1);
    if (scheme->methods >> method & 1 && !slow)
        recipe.method = method;
    return recipe;
}

typedef struct result {
    qd_placed placed;
    uint8_t *bytes;
    size_t size;
    qd_sums sums;
    qd_error error;
} result;

static result run(const qd_tensor *input, const qd_layout *layout, const qd_runner *runner) {
    result r = {.placed = {.input = input, .layout = *layout}};
    r.size = qd_place_parts(&r.placed, 0);
    r.bytes = calloc(r.size + 1, 1);
    qd_sink sink = qd_sink_memory(r.bytes);
    qd_task task = {.target = &r.placed, .measures = !qd_is_quantized(&input->layout)};
    qd_engine engine;
    if (!qd_engine_start(&engine, runner, &r.error) ||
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

/* The digest of the codes, the error figures or the error, and the decoded values. */
static uint64_t round_trip(const qd_tensor *input, const qd_layout *layout, const qd_runner *runner,
                           bool *encoded) {
    result codes = run(input, layout, runner);
    uint64_t digest = mix(mix(1, codes.bytes, codes.size), &codes.sums, sizeof codes.sums);
    digest = mix(digest, codes.error.detail, strlen(codes.error.detail));
    *encoded = !codes.error.code;
    if (*encoded) {
        qd_source source = qd_source_memory(codes.bytes, codes.size);
        qd_tensor stored = qd_as_written(&codes.placed, &source);
        result values = run(&stored, &input->layout, runner);
        digest = mix(digest, values.bytes, values.size);
        *encoded = !values.error.code;
        free(values.bytes);
    }
    free(codes.bytes);
    return digest;
}

static bool compare(const qd_scheme *scheme, size_t number, uint64_t *digest) {
    qd_shape shape = draw_shape(number);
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

    qd_source source = qd_source_memory(stored, bytes);
    qd_tensor input = {
        .name = "w", .layout = qd_layout_plain(&shape, dtype), .parts = {{&source, 0}}};
    qd_layout layout;
    qd_error error;
    bool encoded, same = qd_layout_init(&layout, &recipe, &shape, dtype, &error);
    uint64_t expected = round_trip(&input, &layout, &(qd_runner){.isa = "scalar"}, &encoded);
    same &= encoded || style == 2; /* only huge values may be refused */
    for (size_t i = 0; same && qd_isa_name(i + 1); i++)
        same =
            round_trip(&input, &layout, &(qd_runner){.isa = qd_isa_name(i), .threads = 3 - (int)i},
                       &encoded) == expected;
    if (!same)
        printf("FAIL %s case %zu: %s, %s, style %u, rows of %" PRIu64 "\n", scheme->name, number,
               qd_dtypes[dtype].name, qd_method_names[recipe.method], style, layout.cols);
    *digest = mix(*digest, &expected, sizeof expected);
    free(values);
    free(stored);
    return same;
}

int main(void) {
    size_t passed = 0, failed = 0;
    uint64_t digest = 1;
    printf("sets:");
    for (size_t i = 0; qd_isa_name(i); i++)
        printf(" %s", qd_isa_name(i));
    printf("\n");
    for (const qd_scheme *scheme = qd_keep + 1; scheme < qd_schemes + qd_scheme_count; scheme++)
        for (size_t number = 0; number < CASES_PER_SCHEME; number++)
            ++*(compare(scheme, number, &digest) ? &passed : &failed);
    printf("digest %016" PRIx64 "\n%zu passed, %zu failed\n", digest, passed, failed);
    return failed > 0;
}
