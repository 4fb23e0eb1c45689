#include "convert/convert.h"

#include "convert/model.h"
#include "core/warnings.h"
#include "export/gguf_tokenizer.h"

static void put_general(qd_metadata *h, const char *key, const char *text) {
    qd_put_text(h, "general.", key, text, strlen(text));
}

/* As "135M" or "1.5B". */
static void put_size_label(qd_model *m) {
    double count = 0;
    for (size_t i = 0; i < m->converted->tensors.count; i++)
        count += (double)qd_tensor_at(m->converted, i)->layout.numel;
    const char *unit = "KMBT";
    for (count /= 1000; count > 1000 && unit[1]; unit++)
        count /= 1000;
    char label[32];
    locale_t callers = uselocale(qd_c_locale());
    snprintf(label, sizeof label, "%.*f%c", (count < 9.5) + (count <= 0.5), count, *unit);
    uselocale(callers);
    put_general(&m->header, "size_label", label);
}

static bool put_sampling(qd_model *m, qd_error *error) {
    static const qd_copied copied[] = {{"top_k", "top_k", GGUF_I32},
                                       {"top_p", "top_p", GGUF_F32},
                                       {"min_p", "min_p", GGUF_F32},
                                       {"temperature", "temp", GGUF_F32},
                                       {0}};
    json_t *settings;
    bool ok = qd_read_extra(m->folder, "generation_config.json", &settings, error) &&
              (qd_copy_settings(&m->header, "general.sampling.", settings, copied, error) ||
               qd_blame(error, "file", "generation_config.json"));
    json_decref(settings);
    return ok;
}

static bool describe(qd_model *m, qd_error *error) {
    const char *path = json_string_value(qd_setting(m->config, "_name_or_path"));
    put_general(&m->header, "type", "model");
    if (path && *qd_base_name(path))
        put_general(&m->header, "name", qd_base_name(path));
    put_size_label(m);
    return put_sampling(m, error);
}

static bool finish(qd_model *m, qd_error *error) {
    if (m->header.failed)
        return qd_fail_memory(error);
    if (!qd_warn_all(&m->converted->warnings, &m->folder->warnings, error) ||
        !qd_gguf_init(m->converted, error))
        return false;
    m->converted->gguf->metadata = m->header;
    return true;
}

bool qd_convert_model(const qd_checkpoint *folder, qd_checkpoint **converted, qd_error *error) {
    qd_model m = {folder, .config = folder->config};
    *converted = NULL;
    if (folder->gguf || !qd_checkpoint_extra(folder, QD_CONFIG_NAME))
        return true;
    bool ok = qd_check_config(folder, error) && (m.converted = qd_checkpoint_new(error)) &&
              (qd_convert_config(&m, error) || qd_blame(error, "file", QD_CONFIG_NAME)) &&
              qd_convert_tensors(&m, error) &&
              (qd_convert_rope(&m, error) || qd_blame(error, "file", QD_CONFIG_NAME)) &&
              describe(&m, error) &&
              qd_export_tokenizer(folder, m.sizes[QD_TOKENS], m.architecture->is_llama, &m.header,
                                  &m.converted->warnings, error) &&
              finish(&m, error);
    if (ok) {
        *converted = m.converted;
        return true;
    }
    qd_metadata_free(&m.header);
    qd_checkpoint_free(m.converted);
    return qd_error_is(error, QD_UNSUPPORTED_MODEL) &&
           qd_fail(error, error->code,
                   "%s; the weights without config.json give a GGUF file of plain tensors",
                   error->detail);
}
