#include "rounding/rounding.h"

QD_DECLARE_ISAS(qd_rounding_kernels, qd_rounding_kernels);
const qd_rounding_kernels *const qd_rounders[] = {QD_EACH_ISA(qd_rounding_kernels)};

/* Three values for each weight, and as much again for the scales of small groups. */
size_t qd_rounding_bytes(size_t cols) { return 4 * sizeof(float) * QD_ROUNDED_ROWS * cols; }
