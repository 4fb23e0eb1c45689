/* A shard index is JSON whose "weight_map" gives the file of each tensor, relative to the index. */
#include "formats/folder/companions.h"

#include "formats/folder/folder.h"
#include "formats/onnx/onnx.h"

#define SPLIT_SUFFIX "00001-of-00002.gguf"

/* Both fill an object from each companion's name to a list of the tensors that it must hold. */

static bool list_shards(const qd_file *file, json_t *companions, qd_error *error) {
    json_t *index = qd_read_object(file, error), *map = json_object_get(index, "weight_map"),
           *value;
    bool ok = index && (json_object_size(map) ||
                        qd_fail(error, QD_MALFORMED_FILE, "the index '%.200s' has no weight_map",
                                file->name));
    const char *tensor;
    json_object_foreach (map, tensor, value) {
        const char *shard = json_is_string(value) ? json_string_value(value) : "";
        if (ok && !qd_stays_inside(shard))
            ok = qd_fail(error, QD_MALFORMED_FILE,
                         "the index '%.200s' names '%.200s', which is not a file inside its folder",
                         file->name, shard);
        if (ok && !json_object_get(companions, shard))
            json_object_set_new(companions, shard, json_array());
        ok = ok &&
             (!json_array_append_new(json_object_get(companions, shard), json_string(tensor)) ||
              qd_fail_memory(error));
    }
    json_decref(index);
    return ok;
}

static bool list_parts(const char *name, json_t *companions, qd_error *error) {
    const char *number = name + strlen(name) - strlen(SPLIT_SUFFIX), *rest = strchr(number, '-');
    for (long part = 1; part <= strtol(rest + strlen("-of-"), NULL, 10); part++) {
        char *other = qd_format(error, "%.*s%05ld%s", (int)(number - name), name, part, rest);
        bool ok = other &&
                  (!strcmp(other, name) || !json_object_set_new(companions, other, json_array()) ||
                   qd_fail(error, QD_MALFORMED_FILE, "the name '%.200s' is not UTF-8", name));
        free(other);
        if (!ok)
            return false;
    }
    return true;
}

bool qd_list_companions(const qd_file *file, json_t *companions, qd_error *error) {
    const char *name = qd_base_name(file->name);
    if (!companions)
        return qd_fail_memory(error);
    if (qd_name_matches(QD_ONNX_FILE, name))
        return qd_onnx_list_data(file, companions, error);
    return qd_is_index(name)
               ? list_shards(file, companions, error)
               : !qd_name_matches(QD_SPLIT_GGUF, name) || list_parts(name, companions, error);
}

char *qd_file_companions(const qd_file *file, qd_error *error) {
    json_t *companions = json_object(), *names = json_array(), *tensors;
    bool listed = qd_list_companions(file, companions, error), ok = listed;
    const char *name;
    json_object_foreach (companions, name, tensors)
        ok = ok && !json_array_append_new(names, json_string(name));
    char *text = ok ? json_dumps(names, JSON_COMPACT) : NULL;
    if (listed && !text)
        qd_fail_memory(error);
    json_decref(names);
    json_decref(companions);
    return text;
}
