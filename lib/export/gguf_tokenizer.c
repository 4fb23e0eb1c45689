/* A tokenizer under the keys, and in the order, of llama.cpp's convert_hf_to_gguf.py. */
#include "export/gguf_tokenizer.h"

#include <fnmatch.h>

#include "core/warnings.h"
#include "tokenizer/folder.h"
#include "tokenizer/gguf.h"

#define PREFIX QD_GGUF_TOKENIZER
#define TEMPLATE "tokenizer.chat_template"

static void put_string(qd_metadata *m, const char *key, const char *text) {
    qd_put_text(m, PREFIX, key, text, strlen(text));
}

static void put_flag(qd_metadata *m, const char *key, qd_flag flag) {
    if (flag != QD_UNSET)
        qd_put_number(m, PREFIX, key, GGUF_BOOL, flag == QD_YES);
}

static void put_id(qd_metadata *m, const char *key, int64_t id) {
    if (id >= 0)
        qd_put_number(m, PREFIX, key, GGUF_U32, (double)id);
}

/* llama.cpp looks for user-defined tokens before it turns spaces into SentencePiece's mark. */
static void add_with_spaces(const qd_vocabulary *v, const char *token, qd_metadata *m) {
    char *text = strdup(token), *to = text;
    if (!text) {
        m->failed = true;
        return;
    }
    for (const char *from = token; *from; to++) {
        bool is_mark = !strncmp(from, QD_SPACE_MARK, strlen(QD_SPACE_MARK));
        *to = (char)(is_mark ? ' ' : *from);
        from += is_mark ? strlen(QD_SPACE_MARK) : 1;
    }
    *to = '\0';
    token = qd_token_find(v, text) < 0 ? text : token; /* llama.cpp loads no token twice */
    qd_add_text(m, token, strlen(token));
    free(text);
}

/* WordPiece marks the pieces that go on with a word, and llama.cpp those that begin one. */
static void add_word_piece(const char *token, qd_metadata *m) {
    char *text = !strncmp(token, "##", 2) ? strdup(token + 2)
                                          : qd_format(&(qd_error){0}, QD_SPACE_MARK "%s", token);
    m->failed |= !text;
    if (text)
        qd_add_text(m, text, strlen(text));
    free(text);
}

/* llama.cpp prints no control token, and its parser for Gemma 4's answers has to see these. */
static qd_token_type type_of(const qd_vocabulary *v, size_t id) {
    bool is_seen = v->tokens[id].type == QD_TOKEN_CONTROL &&
                   !fnmatch("@(<\\|@(channel|tool_call|tool_response|\"\\|)>|<@(channel|tool_call|"
                            "tool_response)\\|>)",
                            qd_token_text(v, id), FNM_EXTMATCH);
    return is_seen ? QD_TOKEN_USER_DEFINED : v->tokens[id].type;
}

static void put_vocabulary(const qd_tokenizer *t, qd_metadata *m) {
    static const char *const models[] = {
        [QD_BPE] = "llama", [QD_WORDPIECE] = "bert", [QD_UNIGRAM] = "t5"};
    const qd_vocabulary *v = &t->vocabulary;
    bool is_byte_level = qd_is_byte_level(&t->pipeline),
         is_wordpiece = t->pipeline.model == QD_WORDPIECE;
    put_string(m, "model", is_byte_level ? "gpt2" : models[t->pipeline.model]);
    put_string(m, "pre", is_byte_level ? t->pipeline.name : "default");
    qd_put_array(m, PREFIX, "tokens", GGUF_STRING);
    for (size_t id = 0; id < v->count; id++) {
        if (is_wordpiece && v->tokens[id].type == QD_TOKEN_NORMAL)
            add_word_piece(qd_token_text(v, id), m);
        else if (!is_byte_level && v->tokens[id].type == QD_TOKEN_USER_DEFINED)
            add_with_spaces(v, qd_token_text(v, id), m);
        else
            qd_add_text(m, qd_token_text(v, id), strlen(qd_token_text(v, id)));
    }
    qd_put_array(m, PREFIX, "token_type", GGUF_I32);
    for (size_t id = 0; id < v->count; id++)
        qd_add_number(m, type_of(v, id));
    if (is_byte_level) {
        const char *merge = v->merges.items;
        qd_put_array(m, PREFIX, "merges", GGUF_STRING);
        for (size_t i = 0; i < v->merge_count; i++, merge += strlen(merge) + 1)
            qd_add_text(m, merge, strlen(merge));
    } else if (!is_wordpiece) {
        qd_put_array(m, PREFIX, "scores", GGUF_F32);
        for (size_t id = 0; id < v->count; id++)
            qd_add_number(m, v->tokens[id].score);
    }
}

