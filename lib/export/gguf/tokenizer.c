/* A tokenizer under the keys, and in the order, of llama.cpp's convert_hf_to_gguf.py. */
#include "export/gguf/tokenizer.h"

#include "core/warnings.h"
#include "export/gguf/spaces.h"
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

static bool is_among(const char *text, const char *const *texts, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(text, texts[i]))
            return true;
    return false;
}

/* llama.cpp prints no control token, and its parser for Gemma 4's answers has to see these. */
static qd_token_type type_of(const qd_vocabulary *v, size_t id) {
    static const char *const seen[] = {"<|channel>",   "<channel|>",       "<|tool_call>",
                                       "<tool_call|>", "<|tool_response>", "<tool_response|>",
                                       "<|\"|>"};
    return v->tokens[id].type == QD_TOKEN_CONTROL &&
                   is_among(qd_token_text(v, id), seen, QD_COUNT(seen))
               ? QD_TOKEN_USER_DEFINED
               : v->tokens[id].type;
}

static void put_vocabulary(const qd_tokenizer *t, qd_metadata *m) {
    static const char *const models[] = {
        [QD_BPE] = "llama", [QD_WORDPIECE] = "bert", [QD_UNIGRAM] = "t5"};
    const qd_vocabulary *v = &t->vocabulary;
    bool is_byte_level = qd_is_byte_level(&t->pipeline),
         is_wordpiece = t->pipeline.model == QD_WORDPIECE;
    bool is_gemma4 = t->pipeline.is_gemma4;
    put_string(m, "model",
               is_byte_level ? "gpt2"
               : is_gemma4   ? "gemma4"
                             : models[t->pipeline.model]);
    if (!is_gemma4)
        put_string(m, "pre", is_byte_level ? t->pipeline.name : "default");
    qd_put_array(m, PREFIX, "tokens", GGUF_STRING);
    for (size_t id = 0; id < v->count; id++) {
        if (is_wordpiece && v->tokens[id].type == QD_TOKEN_NORMAL)
            add_word_piece(qd_token_text(v, id), m);
        else if (!is_byte_level && !is_gemma4 && v->tokens[id].type == QD_TOKEN_USER_DEFINED)
            add_with_spaces(v, qd_token_text(v, id), m);
        else
            qd_add_text(m, qd_token_text(v, id), strlen(qd_token_text(v, id)));
    }
    qd_put_array(m, PREFIX, "token_type", GGUF_I32);
    for (size_t id = 0; id < v->count; id++)
        qd_add_number(m, type_of(v, id));
    if (is_byte_level || is_gemma4) {
        const char *merge = v->merges.items;
        qd_put_array(m, PREFIX, "merges", GGUF_STRING);
        for (size_t i = 0; i < v->merge_count; i++, merge += strlen(merge) + 1)
            qd_add_text(m, merge, strlen(merge));
    }
    if (!is_byte_level && !is_wordpiece) {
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
                                        "<|return|>",
                                        "<|call|>",
                                        "<end_of_turn>",
                                        "<turn|>",
                                        "<|tool_response>",
                                        "<end_of_utterance>",
                                        "<eos>",
                                        "<EOT>",
                                        "[EOT]",
                                        "[EOS]",
                                        "<\uff5cend\u2581of\u2581sentence\uff5c>"};
    return is_among(text, known, QD_COUNT(known));
}

/* And at these it never stops, in a vocabulary that looks like gpt-oss's or Gemma 4's. */
static bool is_barred_stop(const qd_vocabulary *v, const char *text) {
    return (!strcmp(text, "<|end|>") && qd_token_find(v, "<|return|>") >= 0 &&
            qd_token_find(v, "<|call|>") >= 0) ||
           (!strcmp(text, "</s>") && qd_token_find(v, "<|tool_response>") >= 0);
}

/* llama.cpp also stops at the tokens of these keys. It has no other use for the last. */
static const char *const stop_keys[] = {"eot_token_id", "eom_token_id", "fim_pad_token_id"};

/* Gives a token the next free key, unless llama.cpp stops at it without. False if it cannot stop.
 */
static bool place_stop(const qd_vocabulary *v, int64_t id, int64_t keyed[QD_COUNT(stop_keys)]) {
    const char *text = qd_token_text(v, (size_t)id);
    if (is_known_stop(text))
        return !is_barred_stop(v, text);
    for (size_t i = 0; i < QD_COUNT(stop_keys); i++)
        if (keyed[i] < 0 || keyed[i] == id)
            return keyed[i] = id, true;
    return false;
}

/* If `eos` is not the tokenizer's own EOS, that one gets the first key. Ollama's engine reads none
 * of the keys, but a list. */
