#include <stdio.h>

#include "formats/safetensors/compressed.h"

/* The entry called `leaf` of the layer that `tensor` belongs to, or NULL. */
static qd_tensor *sibling(const qd_checkpoint *checkpoint, const qd_tensor *tensor,
                          const char *leaf) {
    char name[QD_MAX_ENTRY_NAME];
    const char *dot = tensor->name ? strrchr(tensor->name, '.') : NULL;
    bool fits = dot && snprintf(name, sizeof name, "%.*s.%s", (int)(dot - tensor->name),
                                tensor->name, leaf) < QD_MAX_ENTRY_NAME;
    return fits ? qd_tensor_named(checkpoint, name) : NULL;
}

/* A stack of experts has no `weight`: experts.down_proj_scale belongs to experts.down_proj. */
static bool is_part_of_stack(const qd_checkpoint *checkpoint, const qd_tensor *tensor) {
    static const char *const endings[] = {"_scale", "_scale_inv", "_scales"};
    const char *leaf = strrchr(tensor->name, '.'), *end = leaf ? strstr(leaf, "_proj") : NULL;
    for (size_t i = 0; end && i < QD_COUNT(endings); i++) {
        char name[QD_MAX_ENTRY_NAME];
        snprintf(name, sizeof name, "%.*s_proj%s", (int)(end - tensor->name), tensor->name,
                 endings[i]);
        if (qd_tensor_named(checkpoint, name))
            return true;
    }
    return false;
}

bool qd_is_foreign_part(const qd_checkpoint *checkpoint, const qd_tensor *tensor) {
    if (!tensor->name)
        return false;
    const qd_tensor *weight = sibling(checkpoint, tensor, "weight");
    const char *within = strstr(tensor->name, ".weight."); /* as bitsandbytes names its parts */
    if (!weight)
        return (within && (strstr(within, "absmax") || strstr(within, "quant_"))) ||
               sibling(checkpoint, tensor, "qweight") ||
               sibling(checkpoint, tensor, "weight_packed") || is_part_of_stack(checkpoint, tensor);
    qd_dtype dtype = weight->layout.dtype;
    if (qd_is_quantized(&weight->layout) || (qd_dtypes[dtype].bytes > 1 && dtype != QD_U32))
        return sibling(checkpoint, tensor, "weight.absmax");
    static const char *const scales[] = {"weight_scale", "weight_scale_inv", "weight.absmax",
                                         "SCB",          "scales",           "scale"};
    for (size_t i = 0; i < QD_COUNT(scales); i++)
        if (sibling(checkpoint, tensor, scales[i]))
            return true;
    return false;
}

typedef struct layer {
    const qd_checkpoint *checkpoint;
    qd_tensor *parts[QD_PART_COUNT];
    qd_tensor *shape; /* NULL unless the codes are packed integers, and those may lack it */
    qd_shape dims;
} layer;

static bool is_plain(const qd_tensor *entry) {
    return entry && !qd_is_quantized(&entry->layout) && !entry->strides && !entry->big_endian;
}

/* Whether the layer has the part if the layout has, and of its size. */
static bool find_part(layer *l, const qd_layout *layout, qd_part part) {
    const char *leaf = qd_compressed_leaf(&layout->recipe, part);
    qd_entry entry;
    qd_tensor *found = leaf ? sibling(l->checkpoint, l->parts[QD_SCALES], leaf) : l->parts[part];
    bool is_wanted = qd_layout_entry(layout, part, &entry);
    bool fits = is_wanted && found && is_plain(found) && found->layout.dtype == entry.dtype &&
                qd_layout_bytes(&found->layout) == entry.bytes;
    l->parts[part] = fits ? found : NULL;
    return fits || (!is_wanted && (!found || part >= QD_INPUT_SCALE));
}

static qd_dtype dtype_of_model(const layer *l) {
    const qd_tensor *cache = l->parts[QD_CACHE_SCALE];
    return cache && cache->layout.dtype <= QD_BF16
               ? cache->layout.dtype
               : qd_compressed_dtype(l->checkpoint->config, QD_BF16);
}

