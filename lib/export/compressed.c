#include <fnmatch.h>

#include "arch/check.h"
#include "arch/unwrap.h"
#include "core/warnings.h"
#include "export/target.h"
#include "formats/archive/tar.h"
#include "formats/safetensors/compressed.h"
#include "formats/safetensors/safetensors.h"

#define WEIGHT ".weight"
enum { MIN_GROUP = 32 /* that vLLM's kernels take */ };

static bool matches(const char *glob, const char *name) {
    return name && !fnmatch(glob, name, FNM_EXTMATCH);
}

static bool is_matrix(const qd_tensor *tensor) {
    return tensor->layout.shape.rank == 2 && matches("*" WEIGHT, tensor->name);
}

/* ---- What each tensor may be ---- */

/* Their layers are Conv1D, which is a linear layer transposed. */
#define TRANSPOSED_MODELS "@(gpt2|openai-gpt|imagegpt|decision_transformer|clvp)"

static bool check_config(const qd_checkpoint *checkpoint, qd_error *error) {
    const char *type = json_string_value(json_object_get(checkpoint->config, "model_type"));
    if (!qd_check_config(checkpoint, error))
        return false;
    if (!checkpoint->config)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "format=" COMPRESSED_TENSORS
                       " needs a model folder; send its " QD_CONFIG_NAME " too");
    if (json_is_object(json_object_get(checkpoint->config, QUANTIZATION_CONFIG)))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "the model is already quantized: its config has a " QUANTIZATION_CONFIG);
    return !matches(TRANSPOSED_MODELS, type) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "the layers of %s are Conv1D, and loaders of " COMPRESSED_TENSORS
                   " unpack only Linear ones; use format=safetensors",
                   type);
}

static bool check_tensors(qd_checkpoint *folder, qd_error *error) {
    qd_model model = qd_model_of(folder);
    qd_hparams hp;
    return !model.arch || qd_has_own_code(folder->config) ||
           (qd_read_sizes(&model, &hp, error) &&
            qd_check_tensors(&model, &hp, &folder->warnings, error) &&
            qd_warn_unused(&model, &hp, "are in the result too, but will not be loaded",
                           &folder->warnings, error));
}

static bool prepare(const qd_checkpoint *folder, qd_checkpoint **prepared, qd_error *error) {
    return check_config(folder, error) && (*prepared = qd_unwrap(folder, error)) &&
           check_tensors(*prepared, error);
}

static bool check_recipe(const qd_recipe *recipe, qd_error *error) {
    if (!matches("@(int4|int8|fp8_e4m3)", recipe->scheme->name))
        return qd_fail(error, QD_INVALID_OPTION,
                       "format=" COMPRESSED_TENSORS
                       " takes `scheme` int8, int4 or fp8_e4m3, not %s",
                       recipe->scheme->name);
    if (!recipe->symmetric)
        return qd_fail(error, QD_INVALID_OPTION,
                       "format=" COMPRESSED_TENSORS " needs `symmetric` scales");
    return recipe->granularity != QD_PER_CHANNEL || recipe->axis % 2 == 0 ||
           qd_fail(error, QD_INVALID_OPTION,
                   "format=" COMPRESSED_TENSORS " has channels only along `axis` 0");
}

/* Loaders cast the scales to the dtype that the config names. */
static qd_dtype scale_dtype(const json_t *config, const qd_tensor *tensor) {
    const json_t *name =
        json_object_get(config, json_object_get(config, "dtype") ? "dtype" : "torch_dtype");
    qd_dtype dtype;
    if (!json_is_string(name) || !qd_dtype_parse(json_string_value(name), &dtype))
        dtype = tensor->layout.dtype;
    return dtype == QD_F16 || dtype == QD_BF16 ? dtype : QD_F32;
}

/* There is no short last group here. */
static bool fit_groups(const qd_tensor *tensor, qd_recipe *recipe, qd_list *warnings,
                       qd_error *error) {
    uint64_t cols = tensor->layout.cols, wanted = recipe->group_size;
    if (recipe->granularity != QD_PER_GROUP || cols % wanted == 0)
        return true;
    while (cols % recipe->group_size && recipe->group_size % (2 * MIN_GROUP) == 0)
        recipe->group_size /= 2;
    if (cols % recipe->group_size)
        recipe->granularity = QD_PER_CHANNEL;
    return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                   "rows of %" PRIu64 " values are no multiple of group_size %" PRIu64
                   ", so %" PRIu64 " values share a scale",
                   cols, wanted, cols % recipe->group_size ? cols : recipe->group_size);
}

