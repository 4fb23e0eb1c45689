#include "arch/check.h"

#include <stdio.h>

#include "arch/config.h"
#include "arch/guess/guess.h"
#include "core/warnings.h"
#include "formats/json/json.h"
#include "tensor/lazy.h"

#define SCORE "score."

enum { SHAPE_TEXT = 96, NAMED_TENSORS = 3 };

const qd_tensor *qd_embeddings(const qd_model *model, const qd_hparams *hp) {
    const qd_tensor *own = qd_model_weight(model, QD_EMBEDDING, 0);
    bool tied = !(hp->features & QD_UNTIED_OUTPUT) &&
                qd_setting_on(model->checkpoint->config, "tie_word_embeddings");
    return own || !tied ? own : qd_model_weight(model, QD_OUTPUT, 0);
}

/* ---- What must be there ---- */

static const char *shape_text(const qd_shape *shape, char text[SHAPE_TEXT]) {
    json_t *list = qd_shape_json(shape);
    memset(text, 0, SHAPE_TEXT);
    json_dumpb(list, text, SHAPE_TEXT - 1, 0);
    json_decref(list);
    return text;
}

static bool check_plain(const qd_layout *layout, qd_error *error) {
    const qd_dtype_traits *type = &qd_dtypes[layout->code_dtype];
    return (!qd_is_quantized(layout) && type->kind == QD_FLOAT && type->bytes > 1) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL, "it is %s, not f32, f16 or bf16",
                   qd_is_quantized(layout) ? layout->recipe.scheme->name : type->name);
}

static const char *authority(const qd_model *model) {
    return model->naming == QD_GGUF_NAMES ? "the file's metadata" : "config.json";
}

static bool check_shape(const qd_model *model, const qd_layout *layout, const qd_shape *shape,
                        qd_error *error) {
    if (qd_shape_numel(shape) == 0)
        return qd_fail(error, QD_DIMENSION_MISMATCH, "%s leaves it no values", authority(model));
    /* llama.cpp's tools drop axes of size 1. */
    if ((model->naming == QD_GGUF_NAMES ? qd_shape_alike : qd_shape_equal)(&layout->shape, shape))
        return true;
    char found[SHAPE_TEXT], wanted[SHAPE_TEXT];
    return qd_fail(error, QD_DIMENSION_MISMATCH, "its shape is %s, but %s makes it %s%s",
                   shape_text(&layout->shape, found), authority(model), shape_text(shape, wanted),
                   layout->shape.rank == 1 && shape->rank == 2
                       ? "; FSDP leaves such flat shards unless the full state dict is saved"
                       : "");
}

static bool fail_missing(const qd_model *model, const char *name, const char *hint,
                         qd_error *error) {
    return qd_fail(error, QD_MALFORMED_FILE, "%s calls for a tensor '%s', which is missing%s",
                   authority(model), name, hint);
}

