#include "arch/check.h"

#include <stdio.h>

#include "arch/config.h"
#include "arch/folder/mxfp4_experts.h"
#include "arch/folder/regroup.h"
#include "arch/guess/guess.h"
#include "core/warnings.h"
#include "formats/json/json.h"
#include "tensor/lazy.h"

#define SCORE "score."

enum { NAMED_TENSORS = 3 };

const qd_tensor *qd_embeddings(const qd_model *model) {
    const qd_tensor *own = qd_model_weight(model, QD_EMBEDDING, 0);
    return own || !model->is_tied ? own : qd_model_weight(model, QD_OUTPUT, 0);
}

/* ---- What must be there ---- */

static bool check_plain(const qd_layout *layout, qd_error *error) {
    const qd_dtype_traits *type = &qd_dtypes[layout->code_dtype];
    return (!qd_is_quantized(layout) && type->kind == QD_FLOAT && type->bytes > 1) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL, "it is %s, not f32, f16 or bf16",
                   qd_is_quantized(layout) ? layout->recipe.scheme->name : type->name);
}

static const char *authority(const qd_model *model) {
    return model->naming == QD_GGUF_NAMES ? "the file's metadata" : "config.json";
}

static bool check_shape(const qd_model *model, const qd_tensor_spec *spec, const qd_layout *layout,
                        const qd_shape *shape, qd_error *error) {
    if (qd_shape_numel(shape) == 0)
        return qd_fail(error, QD_DIMENSION_MISMATCH, "%s gives it an empty shape",
                       authority(model));
    /* llama.cpp's tools drop axes of size 1, and PyTorch's convolutions have one more. */
    if ((model->naming == QD_GGUF_NAMES || spec->is_float ? qd_shape_alike
                                                          : qd_shape_equal)(&layout->shape, shape))
        return true;
    char found[QD_SHAPE_TEXT], wanted[QD_SHAPE_TEXT];
    return qd_fail(error, QD_DIMENSION_MISMATCH, "its shape is %s, but %s makes it %s%s",
                   qd_shape_text(&layout->shape, found), authority(model),
                   qd_shape_text(shape, wanted),
                   layout->shape.rank == 1 && shape->rank == 2
                       ? "; FSDP leaves such flat shards unless the full state dict is saved"
                       : "");
}

static bool fail_missing(const qd_model *model, const char *name, const char *hint,
                         qd_error *error) {
    return qd_fail(error, QD_MALFORMED_FILE, "%s calls for a tensor '%s', which is missing%s",
                   authority(model), name, hint);
}

static qd_shape stored_shape(const qd_model *model, const qd_hparams *hp,
                             const qd_tensor_spec *spec, uint64_t layer, const qd_tensor *tensor) {
    qd_shape shape = qd_spec_shape(hp, spec, layer);
    uint64_t *dims = shape.dims, rows = dims[spec->stacked != 0];
    if (qd_is_apart(hp, spec, layer))
        return (qd_shape){shape.rank - 1, {rows, dims[2]}};
    qd_form form = qd_form_of(model, spec, tensor);
    if (form == QD_FLAT)
        return (qd_shape){1, {qd_shape_numel(&shape)}};
    if (form == QD_AFTER_POSITIONS)
        dims[0] += hp->sizes[QD_SKIPPED_POSITIONS];
    if ((form == QD_TRANSPOSED || form == QD_ALTERNATING) && spec->cols) {
        dims[shape.rank - 2] = dims[shape.rank - 1];
        dims[shape.rank - 1] = rows;
    }
    return shape;
}

static bool check_tensor(const qd_model *model, const qd_hparams *hp, const qd_tensor_spec *spec,
                         uint64_t layer, const char *name, qd_error *error) {
    const qd_tensor *tensor = spec->role == QD_EMBEDDING ? qd_embeddings(model)
                                                         : qd_tensor_named(model->checkpoint, name);
    if (!tensor)
        return !qd_has_tensor(hp, spec, layer) ||
               fail_missing(
                   model, name,
                   spec->role == QD_OUTPUT
                       ? "; if the output layer is the embeddings, set `tie_word_embeddings`"
                       : "",
                   error);
    qd_shape shape = stored_shape(model, hp, spec, layer, tensor);
    return qd_standing_of(model, hp, tensor) != QD_NEEDED ||
           check_shape(model, spec, &tensor->layout, &shape, error) ||
           qd_blame(error, "tensor", tensor->name);
}

