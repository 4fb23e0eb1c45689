#include "arch/folder/standard.h"

#include "arch/folder/mxfp4_experts.h"
#include "arch/folder/regroup.h"
#include "arch/guess/guess.h"
#include "formats/folder/folder.h"

/* Without tensors, and with a copy of `config`. */
static qd_checkpoint *derive(const qd_checkpoint *folder, const json_t *config, qd_arena *arena,
                             qd_error *error) {
    qd_checkpoint *made = qd_checkpoint_derive(folder, error);
    if (!made || !qd_arena_own(arena, made, qd_checkpoint_release, error))
        return NULL;
    json_decref(made->config);
    made->config = json_deep_copy(config);
    return made->config || qd_fail_memory(error) ? made : NULL;
}

/* ---- Vision-language models ---- */

static const char *past(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) ? NULL : text + strlen(start);
}

bool qd_holds_language_model(const json_t *config) {
    return qd_matches("@(gemma[34]|mistral3|qwen3_5?(_moe))", qd_model_type(config)) &&
           json_is_object(qd_setting(config, "text_config"));
}

/* The whole model's config says what follows the language model. Where it is silent on the tie,
 * only Gemma's embeddings are surely its output layer. */
static bool take_head(const json_t *whole, qd_checkpoint *part, qd_error *error) {
    static const char tie[] = "tie_word_embeddings";
    const json_t *stated = qd_setting(whole, tie) ? whole : part->config;
    bool is_tied = qd_setting(stated, tie) ? qd_setting_on(stated, tie)
                                           : qd_matches("gemma*", qd_model_type(whole));
    json_object_del(part->config, "architectures");
    const qd_arch *arch = qd_model_for_gguf(part).arch;
    const char *name = qd_class_name(whole), *ending = qd_matches("*Classification", name)
                                                           ? "ForSequenceClassification"
                                                       : qd_matches("*Model", name) ? "Model"
                                                                                    : NULL;
    return (!json_object_set_new(part->config, tie, json_boolean(is_tied)) &&
            (!arch || !ending ||
             !json_object_set_new(part->config, "architectures",
                                  json_pack("[s+]", arch->class_stem, ending)))) ||
           qd_fail_memory(error);
}

const qd_checkpoint *qd_language_model(const qd_checkpoint *folder, qd_arena *arena,
                                       qd_error *error) {
    /* transformers saves Qwen3.5's language model alone under the names that it has in the whole.
     */
    bool is_part = qd_holds_language_model(folder->config);
    if (!is_part && !qd_matches("qwen3_5*_text", qd_model_type(folder->config)))
        return folder;
    qd_checkpoint *made = derive(
        folder, is_part ? qd_setting(folder->config, "text_config") : folder->config, arena, error);
    for (size_t i = 0; made && i < folder->tensors.count; i++) {
        qd_tensor tensor = *qd_tensor_at(folder, i);
        const char *older = past(tensor.name, "language_model."),
                   *newer = past(tensor.name, "model.language_model.");
        char *name = qd_format(error, "%s%s", newer ? "model." : "",
                               newer   ? newer
                               : older ? older
                                       : tensor.name);
        bool ok = name && qd_checkpoint_add(made, name, &tensor, error);
        free(name);
        if (!ok)
            return NULL;
    }
    return made && (!is_part || take_head(folder->config, made, error)) ? made : NULL;
}

/* ---- The config ---- */

/* transformers 5 saves the two RoPEs of Gemma by the type of layer. */
static bool flatten_ropes(json_t *config, qd_error *error) {
    const json_t *both = qd_setting(config, "rope_parameters"),
                 *local = qd_setting(both, "sliding_attention");
    if (!qd_setting(both, "full_attention"))
        return true;
    if (qd_setting(local, "rope_type") && !qd_setting_is(local, "rope_type", "default"))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "llama.cpp cannot stretch the RoPE of the layers with a window");
    if (!qd_check_settings(local, NULL, error))
        return false;
    json_t *theta = json_object_get(local, "rope_theta");
    return ((!theta || !json_object_set(config, "rope_local_base_freq", theta)) &&
            !json_object_set(config, "rope_parameters", json_object_get(both, "full_attention"))) ||
           qd_fail_memory(error);
}

static bool check_fixed(const qd_arch *arch, const json_t *config, json_t *fixed, qd_error *error) {
    const char *name;
    json_t *wanted;
    json_object_foreach (fixed, name, wanted) {
        char text[32] = "";
        const json_t *given = qd_setting(config, name);
        json_dumpb(wanted, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(6));
        bool needs_value = json_is_true(wanted) || json_is_string(wanted);
        bool is_equal = json_is_number(given) && json_is_number(wanted)
                            ? json_number_value(given) == json_number_value(wanted)
                            : json_equal(given, wanted);
        if (given ? !is_equal : needs_value)
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "quantd converts a %s model only if its `%s` is %s", arch->model_type,
                           name, text);
    }
    return true;
}

static bool settle_config(const qd_arch *arch, json_t *config, qd_error *error) {
    json_t *defaults = json_loads(arch->defaults ? arch->defaults : "{}", 0, NULL),
           *fixed = json_loads(arch->fixed ? arch->fixed : "{}", 0, NULL);
    bool ok = ((fixed && !json_object_update_missing(config, defaults)) || qd_fail_memory(error)) &&
              check_fixed(arch, config, fixed, error) &&
              (!arch->has_local_rope || flatten_ropes(config, error));
    json_decref(defaults);
    json_decref(fixed);
    return ok || qd_blame(error, "file", QD_CONFIG_NAME);
}

const qd_checkpoint *qd_standard_form(const qd_checkpoint *folder, qd_arena *arena,
                                      qd_error *error) {
    qd_model given = qd_model_for_gguf(folder), settled = given;
    if (!given.arch || !given.arch->is_for_gguf)
        return folder;
    qd_checkpoint *made = derive(folder, folder->config, arena, error);
    if (made && qd_has_mxfp4_experts(folder->config))
        json_object_del(made->config, "quantization_config");
    qd_hparams hp;
    settled.checkpoint = made;
    return made && settle_config(given.arch, made->config, error) &&
                   qd_read_sizes(&settled, &hp, error) && qd_regroup(&given, &hp, made, error)
               ? made
               : NULL;
}
