/* What PEFT's adapter_config.json says of a LoRA. Modules have the names that the adapter gives
 * them, such as model.layers.0.mlp.up_proj. */
#ifndef QD_WEIGHTS_ADAPTER_CONFIG_H
#define QD_WEIGHTS_ADAPTER_CONFIG_H

#include "formats/checkpoint.h"
#include "weights/patterns.h"

typedef struct qd_adapter_config {
    const json_t *json;
    qd_patterns *ranks, *alphas;
    /* Each is NULL unless the field is a regex. */
    qd_patterns *targeted, *excluded;
    /* The names that each field lists, as keys. */
    json_t *modules, *exclusions, *parameters, *saved, *layers;
} qd_adapter_config;

/* What it points to lies in the arena. It fails for an adapter that no weights can stand for. */
bool qd_read_adapter_config(const qd_checkpoint *adapter, qd_arena *arena,
                            qd_adapter_config *config, qd_error *error);

/* What B A is multiplied by in a module or a parameter. It fails if the config gives that another
 * rank. */
bool qd_lora_scale(const qd_adapter_config *config, const char *module, uint64_t rank, float *scale,
                   qd_error *error);

/* Whether the config says which modules have a LoRA. PEFT's own always do. */
bool qd_names_targets(const qd_adapter_config *config);
/* Whether PEFT then gives the module one. */
bool qd_is_target_module(const qd_adapter_config *config, const char *module, bool *is_target,
                         qd_error *error);
bool qd_is_target_parameter(const qd_adapter_config *config, const char *parameter);

/* The entry of `modules_to_save` by which a copy of the tensor was trained, or NULL. */
const char *qd_saved_by(const qd_adapter_config *config, const char *tensor);
/* The list of `trainable_token_indices` for a module, or NULL. */
const json_t *qd_trained_tokens(const qd_adapter_config *config, const char *module);

#endif
