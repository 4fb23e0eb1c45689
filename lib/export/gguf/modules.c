/* What follows a model's last norm in sentence-transformers: the modules that make one vector of a
 * text's hidden states, or one score of its logits. */
#include <fnmatch.h>

#include "arch/config.h"
#include "arch/gguf/keys.h"
#include "arch/guess/guess.h"
#include "core/warnings.h"
#include "export/gguf/metadata.h"
#include "formats/folder/folder.h"
#include "formats/gguf/gguf.h"

#define MODULES "modules.json"

enum { MAX_MODULES_BYTES = 16 << 10 };

/* llama.cpp's number for the pooling, or 0 if it has no such one. Older files have a flag for each
 * mode, and several flags join the vectors of all. */
static int pooling_type(json_t *settings) {
    static const struct {
        const char *mode, *flag;
    } types[] = {{"mean", "pooling_mode_mean_tokens"},
                 {"cls", "pooling_mode_cls_token"},
                 {"lasttoken", "pooling_mode_lasttoken"}};
    size_t flags = 0;
    const char *key;
    json_t *value;
    json_object_foreach (settings, key, value)
        flags += !fnmatch("pooling_mode_*", key, 0) && json_is_true(value);
    bool skips_prompt = json_is_false(qd_setting(settings, "include_prompt"));
    for (size_t i = 0; i < QD_COUNT(types); i++)
        if (qd_setting_is(settings, "pooling_mode", types[i].mode) ||
            (flags == 1 && qd_setting_on(settings, types[i].flag)))
            return skips_prompt && strcmp(types[i].mode, "lasttoken") != 0 ? 0 : (int)i + 1;
    return 0;
}

static bool refuse_module(const char *type, const char *path, qd_checkpoint *gguf,
                          qd_error *error) {
    const char *dot = strrchr(type, '.');
    return qd_warn(&gguf->warnings, QD_OUTPUTS_DIFFER, NULL, error,
                   "llama.cpp cannot run the %.50s module '%.100s' of " MODULES
                   ", so its embeddings would differ from sentence-transformers'; "
                   "format=compressed-tensors keeps the modules",
                   dot ? dot + 1 : type, path);
}

static bool put_module(const qd_model *model, const json_t *module, qd_checkpoint *gguf,
                       qd_ranking *ranking, qd_error *error) {
    const char *type = json_string_value(qd_setting(module, "type")),
               *path = json_string_value(qd_setting(module, "path"));
    if (!type || !path)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "a module in " MODULES " lacks its type or its path");
    if (qd_matches("*.@(Transformer|Normalize|Dropout)", type)) /* llama.cpp's tools normalize */
        return true;
    if (!qd_matches("*.@(Pooling|LogitScore)", type))
        return refuse_module(type, path, gguf, error);
    json_t *settings = NULL;
    char *name = qd_format(error, "%s/" QD_CONFIG_NAME, path);
    bool ok = name && qd_read_extra(model->checkpoint, name, &settings, error) &&
              (settings || qd_fail(error, QD_MALFORMED_FILE,
                                   MODULES " calls for '%.200s', which is missing", name));
    qd_metadata *m = &gguf->gguf->metadata;
    const char *prefix = model->arch->gguf.name;
    if (ok && qd_matches("*.LogitScore", type)) {
        const json_t *yes = qd_setting(settings, "true_token_id"),
                     *no = qd_setting(settings, "false_token_id");
        *ranking = (qd_ranking){.is_stated = true,
                                .ids = {json_is_integer(yes) ? json_integer_value(yes) : -1,
                                        json_is_integer(no) ? json_integer_value(no) : -1}};
    } else if (ok && pooling_type(settings) && !qd_metadata_find(m, prefix, GGUF_KEY_POOLING)) {
        qd_put_number(m, prefix, GGUF_KEY_POOLING, GGUF_U32, pooling_type(settings));
    } else if (ok) {
        ok = refuse_module(type, path, gguf, error);
    }
    json_decref(settings);
    free(name);
    return ok;
}

/* What sentence-transformers does to a text before the model, and to a vector after it. Whoever
 * calls llama.cpp can do the same. */
static bool warn_of_settings(const qd_model *model, qd_checkpoint *gguf, qd_error *error) {
    json_t *whole = NULL, *first = NULL;
    bool ok =
        qd_read_extra(model->checkpoint, "config_sentence_transformers.json", &whole, error) &&
        qd_read_extra(model->checkpoint, "sentence_bert_config.json", &first, error);
    const char *name = json_string_value(qd_setting(whole, "default_prompt_name")),
               *prompt =
                   name ? json_string_value(qd_setting(qd_setting(whole, "prompts"), name)) : NULL;
    bool pools = qd_metadata_find(&gguf->gguf->metadata, model->arch->gguf.name, GGUF_KEY_POOLING),
         is_uncased = qd_matches("bert", model->arch->model_type);
    const struct {
        bool applies;
        const char *step, *value;
    } steps[] = {
        {prompt && *prompt, "start each text with the default prompt: ", prompt},
        {qd_setting_on(first, "do_lower_case") && !is_uncased, "lowercase each text", ""},
        {qd_setting(qd_setting(first, "modality_config"), "message") != NULL,
         "apply the chat template to each text", ""},
        {qd_setting(whole, "truncate_dim") != NULL,
         "truncate each embedding to `truncate_dim` values", ""},
    };
    for (size_t i = 0; ok && pools && i < QD_COUNT(steps); i++)
        ok = !steps[i].applies ||
             qd_warn(&gguf->warnings, QD_OUTPUTS_DIFFER, NULL, error,
                     "GGUF cannot store one of this model's sentence-transformers settings, so "
                     "llama.cpp's callers would have to %s%.150s",
                     steps[i].step, steps[i].value);
    json_decref(whole);
    json_decref(first);
    return ok;
}

bool qd_export_modules(const qd_model *model, qd_checkpoint *gguf, qd_ranking *ranking,
                       qd_error *error) {
    const qd_file *file = qd_checkpoint_extra(model->checkpoint, MODULES);
    if (!file)
        return true;
    if (file->source.size > MAX_MODULES_BYTES)
        return qd_fail(error, QD_TOO_LARGE, MODULES " may take %d KiB", MAX_MODULES_BYTES >> 10);
    json_t *modules = qd_read_json(&file->source, 0, file->source.size, 0, error);
    bool ok = modules || qd_blame(error, "file", MODULES);
    for (size_t i = 0; ok && i < json_array_size(modules); i++)
        ok = put_module(model, json_array_get(modules, i), gguf, ranking, error);
    json_decref(modules);
    return ok && warn_of_settings(model, gguf, error);
}