static bool put_stops(const qd_tokenizer *t, int64_t eos, qd_metadata *m, qd_list *warnings,
                      qd_error *error) {
    const qd_vocabulary *v = &t->vocabulary;
    const uint32_t *stops = t->stops.items;
    int64_t own = eos == t->specials[QD_EOS] ? -1 : t->specials[QD_EOS], keyed[] = {own, -1, -1};
    int64_t lost = eos >= 0 && is_barred_stop(v, qd_token_text(v, (size_t)eos)) ? eos : -1;
    for (size_t i = 0; i < t->stops.count; i++)
        if (stops[i] != eos && !place_stop(v, stops[i], keyed) && lost < 0)
            lost = stops[i];
    for (size_t i = 0; i < QD_COUNT(stop_keys); i++)
        put_id(m, stop_keys[i], keyed[i]);
    if (t->stops.count)
        qd_put_array(m, PREFIX, "eos_token_ids", GGUF_I32);
    for (size_t i = 0; i < t->stops.count; i++)
        qd_add_number(m, stops[i]);
    return lost < 0 ||
           qd_warn(warnings, QD_OUTPUTS_DIFFER, NULL, error,
                   "llama.cpp will not stop at '%.100s' (%" PRId64
                   "), as %s; remove unused tokens from `eos_token_id` in generation_config.json",
                   qd_token_text(v, (size_t)lost), lost,
                   is_known_stop(qd_token_text(v, (size_t)lost))
                       ? "it treats that as part of an answer in this vocabulary"
                       : "GGUF has keys for only four stop tokens");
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

/* llama.cpp gives a template GGUF's EOS as `eos_token`. Where that is another token, the template
 * sets the variable itself. */
static void put_template(const qd_tokenizer *t, const char *prefix, const char *key,
                         const json_t *template, qd_metadata *m) {
    const char *text = json_string_value(template);
    int64_t eos = t->specials[QD_EOS];
    if (t->after.id < 0 || eos < 0 || t->after.id == eos || !strstr(text, "eos_token")) {
        qd_put_text(m, prefix, key, text, json_string_length(template));
        return;
    }
    json_t *token = json_string_nocheck(qd_token_text(&t->vocabulary, (size_t)eos));
    char *quoted = json_dumps(token, JSON_ENCODE_ANY);
    char *whole =
        quoted ? qd_format(&(qd_error){0}, "{%% set eos_token = %s %%}\n%s", quoted, text) : NULL;
    m->failed |= !whole;
    if (whole)
        qd_put_text(m, prefix, key, whole, strlen(whole));
    free(whole);
    free(quoted);
    json_decref(token);
}

static void put_templates(const qd_tokenizer *t, qd_metadata *m) {
    const char *name;
    json_t *text = json_object_get(t->templates, "default");
    size_t named = json_object_size(t->templates) - (text != NULL);
    if (text)
        put_template(t, "", TEMPLATE, text, m);
    json_object_foreach (t->templates, name, text)
        if (strcmp(name, "default") != 0)
            put_template(t, TEMPLATE ".", name, text, m);
    if (named > 0)
        qd_put_array(m, TEMPLATE, "s", GGUF_STRING);
    json_object_foreach (t->templates, name, text)
        if (strcmp(name, "default") != 0)
            qd_add_text(m, name, strlen(name));
}

static bool put_encoders_settings(const qd_tokenizer *t, const qd_arch *arch, qd_metadata *m,
                                  qd_list *warnings, qd_error *error) {
    if (!arch->is_encoder)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "tokenizer.json is WordPiece or Unigram, which quantd converts only for "
                       "BERT and RoBERTa");
    if (t->pipeline.model == QD_WORDPIECE)
        return !t->keeps_case ||
               qd_warn(warnings, QD_OUTPUTS_DIFFER, NULL, error,
                       "this tokenizer keeps capitals or accents, which llama.cpp's WordPiece "
                       "drops, so ordinary text would tokenize differently; quantize an ONNX "
                       "export of the model instead");
    put_flag(m, "add_space_prefix", QD_YES);
    put_flag(m, "remove_extra_whitespaces", QD_YES);
    if (t->character_map.count)
        qd_put_array(m, PREFIX, "precompiled_charsmap", GGUF_U8);
    for (size_t i = 0; i < t->character_map.count; i++)
        qd_add_number(m, ((const uint8_t *)t->character_map.items)[i]);
    return true;
}

/* The converter writes it for a Llama if tokenizer_config.json has it, but not every class heeds
 * that. */
static qd_flag prefix_flag(const qd_tokenizer *t, const qd_arch *arch) {
    qd_flag given = arch->gguf.has_llama_keys ? t->prefix_space : QD_UNSET;
    if (qd_is_byte_level(&t->pipeline))
        return given;
    return t->pipeline.prefix == QD_PREFIX_NONE ? QD_NO : given == QD_UNSET ? QD_UNSET : QD_YES;
}

bool qd_export_tokenizer(const qd_checkpoint *folder, size_t vocab_size, const qd_arch *arch,
                         qd_metadata *metadata, qd_list *warnings, qd_error *error) {
    qd_tokenizer t;
    if (!qd_tokenizer_from_folder(folder, vocab_size, &t, warnings, error))
        return false;
    bool ok = qd_export_spaces(&t, metadata, warnings, error);
    put_vocabulary(&t, metadata);
    ok = ok && put_specials(&t, metadata, warnings, error);
    if (t.pipeline.model != QD_BPE)
        ok = ok && put_encoders_settings(&t, arch, metadata, warnings, error);
    else
        put_flag(metadata, "add_space_prefix", prefix_flag(&t, arch));
    put_templates(&t, metadata);
    qd_tokenizer_free(&t);
    return ok && (!metadata->failed || qd_fail_memory(error));
}
