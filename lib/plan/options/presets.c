#include "plan/options/presets.h"

#define GROUPS_OF(size) .granularity = QD_PER_GROUP, .group_size = (size)
#define NVFP4 .base = "fp4_e2m1", GROUPS_OF(16), .scale_dtype = QD_F8_E4M3
#define MXFP4 .base = "fp4_e2m1", GROUPS_OF(32), .scale_dtype = QD_F8_E8M0

const qd_preset qd_presets[] = {
    {.name = "w4a16",
     .summary = "int4 weights in groups of 128",
     .base = "int4",
     GROUPS_OF(128),
     .takes_groups = true},
    {.name = "w4a16_asym",
     .summary = "int4 weights in groups of 128, with zero points",
     .base = "int4",
     GROUPS_OF(128),
     .takes_groups = true,
     .asymmetric = true},
    {.name = "w8a16",
     .summary = "int8 weights in groups of 128",
     .base = "int8",
     GROUPS_OF(128),
     .takes_groups = true},
    {.name = "w8a8",
     .summary = "int8 weights and activations; best with text",
     .base = "int8",
     .granularity = QD_PER_CHANNEL,
     .inputs = QD_INT8_INPUTS},
    {.name = "fp8",
     .summary = "fp8 weights and activations with fixed scales; needs text or a calibration",
     .base = "fp8_e4m3",
     .granularity = QD_PER_TENSOR,
     .inputs = QD_FP8_STATIC_INPUTS},
    {.name = "fp8_dynamic",
     .summary = "fp8 weights and activations; needs no data",
     .base = "fp8_e4m3",
     .granularity = QD_PER_CHANNEL,
     .inputs = QD_FP8_INPUTS},
    {.name = "fp8_block",
     .summary = "fp8 weights in blocks of 128 x 128, and activations in groups of 128",
     .base = "fp8_e4m3",
     GROUPS_OF(128),
     .group_rows = 128,
     .inputs = QD_FP8_GROUP_INPUTS},
    {.name = "nvfp4",
     .summary = "NVIDIA's 4-bit floats for weights and activations; needs text or a calibration",
     NVFP4,
     .inputs = QD_NVFP4_INPUTS},
    {.name = "nvfp4a16", .summary = "NVIDIA's 4-bit floats for weights", NVFP4},
    {.name = "mxfp4",
     .summary = "OCP's 4-bit floats for weights and activations",
     MXFP4,
     .inputs = QD_MXFP4_INPUTS},
    {.name = "mxfp4a16", .summary = "OCP's 4-bit floats for weights", MXFP4},
    {0},
};

const qd_preset *qd_preset_find(const char *name) {
    for (const qd_preset *preset = qd_presets; preset->name; preset++)
        if (!strcmp(name, preset->name))
            return preset;
    return NULL;
}

qd_recipe qd_preset_recipe(const qd_preset *preset) {
    qd_recipe r = qd_recipe_for(qd_scheme_find(preset->base));
    r.symmetric = !preset->asymmetric;
    r.granularity = preset->granularity;
    r.group_size = preset->group_size ? preset->group_size : r.group_size;
    r.group_rows = preset->group_rows;
    r.scale_dtype = preset->scale_dtype;
    r.inputs = preset->inputs;
    return r;
}
