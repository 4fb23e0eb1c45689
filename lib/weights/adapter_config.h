/* What PEFT's adapter_config.json says of a LoRA. */
#ifndef QD_WEIGHTS_ADAPTER_CONFIG_H
#define QD_WEIGHTS_ADAPTER_CONFIG_H

#include "formats/checkpoint.h"

/* The caller frees it. It fails for an adapter that is more than matrices to add. */
json_t *qd_read_adapter_config(const qd_checkpoint *adapter, qd_error *error);

/* What B A is multiplied by in a module, such as model.layers.0.mlp.up_proj. It fails if the config
 * gives that module another rank. */
bool qd_lora_scale(const json_t *config, const char *module, uint64_t rank, float *scale,
                   qd_error *error);

/* Whether `modules_to_save` made a copy of the module, and trained that. */
bool qd_is_saved_module(const json_t *config, const char *module);

#endif