/* Groups name their layers by class or by regex. The sizes of the entries tell as much. */
static bool fits_group(layer *l, const json_t *group, qd_layout *layout) {
    const qd_layout *codes = &l->parts[QD_CODES]->layout, *scales = &l->parts[QD_SCALES]->layout;
    qd_recipe recipe;
    qd_error unused;
    if (!qd_compressed_parse_group(group, &recipe))
        return false;
    recipe.scale_dtype = scales->dtype == QD_U8 ? QD_F8_E8M0 : scales->dtype;
    recipe.offset_codes = l->shape || codes->dtype == QD_I32;
    if (recipe.offset_codes && !l->shape)
        l->dims.dims[1] = codes->cols * 32 / (unsigned)recipe.scheme->bits;
    recipe.scales_cache = l->parts[QD_CACHE_SCALE] != NULL;
    bool has_byte_scales = recipe.scale_dtype == QD_F8_E4M3 || recipe.scale_dtype == QD_F8_E8M0;
    qd_dtype dtype = has_byte_scales ? dtype_of_model(l) : scales->dtype;
    if (!((recipe.scale_dtype <= QD_BF16 || has_byte_scales) &&
          qd_layout_init(layout, &recipe, &l->dims, dtype, &unused) &&
          codes->rows == layout->rows && codes->row_bytes == layout->row_bytes &&
          scales->numel == layout->units &&
          (recipe.offset_codes ? codes->dtype == QD_I32 && recipe.scheme->uses & QD_USES_AFFINE
                               : codes->dtype == layout->code_dtype) &&
          find_part(l, layout, QD_ZERO_POINTS) && find_part(l, layout, QD_GLOBAL_SCALE)))
        return false;
    /* The weights decode without these. */
    if (!find_part(l, layout, QD_INPUT_SCALE))
        layout->recipe.inputs = QD_PLAIN_INPUTS;
    layout->recipe.scales_cache &= find_part(l, layout, QD_CACHE_SCALE);
    return true;
}

static bool read_dims(layer *l, bool is_packed, qd_error *error) {
    uint64_t dims[2];
    l->dims = l->shape ? (qd_shape){0} : l->parts[QD_CODES]->layout.shape;
    if (!l->shape && is_packed)
        l->dims.dims[1] *= 2;
    if (!l->shape || l->shape->layout.dtype != QD_I64 || l->shape->layout.numel != 2)
        return true;
    return qd_source_read(l->shape->parts->source, l->shape->parts->offset, dims, sizeof dims,
                          error) &&
           qd_shape_append(&l->dims, dims[0], error) && qd_shape_append(&l->dims, dims[1], error);
}

static void drop(qd_checkpoint *checkpoint, qd_tensor *entry) {
    if (!entry)
        return;
    json_object_del(checkpoint->index, entry->name);
    entry->name = NULL;
}

/* The scales become the quantized tensor, and the layer's other entries lose their names. */
static void join(qd_checkpoint *checkpoint, const layer *l, const qd_layout *layout) {
    qd_tensor *scales = l->parts[QD_SCALES], joined = {scales->name, *layout, .parts = {{0}}};
    drop(checkpoint, l->shape);
    for (qd_part part = 0; part < QD_PART_COUNT; part++) {
        if (l->parts[part])
            joined.parts[part] = l->parts[part]->parts[QD_CODES];
        drop(checkpoint, l->parts[part]);
    }
    joined.name[strlen(joined.name) - strlen("_scale")] = '\0';
    *scales = joined;
}

/* Groups that differ only in their inputs look alike, so one that lists the layer comes first. */
static const json_t *group_naming(const json_t *named, const qd_tensor *scales) {
    return json_object_getn(named, scales->name, strlen(scales->name) - strlen(".weight_scale"));
}

