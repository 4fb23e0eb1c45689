/* The calibration kernels of each instruction set. */
#include "calibrate/calibrate.h"

QD_DECLARE_ISAS(qd_calibrator, qd_calibrator);
const qd_calibrator *const qd_calibrators[] = {QD_EACH_ISA(qd_calibrator)};
