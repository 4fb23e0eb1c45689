/* What vLLM refuses in a planned compressed-tensors folder. That stops a job with one of its
 * presets. Any other folder may be meant for transformers. */
#include "arch/folder/regroup.h"
#include "arch/guess/guess.h"
#include "arch/guess/loading.h"
#include "core/warnings.h"
#include "export/compressed/compressed.h"

static const char *code_for(const qd_contents *contents) {
    return contents->is_for_vllm ? QD_WILL_NOT_LOAD : QD_VLLM_LIMIT;
}

/* NULL if vLLM takes the matrix. */
static const char *objection_to(const qd_model *model, const qd_placed *t) {
    const qd_recipe *r = &t->layout.recipe;
    bool is_fp8 = r->scheme->code_dtype == QD_F8_E4M3, is_grouped = r->granularity == QD_PER_GROUP;
    if (model->arch && qd_matches("@(qwen3_5*|qwen3_next|gpt_oss)", model->arch->model_type) &&
        qd_usage_of(model, t->input).role == QD_OUTPUT)
        return "builds this model's output layer unquantized; `exclude` it";
    if (r->offset_codes && r->granularity == QD_PER_TENSOR)
        return "refuses integer weights with one scale for the tensor; use channels or groups";
    if (r->offset_codes && !is_grouped && qd_is_expert(t->input))
        return "needs groups for integer experts in its default MoE kernel; use scheme=w8a16 or "
               "w4a16, with a `group_size` that divides their rows";
    if (r->offset_codes && is_grouped && r->group_size != 32 && r->group_size != 64 &&
        r->group_size != 128)
        return "needs a `group_size` of 32, 64 or 128 in its default kernel, Marlin";
    if (is_fp8 && is_grouped && !r->group_rows)
        return "refuses fp8 weights in groups; use scheme=fp8_dynamic or fp8_block";
    if (is_fp8 && !r->inputs && qd_is_expert(t->input))
        return "refuses fp8 experts whose activations are not fp8 too; use scheme=fp8_dynamic";
    return NULL;
}

/* Of a matrix that the folder had transposed. */
static const char *objection_to_transposed(const qd_model *model, const qd_placed *t) {
    const qd_recipe *r = &t->layout.recipe;
    qd_usage usage = qd_usage_of(model, t->input);
    if (!usage.spec || !usage.spec->cols ||
        (usage.spec->form != QD_TRANSPOSED && usage.spec->form != QD_ALTERNATING))
        return NULL;
    if (usage.is_apart)
        return (r->offset_codes && r->symmetric) || r->scale_dtype == QD_F8_E8M0
                   ? NULL
                   : "takes these experts with their biases only as symmetric integers or MXFP4; "
                     "use scheme=mxfp4a16, w4a16 or w8a16";
    bool is_linear = qd_form_of(model, usage.spec, t->input) == QD_AS_IT_IS;
    return !is_linear || (qd_is_quantized(&t->layout) && qd_is_packed(r))
               ? NULL
               : "transposes a Conv1D layer unless it is packed; use a preset such as w8a16, w4a16 "
                 "or nvfp4";
}

/* vLLM has a loader of its own for Granite 4, and cuts Mamba's input matrix into its five parts. */
static const char *objection_in_hybrid(const qd_model *model, const uint64_t *s,
                                       const qd_placed *t) {
    const qd_recipe *r = &t->layout.recipe;
    qd_usage usage = qd_usage_of(model, t->input);
    if (usage.is_apart && r->inputs == QD_NVFP4_INPUTS)
        return "cannot load the input scales of this model's experts; use scheme=nvfp4a16";
    uint64_t rows = r->packs_zero_points ? qd_word_rows(&t->layout) : QD_MAX(r->group_rows, 1);
    bool fits = s[QD_STATE_INNER] % rows == 0 &&
                s[QD_STATE_GROUPS] * s[QD_STATE_WIDTH] % rows == 0 &&
                (!r->packs_zero_points || s[QD_STATE_HEADS] % rows == 0);
    return usage.spec && usage.spec->role == QD_STATE_INPUT && !fits
               ? "splits Mamba's in_proj into parts that would share blocks or zero points; use "
                 "scheme=fp8_dynamic or w4a16"
               : NULL;
}

static bool are_alike(const qd_layout *a, const qd_layout *b) {
    return qd_is_quantized(a) && qd_is_quantized(b) ? qd_share_group(&a->recipe, &b->recipe)
                                                    : qd_is_quantized(a) == qd_is_quantized(b);
}

static bool check_fused(const qd_contents *contents, size_t index, qd_list *warnings,
                        qd_error *error) {
    const qd_tensor *tensor = qd_tensor_at(contents->checkpoint, index);
    qd_fused fused = qd_fused_with(contents->checkpoint, tensor);
    if (qd_is_expert(tensor))
        fused = (qd_fused){2, {index, qd_first_expert(contents->checkpoint, tensor)}};
    for (size_t i = 1; index == fused.of[0] && i < fused.count; i++) {
        const qd_placed *other = &contents->tensors[fused.of[i]];
        if (!are_alike(&contents->tensors[index].layout, &other->layout))
            return qd_warn(warnings, code_for(contents), tensor->name, error,
                           "vLLM fuses it with '%.200s' and cannot load the two with different "
                           "schemes; give both the same scheme%s",
                           other->input->name,
                           contents->is_for_vllm ? ", or `exclude` all experts of the layer"
                                                 : ", or use a preset such as w4a16");
    }
    return true;
}

bool qd_compressed_review_for_vllm(const qd_contents *contents, qd_list *warnings,
                                   qd_error *error) {
    const qd_model model = qd_model_of(contents->checkpoint);
    qd_hparams hp;
    bool is_hybrid = model.arch && qd_spec_for(model.arch, QD_SKIP, false) &&
                     qd_read_sizes(&model, &hp, &(qd_error){0});
    for (size_t i = 0; i < contents->count; i++) {
        const qd_placed *t = &contents->tensors[i];
        if (!qd_is_module_matrix(t->input))
            continue;
        const char *objection = objection_to_transposed(&model, t);
        if (!objection && is_hybrid)
            objection = objection_in_hybrid(&model, hp.sizes, t);
        if (!objection && qd_is_quantized(&t->layout))
            objection = objection_to(&model, t);
        if ((objection &&
             !qd_warn(warnings, code_for(contents), t->input->name, error, "vLLM %s", objection)) ||
            !check_fused(contents, i, warnings, error))
            return false;
    }
    return true;
}
