#include <fnmatch.h>
#include <stdio.h>

#include "arch/config.h"
#include "arch/gguf_keys.h"
#include "core/warnings.h"
#include "export/gguf_metadata.h"
#include "formats/folder/folder.h"
#include "formats/gguf/gguf.h"
#include "formats/json/json.h"

#define GENERATION_CONFIG "generation_config.json"
#define MODULES "modules.json"

static void put_general(qd_metadata *m, const char *key, const char *text) {
    qd_put_text(m, "general.", key, text, strlen(text));
}

/* As "135M" or "1.5B"; or as "8x7B", where the size is that with one expert in each layer. */
static void put_size_label(const qd_hparams *hp, qd_checkpoint *gguf) {
    double count = 0;
    char label[48] = "";
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(gguf, i);
        count += (double)tensor->layout.numel /
                 (double)(strstr(tensor->name, "_exps.") ? hp->sizes[QD_EXPERTS] : 1);
    }
    if (hp->sizes[QD_EXPERTS])
        snprintf(label, sizeof label, "%" PRIu64 "x", hp->sizes[QD_EXPERTS]);
    const char *unit = "KMBT";
    for (count /= 1000; count > 1000 && unit[1]; unit++)
        count /= 1000;
    locale_t callers = uselocale(qd_c_locale());
    snprintf(label + strlen(label), sizeof label - strlen(label), "%.*f%c",
             (count < 9.5) + (count <= 0.5), count, *unit);
    uselocale(callers);
    put_general(&gguf->gguf->metadata, "size_label", label);
}

static bool put_sampling(const qd_checkpoint *folder, qd_metadata *m, qd_error *error) {
    static const struct {
        const char *name, *key;
        qd_number_kind kind;
    } copied[] = {{"top_k", "top_k", QD_WHOLE},
                  {"top_p", "top_p", QD_REAL},
                  {"min_p", "min_p", QD_REAL},
                  {"temperature", "temp", QD_REAL}};
    json_t *settings;
    bool ok = qd_read_extra(folder, GENERATION_CONFIG, &settings, error);
    for (size_t i = 0; ok && i < QD_COUNT(copied); i++) {
        qd_optional number;
        ok = qd_optional_setting(settings, copied[i].name, copied[i].kind, &number, error) ||
             qd_blame(error, "file", GENERATION_CONFIG);
        if (ok && number.given)
            qd_put_number(m, "general.sampling.", copied[i].key,
                          copied[i].kind == QD_WHOLE ? GGUF_I32 : GGUF_F32, number.value);
    }
    json_decref(settings);
    return ok;
}

/* ---- sentence-transformers' modules, which make one vector of a text's hidden states ---- */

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
    for (size_t i = 0; i < QD_COUNT(types); i++)
        if (qd_setting_is(settings, "pooling_mode", types[i].mode) ||
            (flags == 1 && qd_setting_on(settings, types[i].flag)))
            return (int)i + 1;
    return 0;
}

static bool put_module(const qd_model *model, const json_t *module, qd_checkpoint *gguf,
                       qd_error *error) {
    const char *type = json_string_value(qd_setting(module, "type")),
               *path = json_string_value(qd_setting(module, "path"));
    if (!type || !path)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "a module in " MODULES " lacks its type or its path");
    if (!fnmatch("*.@(Transformer|Normalize)", type,
                 FNM_EXTMATCH)) /* llama.cpp's tools normalize */
        return true;
    json_t *settings = NULL;
    char *name = qd_format(error, "%s/" QD_CONFIG_NAME, path);
    bool ok = name && (fnmatch("*.Pooling", type, 0) != 0 ||
                       qd_read_extra(model->checkpoint, name, &settings, error));
    qd_metadata *m = &gguf->gguf->metadata;
    int pooling =
        qd_metadata_find(m, model->arch->gguf.name, GGUF_KEY_POOLING) ? 0 : pooling_type(settings);
    json_decref(settings);
    free(name);
    if (pooling)
        qd_put_number(m, model->arch->gguf.name, GGUF_KEY_POOLING, GGUF_U32, pooling);
    return ok &&
           (pooling ||
            qd_warn(&gguf->warnings, QD_RUNTIME_LIMIT, NULL, error,
                    "the module '%.100s' of " MODULES
                    " is left out, so llama.cpp's vectors will differ from sentence-transformers'",
                    path));
}

static bool put_modules(const qd_model *model, qd_checkpoint *gguf, qd_error *error) {
    enum { MAX_MODULES_BYTES = 16 << 10 };
    const qd_file *file = qd_checkpoint_extra(model->checkpoint, MODULES);
    if (!file)
        return true;
    if (file->source.size > MAX_MODULES_BYTES)
        return qd_fail(error, QD_TOO_LARGE, MODULES " may take %d KiB", MAX_MODULES_BYTES >> 10);
    json_t *modules = qd_read_json(&file->source, 0, file->source.size, 0, error);
    bool ok = modules || qd_blame(error, "file", MODULES);
    for (size_t i = 0; ok && i < json_array_size(modules); i++)
        ok = put_module(model, json_array_get(modules, i), gguf, error);
    json_decref(modules);
    return ok;
}

/* llama.cpp counts a classifier's outputs by their names. */
static void put_labels(const qd_model *model, const qd_hparams *hp, qd_metadata *m) {
    qd_put_array(m, model->arch->gguf.name, ".classifier.output_labels", GGUF_STRING);
    for (uint64_t i = 0; i < hp->sizes[QD_LABELS]; i++) {
        char usual[32];
        snprintf(usual, sizeof usual, "LABEL_%" PRIu64, i);
        const char *name = json_string_value(
            qd_setting(qd_setting(model->checkpoint->config, "id2label"), strchr(usual, '_') + 1));
        qd_add_text(m, name ? name : usual, strlen(name ? name : usual));
    }
}

bool qd_export_general(const qd_model *model, const qd_hparams *hp, qd_checkpoint *gguf,
                       qd_error *error) {
    qd_metadata *m = &gguf->gguf->metadata;
    put_general(m, "type", "model");
    if (!qd_export_card(model->checkpoint, gguf, error))
        return false;
    put_size_label(hp, gguf);
    if (hp->features & QD_CLASSIFIES)
        put_labels(model, hp, m);
    return put_sampling(model->checkpoint, m, error) && put_modules(model, gguf, error);
}
