/* format=gguf: which types a tensor may have. */
#include "export/gguf/gguf.h"

#include "core/warnings.h"
#include "export/target.h"

static bool adapt(const qd_model *model, const qd_tensor *tensor, qd_recipe *recipe,
                  qd_list *warnings, qd_error *error) {
    const qd_scheme *scheme = recipe->scheme;
    if (!qd_ggml_type_for(scheme, scheme->code_dtype))
        return qd_fail(error, QD_INVALID_OPTION,
                       "GGUF has no `scheme` %s; use one of ggml's, such as q8_0 or q4_0, or "
                       "format=safetensors",
                       scheme->name);
    if (model->naming == QD_GGUF_NAMES && qd_stays_float(model, tensor)) {
        *recipe = qd_recipe_for(qd_keep);
        return true;
    }
    if (tensor->layout.cols % scheme->block_values == 0)
        return true;
    const qd_scheme *other = scheme->fallback ? qd_scheme_find(scheme->fallback) : NULL;
    qd_method method = recipe->method;
    *recipe = qd_recipe_for(
        other && tensor->layout.cols % other->block_values == 0 ? other : qd_scheme_find("f16"));
    if (recipe->scheme->methods >> method & 1)
        recipe->method = method;
    return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                   "rows of %" PRIu64
                   " values are not a multiple of %u, so it gets %s instead of %s",
                   tensor->layout.cols, scheme->block_values, recipe->scheme->name, scheme->name);
}

/* GGUF holds any tensors, but one who sends a language model's wants it to run. */
static bool review(const qd_contents *contents, qd_list *warnings, qd_error *error) {
    const qd_model model = qd_model_of(contents->checkpoint);
    bool embeds = false, attends = false;
    for (size_t i = 0; !model.checkpoint->gguf && i < contents->count; i++) {
        qd_role role = qd_usage_of(&model, contents->tensors[i].input).role;
        embeds |= role == QD_EMBEDDING;
        attends |= role == QD_QUERY || role == QD_FUSED_VALUE;
    }
    return !embeds || !attends ||
           qd_warn(warnings, QD_WILL_NOT_LOAD, NULL, error,
                   "llama.cpp cannot load a model's weights alone, as plain tensors; give its "
                   "whole folder, with a config.json, a tokenizer and these as its only weights");
}

const qd_target qd_gguf_target = {
    .name = "gguf",
    .extension = "gguf",
    .operations = QD_QUANTIZE,
    .splits = true,
    .has_scale_tensors = true,
    .prepare = qd_export_gguf_model,
    .adapt = adapt,
    .review = review,
    .write = qd_write_gguf,
};
