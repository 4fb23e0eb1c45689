/* Finds the model in what a training loop has saved, and names its tensors:
 *
 *     {"epoch": 3, "state_dict": {"fc.weight": T}, "optimizer": {...}}  ->  fc.weight
 *     {"generator": {"fc.weight": T}, "critic": {"fc.weight": T}}       ->  generator.fc.weight,
 *                                                                            critic.fc.weight
 *
 * It steps into the entry with a usual name for a model, or into the only one with tensors, for as
 * long as there is one. Below that, keys are joined by dots, and an nn.Module gives the names of
 * its state_dict(). */
#include <fnmatch.h>
#include <stdio.h>

#include "formats/skipped.h"
#include "formats/torch/torch.h"

enum {
    MAX_DEPTH = 64,
    MAX_NAME_BYTES = 512,
    MAX_VISITS = 500000, /* a shared value counts each time */
};

/* The first that a checkpoint has wins. */
static const char *const model_keys[] = {"state_dict", "model_state_dict", "model_state",
                                         "model",      "module",           "net",
                                         "network",    "params",           "weights"};
static const char *const random_keys[] = {"rng", "*_rng", "*rng_state*", "*random_state*"};
static const char *const module_fields[] = {"_parameters", "_buffers", "_modules"};

/* A value's mark. Only the last three are or hold tensors of a model. */
typedef enum role { UNSEEN, IDLE, TENSOR, CONTAINER, MODULE } role;

typedef struct walker {
    qd_torch *torch;
    qd_error *error;
    qd_skipped skipped;
    size_t visits, length;
    size_t start; /* of a tensor's name in `path` */
    char path[MAX_NAME_BYTES + 1];
    const qd_py *parents[MAX_DEPTH + 1];
} walker;

static qd_py *module_field(const qd_py *value, const char *name) {
    return qd_py_field(qd_py_item(value, QD_PY_OBJECT, QD_PY_STATE), name);
}

/* A generator's state is a tensor too. A key with a dot in it is a parameter's. */
static bool is_random_state(const qd_py *key) {
    char text[64];
    if (!key || key->kind != QD_PY_TEXT || key->count >= sizeof text)
        return false;
    snprintf(text, sizeof text, "%.*s", (int)key->count, key->text);
    for (size_t i = 0; i < QD_COUNT(random_keys) && !strchr(text, '.'); i++)
        if (!fnmatch(random_keys[i], text, 0))
            return true;
    return false;
}

static bool is_wanted(const qd_py *key, const qd_py *value) {
    return value->mark > IDLE && !is_random_state(key);
}

static bool count_visit(walker *w) {
    return ++w->visits <= MAX_VISITS ||
           qd_fail(w->error, QD_TOO_LARGE,
                   "its pickle may have at most %d entries, counting shared ones each time",
                   MAX_VISITS);
}

static bool check_depth(walker *w, size_t depth) {
    return depth <= MAX_DEPTH ||
           qd_fail(w->error, QD_TOO_LARGE, "its pickle may nest at most %d deep", MAX_DEPTH);
}

/* Marks each value once. Objects can share their entries, so those are counted. */
static bool classify(walker *w, qd_py *value, size_t depth) {
    if (!value || value->mark != UNSEEN)
        return true;
    value->mark = qd_torch_is_tensor(value) ? TENSOR : IDLE;
    bool is_optimizer = qd_py_field(value, "param_groups") != NULL;
    if (value->mark == TENSOR || is_optimizer)
        return true;
    if (!check_depth(w, depth))
        return false;
    bool is_module = module_field(value, "_parameters") != NULL, holds = false;
    for (size_t i = 0; is_module && i < QD_COUNT(module_fields); i++) {
        qd_py *field = module_field(value, module_fields[i]);
        if (!classify(w, field, depth + 1))
            return false;
        holds |= field && field->mark == CONTAINER;
    }
    const qd_py *key;
    qd_py *entry;
    for (size_t i = 0; !is_module && (entry = qd_py_entry(value, i, &key)); i++) {
        if ((value->kind == QD_PY_OBJECT && !count_visit(w)) || !classify(w, entry, depth + 1))
            return false;
        holds |= is_wanted(key, entry);
    }
    value->mark = !holds ? IDLE : is_module ? MODULE : CONTAINER;
    return true;
}

/* Makes the path that of an entry of what has the first `length` bytes of it. */
static bool enter(walker *w, size_t length, const qd_py *key, size_t index) {
    char *end = w->path + length;
    size_t room = sizeof w->path - length;
    const char *dot = length ? "." : "";
    bool is_text = key && key->kind == QD_PY_TEXT;
    int64_t number = key && key->kind == QD_PY_INT ? key->integer : (int64_t)index;
    int added = is_text
                    ? snprintf(end, room, "%s%.*s", dot, (int)QD_MIN(key->count, room), key->text)
                    : snprintf(end, room, "%s%" PRId64, dot, number);
    if ((size_t)added >= room)
        return qd_fail(w->error, QD_TOO_LARGE, "a name in its pickle may take at most %d bytes",
                       MAX_NAME_BYTES);
    if (is_text && memchr(key->text, 0, key->count))
        return qd_fail(w->error, QD_MALFORMED_FILE, "the name '%.200s' has a zero byte", w->path);
    w->length = length + (size_t)added;
    return count_visit(w);
}

