/* tokenizer.json, and the vocab.json, merges.txt and vocab.txt that came before it. */
#include "tokenizer/json_walk.h"
#include "tokenizer/readers.h"

static bool take_token(qd_walk *w, const char *key, json_t *parent) {
    (void)parent;
    json_t *id = qd_walk_value(w);
    bool ok =
        id && (qd_id_of(id) >= 0 || qd_walk_expected(w, "a token's id")) &&
        qd_token_set(w->v, (uint64_t)qd_id_of(id), key, strlen(key), QD_TOKEN_NORMAL, 0, w->error);
    json_decref(id);
    return ok;
}

/* Unigram's ["text", score]. */
static bool take_piece(qd_walk *w, const char *key, json_t *parent) {
    (void)key, (void)parent;
    json_t *piece = qd_walk_value(w);
    const char *text = "";
    double score = 0;
    bool ok = piece &&
              ((!json_unpack(piece, "[sF!]", &text, &score) && fabs(score) <= FLT_MAX) ||
               qd_walk_expected(w, "a piece and its score")) &&
              qd_token_set(w->v, w->next_id++, text, strlen(text), QD_TOKEN_NORMAL, (float)score,
                           w->error);
    json_decref(piece);
    return ok;
}

/* "left right", or ["left", "right"]. */
static bool take_merge(qd_walk *w, const char *key, json_t *parent) {
    (void)key, (void)parent;
    json_t *merge = qd_walk_value(w);
    const char *left = json_string_value(merge), *right = NULL;
    bool ok = merge &&
              ((left ? strchr(left, ' ') != NULL : !json_unpack(merge, "[ss!]", &left, &right)) ||
               qd_walk_expected(w, "a merge of two tokens"));
    char *joined = ok && right ? qd_format(w->error, "%s %s", left, right) : NULL;
    const char *text = right ? joined : left;
    ok = ok && text && qd_merge_add(w->v, text, strlen(text), w->error);
    free(joined);
    json_decref(merge);
    return ok;
}

static bool take_of_model(qd_walk *w, const char *key, json_t *parent) {
    if (!strcmp(key, "vocab") && qd_walk_takes(w, '{'))
        return qd_walk_items(w, '}', take_token, NULL);
    if (!strcmp(key, "vocab") && qd_walk_takes(w, '['))
        return qd_walk_items(w, ']', take_piece, NULL);
    if (!strcmp(key, "merges") && qd_walk_takes(w, '['))
        return qd_walk_items(w, ']', take_merge, NULL);
    return qd_walk_keep(w, key, parent);
}

static bool take_of_document(qd_walk *w, const char *key, json_t *parent) {
    if (strcmp(key, "model") != 0 || !qd_walk_takes(w, '{'))
        return qd_walk_keep(w, key, parent);
    return (!json_object_set_new(parent, key, json_object()) || qd_fail_memory(w->error)) &&
           qd_walk_items(w, '}', take_of_model, json_object_get(parent, key));
}

bool qd_read_tokenizer_json(const qd_file *file, qd_vocabulary *v, json_t **rest, qd_error *error) {
    return ((*rest = json_object()) || qd_fail_memory(error)) &&
           qd_walk_file(file, v, take_of_document, *rest, error);
}

bool qd_read_vocab_json(const qd_file *file, qd_vocabulary *v, qd_error *error) {
    return qd_walk_file(file, v, take_token, NULL, error);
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