static bool check_list(const qd_model *model, const qd_hparams *hp, const qd_tensor_spec *spec,
                       uint64_t layer, qd_error *error) {
    char name[QD_NAME_BYTES];
    for (; spec->hub_name; spec++) {
        bool is_apart = qd_is_apart(hp, spec, layer);
        for (uint64_t i = 0; i < (is_apart ? hp->sizes[QD_EXPERTS] : 1); i++)
            if (!check_tensor(model, hp, spec, layer,
                              is_apart ? qd_expert_name(model, spec, layer, i, name)
                                       : qd_spec_name(model, spec, layer, name),
                              error))
                return false;
    }
    return true;
}

/* Of one dtype, the values are compared as they are stored. */
static bool piece_differs(const qd_tensor *pair[2], uint64_t first, size_t count, float *room[2],
                          bool *differ, qd_error *error) {
    bool is_raw = pair[0]->layout.code_dtype == pair[1]->layout.code_dtype;
    const void *values[2];
    for (size_t i = 0; i < 2; i++) {
        qd_view view = qd_tensor_view(pair[i]);
        values[i] = is_raw ? qd_view_read(&view, first, count, (uint8_t *)room[i], error)
                    : qd_read_floats(pair[i], first, count, room[i], error) ? (void *)room[i]
                                                                            : NULL;
        if (!values[i])
            return false;
    }
    size_t size = is_raw ? qd_dtypes[pair[0]->layout.code_dtype].bytes : sizeof(float);
    *differ = memcmp(values[0], values[1], count * size) != 0;
    return true;
}

/* Of two plain matrices of one shape. It reads both, up to the first value that differs. */
static bool rows_differ(const qd_tensor *a, const qd_tensor *b, bool *differ, qd_error *error) {
    enum { PIECE_VALUES = 32 << 10 };
    const qd_extent *left = a->parts, *right = b->parts;
    *differ = false;
    if (left->source == right->source && left->offset == right->offset && !a->strides &&
        !b->strides)
        return true;
    float *room = qd_allocate(2 * PIECE_VALUES, sizeof(double), error);
    bool ok = room != NULL;
    for (uint64_t at = 0; ok && !*differ && at < a->layout.numel; at += PIECE_VALUES)
        ok = piece_differs((const qd_tensor *[]){a, b}, at,
                           QD_MIN(PIECE_VALUES, a->layout.numel - at),
                           (float *[]){room, room + 2 * PIECE_VALUES}, differ, error);
    free(room);
    return ok;
}

/* An output layer that was saved is used, also where the config ties it. */
static bool check_head(const qd_model *model, bool must_tie, qd_list *warnings, qd_error *error) {
    if (model->head == QD_CLASSIFIER_HEAD && !model->arch->is_encoder)
        return qd_tensor_named(model->checkpoint, SCORE "weight") ||
               fail_missing(model, SCORE "weight", "", error);
    const qd_tensor *input = qd_model_weight(model, QD_EMBEDDING, 0),
                    *output = qd_model_weight(model, QD_OUTPUT, 0);
    bool differ = false;
    if (input && output && (model->is_tied || must_tie) &&
        !rows_differ(input, output, &differ, error))
        return false;
    if (differ && must_tie)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "'%.200s' differs from the embeddings, but llama.cpp's %s needs them tied",
                       output->name, model->arch->gguf.name);
    return !differ || qd_warn(warnings, QD_ASSUMPTION, NULL, error,
                              "config.json ties '%s' to the embeddings, but their values differ; "
                              "both are kept, as in transformers",
                              output->name);
}

static bool check_type(const qd_model *model, qd_list *warnings, qd_error *error) {
    const json_t *config = qd_language_config(model->checkpoint->config);
    const char *type = json_string_value(qd_setting(config, "model_type"));
    return !type || !strcmp(type, model->arch->model_type) ||
           qd_warn(warnings, QD_ASSUMPTION, NULL, error,
                   "config.json has the `model_type` '%.100s' and the class %.100s; quantd goes by "
                   "the class",
                   type, qd_class_name(config));
}

