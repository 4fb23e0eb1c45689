/* The steps of any scheme. A block scheme fits its own scales, but a scheme with a grid leaves that
 * to the calibration methods, so its steps are complete only at this level. */
#ifndef QD_CALIBRATE_STEPS_H
#define QD_CALIBRATE_STEPS_H

#include "codecs/steps.h"

/* Takes the layout of any row of the scheme table but `keep`. */
qd_steps ISA(qd_steps_for)(const qd_layout *layout);

#endif
