/* tokenizer.json, and the vocab.json, merges.txt and vocab.txt that came before it.
 * As one tree tokenizer.json would take over 100 MiB, so the brackets around its two long lists
 * are walked here, and jansson parses their items one by one. */
#include "tokenizer/readers.h"

typedef struct walk {
    qd_vocabulary *v;
    const char *text;
    size_t at, size;
    size_t kept_text, kept_tree; /* bytes */
    uint64_t next_id;
    qd_error *error;
} walk;

/* Takes one item, with its key if it has one. `parent` is for what is not taken apart. */
typedef bool (*visitor)(walk *w, const char *key, json_t *parent);

static bool takes(walk *w, char wanted) {
    w->at += strspn(w->text + w->at, " \t\r\n");
    bool found = w->text[w->at] == wanted;
    w->at += found;
    return found;
}

static bool expected(walk *w, const char *what) {
    return qd_fail(w->error, QD_INVALID_JSON, "%s expected at byte %zu", what, w->at);
}

static json_t *take_value(walk *w) {
    json_error_t problem;
    size_t room = QD_MIN(w->size - w->at, QD_MAX_TREE_BYTES - w->kept_text);
    const char *start = w->text + w->at + strspn(w->text + w->at, " \t\r\n");
    size_t tree_bytes = *start == '{' || *start == '[' ? qd_json_tree_bytes(start) : 0;
    if (!qd_json_check_tree(w->kept_tree + tree_bytes, 0, w->error))
        return NULL;
    json_t *value =
        json_loadb(w->text + w->at, room, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &problem);
    w->at += (size_t)problem.position;
    if (!value && w->at < w->size && (size_t)problem.position == room)
        qd_fail(w->error, QD_TOO_LARGE, "beside its vocabulary and merges, it may take %d MiB",
                QD_MAX_TREE_BYTES >> 20);
    else if (!value)
        qd_fail(w->error, QD_INVALID_JSON, "byte %zu: %s", w->at, problem.text);
    return value;
}

static bool take_member(walk *w, visitor visit, json_t *parent) {
    json_t *key = take_value(w);
    bool ok = key && ((json_is_string(key) && takes(w, ':')) || expected(w, "a key")) &&
              visit(w, json_string_value(key), parent);
    json_decref(key);
    return ok;
}

/* The items of an object or a list that has just been opened. */
static bool take_items(walk *w, char close, visitor visit, json_t *parent) {
    if (takes(w, close))
        return true;
    do {
        if (!(close == '}' ? take_member(w, visit, parent) : visit(w, NULL, parent)))
            return false;
    } while (takes(w, ','));
    return takes(w, close) || expected(w, "a comma or a closing bracket");
}

static bool keep(walk *w, const char *key, json_t *parent) {
    size_t start = w->at;
    json_t *value = take_value(w);
    w->kept_text = QD_MIN(w->kept_text + w->at - start + strlen(key), QD_MAX_TREE_BYTES);
    w->kept_tree += qd_json_tree_bytes("\"key\"") + qd_json_tree_bytes(w->text + start);
    return value && (!json_object_set_new(parent, key, value) || qd_fail_memory(w->error));
}

static bool take_token(walk *w, const char *key, json_t *parent) {
    (void)parent;
    json_t *id = take_value(w);
    bool ok =
        id && (qd_id_of(id) >= 0 || expected(w, "a token's id")) &&
        qd_token_set(w->v, (uint64_t)qd_id_of(id), key, strlen(key), QD_TOKEN_NORMAL, 0, w->error);
    json_decref(id);
    return ok;
}

/* Unigram's ["text", score]. */
static bool take_piece(walk *w, const char *key, json_t *parent) {
    (void)key, (void)parent;
    json_t *piece = take_value(w);
    const char *text = "";
    double score = 0;
    bool ok = piece &&
              ((!json_unpack(piece, "[sF!]", &text, &score) && fabs(score) <= FLT_MAX) ||
               expected(w, "a piece and its score")) &&
              qd_token_set(w->v, w->next_id++, text, strlen(text), QD_TOKEN_NORMAL, (float)score,
                           w->error);
    json_decref(piece);
    return ok;
}

