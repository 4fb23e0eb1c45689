/* What each tensor of a compressed-tensors folder may be. */
#include <fnmatch.h>

#include "arch/guess/guess.h"
#include "arch/guess/loading.h"
#include "core/warnings.h"
#include "export/compressed/compressed.h"

enum {
    MIN_GROUP = 32,               /* that vLLM's kernels take */
    MAX_ASYMMETRIC_COLS = 1 << 17 /* as eight rows must be rounded together */
};

bool qd_is_module_matrix(const qd_tensor *tensor) {
    return tensor->layout.shape.rank == 2 && !fnmatch("*" WEIGHT, tensor->name, 0);
}

bool qd_is_expert_stack(const qd_tensor *tensor) {
    return tensor->layout.shape.rank == 3 &&
           !fnmatch("*@(experts|moe).*", tensor->name, FNM_EXTMATCH);
}

bool qd_compressed_check_recipe(const qd_recipe *recipe, qd_error *error) {
    bool is_preset = recipe->scheme->is_fp4 && recipe->scale_dtype != QD_F32;
    if (!is_preset && fnmatch("@(int4|int8|fp8_e4m3)", recipe->scheme->name, FNM_EXTMATCH) != 0)
        return qd_fail(error, QD_INVALID_OPTION,
                       "format=" COMPRESSED_TENSORS " takes `scheme` int8, int4 or fp8_e4m3, or a "
                       "preset such as w4a16 or nvfp4, not %s",
                       recipe->scheme->name);
    if (!recipe->symmetric && recipe->granularity == QD_PER_TENSOR)
        return qd_fail(error, QD_INVALID_OPTION,
                       "format=" COMPRESSED_TENSORS
                       " needs `symmetric` scales where a tensor has only one");
    return recipe->granularity != QD_PER_CHANNEL || recipe->axis % 2 == 0 ||
           qd_fail(error, QD_INVALID_OPTION,
                   "format=" COMPRESSED_TENSORS " has channels only along `axis` 0");
}

bool qd_share_group(const qd_recipe *a, const qd_recipe *b) {
    return a->scheme == b->scheme && a->granularity == b->granularity &&
           (a->granularity != QD_PER_GROUP || a->group_size == b->group_size) &&
           a->symmetric == b->symmetric && a->inputs == b->inputs && a->group_rows == b->group_rows;
}

static uint64_t gcd(uint64_t a, uint64_t b) { return b ? gcd(b, a % b) : a; }

void qd_compressed_study(qd_model *model) {
    const unsigned quirks = qd_quirks_of(model);
    const bool takes_one_group =
        quirks & (QD_RENAMED_LAYERS | QD_RENAMED | QD_READS_WEIGHTS | QD_VISION_READS_WEIGHTS |
                  QD_CALLS_ENCODER | QD_UNTRIED | QD_SKIPS_HOOKS);
    for (size_t i = 0; i < model->checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(model->checkpoint, i);
        if (!qd_is_module_matrix(tensor) || qd_is_beside_decoder(model, tensor))
            continue;
        if (takes_one_group && tensor->layout.cols % MIN_GROUP == 0 &&
            qd_module_of(model, tensor) == QD_LINEAR_MODULE)
            model->layers_divisor = gcd(model->layers_divisor, tensor->layout.cols);
        if (quirks & QD_MERGES_EXPERTS && qd_is_expert(tensor))
            model->experts_divisor = gcd(model->experts_divisor, tensor->layout.cols);
    }
}

/* Halves a group until it divides `length`. Returns 0 if that would make it too small. */
static uint64_t group_dividing(uint64_t length, uint64_t size) {
    while (length % size && size % (2 * MIN_GROUP) == 0)
        size /= 2;
    return length % size ? 0 : size;
}

/* The length that a tensor's groups must divide. */
static uint64_t length_to_divide(const qd_model *model, const qd_tensor *tensor) {
    if (model->layers_divisor)
        return model->layers_divisor;
    return model->experts_divisor && qd_is_expert(tensor) ? model->experts_divisor
                                                          : tensor->layout.cols;
}

/* There is no short last group here. */
static bool fit_groups(const qd_model *model, const qd_tensor *tensor, qd_recipe *recipe,
                       qd_list *warnings, qd_error *error) {
    if (recipe->granularity != QD_PER_GROUP)
        return true;
    const uint64_t cols = tensor->layout.cols, wanted = recipe->group_size;
    const uint64_t size = group_dividing(length_to_divide(model, tensor), wanted);
    if (size && cols % size) {
        *recipe = qd_recipe_for(qd_keep);
        return qd_warn(
            warnings, QD_SCHEME_FALLBACK, tensor->name, error,
            "transformers loads this model with one group size, and the row length (%" PRIu64
            ") is not a multiple of %" PRIu64 ", so it is kept",
            cols, size);
    }
    if (size == wanted)
        return true;
    if (size)
        recipe->group_size = size;
    else
        recipe->granularity = QD_PER_CHANNEL;
    if (size != group_dividing(cols, wanted))
        return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                       "loaders need the same group size here as in layers whose rows are not a "
                       "multiple of %" PRIu64 ", so the group size is %" PRIu64,
                       wanted, size ? size : cols);
    return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                   "the row length (%" PRIu64 ") is not a multiple of group_size %" PRIu64
                   ", so the group size is %" PRIu64,
                   cols, wanted, size ? size : cols);
}

/* vLLM stacks the blocks of the matrices that it joins, so none may end in a part of one. All
 * matrices of an expert must come to the same answer. */
