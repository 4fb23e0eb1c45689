/* For a matrix [rows, cols], a calibration has counted tokens x cols values if they were its
 * inputs, and versions x rows x cols if they were its earlier values. Where the counts allow both,
 * or where the matrix may itself be a batch of inputs, the sizes of the values decide. */
#include "plan/statistics/layer_inputs.h"

#include "core/warnings.h"
#include "engine/tile.h"
#include "plan/statistics/calibration.h"

enum { SAMPLE_ROWS = 64, SAMPLE_COLS = 4096 };

/* By these factors the mean magnitude may differ between versions of one weight, and between
 * batches of one layer's inputs. */
#define MAX_VERSION_RATIO 4.0
#define MAX_BATCH_RATIO 2.0

typedef struct totals {
    uint64_t count;
    double sum, magnitude;
} totals;

/* A matrix of which the calibration may hold the inputs. */
typedef struct suspect {
    const qd_tensor *tensor;
    totals seen;
} suspect;

static bool has_last_word(const char *name, const char *word) {
    const char *dot = strrchr(name, '.');
    return !strcmp(dot ? dot + 1 : name, word);
}

/* A set of activations has no config, no biases and no norms. */
static bool is_surely_model(const qd_checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(checkpoint, i);
        if (tensor->layout.shape.rank == 1 && checkpoint->tensors.count > 1 &&
            (has_last_word(tensor->name, "bias") || has_last_word(tensor->name, "weight")))
            return true;
    }
    return checkpoint->config || checkpoint->gguf;
}

static totals totals_of(const qd_observer *observer) {
    totals all = {0};
    for (size_t unit = 0; unit < observer->units; unit++) {
        all.count += observer->counts[unit];
        all.sum += observer->sums[unit];
        all.magnitude += observer->magnitudes[unit];
    }
    return all;
}

static bool list_suspects(const qd_calibration *calibration, const qd_checkpoint *checkpoint,
                          bool is_model, qd_list *suspects, qd_error *error) {
    const qd_recipe *settings = qd_calibration_settings(calibration);
    if (settings->granularity == QD_PER_CHANNEL && settings->axis != -1 && settings->axis != 1)
        return true; /* Inputs share only their last axis with the weight. */
    bool lone = checkpoint->tensors.count == 1;
    for (size_t i = 0; i < checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(checkpoint, i);
        const qd_layout *layout = &tensor->layout;
        const char *name = qd_calibration_name_for(calibration, tensor->name, lone);
        if (!name || !(is_model || has_last_word(name, "weight")) || layout->shape.rank != 2 ||
            !layout->numel || qd_is_quantized(layout) || qd_dtypes[layout->dtype].kind != QD_FLOAT)
            continue;
        totals seen = totals_of(qd_calibration_find(calibration, tensor->name, lone));
        if (seen.count % layout->cols)
            continue;
        suspect *added = qd_list_extend(suspects, 1, sizeof *added, error);
        if (!added)
            return false;
        *added = (suspect){.tensor = tensor, .seen = seen};
    }
    return true;
}

/* Reads the start of some rows, spread evenly over the matrix. */
static bool sample(const qd_tensor *tensor, totals *own, qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    uint64_t rows = QD_MIN(layout->rows, SAMPLE_ROWS), cols = QD_MIN(layout->cols, SAMPLE_COLS);
    float values[SAMPLE_COLS];
    *own = (totals){.count = rows * cols};
    for (uint64_t i = 0; i < rows; i++) {
        if (!qd_read_finite(tensor, i * layout->rows / rows * layout->cols, cols, values, error))
            return qd_blame(error, "tensor", tensor->name);
        for (uint64_t col = 0; col < cols; col++) {
            own->sum += values[col];
            own->magnitude += fabsf(values[col]);
        }
    }
    return true;
}

/* The lean is 0 for values that are even about zero, as weights are, and 1 after a ReLU. */
static bool are_alike(totals a, totals b, double max_ratio) {
    if (a.magnitude == 0 || b.magnitude == 0)
        return true; /* Zeros show nothing. */
    double ratio = (a.magnitude / (double)a.count) / (b.magnitude / (double)b.count);
    double lean = fabs(a.sum / a.magnitude - b.sum / b.magnitude);
    return ratio <= max_ratio && ratio >= 1 / max_ratio &&
           lean <= 0.4 + 4 / sqrt((double)QD_MIN(a.count, b.count));
}

static bool judge(const suspect *suspects, size_t count, bool is_model, bool *holds,
                  bool *is_unsure, qd_error *error) {
    const qd_layout *first = &suspects->tensor->layout;
    bool whole_versions = true, same_versions = true, same_tokens = true, same_rows = true;
    for (const suspect *s = suspects; s < suspects + count; s++) {
        const qd_layout *layout = &s->tensor->layout;
        whole_versions &= s->seen.count % layout->numel == 0;
        same_versions &= s->seen.count / layout->numel == suspects->seen.count / first->numel;
        same_tokens &= s->seen.count / layout->cols == suspects->seen.count / first->cols;
        same_rows &= layout->rows == first->rows;
    }
    if (whole_versions && same_versions && !same_rows)
        return true; /* Each count follows its matrix's height, which inputs know nothing of. */

    /* Inputs from one run have one height in every layer, so these matrices are not inputs. */
    *holds = (same_tokens && !same_rows) || (is_model && !whole_versions);
    for (const suspect *s = suspects; !*holds && s < suspects + count; s++) {
        totals own;
        if (!sample(s->tensor, &own, error))
            return false;
        *holds = !are_alike(own, s->seen, whole_versions ? MAX_VERSION_RATIO : MAX_BATCH_RATIO);
    }
    *is_unsure = !*holds;
    return true;
}

bool qd_holds_layer_inputs(const qd_calibration *calibration, const qd_checkpoint *checkpoint,
                           bool *holds, qd_list *warnings, qd_error *error) {
    qd_holding stated = qd_calibration_holds(calibration);
    bool is_model = is_surely_model(checkpoint), is_unsure = false;
    *holds = stated == QD_HOLDS_INPUTS && is_model;
    if (*holds || stated == QD_HOLDS_VALUES)
        return true;
    qd_list suspects = {0};
    bool ok = list_suspects(calibration, checkpoint, is_model, &suspects, error) &&
              (!suspects.count ||
               judge(suspects.items, suspects.count, is_model, holds, &is_unsure, error));
    free(suspects.items);
    return ok &&
           (!is_unsure ||
            qd_warn(warnings, QD_ASSUMPTION, NULL, error, "%s",
                    stated == QD_HOLDS_INPUTS
                        ? "the tensors are like the inputs that the calibration holds, and are "
                          "taken for more of them; for weights, give it as `importance`"
                        : "the calibration could hold the tensors' own values or their layers' "
                          "inputs, and is taken for the first; `holds` at its start says which"));
}
