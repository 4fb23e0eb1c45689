#include "tokenizer/json_walk.h"

bool qd_walk_takes(qd_walk *w, char wanted) {
    w->at += strspn(w->text + w->at, " \t\r\n");
    bool found = w->text[w->at] == wanted;
    w->at += found;
    return found;
}

bool qd_walk_expected(qd_walk *w, const char *what) {
    return qd_fail(w->error, QD_INVALID_JSON, "%s expected at byte %zu", what, w->at);
}

json_t *qd_walk_value(qd_walk *w) {
    json_error_t problem;
    size_t room = QD_MIN(w->size - w->at, QD_MAX_TREE_BYTES - w->kept_text);
    const char *start = w->text + w->at + strspn(w->text + w->at, " \t\r\n");
    size_t tree_bytes = *start == '{' || *start == '[' ? qd_json_tree_bytes(start) : 0;
    if (!qd_json_check_tree(w->kept_tree + tree_bytes, w->size / 2, w->error))
        return NULL;
    json_t *value = json_loadb(w->text + w->at, room,
                               w->flags | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &problem);
    w->at += (size_t)problem.position;
    if (!value && w->at < w->size && (size_t)problem.position == room)
        qd_fail(w->error, QD_TOO_LARGE, "beside its vocabulary and merges, it may take %d MiB",
                QD_MAX_TREE_BYTES >> 20);
    else if (!value)
        qd_fail(w->error, QD_INVALID_JSON, "byte %zu: %s", w->at, problem.text);
    return value;
}

static bool take_member(qd_walk *w, qd_visitor visit, json_t *parent) {
    json_t *key = qd_walk_value(w);
    bool ok = key &&
              ((json_is_string(key) && qd_walk_takes(w, ':')) || qd_walk_expected(w, "a key")) &&
              visit(w, json_string_value(key), parent);
    json_decref(key);
    return ok;
}

bool qd_walk_items(qd_walk *w, char close, qd_visitor visit, json_t *parent) {
    if (qd_walk_takes(w, close))
        return true;
    do {
        if (!(close == '}' ? take_member(w, visit, parent) : visit(w, NULL, parent)))
            return false;
    } while (qd_walk_takes(w, ','));
    return qd_walk_takes(w, close) || qd_walk_expected(w, "a comma or a closing bracket");
}

bool qd_walk_keep(qd_walk *w, const char *key, json_t *parent) {
    size_t start = w->at;
    json_t *value = qd_walk_value(w);
    w->kept_text = QD_MIN(w->kept_text + w->at - start + strlen(key), QD_MAX_TREE_BYTES);
    w->kept_tree += qd_json_tree_bytes("\"key\"") + qd_json_tree_bytes(w->text + start);
    return value && (!json_object_set_new(parent, key, value) || qd_fail_memory(w->error));
}

bool qd_walk_file(const qd_file *file, qd_vocabulary *v, qd_visitor visit, json_t *parent,
                  qd_error *error) {
    char *text = qd_read_tokenizer_file(file, error);
    qd_walk w = {.v = v, .text = text, .size = file->source.size, .error = error};
    bool ok = text && (qd_walk_takes(&w, '{') || qd_walk_expected(&w, "an object")) &&
              qd_walk_items(&w, '}', visit, parent) &&
              ((qd_walk_takes(&w, '\0') && w.at > w.size) || qd_walk_expected(&w, "the end"));
    free(text);
    return ok;
}