static bool fit_blocks(const qd_model *model, const qd_tensor *tensor, qd_recipe *recipe,
                       qd_list *warnings, qd_error *error) {
    qd_fused fused = qd_fused_with(model->checkpoint, tensor);
    bool fits = tensor->layout.cols % recipe->group_size == 0 &&
                (!qd_is_expert(tensor) || tensor->layout.rows % recipe->group_rows == 0);
    qd_usage usage = qd_usage_of(model, tensor);
    if (model->arch && usage.role == QD_UP && fused.count == 1 &&
        model->arch->activation != QD_UNGATED_GELU)
        fits &= tensor->layout.rows / 2 % recipe->group_rows == 0; /* its gate comes first */
    for (size_t i = 0; i + 1 < fused.count; i++)
        fits &= qd_tensor_at(model->checkpoint, fused.of[i])->layout.rows % recipe->group_rows == 0;
    if (fits)
        return true;
    recipe->granularity = QD_PER_CHANNEL;
    recipe->group_rows = 0;
    recipe->inputs = recipe->inputs ? QD_FP8_INPUTS : QD_PLAIN_INPUTS;
    return qd_warn(
        warnings, QD_SCHEME_FALLBACK, tensor->name, error,
        "its dimensions, or those of a matrix fused with it, are not multiples of %" PRIu64
        ", so it gets fp8_dynamic",
        recipe->group_size);
}

/* For a matrix that is to be quantized. */
static bool fit_recipe(const qd_model *model, const qd_tensor *tensor, qd_recipe *recipe,
                       qd_list *warnings, qd_error *error) {
    const uint64_t cols = tensor->layout.cols, size = recipe->group_size;
    recipe->offset_codes = recipe->scheme->uses & QD_USES_AFFINE && !recipe->inputs;
    recipe->packs_zero_points = !recipe->symmetric;
    if (recipe->packs_zero_points && cols > MAX_ASYMMETRIC_COLS)
        return qd_fail(error, QD_TOO_LARGE,
                       "tensor '%.200s': with zero points, a row may have %d values", tensor->name,
                       MAX_ASYMMETRIC_COLS);
    if (recipe->offset_codes && cols * (uint64_t)recipe->scheme->bits % 32) {
        *recipe = qd_recipe_for(qd_keep);
        return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                       "the row length (%" PRIu64
                       ") does not pack into whole 32-bit words, so it is kept",
                       cols);
    }
    if (!recipe->scheme->is_fp4) {
        recipe->scale_dtype = qd_compressed_dtype(model->checkpoint->config, tensor->layout.dtype);
        return (recipe->group_rows ? fit_blocks : fit_groups)(model, tensor, recipe, warnings,
                                                              error);
    }
    if (cols % size == 0)
        return true;
    *recipe = qd_recipe_for(qd_keep);
    return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                   "the row length (%" PRIu64 ") is not a multiple of %" PRIu64 ", so it is kept",
                   cols, size);
}

/* DeltaNet's two gates have a row for each head, too few for Marlin's tiles. A bias of several
 * dimensions is a mask that transformers once saved. */
static bool is_usually_kept(const qd_model *model, const qd_tensor *tensor) {
    const qd_tensor_spec *spec = qd_usage_of(model, tensor).spec;
    if (model->arch && qd_matches("*.bias", tensor->name))
        return true;
    return spec ? spec->role == QD_STEP || spec->role == QD_STRENGTH
                : qd_is_beside_decoder(model, tensor);
}

bool qd_compressed_adapt(const qd_model *model, const qd_tensor *tensor, qd_recipe *recipe,
                         qd_list *warnings, qd_error *error) {
    const qd_checkpoint *checkpoint = model->checkpoint;
    const qd_module module = qd_module_of(model, tensor);
    const qd_recipe wanted = *recipe;
    if (!qd_compressed_check_recipe(&wanted, error))
        return false;
    *recipe = qd_recipe_for(qd_keep);
    if (!wanted.by_rule && is_usually_kept(model, tensor))
        return true;
    bool untied = model->arch
                      ? !model->is_tied
                      : json_is_false(json_object_get(checkpoint->config, "tie_word_embeddings"));
    if (module == QD_PLAIN_MODULE || (module == QD_OUTPUT_MODULE && !(wanted.by_rule && untied)))
        return !wanted.by_rule || qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                                          "loaders cannot read quantized embeddings, router gates "
                                          "or a tied lm_head, so it is kept");
    if (qd_is_expert_stack(tensor))
        return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error, "it is kept, since %s",
                       qd_usage_of(model, tensor).spec && qd_quirks_of(model) & QD_ONLY_STACKS
                           ? "transformers takes these experts only as unquantized stacks; for "
                             "vLLM, use a preset such as w4a16"
                           : "compressed-tensors needs a matrix for each expert, and quantd does "
                             "not know how this model stacks them; use format=safetensors");
    if (!qd_is_module_matrix(tensor))
        return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                       "it is not a linear layer's weight, so it is kept; format=onnx and "
                       "safetensors quantize convolutions too");
    if (module == QD_REARRANGED_MODULE)
        return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                       "transformers splits or reorders it as it loads, which it cannot do to a "
                       "quantized layer, so it is kept");
    if (module != QD_LINEAR_MODULE && !wanted.by_rule)
        return qd_warn(
            warnings, QD_SCHEME_FALLBACK, tensor->name, error,
            "its name is not a known linear layer's, so it is kept; a rule can quantize it");
    *recipe = wanted;
    if (module == QD_OUTPUT_MODULE)
        recipe->inputs = QD_PLAIN_INPUTS;
    return fit_recipe(model, tensor, recipe, warnings, error);
}
