/* Loaders of compressed-tensors unpack only linear layers, and a folder may have stacks of experts
 * or transposed matrices. */
#ifndef QD_PLAN_LINEAR_LAYERS_H
#define QD_PLAN_LINEAR_LAYERS_H

#include "plan/plan.h"

/* Replaces `plan->prepared` by a folder in which those are linear layers, but for the ones that the
 * request keeps. Call it before the tensors are listed. */
bool qd_plan_linear_layers(qd_plan *plan, qd_error *error);

/* A preset asks for vLLM. So does `auto` where transformers could not load its choices. */
bool qd_is_for_vllm(const qd_plan *plan);

#endif