static bool check_list(const qd_model *model, const qd_hparams *hp, const qd_tensor_spec *spec,
                       uint64_t layer, qd_error *error) {
    for (; spec->hub_name; spec++) {
        const qd_tensor *tensor = spec->role == QD_EMBEDDING ? qd_embeddings(model, hp)
                                                             : qd_spec_tensor(model, spec, layer);
        char name[QD_NAME_BYTES];
        if (!tensor && qd_has_tensor(hp, spec, layer))
            return fail_missing(
                model, qd_spec_name(model, spec, layer, name),
                spec->role == QD_OUTPUT
                    ? "; if the output layer is the embeddings, set `tie_word_embeddings`"
                    : "",
                error);
        qd_shape shape = qd_spec_shape(hp, spec, layer);
        if (tensor && qd_standing_of(model, hp, tensor) == QD_NEEDED &&
            !check_shape(model, &tensor->layout, &shape, error))
            return qd_blame(error, "tensor", tensor->name);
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

bool qd_rows_differ(const qd_tensor *a, const qd_tensor *b, bool *differ, qd_error *error) {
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

static bool check_head(const qd_model *model, const qd_hparams *hp, qd_list *warnings,
                       qd_error *error) {
    if (model->head == QD_CLASSIFIER_HEAD && !model->arch->is_encoder)
        return qd_tensor_named(model->checkpoint, SCORE "weight") ||
               fail_missing(model, SCORE "weight", "", error);
    const qd_tensor *input = qd_model_weight(model, QD_EMBEDDING, 0),
                    *output = qd_model_weight(model, QD_OUTPUT, 0);
    bool differ = false;
    if (input && output && !(hp->features & QD_UNTIED_OUTPUT) &&
        qd_setting_on(model->checkpoint->config, "tie_word_embeddings") &&
        !qd_rows_differ(input, output, &differ, error))
        return false;
    return !differ || qd_warn(warnings, QD_ASSUMPTION, NULL, error,
                              "config.json ties '%s' to the embeddings, but their values differ; "
                              "as in transformers, each keeps its own",
                              output->name);
}

static bool check_type(const qd_model *model, qd_list *warnings, qd_error *error) {
    const json_t *config = model->checkpoint->config;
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

bool qd_check_kinds(const qd_model *model, qd_error *error) {
    unsigned only_in_some =
        QD_REUSES_KEYS | (qd_spec_for(model->arch, QD_CONVOLUTION, false) ? 0 : QD_RECURRENT);
    const qd_tensor_spec *missing = NULL;
    bool has_any = false;
    for (const qd_tensor_spec *spec = model->arch->tensors->layer; spec->hub_name; spec++) {
        if (!spec->cols || spec->feature || spec->unless & ~only_in_some ||
            strpbrk(spec->hub_name, "*["))
            continue;
        bool is_there = false;
        for (uint64_t layer = 0; !is_there && layer < QD_MAX_LAYERS; layer++)
            is_there = qd_spec_tensor(model, spec, layer) != NULL;
        has_any |= is_there;
        missing = missing || is_there ? missing : spec;
    }
    char name[QD_NAME_BYTES];
    return !has_any || !missing ||
           fail_missing(model, qd_spec_name(model, missing, 0, name), "", error);
}

bool qd_is_trained_quantized(const qd_model *model, const qd_tensor *tensor) {
    return model->arch && model->arch->activation == QD_CLAMPED_SILU &&
           tensor->layout.shape.rank == 3 &&
           tensor->layout.recipe.scheme == qd_scheme_find("mxfp4");
}

bool qd_check_tensors(const qd_model *model, const qd_hparams *hp, qd_list *warnings,
                      qd_error *error) {
    for (size_t i = 0; i < model->checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(model->checkpoint, i);
        if (qd_standing_of(model, hp, tensor) == QD_NEEDED &&
            !qd_is_trained_quantized(model, tensor) && !check_plain(&tensor->layout, error))
            return qd_blame(error, "tensor", tensor->name);
    }
    return qd_check_shapes(model, hp, error) && check_head(model, hp, warnings, error) &&
           check_type(model, warnings, error);
}

/* ---- What is there besides ---- */

static bool starts(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static qd_standing standing_by_spec(const qd_model *model, const qd_hparams *hp, qd_usage usage) {
    /* An output layer that was saved is used, also where the config ties it. */
    if (usage.role == QD_OUTPUT)
        return model->head == QD_CLASSIFIER_HEAD ? QD_BESIDE_MODEL : QD_NEEDED;
    if (usage.layer >= hp->sizes[QD_LAYERS])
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
    if (model->head == QD_CLASSIFIER_HEAD && starts(tensor->name, SCORE))
        return QD_NEEDED;
    if (qd_matches("*rotary_emb.inv_freq", tensor->name) ||
        (model->arch->has_layer_norms &&
         qd_matches("*@(.@(attn|attention).?(masked_)bias|.position_ids|pooler.dense.*)",
                    tensor->name)))
        return QD_HARMLESS;
    const char *body = model->is_bare ? "" : table->hub_body;
    return starts(tensor->name, body) && starts(tensor->name + strlen(body), table->hub_layers)
               ? QD_IN_LAYERS
               : QD_BESIDE_MODEL;
}

bool qd_warn_unused(const qd_model *model, const qd_hparams *hp, const char *fate,
                    qd_list *warnings, qd_error *error) {
    char names[NAMED_TENSORS * 100 + 32] = "";
    size_t count = 0, used = 0;
    for (size_t i = 0; i < model->checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(model->checkpoint, i);
        if (qd_standing_of(model, hp, tensor) > QD_HARMLESS && count++ < NAMED_TENSORS)
            used += (size_t)snprintf(names + used, sizeof names - used, "%s'%.90s'",
                                     used ? ", " : "", tensor->name);
    }
    if (count > NAMED_TENSORS)
        snprintf(names + used, sizeof names - used, " and %zu more", count - NAMED_TENSORS);
    return !count ||
           qd_warn(warnings, QD_SKIPPED_OBJECT, NULL, error,
                   "tensors that the model in config.json does not use %s: %s", fate, names);
}
