/* The native result: plain safetensors, in which a quantized tensor `w` is the entries `w.qdata`,
 * `w.scales` and so on, and in which __metadata__.quantd holds what decoding needs, as JSON:
 *
 *     {"format_version": 1, "tensors": {"w": {"scheme": "int4", "shape": [8, 256], "dtype": "bf16",
 *                                             "symmetric": true, "granularity": "group", ...}}}
 *
 * format=raw is the same file, of which only the codes are handed out. */
#include "formats/safetensors/safetensors.h"

#define KEY "quantd"
enum { FORMAT_VERSION = 1 };

static const char *suffix_of(const qd_layout *layout, qd_part part) {
    static const char *const suffixes[] = {".qdata", ".scales", ".zero_points", ".row_offsets"};
    return qd_is_quantized(layout) ? suffixes[part] : "";
}

/* ---- Writing ---- */

static json_t *describe(const qd_layout *layout) {
    const qd_recipe *r = &layout->recipe;
    unsigned uses = r->scheme->uses;
    return json_pack(
        "{ss so ss so* ss* so* so* ss* so* ss*}", "scheme", r->scheme->name, "shape",
        qd_shape_json(&layout->shape), "dtype", qd_dtypes[layout->dtype].name, "symmetric",
        uses & QD_USES_AFFINE ? json_boolean(r->symmetric) : NULL, "granularity",
        uses & QD_USES_GRID ? qd_granularity_names[r->granularity] : NULL, "axis",
        r->granularity == QD_PER_CHANNEL ? json_integer(r->axis) : NULL, "group_size",
        r->granularity == QD_PER_GROUP ? json_integer((json_int_t)r->group_size) : NULL, "method",
        uses & QD_USES_METHOD ? qd_method_names[r->method] : NULL, "threshold",
        uses & QD_USES_TRITS ? json_real(r->threshold) : NULL, "storage",
        uses & QD_USES_TRITS ? qd_storage_names[r->storage] : NULL);
}

static bool add_description(const qd_contents *contents, json_t *metadata, qd_error *error) {
    qd_list text = {0};
    bool ok = qd_json_put_text(&text, "{", error) &&
              qd_json_put_member(&text, "format_version", json_integer(FORMAT_VERSION), 0, error) &&
              qd_json_put_text(&text, ",\"tensors\":{", error);
    for (size_t i = 0; ok && i < contents->count; i++)
        ok = qd_json_put_member(&text, contents->tensors[i].input->name,
                                describe(&contents->tensors[i].layout), JSON_REAL_PRECISION(9),
                                error);
    ok = ok && qd_json_put_text(&text, "}}", error) &&
         (!json_object_set_new(metadata, KEY, json_stringn(text.items, text.count)) ||
          qd_fail_memory(error));
    free(text.items);
    return ok;
}

/* The least that the header will take is known at once, so a hopeless one is never built. */
static bool check_room(const qd_contents *contents, qd_error *error) {
    enum { MIN_ENTRY_BYTES = 49, MIN_DESCRIPTION_BYTES = 50 }; /* beside the tensor's name */
    uint64_t bytes = 0;
    for (size_t i = 0; i < contents->count; i++) {
        size_t name = strlen(contents->tensors[i].input->name);
        qd_entry entry;
        for (qd_part part = 0; part < QD_PART_COUNT; part++)
            if (qd_layout_entry(&contents->tensors[i].layout, part, &entry))
                bytes += name + MIN_ENTRY_BYTES;
        if (contents->operation != QD_DEQUANTIZE)
            bytes += name + MIN_DESCRIPTION_BYTES;
    }
    return qd_safetensors_check_header(bytes, error);
}

static bool list_entries(qd_placed *tensor, qd_list *entries, qd_error *error) {
    qd_entry entry;
    const qd_recipe *r = &tensor->layout.recipe;
    if (r->offset_codes || r->scale_dtype != QD_F32 || r->inputs || r->group_rows ||
        r->scales_cache)
        return qd_fail(
            error, QD_UNSUPPORTED_MODEL,
            "tensor '%.200s' is packed for another format; open it with the options to quantize",
            tensor->input->name);
    for (qd_part part = 0; part < QD_PART_COUNT; part++)
        if (qd_layout_entry(&tensor->layout, part, &entry) &&
            !qd_safetensors_list(entries, tensor->input->name, suffix_of(&tensor->layout, part),
                                 &entry, &tensor->offsets[part], error))
            return false;
    return true;
}

