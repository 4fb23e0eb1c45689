/* Mistral's tekken.json. It has special tokens, which take the first ids, and then strings of bytes
 * in the order in which BPE joins them. */
#include <resolv.h>

#include "formats/json/text.h"
#include "tokenizer/bpe.h"
#include "tokenizer/json_walk.h"
#include "tokenizer/readers.h"
#include "tokenizer/unicode.h"

enum { MAX_TOKEN_BYTES = 1024 };

/* A file from before `special_tokens` has these. */
static const char *const first_specials[] = {"<unk>",
                                             "<s>",
                                             "</s>",
                                             "[INST]",
                                             "[/INST]",
                                             "[AVAILABLE_TOOLS]",
                                             "[/AVAILABLE_TOOLS]",
                                             "[TOOL_RESULTS]",
                                             "[/TOOL_RESULTS]",
                                             "[TOOL_CALLS]",
                                             "[IMG]",
                                             "<pad>",
                                             "[IMG_BREAK]",
                                             "[IMG_END]",
                                             "[PREFIX]",
                                             "[MIDDLE]",
                                             "[SUFFIX]",
                                             "[SYSTEM_PROMPT]",
                                             "[/SYSTEM_PROMPT]",
                                             "[TOOL_CONTENT]"};

static int64_t count_of(const json_t *document, const char *name) {
    return qd_id_of(qd_setting(qd_setting(document, "config"), name));
}

static int64_t special_count(const json_t *document) {
    return count_of(document, "default_num_special_tokens");
}

/* ---- The first walk takes all but the tokens, whose ids depend on the rest. ---- */

static bool skip(qd_walk *w) {
    w->at = (size_t)(qd_json_past_value((char *)w->text + w->at) - w->text);
    return true;
}

static bool take_settings(qd_walk *w, const char *key, json_t *document) {
    return strcmp(key, "vocab") != 0 ? qd_walk_keep(w, key, document) : skip(w);
}

/* ---- The second ---- */

static bool set_token(qd_walk *w, uint64_t id, const char *base64) {
    uint8_t bytes[MAX_TOKEN_BYTES];
    char text[2 * MAX_TOKEN_BYTES], *end = text;
    int length = base64 ? b64_pton(base64, bytes, sizeof bytes) : 0;
    for (int i = 0; i < length; i++)
        end = qd_spell_byte(bytes[i], end);
    return length > 0 ? qd_token_set(w->v, id, text, (size_t)(end - text), QD_TOKEN_NORMAL,
                                     -(float)id, w->error)
                      : qd_walk_expected(w, "a token with `token_bytes` in base64");
}

/* The list goes on past the tokens that the model has. */
static bool take_token(qd_walk *w, const char *key, json_t *document) {
    (void)key;
    uint64_t rank = w->next_id++, id = rank + (uint64_t)special_count(document);
    if (id >= (uint64_t)count_of(document, "default_vocab_size"))
        return skip(w);
    json_t *token = qd_walk_value(w);
    bool ok = token &&
              (qd_id_of(qd_setting(token, "rank")) == (int64_t)rank ||
               qd_walk_expected(w, "a token of the next `rank`")) &&
              set_token(w, id, json_string_value(qd_setting(token, "token_bytes")));
    json_decref(token);
    return ok;
}

static bool take_tokens(qd_walk *w, const char *key, json_t *document) {
    w->flags = JSON_ALLOW_NUL; /* which is the first token's `token_str` */
    return !strcmp(key, "vocab") && qd_walk_takes(w, '[')
               ? qd_walk_items(w, ']', take_token, document)
               : skip(w);
}

/* ---- What a tokenizer.json would say ---- */

static bool list_specials(const json_t *document, json_t *added, qd_error *error) {
    const json_t *given = qd_setting(document, "special_tokens");
    size_t count = (size_t)special_count(document);
    for (size_t id = 0; id < count; id++) {
        json_t *text = !given && id < QD_COUNT(first_specials) ? json_string(first_specials[id])
                                                               : json_sprintf("<SPECIAL_%zu>", id);
        if (json_array_append_new(added, json_pack("{sIsosb}", "id", (json_int_t)id, "content",
                                                   text, "special", true)))
            return qd_fail_memory(error);
    }
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *token = json_array_get(given, i);
        json_t *entry = json_array_get(added, (size_t)qd_id_of(qd_setting(token, "rank"))),
               *text = json_object_get(token, "token_str");
        if (!entry || !json_is_string(text))
            return qd_fail(error, QD_MALFORMED_FILE,
                           "special token %zu lacks its `token_str`, or a `rank` below "
                           "`default_num_special_tokens`",
                           i);
        if (json_object_set(entry, "content", text))
            return qd_fail_memory(error);
    }
    return true;
}

static bool describe(const json_t *document, qd_tokenizer_files *f, qd_error *error) {
    f->tekken = json_incref(json_object_get(document, "config"));
    f->loader = QD_GENERIC_TOKENIZER;
    f->rest = json_pack("{s[] s{s[{sss{sO}} {sssb}] ss} s{sssb} s{s[{s{ss}}]}}", "added_tokens",
                        "pre_tokenizer", "pretokenizers", "type", "Split", "pattern", "Regex",
                        json_object_get(f->tekken, "pattern"), "type", "ByteLevel", "use_regex",
                        false, "type", "Sequence", "model", "type", "BPE", "ignore_merges", true,
                        "post_processor", "single", "SpecialToken", "id", "<s>");
    json_t *names = json_pack("{ssssssss}", "bos_token", "<s>", "eos_token", "</s>", "unk_token",
                              "<unk>", "pad_token", "<pad>");
    bool ok = f->rest && names && (!f->settings || !json_object_update(names, f->settings));
    json_decref(f->settings);
    f->settings = names;
    return ok ? list_specials(document, json_object_get(f->rest, "added_tokens"), error)
              : qd_fail_memory(error);
}

static bool check_config(const json_t *document, size_t vocab_size, qd_error *error) {
    int64_t specials = special_count(document), all = count_of(document, "default_vocab_size");
    if (specials < 0 || all <= specials ||
        !json_is_string(qd_setting(qd_setting(document, "config"), "pattern")))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "its `config` needs a `pattern`, and a `default_vocab_size` above its "
                       "`default_num_special_tokens`");
    return (uint64_t)all <= vocab_size ||
           qd_fail(error, QD_DIMENSION_MISMATCH,
                   "it has %" PRId64 " tokens, but the model has a `vocab_size` of %zu", all,
                   vocab_size);
}

bool qd_read_tekken(const qd_file *file, qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    qd_vocabulary *v = &t->vocabulary;
    json_t *document = json_object();
    bool ok =
        (document || qd_fail_memory(error)) &&
        qd_walk_file(file, v, take_settings, document, error) &&
        check_config(document, v->count, error) && describe(document, f, error) &&
        qd_pipeline_from_steps(f->rest, &t->pipeline, error) &&
        qd_walk_file(file, v, take_tokens, document, error) && qd_vocabulary_sort(v, error) &&
        qd_merges_from_scores(v, error) &&
        (v->merge_count > 0 ||
         qd_fail(error, QD_MALFORMED_FILE, "its `vocab` has no token that is made of two others"));
    json_decref(document);
    return ok;
}
