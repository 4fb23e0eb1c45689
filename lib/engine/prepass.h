/* Passes over a whole tensor before it is encoded: to count values that are not finite, and to
 * fit units that no tile holds whole. */
#ifndef QD_ENGINE_PREPASS_H
#define QD_ENGINE_PREPASS_H

#include "calibrate/calibrate.h"
#include "engine/tile.h"

/* Counts the values that are not finite, and makes `input` replace them if there are any. */
bool qd_prepass_nonfinite(qd_engine *engine, qd_input *input, uint64_t *count, qd_error *error);

/* Observes the units of the input's layout as one batch. */
bool qd_prepass_observe(qd_engine *engine, const qd_input *input, int precision, bool with_sums,
                        qd_observer *observer, qd_error *error);

/* Raises `peaks` to the largest magnitude of a plain matrix, or per channel to that of each column.
 */
bool qd_find_peaks(qd_engine *engine, const qd_tensor *matrix, qd_granularity granularity,
                   bool replaces_nonfinite, float *peaks, qd_error *error);

/* Fills `grid` with the scales for what an observer, which may be packed, has seen. */
bool qd_fit_observed_units(qd_engine *engine, const qd_recipe *recipe, const qd_observer *observer,
                           const qd_grid *grid, qd_error *error);

/* Observes the input, and fills `grid` with its scales. Unless `least_peaks` is NULL, each unit's
 * range reaches at least that far. */
bool qd_prepass_fit(qd_engine *engine, const qd_input *input, const float *least_peaks,
                    const qd_grid *grid, qd_error *error);

#endif