bool qd_write_native(const qd_contents *contents, qd_image *image, qd_error *error) {
    qd_list entries = {0};
    json_t *metadata = json_copy(contents->checkpoint->metadata);
    bool ok = metadata ? check_room(contents, error) : qd_fail_memory(error);
    for (size_t i = 0; ok && i < contents->count; i++)
        ok = list_entries(&contents->tensors[i], &entries, error);
    ok = ok &&
         (contents->operation == QD_DEQUANTIZE || add_description(contents, metadata, error)) &&
         qd_safetensors_place(&entries, metadata, image, error);
    qd_safetensors_list_free(&entries);
    json_decref(metadata);
    return ok;
}

bool qd_write_raw(const qd_contents *contents, qd_image *image, qd_error *error) {
    if (contents->count != 1)
        return qd_fail(error, QD_INVALID_OPTION,
                       "format=raw holds one tensor, not %zu; use safetensors", contents->count);
    qd_entry codes;
    qd_layout_entry(&contents->tensors->layout, QD_CODES, &codes);
    if (!qd_write_native(contents, image, error))
        return false;
    image->payload_offset = contents->tensors->offsets[QD_CODES];
    image->payload_bytes = codes.bytes;
    return true;
}

/* ---- Reading ---- */

/* The place of `name` among the first `count` names, `fallback` without a name, else -1. */
static int choice(const char *name, const char *const *names, int count, int fallback) {
    while (name && count-- > 0)
        if (!strcmp(name, names[count]))
            return count;
    return name ? -1 : fallback;
}

static bool parse_recipe(json_t *json, qd_recipe *recipe, qd_error *error) {
    const char *name = json_string_value(json_object_get(json, "scheme"));
    const qd_scheme *scheme = name ? qd_scheme_find(name) : NULL;
    if (!scheme)
        return qd_fail(error, QD_MALFORMED_FILE, "its scheme '%.40s' is unknown", name ? name : "");
    *recipe = qd_recipe_for(scheme);
    const char *granularity_name = NULL, *method_name = NULL, *storage_name = NULL;
    int symmetric = recipe->symmetric;
    json_int_t group_size = scheme->group_size;
    double threshold = recipe->threshold;
    int bad =
        json_unpack(json, "{s?b s?s s?i s?I s?s s?F s?s}", "symmetric", &symmetric, "granularity",
                    &granularity_name, "axis", &recipe->axis, "group_size", &group_size, "method",
                    &method_name, "threshold", &threshold, "storage", &storage_name);
    int granularity =
        choice(granularity_name, qd_granularity_names, QD_PER_GROUP + 1, (int)scheme->granularity);
    int method = choice(method_name, qd_method_names, QD_METHOD_COUNT, QD_MINMAX);
    int storage = choice(storage_name, qd_storage_names, QD_SPARSE + 1, QD_DENSE);
    if (bad || granularity < 0 || method < 0 || storage < 0 ||
        (granularity == QD_PER_GROUP && group_size < 1))
        return qd_fail(error, QD_MALFORMED_FILE, "its options are damaged");
    if (scheme->uses & QD_USES_GRID) {
        recipe->granularity = (qd_granularity)granularity;
        recipe->granularity_chosen = true;
        recipe->group_size = (uint64_t)group_size;
    }
    recipe->symmetric = scheme->uses & QD_USES_AFFINE ? symmetric : recipe->symmetric;
    recipe->storage = scheme->uses & QD_USES_TRITS ? (qd_storage)storage : QD_DENSE;
    recipe->method = (qd_method)method;
    recipe->threshold = (float)threshold;
    return true;
}

static bool parse_layout(json_t *json, qd_layout *layout, qd_error *error) {
    const char *type = json_string_value(json_object_get(json, "dtype"));
    qd_recipe recipe = qd_recipe_for(qd_keep);
    qd_shape shape;
    qd_dtype dtype;
    if (!parse_recipe(json, &recipe, error) ||
        !qd_shape_from_json(json_object_get(json, "shape"), &shape, error))
        return false;
    if (!type || !qd_dtype_parse(type, &dtype) ||
        (qd_dtypes[dtype].kind == QD_OPAQUE && recipe.scheme != qd_keep))
        return qd_fail(error, QD_MALFORMED_FILE, "its original dtype is unknown");
    return qd_layout_init(layout, &recipe, &shape, dtype, error);
}