static bool check_parents(walker *w, const qd_py *value, size_t depth) {
    if (!check_depth(w, depth))
        return false;
    w->parents[depth] = value;
    for (size_t i = 0; i < depth; i++)
        if (w->parents[i] == value)
            return qd_fail(w->error, QD_MALFORMED_FILE, "'%.200s' contains itself", w->path);
    return true;
}

static bool walk(walker *w, const qd_py *value, size_t depth);

static bool walk_container(walker *w, const qd_py *value, size_t depth) {
    const qd_py *key, *entry;
    for (size_t i = 0, length = w->length; (entry = qd_py_entry(value, i, &key)); i++) {
        if (!enter(w, length, key, i))
            return false;
        if (!is_wanted(key, entry))
            qd_skip(&w->skipped, w->path);
        else if (!walk(w, entry, depth + 1))
            return false;
    }
    return true;
}

/* Whether a set of texts has the last key of the path. */
static bool find_key(walker *w, const qd_py *set, size_t length, bool *found) {
    const qd_py *key, *member;
    *found = false;
    for (size_t i = 0; !*found && (member = qd_py_entry(set, i, &key)); i++) {
        if (!count_visit(w))
            return false;
        *found = qd_py_is_text(member, w->path + length + (length > 0));
    }
    return true;
}

/* Like state_dict(), it passes over empty places and buffers that are not persistent. */
static bool walk_module(walker *w, const qd_py *module, size_t depth) {
    const qd_py *key, *entry, *transient = module_field(module, "_non_persistent_buffers_set");
    size_t length = w->length;
    for (size_t f = 0; f < QD_COUNT(module_fields); f++) {
        const qd_py *field = module_field(module, module_fields[f]);
        for (size_t i = 0; (entry = qd_py_entry(field, i, &key)); i++) {
            bool is_transient;
            if (!enter(w, length, key, i) || !find_key(w, transient, length, &is_transient))
                return false;
            if (entry->mark > IDLE && !is_transient && !walk(w, entry, depth + 1))
                return false;
            if (entry->mark <= IDLE && entry->kind != QD_PY_NONE &&
                !module_field(entry, "_parameters"))
                qd_skip(&w->skipped, w->path);
        }
    }
    return true;
}

static bool walk(walker *w, const qd_py *value, size_t depth) {
    if (value->mark == TENSOR)
        return qd_torch_add(w->torch, value, w->path + QD_MIN(w->start, w->length), w->error);
    return check_parents(w, value, depth) &&
           (value->mark == MODULE ? walk_module : walk_container)(w, value, depth);
}

/* False if `value` is the model itself. */
static bool find_model(const qd_py *value, size_t *index) {
    size_t best = QD_COUNT(model_keys), wanted = 0, only = SIZE_MAX;
    const qd_py *key, *entry;
    for (size_t i = 0; value->mark == CONTAINER && (entry = qd_py_entry(value, i, &key)); i++) {
        wanted += is_wanted(key, entry);
        bool is_sequence = entry->kind == QD_PY_TUPLE || entry->kind == QD_PY_LIST;
        if (!is_wanted(key, entry) || entry->mark == TENSOR || is_sequence)
            continue;
        only = i;
        for (size_t rank = 0; rank < best; rank++)
            if (qd_py_is_text(key, model_keys[rank]))
                best = rank, *index = i;
    }
    if (best < QD_COUNT(model_keys))
        return true;
    *index = only;
    return wanted == 1 && only != SIZE_MAX;
}

/* Those with tensors are named first, as the warning has room for only so many. */
static bool skip_others(walker *w, const qd_py *value, size_t kept) {
    const qd_py *key, *entry;
    size_t length = w->length;
    for (int holds = 1; holds >= 0; holds--)
        for (size_t i = 0; (entry = qd_py_entry(value, i, &key)); i++) {
            if (i == kept || (entry->mark > IDLE) != holds)
                continue;
            if (!enter(w, length, key, i))
                return false;
            qd_skip(&w->skipped, w->path);
        }
    qd_py_entry(value, kept, &key);
    return enter(w, length, key, kept);
}

bool qd_torch_walk(qd_torch *torch, qd_py *root, const char *name, qd_error *error) {
    walker w = {.torch = torch, .error = error};
    if (!classify(&w, root, 0))
        return false;
    if (root->mark == TENSOR)
        return qd_torch_add(torch, root, name, error);
    if (root->mark == IDLE)
        return qd_fail(error, QD_EMPTY_INPUT,
                       "its pickle holds no tensors of a model; save the model's state_dict()");
    size_t depth = 0;
    const qd_py *key;
    for (size_t index = 0; find_model(root, &index); root = qd_py_entry(root, index, &key)) {
        if (!check_parents(&w, root, depth++) || !skip_others(&w, root, index))
            return false;
        w.start = w.length + (w.length > 0);
    }
    return walk(&w, root, depth) &&
           qd_warn_skipped(torch->checkpoint, &w.skipped, "a tensor of the model", error);
}