/* llama.cpp stops at these tokens whatever the metadata says. */
static bool is_known_stop(const char *text) {
    static const char *const known[] = {"</s>",
                                        "<|endoftext|>",
                                        "<|end_of_text|>",
                                        "<|im_end|>",
                                        "<|eot_id|>",
                                        "<|eom_id|>",
                                        "<|end|>",
                                        "<end_of_turn>",
                                        "<end_of_utterance>",
                                        "<eos>",
                                        "<EOT>",
                                        "[EOT]",
                                        "[EOS]",
                                        "<\uff5cend\u2581of\u2581sentence\uff5c>"};
    for (size_t i = 0; i < QD_COUNT(known); i++)
        if (!strcmp(text, known[i]))
            return true;
    return false;
}

/* GGUF has two more keys for tokens that end a generated text. If `eos` is not the tokenizer's own
 * EOS, that one gets the first. */
static bool put_stops(const qd_tokenizer *t, int64_t eos, qd_metadata *m, qd_list *warnings,
                      qd_error *error) {
    int64_t eot = eos == t->specials[QD_EOS] ? -1 : t->specials[QD_EOS], eom = -1, lost = -1;
    for (size_t i = 0; i < t->stops.count && lost < 0; i++) {
        uint32_t id = ((const uint32_t *)t->stops.items)[i];
        if (id != eos && id != eot && id != eom &&
            !is_known_stop(qd_token_text(&t->vocabulary, id)))
            *(eot < 0 ? &eot : eom < 0 ? &eom : &lost) = id;
    }
    put_id(m, "eot_token_id", eot);
    put_id(m, "eom_token_id", eom);
    return lost < 0 ||
           qd_warn(warnings, QD_RUNTIME_LIMIT, NULL, error,
                   "GGUF has keys for three tokens that end a text, so llama.cpp will not stop at "
                   "'%.100s' (%" PRId64 ") or at those after it in `eos_token_id`",
                   qd_token_text(&t->vocabulary, (size_t)lost), lost);
}

/* llama.cpp can add only its BOS and its EOS to a text, so a trailing token becomes the EOS. */
static bool put_specials(const qd_tokenizer *t, qd_metadata *m, qd_list *warnings,
                         qd_error *error) {
    if (t->before.id >= 0 && t->before.id != t->specials[QD_BOS])
        return qd_fail(
            error, QD_UNSUPPORTED_MODEL,
            "tokenizer.json adds '%.100s' to every text, and that is not the `bos_token`",
            qd_token_text(&t->vocabulary, (size_t)t->before.id));
    int64_t eos = t->after.id >= 0 ? t->after.id : t->specials[QD_EOS];
    put_id(m, qd_gguf_special_keys[QD_BOS], t->specials[QD_BOS]);
    put_flag(m, "add_bos_token", t->before.is_added);
    put_id(m, qd_gguf_special_keys[QD_EOS], eos);
    put_flag(m, "add_eos_token", t->after.is_added);
    for (size_t s = QD_UNK; s < QD_SPECIAL_COUNT; s++)
        put_id(m, qd_gguf_special_keys[s],
               s == QD_SEP && t->parts_pairs == QD_YES ? eos : t->specials[s]);
    put_flag(m, "add_sep_token", t->parts_pairs);
    return put_stops(t, eos, m, warnings, error);
}

