#include "arch/view.h"

#include "arch/check.h"
#include "arch/gguf/keys.h"
#include "arch/guess/guess.h"
#include "core/warnings.h"
#include "formats/folder/folder.h"
#include "formats/gguf/gguf.h"

static bool fail_undescribed(const qd_checkpoint *checkpoint, qd_error *error) {
    qd_text name = {0};
    if (!qd_pair_next_text(qd_gguf_architecture(checkpoint), &(size_t){0}, &name)) {
        if (!checkpoint->config)
            return qd_check_config(checkpoint, error) &&
                   qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "only a model can be run on `text`: a folder with its config.json, or a "
                           "GGUF model");
        name.bytes =
            qd_class_name(checkpoint->config) ? qd_class_name(checkpoint->config) : "this model";
        name.length = strlen(name.bytes);
    }
    qd_fail(error, QD_UNSUPPORTED_MODEL, "quantd cannot run %.*s on `text`; it runs",
            (int)QD_MIN(name.length, 100), name.bytes);
    return qd_fail_with_types(false, error);
}

/* A tensor that the forward pass would not use means that the model computes something else. */
static bool check_all_used(const qd_model_view *view, qd_error *error) {
    for (size_t i = 0; i < view->model.checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(view->model.checkpoint, i);
        qd_standing standing = qd_standing_of(&view->model, &view->hp, tensor);
        bool is_stray = view->model.naming == QD_GGUF_NAMES
                            ? standing > QD_HARMLESS &&
                                  !qd_matches("@(" GGUF_ROPE_DIVISORS "|" GGUF_SHORT_DIVISORS
                                              "|" GGUF_LONG_DIVISORS "|" GGUF_CLASSIFIER ")",
                                              tensor->name)
                            : standing == QD_IN_LAYERS && !qd_usage_of(&view->model, tensor).spec;
        if (is_stray)
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "quantd cannot run a %s model that has a tensor '%.200s'",
                           view->model.arch->model_type, tensor->name);
        if (standing == QD_NEEDED && qd_dtypes[tensor->layout.dtype].kind != QD_FLOAT)
            return qd_fail(error, QD_UNSUPPORTED_DTYPE, "tensor '%.200s': quantd cannot decode %s",
                           tensor->name, qd_dtypes[tensor->layout.dtype].name);
    }
    return true;
}

static bool read_hparams(qd_model_view *view, qd_error *error) {
    if (view->model.naming == QD_GGUF_NAMES)
        return qd_read_gguf_hparams(&view->model, &view->hp, error);
    qd_list warnings = {0}; /* it is for an export to give these */
    bool ok = qd_read_sizes(&view->model, &view->hp, error) &&
              qd_read_behaviour(&view->model, &view->hp, &warnings, error);
    qd_warnings_free(&warnings);
    return ok;
}

bool qd_open_view(qd_model_view *view, const qd_checkpoint *checkpoint, qd_error *error) {
    *view = (qd_model_view){.model = qd_model_of(checkpoint)};
    if (!view->model.arch || view->model.arch->is_encoder)
        return fail_undescribed(checkpoint, error);
    if (!read_hparams(view, error) || !qd_check_shapes(&view->model, &view->hp, error) ||
        !check_all_used(view, error))
        return false;
    view->embeddings = qd_embeddings(&view->model, &view->hp);
    view->output = qd_model_weight(&view->model, QD_OUTPUT, 0);
    if (!view->output && (view->model.naming == QD_GGUF_NAMES ||
                          qd_setting_on(checkpoint->config, "tie_word_embeddings")))
        view->output = view->embeddings;
    if (view->model.head == QD_CLASSIFIER_HEAD)
        view->output = NULL;
    view->rope_order =
        view->model.naming == QD_GGUF_NAMES ? view->model.arch->gguf.rope_order : QD_ROPE_HALVES;
    for (size_t i = 0; i < QD_SCALING_COUNT; i++)
        view->scalings[i] = view->hp.scalings[i] != 0 ? (float)view->hp.scalings[i]
                            : i == QD_SCORE_SCALE ? 1 / sqrtf((float)view->hp.sizes[QD_HEAD_WIDTH])
                                                  : 1;
    return true;
}
