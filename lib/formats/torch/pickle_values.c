#include "formats/torch/pickle.h"

enum { MAX_FIELDS = 64 };

qd_py *qd_py_item(const qd_py *value, qd_py_kind kind, size_t index) {
    return value && value->kind == kind && index < value->count ? value->items[index] : NULL;
}

bool qd_py_is_text(const qd_py *value, const char *text) {
    return value && value->kind == QD_PY_TEXT && value->count == strlen(text) &&
           !memcmp(value->text, text, value->count);
}

bool qd_py_is_global(const qd_py *value, const char *module, const char *name) {
    return qd_py_is_text(qd_py_item(value, QD_PY_GLOBAL, 1), name) &&
           qd_py_is_text(qd_py_item(value, QD_PY_GLOBAL, 0), module);
}

bool qd_py_size(const qd_py *value, uint64_t *size) {
    bool ok = value && value->kind == QD_PY_INT && value->integer >= 0;
    *size = ok ? (uint64_t)value->integer : 0;
    return ok;
}

qd_py *qd_py_entry(const qd_py *value, size_t index, const qd_py **key) {
    *key = NULL;
    if (!value)
        return NULL;
    if (value->kind == QD_PY_TUPLE || value->kind == QD_PY_LIST)
        return qd_py_item(value, value->kind, index);
    /* Protocol 2 makes a set from a list, and Python 2 an OrderedDict from a list of pairs. */
    const qd_py *callable = qd_py_item(value, QD_PY_OBJECT, QD_PY_CALLABLE);
    const qd_py *list =
        qd_py_item(qd_py_item(value, QD_PY_OBJECT, QD_PY_ARGUMENTS), QD_PY_TUPLE, 0);
    if (list && qd_py_is_text(qd_py_item(callable, QD_PY_GLOBAL, 1), "set"))
        return qd_py_item(list, QD_PY_LIST, index);
    if (list && qd_py_is_global(callable, "collections", "OrderedDict")) {
        const qd_py *pair = qd_py_item(list, QD_PY_LIST, index);
        *key = qd_py_item(pair, QD_PY_LIST, 0);
        return qd_py_item(pair, QD_PY_LIST, 1);
    }
    qd_py_kind kind = callable ? QD_PY_OBJECT : QD_PY_DICT;
    size_t at = (callable ? QD_PY_FIRST_KEY : 0) + 2 * index;
    *key = qd_py_item(value, kind, at);
    return qd_py_item(value, kind, at + 1);
}

qd_py *qd_py_field(const qd_py *value, const char *key) {
    const qd_py *found;
    qd_py *entry;
    for (size_t i = 0; i < MAX_FIELDS && (entry = qd_py_entry(value, i, &found)); i++)
        if (qd_py_is_text(found, key))
            return entry;
    return NULL;
}
