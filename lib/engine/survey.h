/* Passes over a whole tensor before it is encoded, for units that no tile holds whole. */
#ifndef QD_ENGINE_SURVEY_H
#define QD_ENGINE_SURVEY_H

#include "calibrate/calibrate.h"
#include "engine/tile.h"

/* Counts the values that are not finite, and makes `input` replace them if there are any. */
bool qd_survey_nonfinite(qd_engine *engine, qd_input *input, uint64_t *count, qd_error *error);

/* Observes the units of the input's layout as one batch. */
bool qd_survey_observe(qd_engine *engine, const qd_input *input, int precision, bool with_sums,
                       qd_observer *observer, qd_error *error);

/* The scales for what an observer has seen. */
bool qd_survey_fit(qd_engine *engine, const qd_recipe *recipe, const qd_observer *observer,
                   const qd_grid *grid, qd_error *error);

/* Both: the scales for the input itself. */
bool qd_survey(qd_engine *engine, const qd_input *input, const qd_grid *grid, qd_error *error);

#endif
