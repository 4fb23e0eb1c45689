/* The values of `quant_method`: where each keeps the parts of a matrix. */
#ifndef QD_WEIGHTS_METHODS_H
#define QD_WEIGHTS_METHODS_H

#include "formats/checkpoint.h"
#include "weights/packed.h"

/* A module of a quantized model, such as model.layers.0.mlp.up_proj. */
typedef struct qd_module_parts {
    const qd_checkpoint *checkpoint;
    const json_t *settings; /* the `quantization_config` */
    const char *name;
    /* It is a stack of experts, such as experts.down_proj, whose `weight` has the name itself and
     * whose `weight_scale` is experts.down_proj_scale. */
    bool is_parameter;
} qd_module_parts;

typedef struct qd_foreign_method {
    const char *name;
    /* Extended globs for what follows a module's name and a dot: the one tensor that shows a module
     * to be quantized, and all that are gone once it is decoded. */
    const char *mark, *parts;
    bool (*check)(const json_t *settings, qd_error *error); /* optional */
    bool (*describe)(const qd_module_parts *module, qd_packed *packed, qd_error *error);
} qd_foreign_method;

/* Ends with a NULL name. */
extern const qd_foreign_method qd_foreign_methods[];

#endif
