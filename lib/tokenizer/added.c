/* Added tokens. Four files may list them, and a fine-tuner often changes only one of those. */
#include <fnmatch.h>

#include "core/warnings.h"
#include "tokenizer/readers.h"

#define ADDED_SCORE (-1000.0F)

typedef struct entry {
    const char *text; /* in a document that outlives the entry; NULL once another has its id */
    int64_t id;
    qd_added_token matching;
    bool is_special;
    bool is_configured; /* tokenizer_config.json lists it */
} entry;

/* The vocabulary stays as it was read until every file has been heard. */
typedef struct gathering {
    const qd_tokenizer_files *f;
    const qd_vocabulary *v;
    qd_list entries;
    json_t *by_text; /* text -> place in `entries` */
    size_t *by_id;   /* 1 + that place, or 0 */
    int64_t next_id; /* past every token so far */
    size_t disputes;
    qd_error first_dispute;
    qd_error *error;
} gathering;

/* Some models leave such tokens unmarked. llama.cpp's converter marks the same ones. */
static bool looks_special(const char *text) {
    static const char *const globs[] = {"<|*|>",  "<\uff5c*\uff5c>", "<unused*>", "<pad>",
                                        "<mask>", "<2mass>",         "\\[@BOS@]"};
    for (size_t i = 0; i < QD_COUNT(globs); i++)
        if (!fnmatch(globs[i], text, 0))
            return true;
    return false;
}

/* `token` is a text or an object, and `is_special` what holds if it does not say. */
static entry entry_of(const json_t *token, int64_t id, bool is_special) {
    const json_t *normalized = qd_setting(token, "normalized");
    is_special |= json_is_true(qd_setting(token, "special"));
    return (entry){.text = qd_content_of(token),
                   .id = id,
                   .is_special = is_special,
                   .matching = {.lstrip = json_is_true(qd_setting(token, "lstrip")),
                                .rstrip = json_is_true(qd_setting(token, "rstrip")),
                                .single_word = json_is_true(qd_setting(token, "single_word")),
                                .normalized = normalized ? json_is_true(normalized) : !is_special}};
}

static entry *with_text(const gathering *g, const char *text) {
    const json_t *place = json_object_get(g->by_text, text);
    return place ? (entry *)g->entries.items + json_integer_value(place) : NULL;
}

static entry *with_id(const gathering *g, int64_t id) {
    size_t place = (uint64_t)id < g->v->count ? g->by_id[id] : 0;
    return place ? (entry *)g->entries.items + place - 1 : NULL;
}

static bool in_vocabulary(const gathering *g, int64_t id) {
    return (uint64_t)id < g->v->count && g->v->tokens[id].type != QD_TOKEN_ABSENT;
}

/* The token that has this id so far, or NULL. */
static const char *text_at(const gathering *g, int64_t id) {
    const entry *added = with_id(g, id);
    return added ? added->text : in_vocabulary(g, id) ? qd_token_text(g->v, (size_t)id) : NULL;
}

/* The id that this token has so far, or -1. */
static int64_t id_of_text(const gathering *g, const char *text) {
    const entry *added = with_text(g, text);
    int64_t id = qd_token_find(g->v, text);
    return added ? added->id : with_id(g, id) ? -1 : id;
}

/* Takes the place of whatever had its id. */
static bool put(gathering *g, entry e) {
    entry *same = with_text(g, e.text), *former = with_id(g, e.id);
    if (same && same->id == e.id)
        return *same = e, true;
    if (former) {
        json_object_del(g->by_text, former->text);
        former->text = NULL;
    }
    json_t *place = json_integer((json_int_t)g->entries.count);
    if (json_object_set_new_nocheck(g->by_text, e.text, place))
        return qd_fail_memory(g->error);
    entry *added = qd_list_extend(&g->entries, 1, sizeof e, g->error);
    if (!added)
        return false;
    *added = e;
    if ((uint64_t)e.id < g->v->count)
        g->by_id[e.id] = g->entries.count;
    g->next_id = QD_MAX(g->next_id, e.id + 1);
    return true;
}

static bool is_whole(const gathering *g, const entry *e) {
    return (e->id >= 0 && e->text) ||
           qd_fail(g->error, QD_MALFORMED_FILE, "an added token lacks its id or its content");
}

