#include "plan/statistics/importance.h"

#include "core/warnings.h"
#include "formats/gguf/imatrix.h"
#include "formats/safetensors/safetensors.h"
#include "plan/statistics/calibration.h"

/* Of the mean. A column that the samples never used is not thereby free to ruin. */
#define MIN_WEIGHT 1e-4

extern const qd_reader qd_safetensors_reader;

qd_checkpoint *qd_importance_open(const qd_file *file, qd_error *error) {
    uint8_t head[QD_HEAD_BYTES];
    if (!qd_read_head(&file->source, head, error))
        return NULL;
    if (!qd_safetensors_reader.recognises(head))
        return qd_imatrix_open(file, error);
    qd_checkpoint *sums = qd_checkpoint_new(error);
    const qd_source *source =
        sums ? qd_checkpoint_copy(sums, &file->source, sizeof *source, error) : NULL;
    bool ok = source && qd_safetensors_read(sums, source, error), has_products = false;
    for (size_t i = 0; ok && i < sums->tensors.count; i++)
        has_products |= qd_is_products(qd_tensor_at(sums, i));
    if (ok && has_products)
        return sums;
    if (ok)
        qd_fail(error, QD_MALFORMED_FILE,
                "it is neither a file of llama-imatrix nor one with tensors named *%s",
                qd_product_suffixes[0]);
    qd_blame(error, "file", file->name);
    qd_checkpoint_free(sums);
    return NULL;
}

static bool find_products(const char *matrix, bool by_rows, const qd_checkpoint *sums,
                          const qd_calibration *calibration, qd_products *found, qd_error *error) {
    char *name = qd_format(error, "%s%s", matrix, qd_product_suffixes[by_rows]);
    if (!name)
        return false;
    const qd_tensor *square = sums ? qd_tensor_named(sums, name) : NULL;
    const qd_product_record *stored = sums ? NULL : qd_calibration_products(calibration, name);
    free(name);
    if (stored)
        *found = (qd_products){.size = stored->size,
                               .tokens = stored->tokens,
                               .by_rows = by_rows,
                               .triangle = stored->triangle};
    return !square || qd_products_in(sums, square, found, error);
}

bool qd_products_of(const qd_tensor *tensor, const qd_checkpoint *sums,
                    const qd_calibration *calibration, qd_products *found, qd_error *error) {
    const char *names[] = {tensor->name, tensor->source_name};
    *found = (qd_products){0};
    for (size_t i = 0; i < 2 * QD_COUNT(names) && names[i / 2] && !found->size; i++)
        if (!find_products(names[i / 2], i % 2, sums, calibration, found, error))
            return false;
    found->by_rows = found->size && found->by_rows != tensor->is_transposed;
    uint64_t inputs = found->by_rows ? tensor->layout.rows : tensor->layout.cols;
    return !found->size || (tensor->layout.shape.rank == 2 && found->size == inputs) ||
           qd_fail(error, QD_DIMENSION_MISMATCH,
                   "its `importance` is for a matrix with %zu inputs, and it has %" PRIu64 " %s",
                   found->size, inputs, found->by_rows ? "rows" : "columns");
}

/* There is a vector for the tensor, or one for each of its matrices. */
static bool make_room(const qd_layout *layout, uint64_t count, qd_importance *found,
                      qd_error *error) {
    uint64_t matrices = qd_shape_product(&layout->shape, 0, layout->shape.rank - 2);
    if (count != layout->cols && count != matrices * layout->cols)
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "its rows have %" PRIu64 " values, and its `importance` has %" PRIu64
                       "; a calibration for this needs axis=-1",
                       layout->cols, count);
    *found =
        (qd_importance){qd_allocate(count, sizeof(float), error), layout->numel / count, false};
    return found->weights != NULL;
}

static bool from_sums(const qd_tensor *tensor, const qd_checkpoint *sums, qd_importance *found,
                      qd_error *error) {
    char *name = qd_format(error, "%s" QD_IMATRIX_SUFFIX, tensor->name);
    if (!name)
        return false;
    const qd_tensor *entry = qd_tensor_named(sums, name);
    free(name);
    if (entry && entry->layout.code_dtype != QD_F32)
        return qd_fail(error, QD_MALFORMED_FILE, "its `importance` is not f32");
    return !entry || (make_room(&tensor->layout, entry->layout.numel, found, error) &&
                      qd_source_read(entry->parts[QD_CODES].source, entry->parts[QD_CODES].offset,
                                     found->weights, qd_layout_bytes(&entry->layout), error));
}

static bool from_calibration(const qd_tensor *tensor, const qd_calibration *calibration,
                             qd_importance *found, qd_error *error) {
    const qd_observer *observer = qd_calibration_find(calibration, tensor->name, false);
    if (!observer && tensor->source_name)
        observer = qd_calibration_find(calibration, tensor->source_name, false);
    if (observer && !make_room(&tensor->layout, observer->units, found, error))
        return false;
    for (size_t col = 0; observer && col < observer->units; col++)
        found->weights[col] =
            (float)fmin(observer->squares[col] / (double)observer->counts[col], FLT_MAX);
    return true;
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

bool qd_importance_of(const qd_tensor *tensor, const qd_checkpoint *sums,
                      const qd_calibration *calibration, qd_importance *found, qd_list *warnings,
                      qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    qd_products products;
    if (!qd_products_of(tensor, sums, calibration, &products, error))
        return false;
    if (products.by_rows)
        return true; /* they say nothing of its columns */
    if (!(products.size ? make_room(layout, products.size, found, error) &&
                              qd_products_diagonal(&products, found->weights, error)
          : sums ? from_sums(tensor, sums, found, error)
                 : from_calibration(tensor, calibration, found, error)))
        return false;
    if (!found->weights)
        return qd_warn(
            warnings, QD_MISSING_IMPORTANCE, tensor->name, error,
            "`importance` has no tensor of this name, so its columns are weighed as without one");
    uint64_t zeros = 0;
    for (uint64_t vector = 0; vector < layout->rows / found->rows; vector++)
        if (!normalise(found->weights + vector * layout->cols, layout->cols, &zeros, error))
            return false;
    return !zeros ||
           qd_warn(warnings, QD_MISSING_IMPORTANCE, tensor->name, error,
                   "`importance` is zero for %" PRIu64 " columns, which the samples never used",
                   zeros);
}

/* Inputs are more uneven than the gains that cause them, and a small gain is no proof of a small
 * input. Of the forms tried on four models, this left the least truly weighted error. */
bool qd_importance_from_norm(const qd_census *census, size_t index, qd_importance *found,
                             qd_error *error) {
    const qd_layout *layout = &qd_census_tensor(census, index)->layout;
    uint64_t zeros = 0;
    *found = (qd_importance){NULL, layout->rows, true};
    if (!qd_input_squares(census, index, &found->weights, error))
        return false;
    if (!found->weights)
        return true;
    bool ok = normalise(found->weights, layout->cols, &zeros, error);
    for (size_t col = 0; col < layout->cols; col++)
        found->weights[col] = found->weights[col] * found->weights[col] + 2;
    return ok && normalise(found->weights, layout->cols, &zeros, error);
}
