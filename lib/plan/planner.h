/* A plan to quantize while it is made, and the steps of that. */
#ifndef QD_PLAN_PLANNER_H
#define QD_PLAN_PLANNER_H

#include "plan/mix.h"
#include "plan/options/match.h"
#include "plan/plan.h"
#include "plan/statistics/loaders.h"

/* What the ranges in a request's `calibration` are of. */
typedef enum qd_calibrated {
    QD_NO_RANGES,
    QD_RANGES_OF_TENSORS,
    QD_RANGES_OF_INPUTS, /* those of the layers, under the names of their weights */
    QD_RANGES_OF_GRAPH,  /* the values of an ONNX model */
} qd_calibrated;

typedef struct qd_planner {
    qd_plan *plan;
    qd_list policy;
    qd_rule_index rule_index;
    qd_engine engine;
    qd_loader importance;
    const qd_calibration *calibration; /* or NULL */
    qd_calibrated calibrated;
    bool importance_was_sought;   /* for at least one tensor */
    bool has_gram;                /* for at least one too */
    bool requantizes;             /* quantized inputs are decoded, and not kept */
    struct qd_decoders *decoders; /* for those, once there is one */
    qd_census *census;            /* once a tensor has needed them */
    uint64_t mixed_values;        /* that the request's own mix has placed */
    qd_list choices;              /* qd_choice, for scheme=auto */
} qd_planner;

/* Whether the job was given importance, or measures it on text. */
bool qd_has_importance(const qd_planner *p);
bool qd_take_census(qd_planner *p, qd_error *error);
/* Gives the tensor's statistics their squares, if there are any to read or to guess. */
bool qd_find_importance(qd_planner *p, const qd_rule *rule, size_t index, qd_list *warnings,
                        qd_error *error);
/* Gives the tensor the layout of this recipe, as far as the writer can hold it. */
bool qd_plan_recipe(qd_planner *p, const qd_rule *rule, qd_recipe recipe, size_t index,
                    qd_error *error);

/* Replaces the tensor's own rule if vLLM joins it with others, and one of them has a preset. */
bool qd_find_fused_rule(qd_planner *p, size_t index, const qd_rule **rule, qd_error *error);
/* For a task that has its layout: takes the range of its inputs from the calibration, if need be.
 */
bool qd_plan_static_inputs(qd_planner *p, qd_task *task, qd_error *error);
/* Once all have their layouts. */
bool qd_plan_cache_scales(qd_planner *p, qd_error *error);

/* format=onnx: once the guides are there, for each tensor that has a rule, and after all. */
bool qd_start_onnx(qd_planner *p, qd_error *error);
bool qd_plan_onnx_tensor(qd_planner *p, const qd_rule *rule, size_t index, qd_error *error);
bool qd_finish_onnx(qd_planner *p, qd_error *error);

/* scheme=auto: each of its tensors is added, and then all are planned together. */
bool qd_add_choice(qd_planner *p, const qd_rule *rule, size_t index, qd_error *error);
bool qd_plan_choices(qd_planner *p, qd_error *error);
void qd_choices_free(qd_list *choices);

#endif
