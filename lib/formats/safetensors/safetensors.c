#include "formats/safetensors/safetensors.h"

#define METADATA "__metadata__"
enum {
    MAX_HEADER_BYTES = 100000000, /* the format's own limit */
    ALIGNMENT = 64,               /* of the data; the format needs 8, a cache line is faster */
};

typedef struct found {
    const char *name;
    const json_t *json;
    json_int_t begin, end;
} found;

static int by_offset(const void *left, const void *right) {
    const found *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return a->end != b->end ? (a->end < b->end ? -1 : 1) : strcmp(a->name, b->name);
}

static bool parse_entry(const found *entry, qd_extent data, uint64_t expected_begin,
                        qd_tensor *tensor, qd_error *error) {
    const char *type = json_string_value(json_object_get(entry->json, "dtype"));
    qd_shape shape;
    if (!type || entry->begin < 0 || entry->end < entry->begin)
        return qd_fail(error, QD_MALFORMED_FILE, "it needs a dtype and two data_offsets, in order");
    qd_dtype dtype = 0;
    while (dtype < QD_DTYPE_COUNT && strcmp(type, qd_dtypes[dtype].safetensors) != 0)
        dtype++;
    if (dtype == QD_DTYPE_COUNT)
        return qd_fail(error, QD_UNSUPPORTED_DTYPE,
                       "its dtype '%.20s' is not one that quantd reads", type);
    if (!qd_shape_from_json(json_object_get(entry->json, "shape"), &shape, error))
        return false;
    *tensor = qd_plain_tensor(&shape, dtype, data.source, data.offset + (uint64_t)entry->begin);
    if (qd_layout_bytes(&tensor->layout) != (uint64_t)(entry->end - entry->begin))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "its shape needs %" PRIu64 " bytes, but its data_offsets span %lld",
                       qd_layout_bytes(&tensor->layout), entry->end - entry->begin);
    if ((uint64_t)entry->begin != expected_begin)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "its data begins at %lld, but the data before it ends at %" PRIu64,
                       entry->begin, expected_begin);
    return true;
}

static bool add_entries(qd_checkpoint *checkpoint, json_t *header, found *entries, qd_extent data,
                        qd_error *error) {
    size_t count = 0;
    const char *name;
    json_t *json;
    json_object_foreach (header, name, json) {
        found *entry = &entries[count++];
        *entry = (found){.name = name, .json = json};
        if (json_unpack(json, "{s:[II!]}", "data_offsets", &entry->begin, &entry->end))
            entry->begin = -1;
    }
    qsort(entries, count, sizeof *entries, by_offset);
    uint64_t end = 0;
    for (size_t i = 0; i < count; end = (uint64_t)entries[i++].end) {
        qd_tensor tensor;
        if (!parse_entry(&entries[i], data, end, &tensor, error))
            return qd_blame(error, "tensor", entries[i].name);
        if (!qd_checkpoint_add(checkpoint, entries[i].name, &tensor, error))
            return false;
    }
    return data.offset + end == data.source->size ||
           qd_fail(error, QD_MALFORMED_FILE, "%" PRIu64 " bytes follow its last tensor",
                   data.source->size - data.offset - end);
}

static bool take_metadata(qd_checkpoint *checkpoint, json_t *header, qd_error *error) {
    json_t *metadata = json_object_get(header, METADATA), *value;
    const char *key;
    if (metadata && !json_is_object(metadata) && !json_is_null(metadata))
        return qd_fail(error, QD_MALFORMED_FILE, "its " METADATA " is not an object");
    json_object_foreach (metadata, key, value) {
        if (!json_is_string(value))
            return qd_fail(error, QD_MALFORMED_FILE, "its metadata '%.200s' is not a string", key);
        if (json_object_set(checkpoint->metadata, key, value))
            return qd_fail_memory(error);
    }
    json_object_del(header, METADATA);
    return true;
}

/* Tensors are counted first, since the tree of too many would take gigabytes. */
static json_t *read_header(const qd_source *source, uint64_t length, qd_error *error) {
    char *text = qd_read_text(source, sizeof length, length, error);
    json_t *header = NULL;
    if (text && qd_json_count_members(text) > QD_MAX_TENSORS + (strstr(text, METADATA) != NULL))
        qd_fail(error, QD_TOO_LARGE, "a checkpoint may have at most %d tensors", QD_MAX_TENSORS);
    else if (text)
        header =
            qd_check_and_parse_json(text, length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, error);
    free(text);
    return header;
}