static qd_tensor *cache_scale_of(const qd_checkpoint *checkpoint, const json_t *settings,
                                 const qd_tensor *scales) {
    char weight[QD_MAX_ENTRY_NAME], name[QD_MAX_ENTRY_NAME];
    snprintf(weight, sizeof weight, "%.*s", (int)(strlen(scales->name) - strlen("_scale")),
             scales->name);
    return qd_compressed_cache_name(weight, name) &&
                   qd_compressed_parse_inputs(json_object_get(settings, CACHE_SCHEME)) ==
                       QD_FP8_STATIC_INPUTS
               ? qd_tensor_named(checkpoint, name)
               : NULL;
}

static bool join_layer(qd_checkpoint *checkpoint, qd_tensor *scales, const json_t *settings,
                       const json_t *named, qd_error *error) {
    qd_tensor *packed = sibling(checkpoint, scales, "weight_packed"),
              *weight = sibling(checkpoint, scales, "weight");
    layer l = {.checkpoint = checkpoint,
               .parts = {packed ? packed : weight,
                         scales, [QD_CACHE_SCALE] = cache_scale_of(checkpoint, settings, scales)},
               .shape = packed ? sibling(checkpoint, scales, "weight_shape") : NULL};
    if (!is_plain(l.parts[QD_CODES]) || !is_plain(scales) || (packed && weight) ||
        (l.shape && !is_plain(l.shape)) || sibling(checkpoint, scales, "weight_g_idx"))
        return true;
    if (!read_dims(&l, packed, error))
        return qd_blame(error, "tensor", l.parts[QD_CODES]->name);
    qd_layout layout;
    bool fits = l.dims.rank == 2 && fits_group(&l, group_naming(named, scales), &layout);
    const char *key;
    json_t *group;
    json_object_foreach (json_object_get(settings, "config_groups"), key, group)
        fits = fits || (l.dims.rank == 2 && fits_group(&l, group, &layout));
    if (fits)
        join(checkpoint, &l, &layout);
    return true;
}

static bool join_layers(qd_checkpoint *checkpoint, const json_t *settings, qd_error *error) {
    json_t *named = json_object(), *group, *target;
    const char *key;
    size_t place;
    bool ok = true;
    json_object_foreach (json_object_get(settings, "config_groups"), key, group)
        json_array_foreach (json_object_get(group, "targets"), place, target)
            ok = ok && (!json_is_string(target) ||
                        !json_object_set(named, json_string_value(target), group) ||
                        qd_fail_memory(error));
    for (size_t i = 0; ok && i < checkpoint->tensors.count; i++) {
        qd_tensor *tensor = qd_tensor_at(checkpoint, i);
        ok = sibling(checkpoint, tensor, "weight_scale") != tensor ||
             join_layer(checkpoint, tensor, settings, named, error);
    }
    json_decref(named);
    return ok;
}

static bool spell_as_modules(qd_checkpoint *checkpoint, qd_error *error) {
    char made[QD_MAX_ENTRY_NAME];
    for (size_t i = 0; i < checkpoint->tensors.count; i++) {
        qd_tensor *entry = qd_tensor_at(checkpoint, i);
        if (qd_compressed_spell(checkpoint->config, entry->name, QD_MODULE_SPELLING, made) !=
                made ||
            qd_tensor_named(checkpoint, made))
            continue;
        json_object_del(checkpoint->index, entry->name);
        if (!(entry->name = qd_checkpoint_copy(checkpoint, made, strlen(made) + 1, error)))
            return false;
        if (json_object_set_new(checkpoint->index, made, json_integer((json_int_t)i)))
            return qd_fail_memory(error);
    }
    return true;
}

bool qd_compressed_regroup(qd_checkpoint *checkpoint, qd_error *error) {
    json_t *settings = json_object_get(checkpoint->config, QUANTIZATION_CONFIG);
    if (!qd_is_compressed(checkpoint->config))
        return true;
    size_t count = checkpoint->tensors.count;
    if (!spell_as_modules(checkpoint, error) || !join_layers(checkpoint, settings, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (qd_is_foreign_part(checkpoint, qd_tensor_at(checkpoint, i)))
            return qd_fail(
                error, QD_UNSUPPORTED_MODEL,
                "tensor '%.200s': of " COMPRESSED_TENSORS
                ", quantd decodes integers, fp8 and fp4 whose columns are in their own order",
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
