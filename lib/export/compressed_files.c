/* The files of a compressed-tensors folder, in a tar. */
#include "export/compressed.h"
#include "formats/archive/tar.h"
#include "formats/safetensors/safetensors.h"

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
    if (!qd_compressed_check_recipe(&layout->recipe, error)) /* a calibration may have changed it */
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

static bool place_config(const qd_contents *contents, qd_image *image, qd_error *error) {
    char *text = qd_compressed_config(contents, error);
    bool ok = text && qd_image_append(image, text, strlen(text), error);
    free(text);
    return ok;
}

bool qd_compressed_write(const qd_contents *contents, qd_image *image, qd_error *error) {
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
