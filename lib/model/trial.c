#include "model/trial.h"

/* Enough to tell a scheme's error to about one part in a hundred. */
enum { SAMPLE_VALUES = 1 << 16, LONGEST_ROW = 1 << 14 };

typedef struct sample {
    qd_shape shape;
    float *values;
    qd_importance importance; /* with a vector for each row */
} sample;

/* Rows are taken evenly. Where they are too short for blocks, all but the first axis are one row.
 */
static bool take_sample(const qd_tensor *tensor, const qd_importance *importance, sample *s,
                        qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    uint64_t rows =
                 layout->cols < 32 && layout->shape.rank > 1 ? layout->shape.dims[0] : layout->rows,
             length = layout->numel / rows;
    uint64_t cols = QD_MIN(length, LONGEST_ROW),
             taken = QD_MIN(rows, SAMPLE_VALUES / qd_round_up(cols, 32));
    *s = (sample){{2, {taken, cols}},
                  qd_allocate(taken * cols + QD_SLACK, sizeof(float), error),
                  {qd_allocate(taken * cols, sizeof(float), error), 1}};
    bool ok = s->values && s->importance.weights;
    for (uint64_t row = 0; ok && row < taken; row++) {
        uint64_t first = (2 * row + 1) * rows / (2 * taken) * length;
        ok = qd_read_finite(tensor, first, cols, s->values + row * cols, error);
        for (uint64_t col = 0; col < cols; col++)
            s->importance.weights[row * cols + col] =
                importance->weights ? *qd_weights_at(layout, importance, first + col) : 1;
    }
    return ok;
}

/* Gives the tensor a place at the end of `*bytes`. */
static void append(qd_placed *tensor, uint64_t *bytes) {
    qd_entry entry;
    for (qd_part part = 0; part < QD_PART_COUNT; part++) {
        qd_layout_entry(&tensor->layout, part, &entry);
        tensor->offsets[part] = *bytes;
        *bytes += qd_round_up(entry.bytes, sizeof(float));
    }
}

/* Returns the tensors' bytes, and their count as the source's size. */
static void *run_into_memory(qd_engine *engine, qd_placed *targets, size_t count,
                             qd_importance importance, qd_source *result, qd_error *error) {
    qd_task tasks[QD_MOST_CANDIDATES];
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        append(&targets[i], &bytes);
        tasks[i] = (qd_task){&targets[i], .importance = importance};
    }
    qd_sink sink = qd_sink_memory(qd_allocate(bytes, 1, error));
    *result = qd_source_memory(sink.memory, bytes);
    if (sink.memory && qd_run_tasks(engine, tasks, count, &sink, error))
        return sink.memory;
    free(sink.memory);
    return NULL;
}

/* Returns the sample as each candidate decodes it, one after another. */
static float *round_trip(qd_engine *engine, char *name, const sample *s,
                         const qd_candidate *candidates, size_t count, qd_error *error) {
    qd_source source = qd_source_memory(s->values, qd_shape_numel(&s->shape) * sizeof(float)),
              codes, decoded;
    qd_tensor input = {name, qd_layout_plain(&s->shape, QD_F32), .parts = {{&source, 0}}},
              stored[QD_MOST_CANDIDATES];
    qd_placed targets[QD_MOST_CANDIDATES];
    for (size_t i = 0; i < count; i++) {
        targets[i].input = &input;
        if (!qd_layout_init(&targets[i].layout, &candidates[i].recipe, &s->shape, QD_F32, error))
            return NULL;
    }
    void *encoded = run_into_memory(engine, targets, count, s->importance, &codes, error);
    for (size_t i = 0; encoded && i < count; i++) {
        stored[i] = qd_as_written(&targets[i], &codes);
        targets[i] = (qd_placed){&stored[i], .layout = input.layout};
    }
    float *values =
        encoded ? run_into_memory(engine, targets, count, (qd_importance){0}, &decoded, error)
                : NULL;
    free(encoded);
    return values;
}

bool qd_try_candidates(qd_engine *engine, const qd_tensor *tensor, const qd_importance *importance,
                       qd_candidate *candidates, size_t count, double *mean_square,
                       qd_error *error) {
    sample s;
    float *decoded = take_sample(tensor, importance, &s, error)
                         ? round_trip(engine, tensor->name, &s, candidates, count, error)
                         : NULL;
    size_t size = decoded ? qd_shape_numel(&s.shape) : 0;
    *mean_square = 0;
    for (size_t at = 0; at < size; at++) {
        *mean_square += (double)s.values[at] * s.values[at] / (double)size;
        double weight = s.importance.weights[at] / (double)size;
        for (size_t i = 0; i < count; i++) {
            double miss = decoded[i * size + at] - s.values[at];
            candidates[i].error += weight * miss * miss;
        }
    }
    free(s.values);
    free(s.importance.weights);
    free(decoded);
    return size > 0;
}