static bool adapt(const qd_model *model, const qd_tensor *tensor, qd_recipe *recipe,
                  qd_list *warnings, qd_error *error) {
    const qd_checkpoint *checkpoint = model->checkpoint;
    const qd_module module = qd_module_of(model, tensor);
    const qd_recipe wanted = *recipe;
    bool packed = wanted.scheme->uses & QD_USES_AFFINE;
    if (!check_recipe(&wanted, error))
        return false;
    *recipe = qd_recipe_for(qd_keep);
    bool untied = json_is_false(json_object_get(checkpoint->config, "tie_word_embeddings"));
    if (module == QD_PLAIN_MODULE || (module == QD_OUTPUT_MODULE && !(wanted.by_rule && untied)))
        return !wanted.by_rule || qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                                          "loaders take embeddings, router gates and a tied "
                                          "lm_head only as they are, so it is kept");
    if (!is_matrix(tensor))
        return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                       "it is no linear layer's weight, so it is kept");
    if (module != QD_LINEAR_MODULE && !wanted.by_rule)
        return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                       "its name does not show it to be a linear layer, so it is kept; a rule can "
                       "quantize it");
    if (packed && tensor->layout.cols * (uint64_t)wanted.scheme->bits % 32)
        return qd_warn(warnings, QD_SCHEME_FALLBACK, tensor->name, error,
                       "rows of %" PRIu64
                       " values fill no whole number of 32-bit words, so it is kept",
                       tensor->layout.cols);
    *recipe = wanted;
    recipe->offset_codes = packed;
    recipe->scale_dtype = scale_dtype(checkpoint->config, tensor);
    return fit_groups(tensor, recipe, warnings, error);
}

/* ---- The config ---- */

static json_t *group_of(const qd_recipe *r) {
    return json_pack(
        "{ss s{si ss sb ss so? sb}}", "format", r->offset_codes ? PACKED_FORMAT : "naive-quantized",
        "weights", "num_bits", r->scheme->bits, "type", r->offset_codes ? "int" : "float",
        "symmetric", true, "strategy", qd_granularity_names[r->granularity], "group_size",
        r->granularity == QD_PER_GROUP ? json_integer((json_int_t)r->group_size) : NULL, "dynamic",
        false);
}

/* The list of the layers that share this recipe, in a group that is made if need be. */
static json_t *targets_of(json_t *groups, const qd_recipe *recipe) {
    json_t *wanted = group_of(recipe), *group;
    const char *key;
    json_object_foreach (groups, key, group) {
        if (json_equal(json_object_get(group, "weights"), json_object_get(wanted, "weights"))) {
            json_decref(wanted);
            return json_object_get(group, "targets");
        }
    }
    char name[32];
    snprintf(name, sizeof name, "group_%zu", json_object_size(groups));
    return json_object_set_new(groups, name, wanted) ||
                   json_object_set_new(wanted, "targets", json_array())
               ? NULL
               : json_object_get(wanted, "targets");
}

static bool sort_layers(const qd_contents *contents, json_t *groups, json_t *ignore) {
    /* A tied output layer is in the model, but not in its files. */
    bool ok = qd_tensor_named(contents->checkpoint, "lm_head" WEIGHT) ||
              !json_array_append_new(ignore, json_string("lm_head"));
    for (const qd_placed *t = contents->tensors; ok && t < contents->tensors + contents->count; t++)
        ok = !is_matrix(t->input) ||
             !json_array_append_new(
                 qd_is_quantized(&t->layout) ? targets_of(groups, &t->layout.recipe) : ignore,
                 json_stringn(t->input->name, strlen(t->input->name) - strlen(WEIGHT)));
    return ok;
}

static bool describe(const qd_contents *contents, json_t *groups, json_t *ignore, json_t *config,
                     qd_error *error) {
    if (!sort_layers(contents, groups, ignore))
        return qd_fail_memory(error);
    if (!json_object_size(groups))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "no linear layer of the model would be quantized");
    json_t *first = json_object_get(groups, "group_0"), *format = json_object_get(first, "format"),
           *group;
    bool mixed = false;
    const char *key;
    json_object_foreach (groups, key, group)
        mixed |= !json_equal(format, json_object_get(group, "format"));
    return ((json_object_size(groups) > 1 ||
             !json_object_set_new(first, "targets", json_pack("[s]", "Linear"))) &&
            !json_object_set_new(config, QUANTIZATION_CONFIG,
                                 json_pack("{ss ss ss sO sO}", "quant_method", COMPRESSED_TENSORS,
                                           "format",
                                           mixed ? "mixed-precision" : json_string_value(format),
                                           "quantization_status", "compressed", "config_groups",
                                           groups, "ignore", ignore))) ||
           qd_fail_memory(error);
}

