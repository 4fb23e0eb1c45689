#include "plan/linear_layers.h"

#include "arch/folder/mxfp4_experts.h"
#include "arch/folder/regroup.h"
#include "arch/guess/loading.h"
#include "export/compressed/compressed.h"
#include "plan/options/match.h"

/* Where transformers takes only stacks, just a request for vLLM has them taken apart. */
static bool find_wanted(const qd_plan *plan, const qd_model *model, const qd_hparams *hp,
                        bool *wanted, bool *any, qd_error *error) {
    bool only_for_vllm = qd_quirks_of(model) & QD_ONLY_STACKS;
    qd_list policy = {0};
    qd_rule_index index = {0};
    bool ok =
        qd_policy_init(&policy, plan->options, error) && qd_rule_index_init(&index, &policy, error);
    for (size_t i = 0; ok && i < plan->prepared->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(plan->prepared, i);
        const qd_rule *rule = NULL;
        ok = !qd_needs_making_linear(hp, qd_usage_of(model, tensor)) ||
             qd_find_rule(&index, tensor, false, &rule, error);
        *any |= wanted[i] = rule && (!only_for_vllm || rule->preset || qd_is_auto(rule->mix));
        if (ok && !wanted[i] && qd_is_trained_quantized(plan->prepared, tensor))
            ok = qd_fail(error, QD_UNSUPPORTED_MODEL,
                         "tensor '%.200s' is a stack in MXFP4, which this format cannot keep; give "
                         "all experts scheme=mxfp4a16, which loses nothing",
                         tensor->name);
    }
    qd_rule_index_free(&index);
    free(policy.items);
    return ok;
}

/* The config says at once what the folder will be, since that tells how its matrices lie. */
static bool replace(qd_plan *plan, const qd_model *model, const qd_hparams *hp, const bool *wanted,
                    qd_error *error) {
    qd_checkpoint *given = plan->prepared, *made = qd_checkpoint_derive(given, error);
    if (!made)
        return false;
    plan->prepared = made;
    if (!qd_checkpoint_own(made, given, qd_checkpoint_release, error))
        return false;
    json_decref(made->config);
    made->config = json_copy(given->config);
    return (!json_object_set_new(made->config, QUANTIZATION_CONFIG,
                                 json_pack("{ss}", "quant_method", COMPRESSED_TENSORS)) ||
            qd_fail_memory(error)) &&
           qd_make_linear(model, hp, wanted, made, error);
}

bool qd_plan_linear_layers(qd_plan *plan, qd_error *error) {
    qd_model model = qd_model_of(plan->prepared);
    qd_hparams hp;
    if (!qd_compressed_sizes(&model, &hp, error))
        return false;
    if (!model.arch)
        return true;
    bool any = false, *wanted = qd_allocate(plan->prepared->tensors.count, sizeof *wanted, error);
    bool ok = wanted && find_wanted(plan, &model, &hp, wanted, &any, error) &&
              (!any || replace(plan, &model, &hp, wanted, error));
    free(wanted);
    return ok;
}

bool qd_is_for_vllm(const qd_plan *plan) {
    const qd_option_values *values = &plan->options->values;
    return values->scheme.preset ||
           (plan->format->unit == QD_LINEAR_LAYERS && qd_is_auto(values->scheme.mix) &&
            qd_quirks_of(&plan->model) & (QD_MERGES_EXPERTS | QD_CONV1D));
}
