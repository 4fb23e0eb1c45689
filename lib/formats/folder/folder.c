#include "formats/folder/folder.h"

json_t *qd_read_object(const qd_file *file, qd_error *error) {
    json_t *json = NULL;
    if (file->source.size > QD_MAX_EXTRA_BYTES)
        qd_fail(error, QD_TOO_LARGE, "it may take %d MiB", QD_MAX_EXTRA_BYTES >> 20);
    else
        json = qd_read_python_json(&file->source, JSON_ALLOW_NUL, error);
    if (json_is_object(json))
        return json;
    if (json || qd_error_is(error, QD_INVALID_JSON))
        qd_fail(error, QD_MALFORMED_FILE, "it is not a JSON object%s%s", json ? "" : ": ",
                json ? "" : error->detail);
    json_decref(json);
    qd_blame(error, "file", file->name);
    return NULL;
}

const qd_file *qd_checkpoint_extra(const qd_checkpoint *checkpoint, const char *name) {
    const qd_file *extras = checkpoint->extras.items;
    for (size_t i = 0; i < checkpoint->extras.count; i++)
        if (!strcmp(extras[i].name, name))
            return &extras[i];
    return NULL;
}

bool qd_read_extra(const qd_checkpoint *checkpoint, const char *name, json_t **object,
                   qd_error *error) {
    const qd_file *file = qd_checkpoint_extra(checkpoint, name);
    *object = file ? qd_read_object(file, error) : NULL;
    return !file || *object;
}

bool qd_check_config(const qd_checkpoint *checkpoint, qd_error *error) {
    const qd_error *fault = &checkpoint->config_fault;
    return !fault->code || qd_fail(error, fault->code, "%s", fault->detail);
}
