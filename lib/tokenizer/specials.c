/* Special tokens, which of them are added to a text, and which end a generated one. */
#include "core/warnings.h"
#include "tokenizer/readers.h"

static const struct {
    const char *token, *id; /* in tokenizer_config.json, and in config.json */
} names[QD_SPECIAL_COUNT] = {
    [QD_BOS] = {.token = "bos_token", .id = "bos_token_id"},
    [QD_EOS] = {.token = "eos_token", .id = "eos_token_id"},
    [QD_UNK] = {.token = "unk_token", .id = "unk_token_id"},
    [QD_SEP] = {.token = "sep_token", .id = "sep_token_id"},
    [QD_PAD] = {.token = "pad_token", .id = "pad_token_id"},
    [QD_MASK] = {.token = "mask_token", .id = "mask_token_id"},
};

static int64_t find(const qd_vocabulary *v, const json_t *token) {
    return qd_token_find(v, qd_content_of(token));
}

/* An item of a list of ids, where one id counts as a list. -1 unless the model has that token. */
static int64_t id_at(const qd_vocabulary *v, const json_t *ids, size_t index) {
    int64_t id = qd_id_of(json_is_array(ids) ? json_array_get(ids, index) : ids);
    return (uint64_t)id < v->count ? id : -1;
}

static bool read_special(const qd_tokenizer_files *f, qd_tokenizer *t, qd_special s,
                         qd_error *error) {
    const qd_vocabulary *v = &t->vocabulary;
    int64_t configured = find(v, qd_setting(f->settings, names[s].token));
    int64_t mapped = find(v, qd_setting(f->map, names[s].token));
    int64_t places[] = {find(v, qd_named_token(f, names[s].token)), configured,
                        id_at(v, qd_setting(f->folder->config, names[s].id), 0), mapped};
    t->specials[s] = -1;
    for (size_t i = 0; t->specials[s] < 0 && i < QD_COUNT(places); i++)
        t->specials[s] = places[i];
    return configured < 0 || mapped < 0 || configured == mapped ||
           qd_warn(f->warnings, QD_ASSUMPTION, NULL, error,
                   "tokenizer_config.json and special_tokens_map.json disagree on the `%s`; "
                   "'%.100s' is taken, as transformers takes it",
                   names[s].token, qd_token_text(v, (size_t)t->specials[s]));
}

/* The step of tokenizer.json's post-processor that has this member, or NULL. */
static const json_t *find_processor(const qd_tokenizer_files *f, const char *member) {
    const json_t *processor = qd_setting(f->rest, "post_processor");
    const json_t *steps = qd_setting(processor, "processors");
    for (size_t i = 0; !qd_setting(processor, member) && i < json_array_size(steps); i++)
        processor = json_array_get(steps, i);
    return qd_setting(processor, member) ? processor : NULL;
}

static bool set_affix(const qd_vocabulary *v, const json_t *token, qd_affix *affix,
                      qd_error *error) {
    if (affix->id >= 0)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "tokenizer.json adds more than one token to the same end of every text");
    affix->id = find(v, token);
    return affix->id >= 0 ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "tokenizer.json adds '%.100s' to every text, and the model has no such token",
                   qd_content_of(token) ? qd_content_of(token) : "");
}

static bool read_processor(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    const qd_vocabulary *v = &t->vocabulary;
    const json_t *bert = find_processor(f, "cls"), *template = find_processor(f, "single");
    t->parts_pairs = qd_setting_is(bert, "type", "RobertaProcessing") ? QD_YES : QD_UNSET;
    if (bert)
        return set_affix(v, json_array_get(qd_setting(bert, "cls"), 0), &t->before, error) &&
               set_affix(v, json_array_get(qd_setting(bert, "sep"), 0), &t->after, error);
    const json_t *single = qd_setting(template, "single");
    qd_affix *affix = &t->before;
    for (size_t i = 0; i < json_array_size(single); i++) {
        const json_t *token = qd_setting(json_array_get(single, i), "SpecialToken");
        if (!token)
            affix = &t->after;
        else if (!set_affix(v, qd_setting(token, "id"), affix, error))
            return false;
    }
    /* RoBERTa's is <s> A </s> </s> B </s>. */
    const json_t *pair = qd_setting(template, "pair");
    if (json_array_size(pair) > 3)
        t->parts_pairs =
            json_equal(json_array_get(pair, 2), json_array_get(pair, 3)) ? QD_YES : QD_NO;
    return true;
}