static bool place_config(const qd_contents *contents, qd_image *image, qd_error *error) {
    json_t *config = json_copy(contents->checkpoint->config), *groups = json_object(),
           *ignore = json_array();
    bool ok = describe(contents, groups, ignore, config, error);
    char *text = ok ? qd_dump_python_json(config, JSON_INDENT(2), error) : NULL;
    ok = text && qd_image_append(image, text, strlen(text), error);
    free(text);
    json_decref(ignore);
    json_decref(groups);
    json_decref(config);
    return ok;
}

/* ---- The files ---- */

static bool list_entries(qd_placed *tensor, uint64_t *shape_offset, qd_list *entries,
                         qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    const char *name = tensor->input->name;
    qd_entry codes, scales;
    qd_layout_entry(layout, QD_CODES, &codes);
    bool packed = layout->recipe.offset_codes;
    if (packed)
        codes = (qd_entry){
            QD_I32, {2, {layout->rows, layout->row_bytes / sizeof(int32_t)}}, codes.bytes};
    if (!qd_safetensors_list(entries, name, packed ? "_packed" : "", &codes,
                             &tensor->offsets[QD_CODES], error))
        return false;
    if (!qd_is_quantized(layout))
        return true;
    if (qd_is_quantized(&tensor->input->layout))
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "tensor '%.200s' is already quantized", name);
    if (!check_recipe(&layout->recipe, error)) /* a calibration may have changed it */
        return false;

    qd_layout_entry(layout, QD_SCALES, &scales);
    if (layout->recipe.granularity == QD_PER_CHANNEL)
        scales.shape = (qd_shape){2, {layout->rows, 1}};
    return qd_safetensors_list(entries, name, "_scale", &scales, &tensor->offsets[QD_SCALES],
                               error) &&
           (!packed || qd_safetensors_list(entries, name, "_shape",
                                           &(qd_entry){QD_I64, {1, {2}}, 2 * sizeof(int64_t)},
                                           shape_offset, error));
}

static bool place_weights(const qd_contents *contents, qd_image *image, qd_error *error) {
    qd_list entries = {0};
    uint64_t *shape_offsets = qd_allocate(contents->count, sizeof *shape_offsets, error);
    json_t *metadata = json_copy(contents->checkpoint->metadata);
    bool ok = shape_offsets && (!json_object_set_new(metadata, "format", json_string("pt")) ||
                                qd_fail_memory(error));
    for (size_t i = 0; ok && i < contents->count; i++)
        ok = list_entries(&contents->tensors[i], &shape_offsets[i], &entries, error);
    ok = ok && qd_safetensors_place(&entries, metadata, image, error);
    for (size_t i = 0; ok && i < contents->count; i++)
        ok = !shape_offsets[i] ||
             qd_image_put(image, shape_offsets[i], contents->tensors[i].layout.shape.dims,
                          2 * sizeof(int64_t), error);
    json_decref(metadata);
    free(shape_offsets);
    qd_safetensors_list_free(&entries);
    return ok;
}

static bool place_copy(const qd_source *source, qd_image *image, qd_error *error) {
    enum { MAX_COPIED_BYTES = 256 << 20 }; /* they wait in memory */
    if (image->bytes + source->size > MAX_COPIED_BYTES)
        return qd_fail(error, QD_TOO_LARGE, "the files beside the weights may take %d MiB in all",
                       MAX_COPIED_BYTES >> 20);
    return !source->size ||
           (qd_image_append(image, NULL, source->size, error) &&
            qd_source_read(source, 0,
                           ((qd_literal *)image->literals.items)[image->literals.count - 1].data,
                           source->size, error));
}

static bool place(const qd_contents *contents, qd_image *image, qd_error *error) {
    const qd_file *extras = contents->checkpoint->extras.items;
    bool ok = true;
    for (size_t i = 0; ok && i < contents->checkpoint->extras.count; i++)
        ok = qd_tar_begin(image, extras[i].name, error) &&
             (strcmp(extras[i].name, QD_CONFIG_NAME) ? place_copy(&extras[i].source, image, error)
                                                     : place_config(contents, image, error)) &&
             qd_tar_end(image, error);
    return ok && qd_tar_begin(image, "model.safetensors", error) &&
           place_weights(contents, image, error) && qd_tar_end(image, error) &&
           qd_tar_close(image, error);
}

const qd_target qd_compressed_target = {
    .name = COMPRESSED_TENSORS,
    .extension = "tar",
    .operations = QD_QUANTIZE,
    .prepare = prepare,
    .adapt = adapt,
    .write = place,
};
