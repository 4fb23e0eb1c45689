/* One vocabulary from the several files that may each hold a part of it. */
#include "tokenizer/files.h"

#include <fnmatch.h>

#include "core/warnings.h"

#define ADDED_SCORE (-1000.0F)

char *qd_read_tokenizer_file(const qd_file *file, qd_error *error) {
    if (file->source.size <= QD_MAX_TOKENIZER_BYTES)
        return qd_read_text(&file->source, 0, file->source.size, error);
    qd_fail(error, QD_TOO_LARGE, "it may take %d MiB", QD_MAX_TOKENIZER_BYTES >> 20);
    return NULL;
}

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

static bool add_token(qd_tokenizer_files *f, qd_vocabulary *v, int64_t id, const char *text,
                      bool special, qd_error *error) {
    if (id < 0 || !text)
        return qd_fail(error, QD_MALFORMED_FILE, "an added token lacks its id or its content");
    if ((uint64_t)id >= v->count)
        return qd_warn(f->warnings, QD_SKIPPED_OBJECT, NULL, error,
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

static bool add_entry(qd_tokenizer_files *f, qd_vocabulary *v, int64_t id, const json_t *entry,
                      qd_error *error) {
    return add_token(f, v, id, json_string_value(qd_setting(entry, "content")),
                     json_is_true(qd_setting(entry, "special")), error);
}

/* From the oldest place for them to the one that transformers trusts most. */
static bool add_tokens(qd_tokenizer_files *f, qd_vocabulary *v, bool has_pieces, qd_error *error) {
    json_t *oldest, *entry;
    const char *key;
    size_t i;
    bool ok = qd_read_extra(f->folder, "added_tokens.json", &oldest, error);
    json_object_foreach (oldest, key, entry)
        ok = ok && add_token(f, v, id_of(entry), key, false, error);
    json_decref(oldest);
    json_array_foreach (json_object_get(f->rest, "added_tokens"), i, entry) {
        int64_t id = id_of(qd_setting(entry, "id"));
        bool is_piece =
            has_pieces && (uint64_t)id < v->count && v->tokens[id].type != QD_TOKEN_ABSENT;
        ok = ok && (is_piece || add_entry(f, v, id, entry, error));
    }
    json_object_foreach (json_object_get(f->settings, "added_tokens_decoder"), key, entry) {
        char *end;
        int64_t id = strtoll(key, &end, 10);
        ok = ok && add_entry(f, v, *key && !*end ? id : -1, entry, error);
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

static bool read_vocabulary(qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    qd_vocabulary *v = &t->vocabulary;
    const qd_file *json = qd_checkpoint_extra(f->folder, "tokenizer.json");
    const qd_file *pieces = qd_checkpoint_extra(f->folder, "tokenizer.model");
    if (!json && !pieces)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "the model has neither a tokenizer.json nor a tokenizer.model");
    if (json && !qd_read_tokenizer_json(v, json, &f->rest, error))
        return qd_blame(error, "file", "tokenizer.json");
    /* Beside byte-level BPE, a tokenizer.model is tiktoken's. */
    if (json && !json_is_true(qd_setting(qd_setting(f->rest, "model"), "byte_fallback")))
        pieces = NULL;
    if (!(pieces ? qd_read_sentencepiece(t, pieces, error)
                 : qd_recognise_pipeline(t, f->rest, error)))
        return qd_blame(error, "file", pieces ? "tokenizer.model" : "tokenizer.json");
    if (!add_tokens(f, v, pieces != NULL, error) || !qd_vocabulary_close(v, error))
        return false;
    if (!pieces && !t->pre)
        score_by_merges(v);
    return true;
}

static bool read_settings(qd_tokenizer_files *f, qd_error *error) {
    const qd_file *file = qd_checkpoint_extra(f->folder, "tokenizer_config.json");
    if (!file)
        return true;
    if (file->source.size > QD_MAX_TREE_BYTES)
        qd_fail(error, QD_TOO_LARGE, "it may take %d MiB", QD_MAX_TREE_BYTES >> 20);
    else
        f->settings = qd_read_python_json(&file->source, 0, error);
    return f->settings || qd_blame(error, "file", "tokenizer_config.json");
}

bool qd_tokenizer_from_folder(const qd_checkpoint *folder, size_t vocab_size, qd_tokenizer *t,
                              qd_list *warnings, qd_error *error) {
    qd_tokenizer_files f = {.folder = folder, .warnings = warnings};
    *t = (qd_tokenizer){.vocabulary = {.tokens = qd_allocate(vocab_size, sizeof(qd_token), error),
                                       .count = vocab_size}};
    bool ok = t->vocabulary.tokens && read_settings(&f, error) && read_vocabulary(&f, t, error) &&
              qd_read_specials(&f, t, error);
    json_decref(f.rest);
    json_decref(f.settings);
    if (!ok)
        qd_tokenizer_free(t);
    return ok;
}
