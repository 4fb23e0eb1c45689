/* Training wraps a model in other modules, and each wrapper adds to the names of the tensors. Given
 * such names, transformers finds none of its own and starts from random weights. */
#ifndef QD_ARCH_FOLDER_UNWRAP_H
#define QD_ARCH_FOLDER_UNWRAP_H

#include "formats/checkpoint.h"

/* Returns a folder's checkpoint under the names of the model itself, with a warning if those are
 * others. It points into `folder`. Fails for what a wrapper has left that is not the model: an
 * adapter that is not merged, or placeholders in place of weights. */
qd_checkpoint *qd_unwrap(const qd_checkpoint *folder, qd_error *error);

#endif
