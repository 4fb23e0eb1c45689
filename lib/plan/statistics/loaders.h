/* Filling a matrix's statistics from what a request brings: a file, or a calibration. */
#ifndef QD_PLAN_STATISTICS_LOADERS_H
#define QD_PLAN_STATISTICS_LOADERS_H

#include "engine/statistics.h"
#include "plan/census.h"

typedef struct qd_loader {
    const struct qd_loader_kind *kind; /* NULL if there is nothing to load from */
    const void *source;
} qd_loader;

/* The calibration may be NULL. */
qd_loader qd_calibration_loader(const qd_calibration *calibration);
/* For a file of llama-imatrix, or a safetensors file of Gram matrices. The arena owns what it
 * opens. */
bool qd_open_file_loader(const qd_file *file, qd_arena *arena, qd_loader *loader, qd_error *error);

/* These leave the record as it is where the source lacks the tensor. */
bool qd_load_gram(qd_loader loader, const qd_tensor *tensor, qd_statistics *record,
                  qd_error *error);
/* They get a mean of one. It warns if there are none. */
bool qd_load_squares(qd_loader loader, const qd_tensor *tensor, qd_statistics *record,
                     qd_list *warnings, qd_error *error);
/* Only if the source has one for each of so many channels. */
bool qd_load_peaks(qd_loader loader, const char *name, size_t channels, qd_statistics *record,
                   qd_error *error);

/* A guess from the norm before the tensor, if it has one, for want of a measurement. */
bool qd_guess_squares(const qd_census *census, size_t index, qd_statistics *record,
                      qd_error *error);

#endif
