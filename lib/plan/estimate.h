#ifndef QD_PLAN_ESTIMATE_H
#define QD_PLAN_ESTIMATE_H

#include "formats/checkpoint.h"

/* The memory that a checkpoint takes while its rows are read. */
uint64_t qd_reading_bytes(const qd_checkpoint *checkpoint, size_t threads);

#endif
