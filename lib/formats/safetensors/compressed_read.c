#include <stdio.h>

#include "formats/safetensors/compressed.h"

enum { MAX_NAME = 1024 };

/* The entry called `leaf` of the layer that `tensor` belongs to, or NULL. */
static qd_tensor *sibling(const qd_checkpoint *checkpoint, const qd_tensor *tensor,
                          const char *leaf) {
    char name[MAX_NAME];
    const char *dot = tensor->name ? strrchr(tensor->name, '.') : NULL;
    bool fits = dot && snprintf(name, sizeof name, "%.*s.%s", (int)(dot - tensor->name),
                                tensor->name, leaf) < MAX_NAME;
    return fits ? qd_tensor_named(checkpoint, name) : NULL;
}

bool qd_is_foreign_part(const qd_checkpoint *checkpoint, const qd_tensor *tensor) {
    const qd_tensor *weight = sibling(checkpoint, tensor, "weight");
    if (!weight)
        return sibling(checkpoint, tensor, "qweight") ||
               sibling(checkpoint, tensor, "weight_packed");
    return qd_dtypes[weight->layout.dtype].bytes == 1 &&
           (sibling(checkpoint, tensor, "weight_scale") ||
            sibling(checkpoint, tensor, "weight_scale_inv"));
}

typedef struct layer {
    qd_tensor *codes, *scales, *shape; /* the last is NULL unless the codes are packed */
    qd_shape dims;
} layer;

static bool parse_group(json_t *group, qd_recipe *recipe) {
    int bits, symmetric = true;
    const char *type = "int", *strategy = "";
    json_t *weights = json_object_get(group, "weights");
    char name[32];
    if (json_unpack(weights, "{si s?s s?b ss}", "num_bits", &bits, "type", &type, "symmetric",
                    &symmetric, "strategy", &strategy) ||
        !symmetric || bits > 8)
        return false;
    snprintf(name, sizeof name, strcmp(type, "int") ? "fp%d_e4m3" : "int%d", bits);
    if (!qd_scheme_find(name))
        return false;
    *recipe = qd_recipe_for(qd_scheme_find(name));
    recipe->group_size = (uint64_t)json_integer_value(json_object_get(weights, "group_size"));
    for (recipe->granularity = 0; recipe->granularity <= QD_PER_GROUP; recipe->granularity++)
        if (!strcmp(strategy, qd_granularity_names[recipe->granularity]))
            return recipe->granularity != QD_PER_GROUP ||
                   (recipe->group_size > 0 && recipe->group_size <= QD_MAX_NUMEL);
    return false;
}

/* Groups name their layers by class or by regex. The sizes of the entries tell as much. */
static bool fits_group(const layer *l, json_t *group, qd_layout *layout) {
    const qd_layout *codes = &l->codes->layout, *scales = &l->scales->layout;
    qd_recipe recipe;
    qd_error unused;
    if (!parse_group(group, &recipe))
        return false;
    recipe.scale_dtype = scales->dtype;
    recipe.offset_codes = l->shape != NULL;
    return qd_layout_init(layout, &recipe, &l->dims, scales->dtype, &unused) &&
           codes->rows == layout->rows && codes->row_bytes == layout->row_bytes &&
           scales->numel == layout->units &&
           (l->shape ? codes->dtype == QD_I32 && recipe.scheme->uses & QD_USES_AFFINE
                     : codes->dtype == layout->code_dtype);
}

static bool read_dims(layer *l, qd_error *error) {
    uint64_t dims[2];
    l->dims = l->shape ? (qd_shape){0} : l->codes->layout.shape;
    if (!l->shape || l->shape->layout.dtype != QD_I64 || l->shape->layout.numel != 2)
        return true;
    return qd_source_read(l->shape->parts->source, l->shape->parts->offset, dims, sizeof dims,
                          error) &&
           qd_shape_append(&l->dims, dims[0], error) && qd_shape_append(&l->dims, dims[1], error);
}

static bool is_plain(const qd_tensor *entry) {
    return entry && !qd_is_quantized(&entry->layout) && !entry->strides && !entry->big_endian;
}

static void drop(qd_checkpoint *checkpoint, qd_tensor *entry) {
    if (!entry)
        return;
    json_object_del(checkpoint->index, entry->name);
    entry->name = NULL;
}

/* The scales become the quantized tensor, and the layer's other entries lose their names. */
static bool join_layer(qd_checkpoint *checkpoint, qd_tensor *scales, json_t *groups,
                       qd_error *error) {
    qd_tensor *packed = sibling(checkpoint, scales, "weight_packed"),
              *weight = sibling(checkpoint, scales, "weight");
    layer l = {packed ? packed : weight, scales,
               packed ? sibling(checkpoint, scales, "weight_shape") : NULL, .dims = {0}};
    if (!is_plain(l.codes) || !is_plain(scales) || (packed && (weight || !is_plain(l.shape))) ||
        (scales->layout.dtype != QD_F32 && scales->layout.dtype != QD_F16 &&
         scales->layout.dtype != QD_BF16) ||
        sibling(checkpoint, scales, "weight_zero_point") ||
        sibling(checkpoint, scales, "weight_g_idx"))
        return true;
    if (!read_dims(&l, error))
        return qd_blame(error, "tensor", l.codes->name);
    const char *key;
    json_t *group;
    json_object_foreach (groups, key, group) {
        qd_layout layout;
        if (l.dims.rank != 2 || !fits_group(&l, group, &layout))
            continue;
        drop(checkpoint, l.codes);
        drop(checkpoint, l.shape);
        json_object_del(checkpoint->index, scales->name);
        scales->name[strlen(scales->name) - strlen("_scale")] = '\0';
        *scales = (qd_tensor){scales->name, layout,
                              .parts = {l.codes->parts[QD_CODES], scales->parts[QD_CODES]}};
        break;
    }
    return true;
}

bool qd_compressed_regroup(qd_checkpoint *checkpoint, qd_error *error) {
    json_t *settings = json_object_get(checkpoint->config, QUANTIZATION_CONFIG);
    const char *method = json_string_value(json_object_get(settings, "quant_method"));
    if (!method || strcmp(method, COMPRESSED_TENSORS) != 0)
        return true;
    size_t count = checkpoint->tensors.count;
    for (size_t i = 0; i < count; i++) {
        qd_tensor *tensor = qd_tensor_at(checkpoint, i);
        if (sibling(checkpoint, tensor, "weight_scale") == tensor &&
            !join_layer(checkpoint, tensor, json_object_get(settings, "config_groups"), error))
            return false;
    }
    for (size_t i = 0; i < count; i++)
        if (qd_is_foreign_part(checkpoint, qd_tensor_at(checkpoint, i)))
            return qd_fail(
                error, QD_UNSUPPORTED_MODEL,
                "tensor '%.200s': of " COMPRESSED_TENSORS
                ", quantd decodes symmetric integers and fp8, per tensor, channel or group",
                qd_tensor_at(checkpoint, i)->name);
    checkpoint->tensors.count = 0;
    for (size_t i = 0; i < count; i++) {
        const qd_tensor *tensor = qd_tensor_at(checkpoint, i);
        if (!tensor->name)
            continue;
        if (json_object_set_new(checkpoint->index, tensor->name,
                                json_integer((json_int_t)checkpoint->tensors.count)))
            return qd_fail_memory(error);
        *qd_tensor_at(checkpoint, checkpoint->tensors.count++) = *tensor;
    }
    checkpoint->is_result = true;
    return true;
}
