#include "arch/check.h"
#include "arch/gguf_keys.h"
#include "arch/unwrap.h"
#include "core/warnings.h"
#include "export/gguf.h"
#include "export/gguf_bias.h"
#include "export/gguf_metadata.h"
#include "export/gguf_tokenizer.h"
#include "formats/folder/folder.h"
#include "tensor/lazy.h"

typedef struct conversion {
    qd_model hub;
    qd_hparams hp, gguf_hp; /* the second may have more heads */
    qd_checkpoint *gguf;
} conversion;

/* ---- What llama.cpp cannot run ---- */

static bool fail_undescribed(const json_t *config, qd_error *error) {
    const char *name = qd_class_name(config);
    qd_fail(error, QD_UNSUPPORTED_MODEL,
            "config.json's `architectures` names %.100s, and quantd converts",
            name ? name : "none");
    for (const qd_arch *const *arch = qd_architectures; *arch; arch++)
        qd_fail(error, error->code, "%s%s %sForCausalLM", error->detail,
                arch == qd_architectures ? "" : ",", (*arch)->class_stem);
    return false;
}

static bool check_class(const qd_model *model, qd_error *error) {
    if (!model->arch)
        return fail_undescribed(model->checkpoint->config, error);
    if (qd_setting(model->checkpoint->config, "quantization_config"))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "config.json's `quantization_config` means weights that are already "
                       "quantized, which quantd cannot convert");
    return model->head != QD_CLASSIFIER_HEAD ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "%.100s is a classifier or a reward model, and quantd cannot put its `score` "
                   "layer into GGUF; use "
                   "format=compressed-tensors",
                   qd_class_name(model->checkpoint->config));
}

/* A stray tensor among the layers is a sign that the config is another model's. */
static bool check_layers(const conversion *c, qd_error *error) {
    for (size_t i = 0; i < c->hub.checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(c->hub.checkpoint, i);
        if (qd_standing_of(&c->hub, &c->hp, tensor) == QD_IN_LAYERS)
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "tensor '%.200s' has no place in llama.cpp's %s with this config.json",
                           tensor->name, c->hub.arch->gguf.name);
    }
    return true;
}

/* ---- The tensors under their GGUF names, as views of the folder's files ---- */

static bool add_tensor(conversion *c, const qd_tensor_spec *spec, uint64_t layer,
                       const qd_tensor *given, qd_error *error) {
    const qd_gguf_traits *traits = &c->hub.arch->gguf;
    if (given->layout.code_dtype == QD_F64)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "it is f64, not f32, f16 or bf16");
    qd_tensor tensor = *given;
    tensor.source_name = given->name;
    if (!spec->cols && !qd_lazy_widen(&c->gguf->arena, &tensor, error)) /* llama.cpp needs f32 */
        return false;
    if (c->gguf_hp.sizes[QD_HEADS] > c->hp.sizes[QD_HEADS] &&
        !qd_add_bias_heads(&c->hub, &c->gguf_hp, spec, layer, &c->gguf->arena, &tensor, error))
        return false;
    if (spec->meets_rope && traits->rope_order == QD_ROPE_NEIGHBOURS &&
        !qd_lazy_interleave(&c->gguf->arena, &tensor, c->hp.sizes[QD_HEAD_WIDTH], error))
        return false;
    char name[QD_NAME_BYTES];
    qd_model renamed = {.checkpoint = c->gguf, .arch = c->hub.arch, .naming = QD_GGUF_NAMES};
    return qd_checkpoint_add(c->gguf, qd_spec_name(&renamed, spec, layer, name), &tensor, error);
}

static bool add_list(conversion *c, const qd_tensor_spec *spec, uint64_t layer, qd_error *error) {
    const qd_tensor *embeddings = qd_embeddings(&c->hub, &c->hp);
    for (; spec->hub_name; spec++) {
        const qd_tensor *given =
            spec->role == QD_EMBEDDING ? embeddings : qd_spec_tensor(&c->hub, spec, layer);
        bool wanted =
            spec->role == QD_OUTPUT ? given != embeddings : qd_has_tensor(&c->gguf_hp, spec);
        if (given && wanted && !add_tensor(c, spec, layer, given, error))
            return qd_blame(error, "tensor", given->name);
    }
    return true;
}