bool qd_check_shapes(const qd_model *model, const qd_hparams *hp, qd_error *error) {
    bool ok = check_list(model, hp, model->arch->tensors->outer, 0, error);
    for (uint64_t layer = 0; ok && layer < hp->sizes[QD_LAYERS]; layer++)
        ok = check_list(model, hp, model->arch->tensors->layer, layer, error);
    return ok;
}

bool qd_check_tensors(const qd_model *model, const qd_hparams *hp, bool must_tie, qd_list *warnings,
                      qd_error *error) {
    for (size_t i = 0; i < model->checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(model->checkpoint, i);
        if (qd_standing_of(model, hp, tensor) == QD_NEEDED &&
            !qd_is_trained_quantized(model->checkpoint, tensor) &&
            !check_plain(&tensor->layout, error))
            return qd_blame(error, "tensor", tensor->name);
    }
    return qd_check_shapes(model, hp, error) && check_head(model, must_tie, warnings, error) &&
           check_type(model, warnings, error);
}

/* ---- What is there besides ---- */

static qd_standing standing_by_spec(const qd_model *model, const qd_hparams *hp, qd_usage usage) {
    if (usage.role == QD_OUTPUT)
        return model->head == QD_CLASSIFIER_HEAD ? QD_BESIDE_MODEL : QD_NEEDED;
    if (usage.layer >= hp->sizes[QD_LAYERS] ||
        usage.is_apart != qd_is_apart(hp, usage.spec, usage.layer) ||
        (usage.is_apart && usage.expert >= hp->sizes[QD_EXPERTS]))
        return QD_IN_LAYERS;
    if (qd_has_tensor(hp, usage.spec, usage.layer))
        return QD_NEEDED;
    /* Folders keep a pooler that nothing uses, and the keys of layers that reuse others'. */
    return usage.spec->role == QD_POOLER ||
                   usage.spec->unless & qd_features_at(hp, usage.layer) & QD_REUSES_KEYS
               ? QD_HARMLESS
           : usage.spec->role == QD_CLASSIFIER ? QD_BESIDE_MODEL
                                               : QD_IN_LAYERS;
}

qd_standing qd_standing_of(const qd_model *model, const qd_hparams *hp, const qd_tensor *tensor) {
    const qd_tensor_table *table = model->arch->tensors;
    qd_usage usage = qd_usage_of(model, tensor);
    if (usage.layer - hp->sizes[QD_LAYERS] < hp->sizes[QD_EXTRA_LAYERS])
        return model->naming == QD_GGUF_NAMES ? QD_HARMLESS : QD_BESIDE_MODEL;
    if (usage.spec)
        return standing_by_spec(model, hp, usage);
    if (model->head == QD_CLASSIFIER_HEAD && qd_after(tensor->name, SCORE))
        return QD_NEEDED;
    if (qd_matches("*rotary_emb.inv_freq", tensor->name) ||
        (model->arch->has_layer_norms &&
         qd_matches("*@(.@(attn|attention).?(masked_)bias|.position_ids|pooler.dense.*)",
                    tensor->name)))
        return QD_HARMLESS;
    return qd_after(qd_after(tensor->name, model->body), table->hub_layers) ? QD_IN_LAYERS
                                                                            : QD_BESIDE_MODEL;
}

bool qd_warn_unused(const qd_model *model, const qd_hparams *hp, qd_standing least,
                    const char *fate, qd_list *warnings, qd_error *error) {
    char names[NAMED_TENSORS * 100 + 32] = "";
    size_t count = 0, used = 0;
    for (size_t i = 0; i < model->checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(model->checkpoint, i);
        if (qd_standing_of(model, hp, tensor) >= least && count++ < NAMED_TENSORS)
            used += (size_t)snprintf(names + used, sizeof names - used, "%s'%.90s'",
                                     used ? ", " : "", tensor->name);
    }
    if (count > NAMED_TENSORS)
        snprintf(names + used, sizeof names - used, " and %zu more", count - NAMED_TENSORS);
    return !count ||
           qd_warn(warnings, QD_SKIPPED_OBJECT, NULL, error,
                   "tensors that the model in config.json does not use %s: %s", fate, names);
}