/* "left right", or ["left", "right"]. */
static bool take_merge(walk *w, const char *key, json_t *parent) {
    (void)key, (void)parent;
    json_t *merge = take_value(w);
    const char *left = json_string_value(merge), *right = NULL;
    bool ok = merge &&
              ((left ? strchr(left, ' ') != NULL : !json_unpack(merge, "[ss!]", &left, &right)) ||
               expected(w, "a merge of two tokens"));
    char *joined = ok && right ? qd_format(w->error, "%s %s", left, right) : NULL;
    const char *text = right ? joined : left;
    ok = ok && text && qd_merge_add(w->v, text, strlen(text), w->error);
    free(joined);
    json_decref(merge);
    return ok;
}

static bool take_of_model(walk *w, const char *key, json_t *parent) {
    if (!strcmp(key, "vocab") && takes(w, '{'))
        return take_items(w, '}', take_token, NULL);
    if (!strcmp(key, "vocab") && takes(w, '['))
        return take_items(w, ']', take_piece, NULL);
    if (!strcmp(key, "merges") && takes(w, '['))
        return take_items(w, ']', take_merge, NULL);
    return keep(w, key, parent);
}

static bool take_of_document(walk *w, const char *key, json_t *parent) {
    if (strcmp(key, "model") != 0 || !takes(w, '{'))
        return keep(w, key, parent);
    return (!json_object_set_new(parent, key, json_object()) || qd_fail_memory(w->error)) &&
           take_items(w, '}', take_of_model, json_object_get(parent, key));
}

static bool take_file(const qd_file *file, qd_vocabulary *v, visitor visit, json_t *parent,
                      qd_error *error) {
    char *text = qd_read_tokenizer_file(file, error);
    walk w = {.v = v, .text = text, .size = file->source.size, .error = error};
    bool ok = text && (takes(&w, '{') || expected(&w, "an object")) &&
              take_items(&w, '}', visit, parent) &&
              ((takes(&w, '\0') && w.at > w.size) || expected(&w, "the end"));
    free(text);
    return ok;
}

bool qd_read_tokenizer_json(const qd_file *file, qd_vocabulary *v, json_t **rest, qd_error *error) {
    return ((*rest = json_object()) || qd_fail_memory(error)) &&
           take_file(file, v, take_of_document, *rest, error);
}

bool qd_read_vocab_json(const qd_file *file, qd_vocabulary *v, qd_error *error) {
    return take_file(file, v, take_token, NULL, error);
}

bool qd_read_merges_txt(const qd_file *file, qd_vocabulary *v, qd_error *error) {
    char *text = qd_read_tokenizer_file(file, error), *rest = text;
    bool ok = text != NULL;
    for (size_t number = 1; ok && rest; number++) {
        const char *line = strsep(&rest, "\n");
        line += strspn(line, " ");
        size_t length = strcspn(line, "\r");
        if (length == 0 || !strncmp(line, "#version", strlen("#version")))
            continue;
        ok = memchr(line, ' ', length) ? qd_merge_add(v, line, length, error)
                                       : qd_fail(error, QD_MALFORMED_FILE,
                                                 "line %zu is not a merge of two tokens", number);
    }
    free(text);
    return ok;
}

bool qd_read_vocab_txt(const qd_file *file, qd_vocabulary *v, qd_error *error) {
    char *text = qd_read_tokenizer_file(file, error), *rest = text;
    bool ok = text != NULL;
    for (uint64_t id = 0; ok && rest && *rest; id++) {
        const char *line = strsep(&rest, "\n");
        ok = qd_token_set(v, id, line, strcspn(line, "\r"), QD_TOKEN_NORMAL, 0, error);
    }
    free(text);
    return ok;
}
