/* Special tokens, which of them are added to a text, and chat templates. */
#include <ctype.h>

#include "convert/vocabulary.h"

#define PREFIX "tokenizer.ggml."
#define TEMPLATE "tokenizer.chat_template"

typedef struct special {
    const char *name, *id_name, *key; /* in tokenizer_config.json, config.json and GGUF */
    const char *adds; /* in tokenizer_config.json and GGUF; NULL if it is never added */
    bool leads;
} special;

static const special specials[] = {
    {"bos_token", "bos_token_id", "bos_token_id", "add_bos_token", true},
    {"eos_token", "eos_token_id", "eos_token_id", "add_eos_token", false},
    {"unk_token", "unk_token_id", .key = "unknown_token_id"},
    {"sep_token", "sep_token_id", .key = "seperator_token_id"}, /* GGUF's spelling */
    {"pad_token", "pad_token_id", .key = "padding_token_id"},
    {"mask_token", "mask_token_id", .key = "mask_token_id"},
};

static int64_t find_named(const qd_vocabulary *v, const json_t *settings, const char *name) {
    const json_t *token = qd_setting(settings, name);
    return qd_token_find(
        v, json_string_value(json_is_object(token) ? qd_setting(token, "content") : token));
}

/* The post-processor's template for a "single" text or a "pair", or NULL. */
static const json_t *find_template(const qd_vocabulary *v, const char *name) {
    const json_t *processor = qd_setting(v->rest, "post_processor");
    const json_t *steps = qd_setting(processor, "processors"), *found = qd_setting(processor, name);
    for (size_t i = 0; !found && i < json_array_size(steps); i++)
        found = qd_setting(json_array_get(steps, i), name);
    return found;
}

/* The id of what goes before or after every text, or -1. */
static int64_t find_added(const qd_vocabulary *v, bool leads) {
    const json_t *single = find_template(v, "single");
    const json_t *end = json_array_get(single, leads ? 0 : json_array_size(single) - 1);
    return find_named(v, qd_setting(end, "SpecialToken"), "id");
}

static int64_t find_configured(const qd_model *m, const qd_vocabulary *v, const char *name) {
    const json_t *id = qd_setting(m->config, name);
    id = json_is_array(id) ? json_array_get(id, 0) : id;
    return json_is_integer(id) && (uint64_t)json_integer_value(id) < v->count
               ? json_integer_value(id)
               : -1;
}

static bool put_special(qd_model *m, const qd_vocabulary *v, const special *s, const json_t *map,
                        qd_error *error) {
    const json_t *flag = s->adds ? qd_setting(v->settings, s->adds) : NULL;
    int64_t added = s->adds ? find_added(v, s->leads) : -1;
    int64_t places[] = {find_named(v, v->settings, s->name), find_configured(m, v, s->id_name),
                        find_named(v, map, s->name), added},
            id = -1;
    for (size_t i = 0; id < 0 && i < QD_COUNT(places); i++)
        id = places[i];
    if (added >= 0 && added != id)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "tokenizer.json adds '%.100s' to every text, and that is not the `%s`",
                       qd_token_text(v, (size_t)added), s->name);
    if (id >= 0)
        qd_put_number(&m->header, PREFIX, s->key, GGUF_U32, (double)id);
    /* Left unsaid, llama.cpp would put a BOS first for some pre-tokenizers. */
    if (json_is_boolean(flag) || added >= 0 || (s->leads && v->rest))
        qd_put_number(&m->header, PREFIX, s->adds, GGUF_BOOL,
                      json_is_boolean(flag) ? json_is_true(flag) : added >= 0);
    return true;
}

static void put_space_prefix(qd_model *m, const qd_vocabulary *v) {
    const json_t *flag = qd_setting(v->settings, "add_prefix_space");
    if (json_is_boolean(flag) && m->architecture->is_llama)
        qd_put_number(&m->header, PREFIX, "add_space_prefix", GGUF_BOOL, json_is_true(flag));
    else if (!v->pre && !v->adds_space)
        qd_put_number(&m->header, PREFIX, "add_space_prefix", GGUF_BOOL, false);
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

static bool put_named_templates(qd_metadata *h, const json_t *list, qd_error *error) {
    json_t *named = json_object(), *text;
    const char *name;
    bool ok = gather_templates(list, named, error);
    if ((text = json_object_get(named, "default")))
        qd_put_text(h, "", TEMPLATE, json_string_value(text), json_string_length(text));
    json_object_del(named, "default");
    json_object_foreach (named, name, text)
        qd_put_text(h, TEMPLATE ".", name, json_string_value(text), json_string_length(text));
    if (json_object_size(named) > 0)
        qd_put_array(h, TEMPLATE, "s", GGUF_STRING);
    json_object_foreach (named, name, text)
        qd_add_text(h, name, strlen(name));
    json_decref(named);
    return ok;
}

static bool put_templates(qd_model *m, const qd_vocabulary *v, qd_error *error) {
    const json_t *given = qd_setting(v->settings, "chat_template");
    const qd_file *file = qd_checkpoint_extra(m->folder, "chat_template.jinja");
    if (json_is_array(given))
        return put_named_templates(&m->header, given, error);
    if (json_is_string(given)) {
        qd_put_text(&m->header, "", TEMPLATE, json_string_value(given), json_string_length(given));
    } else if (file) {
        char *text = qd_read_tokenizer_file(file, error);
        if (!text)
            return qd_blame(error, "file", "chat_template.jinja");
        qd_put_text(&m->header, "", TEMPLATE, text, file->source.size);
        free(text);
    }
    return true;
}

bool qd_put_specials(qd_model *m, const qd_vocabulary *v, qd_error *error) {
    json_t *map;
    bool ok = qd_read_extra(m->folder, "special_tokens_map.json", &map, error);
    for (size_t i = 0; ok && i < QD_COUNT(specials); i++)
        ok = put_special(m, v, &specials[i], map, error);
    json_decref(map);
    if (json_array_size(find_template(v, "pair")) > 3) /* a BOS parts the two, not a separator */
        qd_put_number(&m->header, PREFIX, "add_sep_token", GGUF_BOOL, false);
    put_space_prefix(m, v);
    return ok && put_templates(m, v, error);
}