/* Whether a token that tokenizer_config.json lists takes its id from another. transformers gives
 * it a new id, unless its class never sees the other. With no tokenizer.json and no embedding for a
 * new id, the model can only have been trained with the id that is listed. */
static bool displaces(const gathering *g, int64_t id) {
    return g->f->rest ? g->f->loader != QD_GENERIC_TOKENIZER && !in_vocabulary(g, id)
                      : (uint64_t)g->next_id >= g->v->count;
}

/* For a token of `file`, which may disagree with the vocabulary or with tokenizer.json. */
static bool reconcile(gathering *g, entry e, const char *file) {
    if (!is_whole(g, &e))
        return false;
    int64_t listed = e.id, known = id_of_text(g, e.text);
    const char *other = known == listed ? NULL : text_at(g, listed);
    e.id = known >= 0 ? known : other && !displaces(g, listed) ? g->next_id : listed;
    if (e.id != listed && !g->disputes++)
        qd_fail(&g->first_dispute, QD_ASSUMPTION,
                "%s gives '%.100s' the id %" PRId64 ", but it gets %" PRId64, file, e.text, listed,
                e.id);
    else if (e.id == listed && other && !g->disputes++)
        qd_fail(&g->first_dispute, QD_ASSUMPTION,
                "'%.100s' of %s takes the id %" PRId64 " from '%.100s'", e.text, file, listed,
                other);
    return put(g, e);
}

static bool gather_listed(gathering *g) {
    const json_t *list = qd_setting(g->f->rest, "added_tokens");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *token = json_array_get(list, i);
        entry e = entry_of(token, qd_id_of(qd_setting(token, "id")), false);
        if (!is_whole(g, &e) || !put(g, e))
            return false;
    }
    const char *key;
    json_t *token;
    json_object_foreach (json_object_get(g->f->settings, "added_tokens_decoder"), key, token) {
        char *end;
        int64_t id = strtoll(key, &end, 10);
        entry e = entry_of(token, *key && !*end && id < INT64_MAX / 2 ? id : -1, false);
        e.is_configured = true;
        if (!reconcile(g, e, "tokenizer_config.json"))
            return false;
    }
    return true;
}

/* added_tokens.json is the oldest place for them, so it only fills in what the others lack. */
static bool gather_oldest(gathering *g, json_t *oldest, const json_t *named) {
    const char *text;
    json_t *id;
    json_object_foreach (oldest, text, id) {
        entry e = {.text = text, .id = qd_id_of(id)};
        e.is_special = !qd_setting(g->f->settings, "added_tokens_decoder") &&
                       json_object_get(named, text) != NULL;
        e.matching.normalized = !e.is_special;
        if (!with_text(g, text) && !with_id(g, e.id) && !reconcile(g, e, "added_tokens.json"))
            return false;
    }
    return true;
}

static bool note_named(json_t *named, const json_t *token) {
    const char *text = qd_content_of(token);
    return !text || !*text || json_object_get(named, text) ||
           !json_object_set(named, text, (json_t *)token);
}

/* Fills `named` with the tokens that have a role, by their text and in transformers' order. */
static bool list_named(const qd_tokenizer_files *f, json_t *named, qd_error *error) {
    static const char *const names[] = {
        "bos_token",           "eos_token", "unk_token",  "sep_token",
        "pad_token",           "cls_token", "mask_token", "additional_special_tokens",
        "extra_special_tokens"};
    bool ok = named != NULL;
    for (size_t i = 0; ok && i < QD_COUNT(names); i++) {
        const json_t *given = qd_named_token(f, names[i]);
        ok = note_named(named, given);
        for (size_t j = 0; ok && j < json_array_size(given); j++)
            ok = note_named(named, json_array_get(given, j));
    }
    return ok || qd_fail_memory(error);
}

/* To name a token, as in "pad_token": "[PAD]", adds it: with the next id, if it is new. */
static bool gather_named(gathering *g, json_t *named) {
    const char *text;
    json_t *token;
    json_object_foreach (named, text, token) {
        int64_t id = id_of_text(g, text);
        if (!with_text(g, text) && !put(g, entry_of(token, id >= 0 ? id : g->next_id, true)))
            return false;
    }
    /* The classes that read a vocab.json name this one themselves. */
    entry end = {.text = "<|endoftext|>", .is_special = true};
    end.id = id_of_text(g, end.text);
    bool is_implied = !g->f->rest && g->f->loader != QD_LLAMA_TOKENIZER && end.id >= 0;
    return !is_implied || with_text(g, end.text) || put(g, end);
}

