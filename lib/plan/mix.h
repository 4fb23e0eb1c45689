/* The scheme that a mix gives each tensor. */
#ifndef QD_PLAN_MIX_H
#define QD_PLAN_MIX_H

#include "plan/census.h"
#include "plan/options/mixes.h"

/* For a tensor of a GGUF model, under any mix but auto. */
const qd_scheme *qd_mix_scheme(const qd_mix *mix, const qd_census *census, size_t index,
                               bool has_importance);

#endif