/* Points a part at its entry, which is then no tensor in its own right. */
static bool claim_part(qd_checkpoint *entries, const char *name, qd_part part, qd_tensor *tensor,
                       qd_error *error) {
    qd_entry expected;
    if (!qd_layout_entry(&tensor->layout, part, &expected))
        return true;
    char *entry_name = qd_format(error, "%s%s", name, suffix_of(&tensor->layout, part));
    if (!entry_name)
        return false;
    const qd_tensor *entry = qd_tensor_named(entries, entry_name);
    if (entry && part == QD_CODES && tensor->layout.recipe.storage == QD_SPARSE) {
        tensor->layout.nonzeros = entry->layout.numel;
        qd_layout_entry(&tensor->layout, part, &expected);
    }
    bool ok = entry && entry->layout.dtype == expected.dtype &&
              qd_shape_equal(&entry->layout.shape, &expected.shape);
    if (ok)
        tensor->parts[part] = entry->parts[QD_CODES];
    else
        qd_fail(error, QD_MALFORMED_FILE, "its entry '%.200s' %s", entry_name,
                entry ? "has the wrong dtype or shape" : "is missing");
    json_object_del(entries->index, entry_name);
    free(entry_name);
    return ok;
}

static bool add_described(qd_checkpoint *checkpoint, qd_checkpoint *entries, json_t *root,
                          qd_error *error) {
    json_t *tensors, *json;
    int version;
    if (json_unpack(root, "{si so}", "format_version", &version, "tensors", &tensors) ||
        !json_is_object(tensors))
        return qd_fail(error, QD_MALFORMED_FILE, "its " KEY " metadata is damaged");
    if (version != FORMAT_VERSION)
        return qd_fail(error, QD_UNKNOWN_FORMAT,
                       "it has format_version %d, and this quantd reads %d", version,
                       FORMAT_VERSION);
    const char *name;
    json_object_foreach (tensors, name, json) {
        qd_tensor tensor = {0};
        bool ok = parse_layout(json, &tensor.layout, error);
        for (qd_part part = 0; ok && part < QD_PART_COUNT; part++)
            ok = claim_part(entries, name, part, &tensor, error);
        if (!ok)
            return qd_blame(error, "tensor", name);
        if (!qd_checkpoint_add(checkpoint, name, &tensor, error))
            return false;
    }
    checkpoint->is_result = true;
    return true;
}

static bool read_native(qd_checkpoint *checkpoint, const qd_source *source, const qd_hints *hints,
                        qd_error *error) {
    (void)hints;
    qd_checkpoint *entries = qd_checkpoint_new(error);
    bool ok = entries && qd_safetensors_read(entries, source, error);
    const char *description =
        ok ? json_string_value(json_object_get(entries->metadata, KEY)) : NULL;
    if (description) {
        ok = qd_json_check_tree(qd_json_tree_bytes(description), strlen(description), error);
        json_t *root = ok ? json_loads(description, 0, NULL) : NULL;
        ok = ok && add_described(checkpoint, entries, root, error);
        json_decref(root);
        json_object_del(entries->metadata, KEY);
    }
    for (size_t i = 0; ok && i < entries->tensors.count; i++) {
        const qd_tensor *entry = qd_tensor_at(entries, i);
        ok = !qd_tensor_named(entries, entry->name) ||
             qd_checkpoint_add(checkpoint, entry->name, entry, error);
    }
    ok = ok && (!json_object_update_missing(checkpoint->metadata, entries->metadata) ||
                qd_fail_memory(error));
    qd_checkpoint_free(entries);
    return ok;
}

/* The format has no magic number. Its header is an object, and of a length that no text begins
 * with. */
static bool recognises(const uint8_t head[QD_HEAD_BYTES]) {
    return head[8] == '{' && qd_load_uint(head, 8) >> 48 == 0;
}

const qd_reader qd_safetensors_reader = {.recognises = recognises, .read = read_native};