static bool add_rope_divisors(conversion *c, qd_error *error) {
    size_t count = c->hp.sizes[QD_HEAD_WIDTH] / 2;
    float *divisors = qd_allocate(count, sizeof *divisors, error);
    for (size_t i = 0; divisors && i < count; i++)
        divisors[i] = qd_llama3_divisor(&c->hp.rope, i, count);
    qd_tensor tensor;
    bool ok = divisors && qd_lazy_vector(&c->gguf->arena, divisors, count, &tensor, error) &&
              qd_checkpoint_add(c->gguf, GGUF_ROPE_DIVISORS, &tensor, error);
    free(divisors);
    return ok;
}

static bool add_tensors(conversion *c, qd_error *error) {
    const qd_tensor_table *table = c->hub.arch->tensors;
    bool ok = add_list(c, table->outer, 0, error);
    for (uint64_t layer = 0; ok && layer < c->hp.sizes[QD_LAYERS]; layer++)
        ok = add_list(c, table->layer, layer, error);
    return ok && (c->hp.rope.type != QD_ROPE_LLAMA3 || add_rope_divisors(c, error));
}

/* ---- The steps ---- */

/* Given no output layer, llama.cpp takes the embeddings for one. */
static bool warn_if_headless(conversion *c, qd_error *error) {
    return qd_model_weight(&c->hub, QD_OUTPUT, 0) ||
           qd_setting_on(c->hub.checkpoint->config, "tie_word_embeddings") ||
           qd_warn(&c->gguf->warnings, QD_RUNTIME_LIMIT, NULL, error,
                   "the model has no output layer, so llama.cpp can give its embeddings, but no "
                   "sensible text");
}

static bool convert(const qd_checkpoint *folder, qd_checkpoint *gguf, qd_error *error) {
    conversion c = {.hub = qd_model_of(folder), .gguf = gguf};
    qd_list *warnings = &gguf->warnings;
    bool checked = qd_warn_all(warnings, &folder->warnings, error) && check_class(&c.hub, error) &&
                   qd_read_sizes(&c.hub, &c.hp, error) &&
                   qd_read_behaviour(&c.hub, &c.hp, warnings, error) &&
                   qd_check_runnable(c.hub.arch, &c.hp, warnings, error) &&
                   qd_check_tensors(&c.hub, &c.hp, warnings, error) && check_layers(&c, error) &&
                   qd_warn_unused(&c.hub, &c.hp, "are left out", warnings, error) &&
                   warn_if_headless(&c, error);
    c.gguf_hp = c.hp;
    if (!checked || !qd_plan_bias_heads(&c.hub, &c.gguf_hp, warnings, error))
        return false;
    qd_export_hparams(c.hub.arch, &c.gguf_hp, &gguf->gguf->metadata);
    return add_tensors(&c, error) && qd_export_general(&c.hub, gguf, error) &&
           qd_export_tokenizer(folder, c.hp.sizes[QD_VOCABULARY], c.hub.arch->gguf.has_llama_keys,
                               &gguf->gguf->metadata, warnings, error) &&
           (!gguf->gguf->metadata.failed || qd_fail_memory(error));
}

bool qd_export_gguf_model(const qd_checkpoint *folder, qd_checkpoint **prepared, qd_error *error) {
    if (folder->gguf || !qd_checkpoint_extra(folder, QD_CONFIG_NAME))
        return folder->gguf || qd_check_config(folder, error);
    if (!qd_check_config(folder, error) || !(*prepared = qd_checkpoint_new(error)) ||
        !qd_gguf_init(*prepared, error))
        return false;
    qd_checkpoint *unwrapped = qd_unwrap(folder, error);
    if (!unwrapped || !qd_checkpoint_own(*prepared, unwrapped, qd_checkpoint_release, error))
        return false;
    if (convert(unwrapped, *prepared, error))
        return true;
    return qd_error_is(error, QD_UNSUPPORTED_MODEL) &&
           qd_fail(error, error->code,
                   "%s; the weights without config.json give a GGUF file of plain tensors",
                   error->detail);
}