static void put_templates(const qd_tokenizer *t, qd_metadata *m) {
    const char *name;
    json_t *text = json_object_get(t->templates, "default");
    size_t named = json_object_size(t->templates) - (text != NULL);
    if (text)
        qd_put_text(m, "", TEMPLATE, json_string_value(text), json_string_length(text));
    json_object_foreach (t->templates, name, text)
        if (strcmp(name, "default") != 0)
            qd_put_text(m, TEMPLATE ".", name, json_string_value(text), json_string_length(text));
    if (named > 0)
        qd_put_array(m, TEMPLATE, "s", GGUF_STRING);
    json_object_foreach (t->templates, name, text)
        if (strcmp(name, "default") != 0)
            qd_add_text(m, name, strlen(name));
}

/* What the tokenizer does, and GGUF has no key for. */
static bool warn_of_limits(const qd_tokenizer *t, qd_list *warnings, qd_error *error) {
    const qd_vocabulary *v = &t->vocabulary;
    const char *template = json_string_value(json_object_get(t->templates, "default"));
    if (t->after.id >= 0 && t->after.id != t->specials[QD_EOS] && template &&
        strstr(template, "eos_token") &&
        !qd_warn(
            warnings, QD_RUNTIME_LIMIT, NULL, error,
            "'%.100s' follows every text and so becomes GGUF's EOS; llama.cpp will also put it "
            "for `eos_token` in the chat template",
            qd_token_text(v, (size_t)t->after.id)))
        return false;
    if (qd_is_byte_level(&t->pipeline) && t->pipeline.prefix != QD_PREFIX_NONE &&
        !qd_warn(warnings, QD_RUNTIME_LIMIT, NULL, error,
                 "llama.cpp does not apply `add_prefix_space` to byte-level BPE"))
        return false;
    const qd_added_token *added = t->added.items, *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < t->added.count; i++)
        if ((added[i].lstrip || added[i].rstrip || added[i].single_word) &&
            strcmp(qd_token_text(v, added[i].id), "<mask>") != 0) /* which is only for training */
            first = count++ ? first : &added[i];
    return !first ||
           qd_warn(warnings, QD_RUNTIME_LIMIT, NULL, error,
                   "llama.cpp does not apply `lstrip`, `rstrip` or `single_word`, which %zu of the "
                   "added tokens set; the first is '%.100s'",
                   count, qd_token_text(v, first->id));
}

static bool put_encoders_settings(const qd_tokenizer *t, const qd_arch *arch, qd_metadata *m,
                                  qd_list *warnings, qd_error *error) {
    if (!arch->is_encoder)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "tokenizer.json is WordPiece or Unigram, which quantd converts only for "
                       "BERT and RoBERTa");
    if (t->pipeline.model == QD_WORDPIECE)
        return !t->keeps_case ||
               qd_warn(warnings, QD_RUNTIME_LIMIT, NULL, error,
                       "this tokenizer keeps capitals or accents, and llama.cpp's WordPiece drops "
                       "both; so text that has them gets other tokens than in transformers");
    put_flag(m, "add_space_prefix", QD_YES);
    put_flag(m, "remove_extra_whitespaces", QD_YES);
    if (t->character_map.count)
        qd_put_array(m, PREFIX, "precompiled_charsmap", GGUF_U8);
    for (size_t i = 0; i < t->character_map.count; i++)
        qd_add_number(m, ((const uint8_t *)t->character_map.items)[i]);
    return true;
}

bool qd_export_tokenizer(const qd_checkpoint *folder, size_t vocab_size, const qd_arch *arch,
                         qd_metadata *metadata, qd_list *warnings, qd_error *error) {
    qd_tokenizer t;
    if (!qd_tokenizer_from_folder(folder, vocab_size, &t, warnings, error))
        return false;
    put_vocabulary(&t, metadata);
    bool ok = put_specials(&t, metadata, warnings, error) && warn_of_limits(&t, warnings, error);
    if (t.pipeline.model != QD_BPE)
        ok = ok && put_encoders_settings(&t, arch, metadata, warnings, error);
    else if (arch->gguf.has_llama_keys && t.prefix_space != QD_UNSET)
        put_flag(metadata, "add_space_prefix", t.prefix_space);
    else if (!qd_is_byte_level(&t.pipeline) && t.pipeline.prefix == QD_PREFIX_NONE)
        put_flag(metadata, "add_space_prefix", QD_NO);
    put_templates(&t, metadata);
    qd_tokenizer_free(&t);
    return ok && (!metadata->failed || qd_fail_memory(error));
}