/* The BOS or EOS that transformers' class has if no file names one, or -1. */
static int64_t implied(const qd_tokenizer_files *f, const qd_tokenizer *t, qd_special s) {
    static const char *const texts[][2] = {
        [QD_GPT2_TOKENIZER] = {[QD_BOS] = "<|endoftext|>", [QD_EOS] = "<|endoftext|>"},
        [QD_QWEN2_TOKENIZER] = {[QD_EOS] = "<|endoftext|>"},
        [QD_LLAMA_TOKENIZER] = {[QD_BOS] = "<s>", [QD_EOS] = "</s>"},
    };
    return qd_token_find(&t->vocabulary, texts[f->loader][s]);
}

/* transformers heeds `add_bos_token` and `add_eos_token` only if there is no tokenizer.json. */
static bool settle_affix(const qd_tokenizer_files *f, qd_tokenizer *t, qd_special s,
                         qd_error *error) {
    const char *name = s == QD_BOS ? "add_bos_token" : "add_eos_token";
    qd_affix *affix = s == QD_BOS ? &t->before : &t->after;
    qd_flag flag = qd_flag_of(qd_setting(f->settings, name));
    if (!f->rest) {
        bool is_usual = s == QD_BOS && !qd_is_byte_level(&t->pipeline);
        if (t->specials[s] < 0)
            t->specials[s] = implied(f, t, s);
        affix->id = flag == QD_YES || (flag == QD_UNSET && is_usual) ? t->specials[s] : -1;
        affix->is_added = flag;
        return true;
    }
    if (t->specials[s] < 0 || t->pipeline.model == QD_UNIGRAM)
        t->specials[s] = affix->id;
    /* Left unsaid, llama.cpp would put a BOS first for some pre-tokenizers. */
    affix->is_added = affix->id >= 0 ? QD_YES : flag != QD_UNSET || s == QD_BOS ? QD_NO : QD_UNSET;
    return flag == QD_UNSET || flag == affix->is_added ||
           qd_warn(f->warnings, QD_ASSUMPTION, NULL, error,
                   "`%s` is %s in tokenizer_config.json, but tokenizer.json adds %s token there; "
                   "quantd follows tokenizer.json, as transformers does",
                   name, flag == QD_YES ? "true" : "false", flag == QD_YES ? "no" : "a");
}

/* transformers stops at each `eos_token_id` of generation_config.json, or else of config.json. An
 * ordinary token counts only in a list of the former. Elsewhere it is a class's default, left over
 * from another vocabulary, and to stop at it would cut answers short. */
static bool read_stops(const qd_tokenizer_files *f, qd_tokenizer *t, const json_t *generation,
                       qd_error *error) {
    const qd_vocabulary *v = &t->vocabulary;
    const json_t *given = qd_setting(generation, names[QD_EOS].id);
    const json_t *ids = given ? given : qd_setting(f->folder->config, names[QD_EOS].id);
    if (t->specials[QD_EOS] < 0)
        t->specials[QD_EOS] = id_at(v, given, 0);
    for (size_t i = 0; i < (json_is_array(ids) ? json_array_size(ids) : 1); i++) {
        int64_t id = id_at(v, ids, i);
        if (id < 0 || id == t->specials[QD_EOS])
            continue;
        qd_token_type type = v->tokens[id].type;
        if (type == QD_TOKEN_CONTROL || type == QD_TOKEN_USER_DEFINED || json_is_array(given)) {
            uint32_t *stop = qd_list_extend(&t->stops, 1, sizeof *stop, error);
            if (!stop)
                return false;
            *stop = (uint32_t)id;
        } else if (given) {
            return qd_warn(f->warnings, QD_ASSUMPTION, NULL, error,
                           "the `eos_token_id` of generation_config.json, %" PRId64
                           ", is the ordinary token '%.100s'; the tokenizer's EOS is taken instead",
                           id, qd_token_text(v, (size_t)id));
        }
    }
    return true;
}

bool qd_read_specials(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    for (qd_special s = 0; s < QD_SPECIAL_COUNT; s++)
        if (!read_special(f, t, s, error))
            return false;
    t->fallback = f->rest || qd_is_byte_level(&t->pipeline)
                      ? find(&t->vocabulary, qd_setting(qd_setting(f->rest, "model"), "unk_token"))
                      : t->specials[QD_UNK];
    t->before.id = t->after.id = -1;
    json_t *generation = NULL;
    bool ok = read_processor(f, t, error) && settle_affix(f, t, QD_BOS, error) &&
              settle_affix(f, t, QD_EOS, error) &&
              qd_read_extra(f->folder, "generation_config.json", &generation, error) &&
              read_stops(f, t, generation, error);
    json_decref(generation);
    return ok;
}
