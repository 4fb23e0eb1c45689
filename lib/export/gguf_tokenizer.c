/* A tokenizer under the keys, and in the order, of llama.cpp's convert_hf_to_gguf.py. */
#include "export/gguf_tokenizer.h"

#include "tokenizer/files.h"

#define PREFIX "tokenizer.ggml."
#define TEMPLATE "tokenizer.chat_template"

static void put_string(qd_metadata *m, const char *key, const char *text) {
    qd_put_text(m, PREFIX, key, text, strlen(text));
}

static void put_flag(qd_metadata *m, const char *key, qd_flag flag) {
    if (flag != QD_UNSET)
        qd_put_number(m, PREFIX, key, GGUF_BOOL, flag == QD_YES);
}

static void put_vocabulary(const qd_tokenizer *t, qd_metadata *m) {
    const qd_vocabulary *v = &t->vocabulary;
    put_string(m, "model", t->pre ? "gpt2" : "llama");
    put_string(m, "pre", t->pre ? t->pre : "default");
    qd_put_array(m, PREFIX, "tokens", GGUF_STRING);
    for (size_t id = 0; id < v->count; id++)
        qd_add_text(m, qd_token_text(v, id), strlen(qd_token_text(v, id)));
    qd_put_array(m, PREFIX, "token_type", GGUF_I32);
    for (size_t id = 0; id < v->count; id++)
        qd_add_number(m, v->tokens[id].type);
    if (t->pre) {
        const char *merge = v->merges.items;
        qd_put_array(m, PREFIX, "merges", GGUF_STRING);
        for (size_t i = 0; i < v->merge_count; i++, merge += strlen(merge) + 1)
            qd_add_text(m, merge, strlen(merge));
    } else {
        qd_put_array(m, PREFIX, "scores", GGUF_F32);
        for (size_t id = 0; id < v->count; id++)
            qd_add_number(m, v->tokens[id].score);
    }
}

static void put_specials(const qd_tokenizer *t, qd_metadata *m) {
    static const char *const keys[QD_SPECIAL_COUNT] = {
        [QD_BOS] = "bos_token_id",         [QD_EOS] = "eos_token_id",
        [QD_UNKNOWN] = "unknown_token_id", [QD_SEPARATOR] = "seperator_token_id",
        [QD_PADDING] = "padding_token_id", [QD_MASK] = "mask_token_id"};
    for (size_t i = 0; i < QD_SPECIAL_COUNT; i++) {
        if (t->specials[i] >= 0)
            qd_put_number(m, PREFIX, keys[i], GGUF_U32, (double)t->specials[i]);
        if (i <= QD_EOS)
            put_flag(m, i == QD_BOS ? "add_bos_token" : "add_eos_token", t->adds[i]);
    }
    put_flag(m, "add_sep_token", t->adds[QD_SEPARATOR]);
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

bool qd_export_tokenizer(const qd_checkpoint *folder, size_t vocab_size, bool honours_prefix_space,
                         qd_metadata *metadata, qd_list *warnings, qd_error *error) {
    qd_tokenizer t;
    if (!qd_tokenizer_from_folder(folder, vocab_size, &t, warnings, error))
        return false;
    put_vocabulary(&t, metadata);
    put_specials(&t, metadata);
    if (honours_prefix_space && t.prefix_space != QD_UNSET)
        put_flag(metadata, "add_space_prefix", t.prefix_space);
    else if (!t.pre && !t.adds_space)
        put_flag(metadata, "add_space_prefix", QD_NO);
    put_templates(&t, metadata);
    qd_tokenizer_free(&t);
    return !metadata->failed || qd_fail_memory(error);
}
