/* Special tokens, which of them are added to a text, and chat templates. */
#include <ctype.h>

#include "tokenizer/files.h"

static const struct {
    const char *name, *id_name, *adds;
} specials[QD_SPECIAL_COUNT] = {
    [QD_BOS] = {"bos_token", "bos_token_id", "add_bos_token"},
    [QD_EOS] = {"eos_token", "eos_token_id", "add_eos_token"},
    [QD_UNKNOWN] = {.name = "unk_token", .id_name = "unk_token_id"},
    [QD_SEPARATOR] = {.name = "sep_token", .id_name = "sep_token_id"},
    [QD_PADDING] = {.name = "pad_token", .id_name = "pad_token_id"},
    [QD_MASK] = {.name = "mask_token", .id_name = "mask_token_id"},
};

static qd_flag flag_of(const json_t *value) {
    return json_is_true(value) ? QD_YES : json_is_false(value) ? QD_NO : QD_UNSET;
}

static int64_t find_named(const qd_vocabulary *v, const json_t *settings, const char *name) {
    const json_t *token = qd_setting(settings, name);
    return qd_token_find(
        v, json_string_value(json_is_object(token) ? qd_setting(token, "content") : token));
}

/* The post-processor's template for a "single" text or a "pair", or NULL. */
static const json_t *find_template(const qd_tokenizer_files *f, const char *name) {
    const json_t *processor = qd_setting(f->rest, "post_processor");
    const json_t *steps = qd_setting(processor, "processors"), *found = qd_setting(processor, name);
    for (size_t i = 0; !found && i < json_array_size(steps); i++)
        found = qd_setting(json_array_get(steps, i), name);
    return found;
}

/* The id of what goes before or after every text, or -1. */
static int64_t find_added(const qd_tokenizer_files *f, const qd_vocabulary *v, bool leads) {
    const json_t *single = find_template(f, "single");
    const json_t *end = json_array_get(single, leads ? 0 : json_array_size(single) - 1);
    return find_named(v, qd_setting(end, "SpecialToken"), "id");
}

static int64_t find_configured(const qd_tokenizer_files *f, const qd_vocabulary *v,
                               const char *name) {
    const json_t *id = qd_setting(f->folder->config, name);
    id = json_is_array(id) ? json_array_get(id, 0) : id;
    return json_is_integer(id) && (uint64_t)json_integer_value(id) < v->count
               ? json_integer_value(id)
               : -1;
}

static bool read_special(const qd_tokenizer_files *f, qd_tokenizer *t, qd_special s,
                         const json_t *map, qd_error *error) {
    const qd_vocabulary *v = &t->vocabulary;
    int64_t added = specials[s].adds ? find_added(f, v, s == QD_BOS) : -1;
    int64_t places[] = {find_named(v, f->settings, specials[s].name),
                        find_configured(f, v, specials[s].id_name),
                        find_named(v, map, specials[s].name), added},
            id = -1;
    for (size_t i = 0; id < 0 && i < QD_COUNT(places); i++)
        id = places[i];
    if (added >= 0 && added != id)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "tokenizer.json adds '%.100s' to every text, and that is not the `%s`",
                       qd_token_text(v, (size_t)added), specials[s].name);
    t->specials[s] = id;
    t->adds[s] = specials[s].adds ? flag_of(qd_setting(f->settings, specials[s].adds)) : QD_UNSET;
    /* Left unsaid, llama.cpp would put a BOS first for some pre-tokenizers. */
    if (t->adds[s] == QD_UNSET && (added >= 0 || (s == QD_BOS && f->rest)))
        t->adds[s] = added >= 0 ? QD_YES : QD_NO;
    return true;
}

/* A list of {name, template}, by names that GGUF can have in a key. */
static bool gather_templates(const json_t *list, json_t *named, qd_error *error) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *given = json_string_value(qd_setting(json_array_get(list, i), "name"));
        json_t *text = json_object_get(json_array_get(list, i), "template");
        if (!given || !*given || !json_is_string(text))
            return qd_fail(error, QD_MALFORMED_FILE,
                           "a `chat_template` in tokenizer_config.json lacks its name or its text");
        char name[64] = "";
        for (size_t at = 0; given[at] && at < sizeof name - 1; at++)
            name[at] = (char)(isascii(given[at]) && isalnum(given[at]) ? given[at] : '_');
        if (json_object_set(named, name, text))
            return qd_fail_memory(error);
    }
    return true;
}

static bool read_templates(const qd_tokenizer_files *f, json_t *named, qd_error *error) {
    json_t *given = json_object_get(f->settings, "chat_template");
    const qd_file *file = qd_checkpoint_extra(f->folder, "chat_template.jinja");
    if (json_is_array(given))
        return gather_templates(given, named, error);
    if (json_is_string(given))
        return !json_object_set(named, "default", given) || qd_fail_memory(error);
    if (!file)
        return true;
    char *text = qd_read_tokenizer_file(file, error);
    if (!text)
        return qd_blame(error, "file", "chat_template.jinja");
    given = json_stringn_nocheck(text, file->source.size);
    free(text);
    return !json_object_set_new(named, "default", given) || qd_fail_memory(error);
}

bool qd_read_specials(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    json_t *map;
    bool ok = qd_read_extra(f->folder, "special_tokens_map.json", &map, error);
    for (qd_special s = 0; ok && s < QD_SPECIAL_COUNT; s++)
        ok = read_special(f, t, s, map, error);
    json_decref(map);
    if (json_array_size(find_template(f, "pair")) > 3) /* a BOS parts the two, not a separator */
        t->adds[QD_SEPARATOR] = QD_NO;
    t->prefix_space = flag_of(qd_setting(f->settings, "add_prefix_space"));
    t->templates = json_object();
    return ok && read_templates(f, t->templates, error);
}
