/* The files of a compressed-tensors folder, in a tar. */
#include "export/compressed/compressed.h"
#include "formats/archive/tar.h"
#include "formats/safetensors/safetensors.h"

/* Loaders want other dtypes and shapes for some of the same bytes. */
static qd_entry as_loaded(const qd_layout *layout, qd_part part, qd_entry entry) {
    if (part == QD_CODES && layout->recipe.offset_codes)
        return (qd_entry){
            QD_I32, {2, {layout->rows, layout->row_bytes / sizeof(int32_t)}}, entry.bytes};
    if (part == QD_SCALES && layout->recipe.granularity == QD_PER_CHANNEL)
        entry.shape = (qd_shape){2, {layout->rows, 1}};
    if (part == QD_SCALES && entry.dtype == QD_F8_E8M0)
        entry.dtype = QD_U8;
    return entry;
}

static bool list_part(qd_placed *tensor, const char *layer, qd_part part, qd_list *entries,
                      qd_error *error) {
    const char *leaf = qd_compressed_leaf(&tensor->layout.recipe, part);
    char name[QD_MAX_ENTRY_NAME];
    qd_entry entry;
    if (!qd_layout_entry(&tensor->layout, part, &entry))
        return true;
    if (!leaf && !qd_compressed_cache_name(tensor->input->name, name))
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "tensor '%.200s' cannot have a KV cache scale",
                       tensor->input->name);
    entry = as_loaded(&tensor->layout, part, entry);
    return qd_safetensors_list(entries, leaf ? layer : name, leaf ? leaf : "", &entry,
                               &tensor->offsets[part], error);
}

static bool list_entries(const json_t *config, qd_placed *tensor, uint64_t *shape_offset,
                         qd_list *entries, qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    char respelled[QD_MAX_ENTRY_NAME];
    const char *name =
        qd_compressed_spell(config, tensor->input->name, QD_VLLM_SPELLING, respelled);
    qd_entry codes;
    qd_layout_entry(layout, QD_CODES, &codes);
    if (!qd_is_quantized(layout))
        return qd_safetensors_list(entries, name, "", &codes, &tensor->offsets[QD_CODES], error);
    if (qd_is_quantized(&tensor->input->layout))
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "tensor '%.200s' is already quantized", name);
    if (!qd_compressed_check_recipe(&layout->recipe, error)) /* a calibration may have changed it */
        return false;
    char *layer = qd_format(error, "%.*s", (int)(strlen(name) - strlen("weight")), name);
    bool ok = layer != NULL;
    for (qd_part part = 0; ok && part < QD_PART_COUNT; part++)
        ok = list_part(tensor, layer, part, entries, error);
    free(layer);
    /* Under its own names, vLLM would take a shape for codes. */
    return ok && (!layout->recipe.offset_codes || name == respelled ||
                  qd_safetensors_list(entries, name, "_shape",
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
        ok = list_entries(contents->checkpoint->config, &contents->tensors[i], &shape_offsets[i],
                          &entries, error);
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

/* Some versions of transformers saved the argument that opened a gated model. */
static bool drop_credentials(json_t *settings) {
    static const char *const keys[] = {"token", "use_auth_token", "hub_token"};
    bool found = false;
    for (size_t i = 0; i < QD_COUNT(keys); i++)
        found |= json_is_string(json_object_get(settings, keys[i])) &&
                 !json_object_del(settings, keys[i]);
    return found;
}

/* Takes the settings, which are NULL after an error. */
static bool place_json(json_t *settings, qd_image *image, qd_error *error) {
    char *text = settings ? qd_dump_python_json(settings, JSON_INDENT(2), error) : NULL;
    bool ok = text && qd_image_append(image, text, strlen(text), error);
    json_decref(settings);
    free(text);
    return ok;
}

static bool place_extra(const qd_contents *contents, const qd_file *file, qd_image *image,
                        qd_error *error) {
    bool is_config = !strcmp(file->name, QD_CONFIG_NAME);
    qd_error fault = {0}; /* A file that is not JSON is for its loader to refuse. */
    json_t *settings = is_config ? qd_compressed_config(contents, error)
                       : qd_name_matches("*config.json", qd_base_name(file->name))
                           ? qd_read_object(file, &fault)
                           : NULL;
    if (drop_credentials(settings) || is_config)
        return place_json(settings, image, error);
    json_decref(settings);
    if (qd_error_is(&fault, QD_OUT_OF_MEMORY))
        return qd_fail_memory(error);
    return place_copy(&file->source, image, error);
}

bool qd_compressed_write(const qd_contents *contents, qd_image *image, qd_error *error) {
    const qd_file *extras = contents->checkpoint->extras.items;
    bool ok = true;
    for (size_t i = 0; ok && i < contents->checkpoint->extras.count; i++)
        if (strcmp(extras[i].name, QD_CARD_NAME) != 0) /* which describes the original */
            ok = qd_tar_begin(image, extras[i].name, error) &&
                 place_extra(contents, &extras[i], image, error) && qd_tar_end(image, error);
    return ok && qd_tar_begin(image, "model.safetensors", error) &&
           place_weights(contents, image, error) && qd_tar_end(image, error) &&
           qd_tar_close(image, error);
}
