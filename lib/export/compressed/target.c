/* The compressed-tensors target, and what it asks of a model before any tensor is planned. */
#include "export/compressed/compressed.h"

#include "arch/check.h"
#include "arch/folder/mxfp4_experts.h"
#include "arch/folder/ranking.h"
#include "arch/folder/unwrap.h"
#include "arch/guess/loading.h"
#include "arch/guess/undescribed.h"

static bool check_config(const qd_checkpoint *checkpoint, qd_error *error) {
    if (!qd_check_config(checkpoint, error))
        return false;
    if (!checkpoint->config)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "format=" COMPRESSED_TENSORS
                       " needs a model folder; send its " QD_CONFIG_NAME " too");
    if (json_is_object(json_object_get(checkpoint->config, QUANTIZATION_CONFIG)) &&
        !qd_has_mxfp4_experts(checkpoint->config))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "the model is already quantized: its config has a " QUANTIZATION_CONFIG);
    return true;
}

static bool check_type(const qd_model *model, qd_error *error) {
    const char *type = qd_model_type(model->checkpoint->config);
    unsigned quirks = qd_quirks_of(model);
    if (quirks & QD_CONV1D && !model->arch)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "the layers of %.100s are Conv1D, and loaders of " COMPRESSED_TENSORS
                       " unpack only Linear ones; use format=safetensors",
                       type);
    return !(quirks & QD_REARRANGED) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "transformers splits or joins tensors of %.100s as it loads them, and fails to "
                   "do so in a " COMPRESSED_TENSORS " folder; use format=safetensors",
                   type);
}

/* A config may have settings that the description cannot express, or code of its own. */
bool qd_compressed_sizes(qd_model *model, qd_hparams *hp, qd_error *error) {
    qd_error fault = {0};
    if (model->arch && !qd_has_own_code(model->checkpoint->config) &&
        qd_read_sizes(model, hp, &fault))
        return true;
    model->arch = NULL;
    if (!fault.code || qd_error_is(&fault, QD_UNSUPPORTED_MODEL))
        return true;
    *error = fault;
    return false;
}

static bool check_model(const qd_model *model, qd_hparams *hp, qd_list *warnings, qd_error *error) {
    const json_t *config = model->checkpoint->config;
    if (!model->arch)
        return qd_check_undescribed(model, warnings, error);
    /* No description has a vision tower, all heads of an encoder, or the layers for MTP. */
    bool has_towers = model->arch->is_encoder || qd_language_config(config) != config,
         has_more = has_towers || hp->sizes[QD_EXTRA_LAYERS] ||
                    qd_setting_on(config, "mtp_num_hidden_layers");
    hp->features &= ~(unsigned)QD_CLASSIFIES;
    return (!has_towers || qd_check_undescribed(model, warnings, error)) &&
           qd_check_tensors(model, hp, false, warnings, error) &&
           qd_warn_unused(model, hp, has_more ? QD_IN_LAYERS : QD_BESIDE_MODEL,
                          "are in the result too, but will not be loaded", warnings, error);
}

static bool prepare(const qd_checkpoint *folder, qd_checkpoint **prepared, qd_error *error) {
    if (!check_config(folder, error) || !(*prepared = qd_unwrap(folder, error)) ||
        !qd_mark_reranker(*prepared, error))
        return false;
    qd_model model = qd_model_of(*prepared);
    qd_hparams hp;
    return qd_compressed_sizes(&model, &hp, error) && check_type(&model, error) &&
           check_model(&model, &hp, &(*prepared)->warnings, error);
}

static bool review(const qd_contents *contents, qd_list *warnings, qd_error *error) {
    return qd_compressed_review_for_transformers(contents, warnings, error) &&
           qd_compressed_review_for_vllm(contents, warnings, error);
}

const qd_target qd_compressed_target = {
    .name = COMPRESSED_TENSORS,
    .extension = "tar",
    .operations = QD_QUANTIZE,
    .unit = QD_LINEAR_LAYERS,
    .takes_presets = true,
    .prepare = prepare,
    .study = qd_compressed_study,
    .adapt = qd_compressed_adapt,
    .review = review,
    .write = qd_compressed_write,
};
