#include "tokenizer/gguf.h"

#include <stdio.h>
#include <strings.h>

const char *const qd_gguf_special_keys[QD_SPECIAL_COUNT] = {
    [QD_BOS] = "bos_token_id",     [QD_EOS] = "eos_token_id",
    [QD_UNK] = "unknown_token_id", [QD_SEP] = "seperator_token_id", /* GGUF's spelling */
    [QD_PAD] = "padding_token_id", [QD_MASK] = "mask_token_id"};

enum { NAME_BYTES = 64 };

static const qd_pair *find(const qd_metadata *m, const char *key) {
    return qd_metadata_find(m, QD_GGUF_TOKENIZER, key);
}

static double number(const qd_metadata *m, const char *key, double fallback) {
    double value;
    return qd_pair_number(find(m, key), 0, &value) ? value : fallback;
}

static bool flag(const qd_metadata *m, const char *key, bool fallback) {
    return number(m, key, fallback) != 0;
}

static bool get_name(const qd_metadata *m, const char *key, char name[NAME_BYTES]) {
    qd_text text;
    return qd_pair_next_text(find(m, key), &(size_t){0}, &text) &&
           snprintf(name, NAME_BYTES, "%.*s", (int)QD_MIN(text.length, NAME_BYTES), text.bytes) > 0;
}

static bool read_pipeline(const qd_metadata *m, qd_pipeline *pipeline, qd_error *error) {
    char name[NAME_BYTES];
    if (!get_name(m, "model", name))
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "the GGUF file has no tokenizer");
    if (!strcmp(name, "llama")) {
        pipeline->prefix = flag(m, "add_space_prefix", true) ? QD_PREFIX_ALL : QD_PREFIX_NONE;
        return true;
    }
    pipeline->is_gemma4 = !strcmp(name, "gemma4");
    if (pipeline->is_gemma4)
        return true;
    if (strcmp(name, "gpt2") != 0)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "quantd does not know the tokenizer model '%s'",
                       name);
    if (!get_name(m, "pre", name))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "the GGUF file does not say how to split text: it has no "
                       "`" QD_GGUF_TOKENIZER "pre`");
    return qd_pipeline_from_name(name, pipeline, error);
}

const char *qd_find_phi3(qd_text name) {
    for (size_t at = 0; at < name.length; at++) {
        size_t left = name.length - at;
        if ((left >= strlen("phi3") && !strncasecmp(name.bytes + at, "phi3", strlen("phi3"))) ||
            (left >= strlen("phi-3") && !strncasecmp(name.bytes + at, "phi-3", strlen("phi-3"))))
            return name.bytes + at;
    }
    return NULL;
}

bool qd_phi3_strips(const char *token) {
    return strcmp(token, "<unk>") != 0 && strcmp(token, "<s>") != 0 &&
           strcmp(token, "<|endoftext|>") != 0;
}

qd_text qd_gguf_model_name(const qd_metadata *m) {
    qd_text name;
    return qd_pair_next_text(qd_metadata_find(m, "general.", "name"), &(size_t){0}, &name)
               ? name
               : (qd_text){"", 0};
}

bool qd_tokens_from_gguf(const qd_metadata *m, size_t vocab_size, qd_tokenizer *t,
                         qd_error *error) {
    const qd_pair *tokens = find(m, "tokens"), *types = find(m, "token_type");
    const qd_pair *scores = find(m, "scores");
    if (!tokens || tokens->type != GGUF_STRING || !tokens->count)
        return qd_fail(error, QD_MALFORMED_FILE, "the GGUF file's tokenizer has no tokens");
    if (!qd_vocabulary_init(&t->vocabulary, vocab_size, error))
        return false;
    bool is_phi3 = qd_find_phi3(qd_gguf_model_name(m)) != NULL;
    qd_text text;
    for (size_t id = 0, at = 0; qd_pair_next_text(tokens, &at, &text); id++) {
        double given = QD_TOKEN_NORMAL, score = 0;
        qd_pair_number(types, id, &given);
        qd_pair_number(scores, id, &score);
        qd_token_type type = qd_token_type_of(given);
        /* No text leads to an empty token, and one with a NUL would be taken for a shorter one. */
        if (!text.length || memchr(text.bytes, '\0', text.length))
            continue;
        if (!qd_token_set(&t->vocabulary, id, text.bytes, text.length, type,
                          fabs(score) <= FLT_MAX ? (float)score : -FLT_MAX, error))
            return qd_blame(error, "key", QD_GGUF_TOKENIZER "tokens");
        if (type == QD_TOKEN_CONTROL || type == QD_TOKEN_USER_DEFINED || type == QD_TOKEN_UNKNOWN) {
            qd_added_token *added = qd_list_extend(&t->added, 1, sizeof *added, error);
            if (!added)
                return false;
            added->id = (uint32_t)id;
            added->rstrip = is_phi3 && qd_phi3_strips(qd_token_text(&t->vocabulary, id));
        }
    }
    return qd_vocabulary_close(&t->vocabulary, error);
}

