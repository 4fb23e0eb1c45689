/* The compressed-tensors target, and what it asks of a model before any tensor is planned. */
#include "export/compressed/compressed.h"

#include "arch/check.h"
#include "arch/folder/ranking.h"
#include "arch/folder/standard.h"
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
    if (json_is_object(json_object_get(checkpoint->config, QUANTIZATION_CONFIG)))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "the model is already quantized: its config has a " QUANTIZATION_CONFIG);
    return true;
}

static bool check_type(const qd_model *model, qd_error *error) {
    const char *type = qd_model_type(model->checkpoint->config);
    unsigned quirks = qd_quirks_of(model);
    if (quirks & QD_CONV1D)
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

/* To compare its layers with each other does not show what they all lack. */
static bool check_usual_tensors(qd_checkpoint *folder, qd_error *error) {
    qd_arena arena = {0};
    const qd_checkpoint *part = qd_language_model(folder, &arena, error);
    qd_model model = part ? qd_model_for_gguf(part) : (qd_model){0};
    bool ok = part && (!model.arch || qd_check_kinds(&model, error));
    qd_arena_free(&arena);
    return ok;
}

static bool check_model(qd_checkpoint *folder, qd_error *error) {
    qd_model model = qd_model_of(folder);
    if (!check_type(&model, error))
        return false;
    if (!model.arch || qd_has_own_code(folder->config))
        return qd_check_undescribed(&model, &folder->warnings, error) &&
               (qd_has_own_code(folder->config) || check_usual_tensors(folder, error));
    qd_hparams hp;
    return qd_read_sizes(&model, &hp, error) &&
           qd_check_tensors(&model, &hp, &folder->warnings, error) &&
           qd_warn_unused(&model, &hp, "are in the result too, but will not be loaded",
                          &folder->warnings, error);
}

static bool prepare(const qd_checkpoint *folder, qd_checkpoint **prepared, qd_error *error) {
    return check_config(folder, error) && (*prepared = qd_unwrap(folder, error)) &&
           qd_mark_reranker(*prepared, error) && check_model(*prepared, error);
}

static bool review(const qd_contents *contents, qd_list *warnings, qd_error *error) {
    return qd_compressed_review_for_transformers(contents, warnings, error) &&
           qd_compressed_review_for_vllm(contents, warnings, error);
}

const qd_target qd_compressed_target = {
    .name = COMPRESSED_TENSORS,
    .extension = "tar",
    .operations = QD_QUANTIZE,
    .prepare = prepare,
    .study = qd_compressed_study,
    .adapt = qd_compressed_adapt,
    .review = review,
    .write = qd_compressed_write,
};
