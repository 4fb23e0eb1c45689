#include "tokenizer/files.h"

#include <fnmatch.h>

char *qd_read_tokenizer_file(const qd_file *file, qd_error *error) {
    if (file->source.size <= QD_MAX_TOKENIZER_BYTES)
        return qd_read_text(&file->source, 0, file->source.size, error);
    qd_fail(error, QD_TOO_LARGE, "it may take %d MiB", QD_MAX_TOKENIZER_BYTES >> 20);
    return NULL;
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

static bool matches(const json_t *object, const char *name, const char *glob) {
    const char *text = json_string_value(qd_setting(object, name));
    return text && !fnmatch(glob, text, FNM_EXTMATCH);
}

bool qd_model_type_matches(const qd_tokenizer_files *f, const char *glob) {
    return matches(f->folder->config, "model_type", glob);
}

/* As AutoTokenizer chooses. For some model types it distrusts the class that the folder names. */
static qd_tokenizer_class choose_class(const qd_tokenizer_files *f) {
    static const struct {
        const char *name, *model_type;
    } classes[] = {
        [QD_GPT2_TOKENIZER] = {.name = "GPT2Tokenizer*", .model_type = "gpt2"},
        [QD_QWEN2_TOKENIZER] = {.name = "Qwen2Tokenizer*", .model_type = "qwen[23]*"},
        [QD_LLAMA_TOKENIZER] = {.name = "LlamaTokenizer*", .model_type = ""},
    };
    const json_t *config = f->folder->config;
    if (qd_checkpoint_extra(f->folder, "tokenizer.json") &&
        qd_model_type_matches(f, "@(mistral*|ministral*|mixtral|granite*|phi3|olmo2|glm4*)"))
        return QD_GENERIC_TOKENIZER;
    if (qd_setting_is(config, "model_type", "qwen2"))
        return QD_QWEN2_TOKENIZER;
    for (qd_tokenizer_class i = QD_GPT2_TOKENIZER; i < QD_COUNT(classes); i++)
        if (qd_setting(f->settings, "tokenizer_class")
                ? matches(f->settings, "tokenizer_class", classes[i].name)
                : matches(config, "model_type", classes[i].model_type))
            return i;
    return QD_GENERIC_TOKENIZER;
}

bool qd_tokenizer_files_open(qd_tokenizer_files *f, const qd_checkpoint *folder, qd_list *warnings,
                             qd_error *error) {
    *f = (qd_tokenizer_files){.folder = folder, .warnings = warnings};
    if (!read_settings(f, error))
        return false;
    f->loader = choose_class(f);
    return qd_read_extra(folder, "special_tokens_map.json", &f->map, error);
}

void qd_tokenizer_files_close(qd_tokenizer_files *f) {
    json_decref(f->rest);
    json_decref(f->settings);
    json_decref(f->map);
    json_decref(f->tekken);
}

/* special_tokens_map.json rules in a folder from before `added_tokens_decoder`, and only there. */
const json_t *qd_named_token(const qd_tokenizer_files *f, const char *name) {
    const json_t *old =
        qd_setting(f->settings, "added_tokens_decoder") ? NULL : qd_setting(f->map, name);
    return old ? old : qd_setting(f->settings, name);
}
