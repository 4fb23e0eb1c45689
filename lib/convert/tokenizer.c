/* One vocabulary from the several files that may each hold a part of it. */
#include <fnmatch.h>

#include "convert/vocabulary.h"
#include "core/warnings.h"

#define ADDED_SCORE (-1000.0F)

/* Some models leave such tokens unmarked. llama.cpp's converter marks the same ones. */
static bool looks_special(const char *text) {
    static const char *const globs[] = {"<|*|>",  "<\uff5c*\uff5c>", "<unused*>", "<pad>",
                                        "<mask>", "<2mass>",         "\\[@BOS@]"};
    for (size_t i = 0; i < QD_COUNT(globs); i++)
        if (!fnmatch(globs[i], text, 0))
            return true;
    return false;
}

/* llama.cpp looks for user-defined tokens before it turns spaces into SentencePiece's mark. */
static void restore_spaces(char *text) {
    static const char mark[] = "\u2581";
    char *to = text;
    for (const char *from = text; *from; to++) {
        bool is_mark = !strncmp(from, mark, strlen(mark));
        *to = (char)(is_mark ? ' ' : *from);
        from += is_mark ? strlen(mark) : 1;
    }
    *to = '\0';
}

static bool add_token(qd_model *m, qd_vocabulary *v, int64_t id, const char *text, bool special,
                      qd_error *error) {
    if (id < 0 || !text)
        return qd_fail(error, QD_MALFORMED_FILE, "an added token lacks its id or its content");
    if ((uint64_t)id >= v->count)
        return qd_warn(&m->converted->warnings, QD_SKIPPED_OBJECT, NULL, error,
                       "the added token '%.100s' has no embedding, and is left out", text);
    special = special || looks_special(text);
    if (!qd_token_set(v, (uint64_t)id, text, strlen(text),
                      special ? QD_TOKEN_CONTROL : QD_TOKEN_USER_DEFINED, ADDED_SCORE, error))
        return false;
    if (!special)
        restore_spaces(qd_token_text(v, (size_t)id));
    return true;
}

static int64_t id_of(const json_t *id) { return json_is_integer(id) ? json_integer_value(id) : -1; }

static bool add_entry(qd_model *m, qd_vocabulary *v, int64_t id, const json_t *entry,
                      qd_error *error) {
    return add_token(m, v, id, json_string_value(qd_setting(entry, "content")),
                     json_is_true(qd_setting(entry, "special")), error);
}

/* From the oldest place for them to the one that transformers trusts most. */
static bool add_tokens(qd_model *m, qd_vocabulary *v, bool has_pieces, qd_error *error) {
    json_t *oldest, *entry;
    const char *key;
    size_t i;
    bool ok = qd_read_extra(m->folder, "added_tokens.json", &oldest, error);
    json_object_foreach (oldest, key, entry)
        ok = ok && add_token(m, v, id_of(entry), key, false, error);
    json_decref(oldest);
    json_array_foreach (json_object_get(v->rest, "added_tokens"), i, entry) {
        int64_t id = id_of(qd_setting(entry, "id"));
        bool is_piece =
            has_pieces && (uint64_t)id < v->count && v->tokens[id].type != QD_TOKEN_ABSENT;
        ok = ok && (is_piece || add_entry(m, v, id, entry, error));
    }
    json_object_foreach (json_object_get(v->settings, "added_tokens_decoder"), key, entry) {
        char *end;
        int64_t id = strtoll(key, &end, 10);
        ok = ok && add_entry(m, v, *key && !*end ? id : -1, entry, error);
    }
    return ok;
}

/* Makes pieces of a tokenizer.json that came from SentencePiece. llama.cpp joins first the pair
 * whose token scores highest, so a token's score is minus the rank of its first merge. */
static void score_by_merges(qd_vocabulary *v) {
    float last = -(float)v->merge_count;
    for (size_t id = 0; id < v->count; id++) {
        qd_token *token = &v->tokens[id];
        if (token->type == QD_TOKEN_NORMAL)
            token->score = last;
        if (!fnmatch("<0x[[:xdigit:]][[:xdigit:]]>", qd_token_text(v, id), 0))
            token->type = QD_TOKEN_BYTE;
    }
    char *merge = v->merges.items;
    for (size_t rank = 0; rank < v->merge_count; rank++) {
        char *space = strchr(merge, ' '), *next = merge + strlen(merge) + 1;
        memmove(space, space + 1, strlen(space));
        int64_t id = qd_token_find(v, merge);
        if (id >= 0 && v->tokens[id].score == last)
            v->tokens[id].score = -(float)rank;
        merge = next;
    }
}

static bool read_vocabulary(qd_model *m, qd_vocabulary *v, qd_error *error) {
    const qd_file *json = qd_checkpoint_extra(m->folder, "tokenizer.json");
    const qd_file *pieces = qd_checkpoint_extra(m->folder, "tokenizer.model");
    if (!json && !pieces)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "the model has neither a tokenizer.json nor a tokenizer.model");
    if (json && !qd_read_tokenizer_json(v, json, error))
        return qd_blame(error, "file", "tokenizer.json");
    /* Beside byte-level BPE, a tokenizer.model is tiktoken's. */
    if (json && !json_is_true(qd_setting(qd_setting(v->rest, "model"), "byte_fallback")))
        pieces = NULL;
    if (!(pieces ? qd_read_sentencepiece(v, pieces, error) : qd_recognise_pipeline(v, error)))
        return qd_blame(error, "file", pieces ? "tokenizer.model" : "tokenizer.json");
    if (!add_tokens(m, v, pieces != NULL, error) || !qd_vocabulary_close(v, error))
        return false;
    if (!pieces && !v->pre)
        score_by_merges(v);
    return true;
}

static bool read_settings(const qd_model *m, qd_vocabulary *v, qd_error *error) {
    const qd_file *file = qd_checkpoint_extra(m->folder, "tokenizer_config.json");
    if (!file)
        return true;
    if (file->source.size > QD_MAX_TREE_BYTES)
        qd_fail(error, QD_TOO_LARGE, "it may take %d MiB", QD_MAX_TREE_BYTES >> 20);
    else
        v->settings = qd_read_json(&file->source, 0, file->source.size, 0, error);
    return v->settings || qd_blame(error, "file", "tokenizer_config.json");
}

bool qd_convert_tokenizer(qd_model *m, qd_error *error) {
    qd_vocabulary v = {qd_allocate(m->sizes[QD_TOKENS], sizeof(qd_token), error),
                       .count = m->sizes[QD_TOKENS]};
    bool ok = v.tokens && read_settings(m, &v, error) && read_vocabulary(m, &v, error);
    if (ok)
        qd_vocabulary_put(&v, &m->header);
    ok = ok && qd_put_specials(m, &v, error);
    qd_vocabulary_free(&v);
    return ok;
}
