/* llm-compressor's names for `scheme`. Each is a scheme for the weights of a compressed-tensors
 * folder, and says how the runtime is to round their inputs. */
#ifndef QD_PLAN_OPTIONS_PRESETS_H
#define QD_PLAN_OPTIONS_PRESETS_H

#include "codecs/layout.h"

typedef struct qd_preset {
    const char *name, *summary;
    const char *base; /* the scheme of the weights */
    qd_granularity granularity;
    unsigned group_size, group_rows;
    bool asymmetric;
    bool takes_groups;    /* the options `group_size` and `granularity` may change them */
    qd_dtype scale_dtype; /* F32 stands for the model's own */
    qd_inputs inputs;
} qd_preset;

/* Ends with a NULL name. */
extern const qd_preset qd_presets[];

/* NULL if there is none. */
const qd_preset *qd_preset_find(const char *name);
qd_recipe qd_preset_recipe(const qd_preset *preset);

#endif
