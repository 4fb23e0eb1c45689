#include <stdio.h>

#include "arch/config.h"
#include "arch/gguf/keys.h"
#include "export/gguf/metadata.h"
#include "formats/folder/folder.h"
#include "formats/gguf/gguf.h"
#include "formats/json/json.h"

#define GENERATION_CONFIG "generation_config.json"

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

/* llama.cpp counts a classifier's outputs by their names. */
static void put_labels(const qd_model *model, const qd_hparams *hp, qd_metadata *m) {
    qd_put_array(m, model->arch->gguf.name, GGUF_KEY_LABELS, GGUF_STRING);
    for (uint64_t i = 0; i < hp->sizes[QD_LABELS]; i++) {
        char usual[32];
        snprintf(usual, sizeof usual, "LABEL_%" PRIu64, i);
        const char *name = json_string_value(
            qd_setting(qd_setting(model->checkpoint->config, "id2label"), strchr(usual, '_') + 1));
        qd_add_text(m, name ? name : usual, strlen(name ? name : usual));
    }
}

bool qd_export_general(const qd_model *model, const qd_hparams *hp, qd_checkpoint *gguf,
                       qd_ranking *ranking, qd_error *error) {
    qd_metadata *m = &gguf->gguf->metadata;
    put_general(m, "type", "model");
    if (!qd_export_card(model->checkpoint, gguf, ranking, error))
        return false;
    put_size_label(hp, gguf);
    if (hp->features & QD_CLASSIFIES)
        put_labels(model, hp, m);
    return put_sampling(model->checkpoint, m, error) &&
           qd_export_modules(model, gguf, ranking, error);
}
