#include "plan/importance.h"

#include "core/warnings.h"
#include "formats/gguf/imatrix.h"
#include "plan/calibration.h"

/* Of the mean. A column that the samples never used is not thereby free to ruin. */
#define MIN_WEIGHT 1e-4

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
    if (!(sums ? from_sums(tensor, sums, found, error)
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