bool qd_safetensors_read(qd_checkpoint *entries, const qd_source *source, qd_error *error) {
    uint64_t length;
    if (!qd_source_read(source, 0, &length, sizeof length, error))
        return false;
    if (length > source->size - sizeof length)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "it is cut short inside its header of %" PRIu64 " bytes", length);
    if (length > MAX_HEADER_BYTES)
        return qd_fail(error, QD_TOO_LARGE, "a safetensors header may take %d bytes",
                       MAX_HEADER_BYTES);
    json_t *header = read_header(source, length, error);
    if (!header)
        return qd_error_is(error, QD_INVALID_JSON) &&
               qd_fail(error, QD_MALFORMED_FILE, "its safetensors header is not JSON: %s",
                       error->detail);
    found *list = qd_allocate(json_object_size(header), sizeof *list, error);
    bool ok =
        list && take_metadata(entries, header, error) &&
        add_entries(entries, header, list, (qd_extent){source, sizeof length + length}, error);
    free(list);
    json_decref(header);
    return ok;
}

bool qd_safetensors_list(qd_list *entries, const char *name, const char *suffix,
                         const qd_entry *entry, uint64_t *offset, qd_error *error) {
    if (!strcmp(name, METADATA))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "safetensors reserves the name " METADATA "; rename that tensor");
    qd_safetensors_entry *added = qd_list_extend(entries, 1, sizeof *added, error);
    if (!added)
        return false;
    *added = (qd_safetensors_entry){qd_format(error, "%s%s", name, suffix), *entry, offset};
    return added->name != NULL;
}

void qd_safetensors_list_free(qd_list *entries) {
    for (size_t i = 0; i < entries->count; i++)
        free(((qd_safetensors_entry *)entries->items)[i].name);
    free(entries->items);
}

bool qd_safetensors_check_header(uint64_t bytes, qd_error *error) {
    return bytes <= MAX_HEADER_BYTES ||
           qd_fail(error, QD_TOO_LARGE,
                   "the result's header would pass safetensors' limit of %d bytes, "
                   "which some 320,000 quantized tensors fill; send the checkpoint in parts",
                   MAX_HEADER_BYTES);
}

static bool describe_entry(qd_list *header, json_t *names, const qd_safetensors_entry *e,
                           uint64_t *end, qd_error *error) {
    if (json_object_get(names, e->name))
        return qd_fail(
            error, QD_UNSUPPORTED_MODEL,
            "the result would have two entries called '%.200s'; rename or exclude a tensor",
            e->name);
    if (json_object_set_new(names, e->name, json_null()))
        return qd_fail_memory(error);
    *e->offset = *end;
    *end += e->entry.bytes;
    json_t *json = json_pack("{ss so s[II]}", "dtype", qd_dtypes[e->entry.dtype].safetensors,
                             "shape", qd_shape_json(&e->entry.shape), "data_offsets",
                             (json_int_t)*e->offset, (json_int_t)*end);
    return qd_json_put_member(header, e->name, json, 0, error) &&
           qd_safetensors_check_header(header->count, error);
}

static bool append_header(const qd_list *header, qd_image *image, qd_error *error) {
    char spaces[ALIGNMENT];
    uint64_t length = qd_round_up(8 + header->count, ALIGNMENT) - 8;
    memset(spaces, ' ', sizeof spaces);
    return qd_safetensors_check_header(length, error) &&
           qd_image_append(image, &length, sizeof length, error) &&
           qd_image_append(image, header->items, header->count, error) &&
           qd_image_append(image, spaces, length - header->count, error);
}

bool qd_safetensors_place(const qd_list *entries, json_t *metadata, qd_image *image,
                          qd_error *error) {
    const qd_safetensors_entry *list = entries->items;
    qd_list header = {0};
    json_t *names = json_object();
    bool ok = qd_json_put_text(&header, "{", error) &&
              (!json_object_size(metadata) ||
               qd_json_put_member(&header, METADATA, json_incref(metadata), 0, error));
    uint64_t end = 0;
    /* Wider types come first, so that every entry is aligned with no gap. */
    for (size_t width = 8; width; width /= 2)
        for (size_t i = 0; ok && i < entries->count; i++)
            ok = qd_dtypes[list[i].entry.dtype].bytes != width ||
                 describe_entry(&header, names, &list[i], &end, error);
    ok = ok && qd_json_put_text(&header, "}", error) && append_header(&header, image, error);
    json_decref(names);
    free(header.items);
    uint64_t start = qd_image_reserve(image, end);
    for (size_t i = 0; ok && i < entries->count; i++)
        *list[i].offset += start;
    return ok;
}
