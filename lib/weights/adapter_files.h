#ifndef QD_WEIGHTS_ADAPTER_FILES_H
#define QD_WEIGHTS_ADAPTER_FILES_H

#include "formats/checkpoint.h"

/* Puts the tokenizer, the pooling and the other files that were saved with an adapter in place of
 * those that `merged` has from its base. */
bool qd_take_adapter_files(const qd_checkpoint *adapter, qd_checkpoint *merged, qd_error *error);

#endif
