#include "plan/statistics/loaders.h"

#include "core/warnings.h"
#include "engine/tile.h"
#include "formats/gguf/imatrix.h"
#include "formats/safetensors/safetensors.h"
#include "plan/statistics/calibration.h"

/* Of the mean. A column that the samples never used is not thereby free to ruin. */
#define MIN_WEIGHT 1e-4

struct qd_loader_kind {
    /* `name` has one of qd_gram_suffixes. */
    bool (*gram)(const void *source, const char *name, qd_statistics *, qd_error *);
    bool (*squares)(const void *source, const qd_tensor *, qd_statistics *, qd_error *);
    bool (*peaks)(const void *source, const char *name, size_t channels, qd_statistics *,
                  qd_error *);
};

/* There is a vector for the tensor, or one for each of its matrices. */
static bool make_room(const qd_layout *layout, uint64_t count, qd_statistics *record,
                      qd_error *error) {
    uint64_t matrices = qd_shape_product(&layout->shape, 0, layout->shape.rank - 2);
    if (count != layout->cols && count != matrices * layout->cols)
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "its rows have %" PRIu64 " values, and its `importance` has %" PRIu64
                       "; a calibration for this needs axis=-1",
                       layout->cols, count);
    return qd_start_squares(record, QD_OF_INPUTS, count / layout->cols, layout->cols, error);
}

/* ---- From a file ---- */

static bool gram_in_file(const void *file, const char *name, qd_statistics *record,
                         qd_error *error) {
    const qd_tensor *square = qd_tensor_named(file, name);
    return !square || qd_gram_in(file, square, record, error);
}

static bool squares_in_file(const void *file, const qd_tensor *tensor, qd_statistics *record,
                            qd_error *error) {
    char *name = qd_format(error, "%s" QD_IMATRIX_SUFFIX, tensor->name);
    if (!name)
        return false;
    const qd_tensor *entry = qd_tensor_named(file, name);
    free(name);
    if (entry && entry->layout.code_dtype != QD_F32)
        return qd_fail(error, QD_MALFORMED_FILE, "its `importance` is not f32");
    return !entry || (make_room(&tensor->layout, entry->layout.numel, record, error) &&
                      qd_source_read(entry->parts[QD_CODES].source, entry->parts[QD_CODES].offset,
                                     record->squares, qd_layout_bytes(&entry->layout), error));
}

static bool take_extremes(const float *low, const float *high, size_t channels,
                          qd_statistics *record, qd_error *error) {
    bool ok = qd_start_peaks(record, channels, error);
    for (size_t i = 0; ok && i < channels; i++)
        record->peaks[i] = fmaxf(fabsf(low[i]), fabsf(high[i]));
    return ok;
}

/* A file has the extremes as two rows. */
static bool peaks_in_file(const void *file, const char *name, size_t channels,
                          qd_statistics *record, qd_error *error) {
    const qd_tensor *rows = qd_tensor_named(file, name);
    if (!rows || rows->layout.dtype != QD_F32 || qd_is_quantized(&rows->layout) ||
        !qd_shape_equal(&rows->layout.shape, &(qd_shape){2, {2, channels}}))
        return true;
    float *values = qd_allocate(2 * channels + QD_SLACK, sizeof *values, error);
    bool ok = values && qd_read_finite(rows, 0, 2 * channels, values, error) &&
              take_extremes(values, values + channels, channels, record, error);
    free(values);
    return ok;
}

extern const qd_reader qd_safetensors_reader;

static qd_checkpoint *open_grams(const qd_file *file, qd_error *error) {
    qd_checkpoint *sums = qd_checkpoint_new(error);
    const qd_source *source =
        sums ? qd_checkpoint_copy(sums, &file->source, sizeof *source, error) : NULL;
    bool ok = source && qd_safetensors_read(sums, source, error), has_gram = false;
    for (size_t i = 0; ok && i < sums->tensors.count; i++)
        has_gram |= qd_is_gram(qd_tensor_at(sums, i));
    if (ok && has_gram)
        return sums;
    if (ok)
        qd_fail(error, QD_MALFORMED_FILE,
                "it is neither a file of llama-imatrix nor one with tensors named *%s",
                qd_gram_suffixes[0]);
    qd_blame(error, "file", file->name);
    qd_checkpoint_free(sums);
    return NULL;
}

bool qd_open_file_loader(const qd_file *file, qd_arena *arena, qd_loader *loader, qd_error *error) {
    static const struct qd_loader_kind kind = {gram_in_file, squares_in_file, peaks_in_file};
    uint8_t head[QD_HEAD_BYTES];
    if (!qd_read_head(&file->source, head, error))
        return false;
    qd_checkpoint *opened =
        (qd_safetensors_reader.recognises(head) ? open_grams : qd_imatrix_open)(file, error);
    *loader = (qd_loader){&kind, opened};
    return opened && qd_arena_own(arena, opened, qd_checkpoint_release, error);
}

/* ---- From a calibration ---- */

static bool gram_in_calibration(const void *calibration, const char *name, qd_statistics *record,
                                qd_error *error) {
    (void)error;
    const qd_gram_record *stored = qd_calibration_gram(calibration, name);
    if (stored) {
        record->channels = stored->size;
        record->tokens = stored->tokens;
        record->gram.triangle = stored->triangle;
    }
    return true;
}

