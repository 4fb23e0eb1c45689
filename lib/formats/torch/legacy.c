/* What torch.save wrote before PyTorch 1.6, as many published models still are: five pickles, and
 * then the storages in the order of the last one, always little-endian.
 *
 *     magic  version  system  value  keys  (count of elements (u64)  elements)... */
#include "formats/slice.h"
#include "formats/torch/torch.h"

#define MAGIC "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
enum { PROTO = 0x80, VALUE = 3, KEYS, PICKLES };

typedef struct storages {
    json_t *places; /* key -> place in `list` */
    struct stored {
        size_t element_bytes;
        const qd_source *source;
    } * list;
} storages;

static bool recognises(const uint8_t head[QD_HEAD_BYTES]) {
    return head[0] == PROTO && memmem(head, QD_HEAD_BYTES, MAGIC, strlen(MAGIC));
}

static struct stored *find(const storages *s, const char *key) {
    const json_t *place = json_object_get(s->places, key);
    return place ? &s->list[json_integer_value(place)] : NULL;
}

/* Only the pickle knows how wide a storage's elements are, and so where the next one begins. */
static bool list_storages(storages *s, const qd_list *persistent, qd_error *error) {
    for (size_t i = 0; i < persistent->count; i++) {
        const qd_py *value = ((qd_py **)persistent->items)[i];
        qd_storage_id id;
        /* The source code of a pickled module's class is a persistent id too. */
        if (qd_py_is_text(qd_py_item(value->items[0], QD_PY_TUPLE, 0), "module"))
            continue;
        if (!qd_torch_storage(value, &id, error))
            return false;
        s->list[i].element_bytes = id.element_bytes;
        if (json_object_set_new_nocheck(s->places, id.key, json_integer((json_int_t)i)))
            return qd_fail_memory(error);
    }
    return true;
}

static bool place_storages(const qd_torch *torch, const qd_py *keys, uint64_t offset,
                           qd_error *error) {
    const qd_py *text;
    for (size_t i = 0; (text = qd_py_item(keys, QD_PY_LIST, i)); i++) {
        char key[QD_STORAGE_KEY_BYTES];
        uint64_t count;
        if (!qd_torch_key(text, key, error) ||
            !qd_source_read(torch->file, offset, &count, sizeof count, error))
            return false;
        struct stored *stored = find(torch->context, key);
        if (!stored || stored->source)
            return qd_fail(error, QD_MALFORMED_FILE, "its storage '%s' is not expected", key);
        uint64_t bytes = QD_MIN(count, QD_MAX_NUMEL) * stored->element_bytes;
        offset += sizeof count;
        if (!(stored->source = qd_slice(torch->checkpoint, torch->file, offset, bytes, error)))
            return false;
        offset += bytes;
    }
    return true;
}

static bool add(const qd_torch *torch, const char *key, const char *name, qd_tensor *tensor,
                qd_error *error) {
    const struct stored *stored = find(torch->context, key);
    if (!stored || !stored->source)
        return qd_fail(error, QD_MALFORMED_FILE, "tensor '%.200s': its storage '%s' is missing",
                       name, key);
    tensor->parts[QD_CODES].source = stored->source;
    return qd_checkpoint_add(torch->checkpoint, name, tensor, error);
}

static bool read_legacy(qd_checkpoint *checkpoint, const qd_source *source, const qd_hints *hints,
                        qd_error *error) {
    qd_pickles pickles;
    qd_py *values[PICKLES];
    bool ok = qd_pickles_open(&pickles, source, error);
    for (size_t i = 0; ok && i < PICKLES; i++)
        ok = (values[i] = qd_unpickle(&pickles, error)) != NULL;
    storages s = {json_object(), calloc(pickles.persistent.count + 1, sizeof *s.list)};
    qd_torch torch = {checkpoint, source, .add = add, .context = &s};
    if (ok && (!s.places || !s.list))
        qd_fail_memory(error);
    ok = ok && s.places && s.list && list_storages(&s, &pickles.persistent, error) &&
         place_storages(&torch, values[KEYS], pickles.position, error) &&
         qd_torch_walk(&torch, values[VALUE], hints->name, error);
    json_decref(s.places);
    free(s.list);
    qd_pickles_free(&pickles);
    return ok;
}

const qd_reader qd_torch_legacy_reader = {.recognises = recognises, .read = read_legacy};
