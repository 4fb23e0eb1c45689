#ifndef QD_WEIGHTS_ADAPTER_CHECK_H
#define QD_WEIGHTS_ADAPTER_CHECK_H

#include "weights/adapter_config.h"

/* Looks for what the config promises and the adapter lacks. `changed` is a list of the names, as
 * the adapter would give them, of the base's tensors that it has something for. As in PEFT, a
 * missing LoRA gives a warning, and a missing copy of a module is an error. */
bool qd_check_adapter(const qd_adapter_config *config, const qd_checkpoint *base,
                      const json_t *changed, qd_list *warnings, qd_error *error);

#endif