static bool squares_in_calibration(const void *calibration, const qd_tensor *tensor,
                                   qd_statistics *record, qd_error *error) {
    const qd_observer *seen = qd_calibration_find(calibration, tensor->name, false);
    if (!seen && tensor->source_name)
        seen = qd_calibration_find(calibration, tensor->source_name, false);
    if (seen && !make_room(&tensor->layout, seen->units, record, error))
        return false;
    for (size_t col = 0; seen && col < seen->units; col++)
        record->squares[col] = (float)fmin(seen->squares[col] / (double)seen->counts[col], FLT_MAX);
    return true;
}

static bool peaks_in_calibration(const void *calibration, const char *name, size_t channels,
                                 qd_statistics *record, qd_error *error) {
    const qd_observer *seen = qd_calibration_find(calibration, name, false);
    return !seen || seen->units != channels ||
           take_extremes(seen->min, seen->max, channels, record, error);
}

qd_loader qd_calibration_loader(const qd_calibration *calibration) {
    static const struct qd_loader_kind kind = {gram_in_calibration, squares_in_calibration,
                                               peaks_in_calibration};
    return (qd_loader){calibration ? &kind : NULL, calibration};
}

/* ---- From either ---- */

bool qd_load_gram(qd_loader loader, const qd_tensor *tensor, qd_statistics *record,
                  qd_error *error) {
    const char *names[] = {tensor->name, tensor->source_name};
    for (size_t i = 0; loader.kind && i < 2 * QD_COUNT(names) && names[i / 2]; i++) {
        qd_statistics found = {0};
        char *name = qd_format(error, "%s%s", names[i / 2], qd_gram_suffixes[i % 2]);
        bool ok = name && loader.kind->gram(loader.source, name, &found, error);
        free(name);
        if (!ok)
            return false;
        if (!qd_has_gram(&found))
            continue;
        bool by_rows = i % 2 != tensor->is_transposed;
        uint64_t inputs = by_rows ? tensor->layout.rows : tensor->layout.cols;
        record->of = by_rows ? QD_OF_ROW_INPUTS : QD_OF_INPUTS;
        record->channels = inputs;
        record->tokens = found.tokens;
        record->gram = found.gram;
        return (tensor->layout.shape.rank == 2 && found.channels == inputs) ||
               qd_fail(error, QD_DIMENSION_MISMATCH,
                       "its `importance` is for a matrix with %zu inputs, and it has %" PRIu64
                       " %s",
                       found.channels, inputs, by_rows ? "rows" : "columns");
    }
    return true;
}

bool qd_load_peaks(qd_loader loader, const char *name, size_t channels, qd_statistics *record,
                   qd_error *error) {
    return !loader.kind || loader.kind->peaks(loader.source, name, channels, record, error);
}

/* Only ratios within a vector matter, so each gets a mean of one. */
static bool normalise(float *weights, size_t count, uint64_t *zeros, qd_error *error) {
    double mean = 0;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(weights[i]) || weights[i] < 0)
            return qd_fail(error, QD_MALFORMED_FILE, "its `importance` has the value %g",
                           (double)weights[i]);
        mean += weights[i] / (double)count;
        *zeros += weights[i] == 0;
    }
    for (size_t i = 0; i < count; i++)
        weights[i] = mean > 0 ? (float)fmax(weights[i] / mean, MIN_WEIGHT) : 1;
    return true;
}

bool qd_load_squares(qd_loader loader, const qd_tensor *tensor, qd_statistics *record,
                     qd_list *warnings, qd_error *error) {
    if (!qd_load_gram(loader, tensor, record, error))
        return false;
    if (record->of == QD_OF_ROW_INPUTS || !(loader.kind || qd_has_gram(record)))
        return true; /* those say nothing of its columns */
    if (!(qd_has_gram(record) ? make_room(&tensor->layout, record->channels, record, error) &&
                                    qd_gram_diagonal(record, record->squares, error)
                              : loader.kind->squares(loader.source, tensor, record, error)))
        return false;
    if (!record->squares)
        return qd_warn(
            warnings, QD_MISSING_IMPORTANCE, tensor->name, error,
            "`importance` has no tensor of this name, so its columns are weighed as without one");
    uint64_t zeros = 0;
    for (size_t i = 0; i < record->matrices; i++)
        if (!normalise(record->squares + i * record->channels, record->channels, &zeros, error))
            return false;
    return !zeros ||
           qd_warn(warnings, QD_MISSING_IMPORTANCE, tensor->name, error,
                   "`importance` is zero for %" PRIu64 " columns, which the samples never used",
                   zeros);
}

/* ---- From a norm ---- */

/* Inputs are more uneven than the gains that cause them, and a small gain is no proof of a small
 * input. Of the forms tried on four models, this left the least truly weighted error. */
bool qd_guess_squares(const qd_census *census, size_t index, qd_statistics *record,
                      qd_error *error) {
    size_t cols = qd_census_tensor(census, index)->layout.cols;
    uint64_t zeros = 0;
    if (!qd_input_squares(census, index, &record->squares, error))
        return false;
    float *squares = record->squares;
    if (!squares)
        return true;
    *record = (qd_statistics){QD_OF_GUESSED_INPUTS, cols, 1, .squares = squares};
    bool ok = normalise(squares, cols, &zeros, error);
    for (size_t col = 0; col < cols; col++)
        squares[col] = squares[col] * squares[col] + 2;
    return ok && normalise(squares, cols, &zeros, error);
}