static bool add(qd_tokenizer *t, qd_added_token token, size_t id, qd_error *error) {
    qd_added_token *added = qd_list_extend(&t->added, 1, sizeof token, error);
    token.id = (uint32_t)id;
    return added && memcpy(added, &token, sizeof token);
}

static bool is_marked(qd_token_type type) {
    return type == QD_TOKEN_CONTROL || type == QD_TOKEN_UNKNOWN;
}

static bool apply_entry(const entry *e, qd_tokenizer *t, qd_error *error) {
    qd_vocabulary *v = &t->vocabulary;
    size_t id = (size_t)e->id;
    /* As in llama.cpp's converter, only tokenizer_config.json changes a marked piece. */
    bool stays = !e->is_configured && is_marked(v->tokens[id].type) &&
                 !strcmp(qd_token_text(v, id), e->text);
    qd_token_type type =
        e->is_special || looks_special(e->text) ? QD_TOKEN_CONTROL : QD_TOKEN_USER_DEFINED;
    return (stays || qd_token_set(v, id, e->text, strlen(e->text), type, ADDED_SCORE, error)) &&
           add(t, e->matching, id, error);
}

static bool apply(const gathering *g, qd_tokenizer *t) {
    const qd_vocabulary *v = &t->vocabulary;
    const entry *entries = g->entries.items;
    const char *template = qd_chat_template(t), *first_lost = NULL, *needed = NULL;
    size_t lost = 0;
    for (size_t i = 0; i < g->entries.count; i++) {
        if (!entries[i].text)
            continue;
        bool is_lost = (uint64_t)entries[i].id >= v->count;
        if (is_lost)
            first_lost = lost++ ? first_lost : entries[i].text;
        if (is_lost && !needed && template && strstr(template, entries[i].text))
            needed = entries[i].text;
        if (!is_lost && !apply_entry(&entries[i], t, g->error))
            return false;
    }
    /* With no tokenizer.json to list them, the pieces' own types say which are added. */
    for (size_t id = 0; !g->f->rest && id < v->count; id++)
        if (!g->by_id[id] &&
            (is_marked(v->tokens[id].type) || v->tokens[id].type == QD_TOKEN_USER_DEFINED) &&
            !add(t, (qd_added_token){0}, id, g->error))
            return false;
    if (needed)
        return qd_warn(g->f->warnings, QD_OUTPUTS_DIFFER, NULL, g->error,
                       "the chat template uses the added token '%.100s', which has no embedding; "
                       "give the model that was saved after resize_token_embeddings(), or the "
                       "tokenizer that belongs to this one",
                       needed);
    if (lost == 1)
        return qd_warn(g->f->warnings, QD_SKIPPED_OBJECT, NULL, g->error,
                       "the added token '%.100s' has no embedding, and is left out", first_lost);
    return !lost || qd_warn(g->f->warnings, QD_SKIPPED_OBJECT, NULL, g->error,
                            "%zu added tokens have no embedding, and are left out; the first is "
                            "'%.100s'",
                            lost, first_lost);
}

bool qd_read_added_tokens(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    const qd_vocabulary *v = &t->vocabulary;
    gathering g = {.f = f,
                   .v = v,
                   .by_text = json_object(),
                   .by_id = qd_allocate(v->count, sizeof(size_t), error),
                   .next_id = (int64_t)v->count,
                   .error = error};
    while (g.next_id > 0 && !in_vocabulary(&g, g.next_id - 1))
        g.next_id--;
    json_t *named = json_object(), *oldest = NULL;
    bool ok = g.by_id && list_named(f, named, error) &&
              qd_read_extra(f->folder, "added_tokens.json", &oldest, error) && gather_listed(&g) &&
              gather_oldest(&g, oldest, named) && gather_named(&g, named) &&
              (!g.disputes || qd_warn(f->warnings, QD_ASSUMPTION, NULL, error,
                                      "the tokenizer's files disagree on %zu of the ids: %s",
                                      g.disputes, g.first_dispute.detail)) &&
              apply(&g, t) && qd_vocabulary_close(&t->vocabulary, error);
    json_decref(oldest);
    json_decref(named);
    json_decref(g.by_text);
    free(g.by_id);
    free(g.entries.items);
    return ok;
}