static bool read_merges(const qd_metadata *m, qd_vocabulary *v, qd_error *error) {
    const qd_pair *merges = find(m, "merges");
    qd_text text;
    for (size_t at = 0; qd_pair_next_text(merges, &at, &text);) {
        if (!memchr(text.bytes, ' ', text.length) || memchr(text.bytes, '\0', text.length))
            return qd_fail(error, QD_MALFORMED_FILE, "merge %zu of the GGUF file is not two tokens",
                           v->merge_count);
        if (!qd_merge_add(v, text.bytes, text.length, error))
            return false;
    }
    return v->merge_count > 0 ||
           qd_fail(error, QD_MALFORMED_FILE, "the GGUF file's tokenizer has no merges");
}

static qd_affix affix_of(bool is_added, int64_t id) {
    return (qd_affix){.is_added = is_added ? QD_YES : QD_NO, .id = is_added ? id : -1};
}

static void read_specials(const qd_metadata *m, qd_tokenizer *t) {
    static const int usual_pieces[] = {[QD_UNK] = 0, [QD_BOS] = 1, [QD_EOS] = 2};
    bool has_pieces = !qd_is_byte_level(&t->pipeline);
    for (size_t s = 0; s < QD_SPECIAL_COUNT; s++) {
        double id = number(m, qd_gguf_special_keys[s],
                           has_pieces && s < QD_COUNT(usual_pieces) ? usual_pieces[s] : -1);
        t->specials[s] = id >= 0 && id < (double)t->vocabulary.count ? (int64_t)id : -1;
    }
    t->fallback = has_pieces ? t->specials[QD_UNK] : -1;
    /* In llama.cpp, the pre-tokenizers that take whole words are also those that add a BOS. */
    bool adds_bos = t->pipeline.is_gemma4 ||
                    flag(m, "add_bos_token", has_pieces || t->pipeline.takes_whole_words);
    t->before = affix_of(adds_bos, t->specials[QD_BOS]);
    t->after = affix_of(flag(m, "add_eos_token", false), t->specials[QD_EOS]);
}

/* Bytes that are not UTF-8 do no harm: they make a template that nothing recognizes. */
static bool read_template(const qd_metadata *m, qd_tokenizer *t, qd_error *error) {
    qd_text text;
    if (!qd_pair_next_text(qd_metadata_find(m, "tokenizer.", "chat_template"), &(size_t){0}, &text))
        return true;
    t->templates = json_object();
    return !json_object_set_new(t->templates, "default",
                                json_stringn_nocheck(text.bytes, text.length)) ||
           qd_fail_memory(error);
}

bool qd_tokenizer_from_gguf(const qd_metadata *metadata, size_t vocab_size, qd_tokenizer *t,
                            qd_error *error) {
    *t = (qd_tokenizer){0};
    bool ok = read_pipeline(metadata, &t->pipeline, error) &&
              qd_tokens_from_gguf(metadata, vocab_size, t, error) &&
              read_template(metadata, t, error) &&
              (qd_pair_is(find(metadata, "model"), "llama") ||
               read_merges(metadata, &t->vocabulary, error));
    if (ok)
        read_specials(metadata, t);
    else
        qd_tokenizer_free(t);
    return ok;
}
