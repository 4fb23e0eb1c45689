#include "arch/check.h"
#include "arch/folder/mxfp4_experts.h"
#include "arch/folder/regroup.h"
#include "arch/folder/settings.h"
#include "arch/folder/unwrap.h"
#include "arch/guess/guess.h"
#include "core/warnings.h"
#include "export/gguf/bias.h"
#include "export/gguf/gguf.h"
#include "export/gguf/metadata.h"
#include "export/gguf/tokenizer.h"
#include "formats/folder/folder.h"
#include "tensor/lazy.h"

typedef struct conversion {
    qd_model hub;
    qd_hparams hp, regrouped; /* the folder's, and the same in the forms of GGUF */
    qd_hparams gguf_hp;       /* which may have more heads too */
    qd_checkpoint *gguf;
} conversion;

/* ---- What llama.cpp cannot run ---- */

static bool fail_undescribed(const json_t *config, qd_error *error) {
    const char *name = qd_class_name(config);
    qd_fail(error, QD_UNSUPPORTED_MODEL,
            "config.json's `architectures` names %.100s, and quantd converts the `model_type`s",
            name ? name : "none");
    return qd_fail_with_types(true, error);
}

static bool check_class(const qd_model *model, qd_error *error) {
    if (!model->arch)
        return fail_undescribed(model->checkpoint->config, error);
    if (qd_setting(model->checkpoint->config, "quantization_config") &&
        !qd_has_mxfp4_experts(model->checkpoint->config))
        return qd_fail(
            error, QD_UNSUPPORTED_MODEL,
            "config.json's `quantization_config` names a method that quantd cannot decode, and the "
            "weights are already quantized; start from the original model");
    bool scores_texts =
        model->arch->is_encoder &&
        qd_matches("*ForSequenceClassification", qd_class_name(model->checkpoint->config));
    return model->head != QD_CLASSIFIER_HEAD || scores_texts ||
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

/* llama.cpp needs f32 for what it does not multiply by as a matrix. */
static bool make_float(const conversion *c, qd_role role, qd_tensor *tensor, qd_error *error) {
    qd_value_map *map = qd_value_map_for(&c->hub, role);
    return map ? qd_lazy_map(&c->gguf->arena, tensor, map, error)
               : role == QD_LAYER_PROJECTION || qd_lazy_widen(&c->gguf->arena, tensor, error);
}

/* Importance is filed under the names of a language model that stands alone. */
static const char *source_name(const conversion *c, const qd_tensor_spec *spec, uint64_t layer,
                               qd_error *error) {
    char name[QD_NAME_BYTES];
    qd_model alone = {
        .arch = c->hub.arch, .body = *c->hub.body ? c->hub.arch->tensors->hub_body : "", .top = ""};
    qd_spec_name(&alone, spec, layer, name);
    return qd_checkpoint_copy(c->gguf, name, strlen(name) + 1, error);
}

/* Its values are those of `source`, which is another spec where the two ends are tied. */
static bool add_tensor(conversion *c, const qd_tensor_spec *spec, const qd_tensor_spec *source,
                       uint64_t layer, qd_error *error) {
    const qd_gguf_traits *traits = &c->hub.arch->gguf;
    qd_tensor tensor;
    if (!qd_regroup(&c->hub, &c->hp, &c->regrouped, source, layer, &c->gguf->arena, &tensor,
                    error) ||
        !(tensor.source_name = source_name(c, source, layer, error)))
        return false;
    if (tensor.layout.code_dtype == QD_F64)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "it is f64, not f32, f16 or bf16");
    if (qd_spec_stays_float(spec) && !make_float(c, spec->role, &tensor, error))
        return false;
    if (c->gguf_hp.sizes[QD_HEADS] > c->hp.sizes[QD_HEADS] &&
        !qd_add_bias_heads(&c->hub, &c->gguf_hp, spec, layer, &c->gguf->arena, &tensor, error))
        return false;
    if (spec->meets_rope && traits->rope_order == QD_ROPE_NEIGHBOURS && !traits->keeps_rope_order &&
        !qd_lazy_interleave(&c->gguf->arena, &tensor, c->hp.sizes[QD_HEAD_WIDTH], error))
        return false;
    char name[QD_NAME_BYTES];
    qd_model renamed = {
        .checkpoint = c->gguf, .arch = c->hub.arch, .naming = QD_GGUF_NAMES, .body = "", .top = ""};
    return qd_checkpoint_add(c->gguf, qd_spec_name(&renamed, spec, layer, name), &tensor, error);
}

static bool add_list(conversion *c, const qd_tensor_spec *spec, uint64_t layer, qd_error *error) {
    const qd_arch *arch = c->hub.arch;
    for (; spec->hub_name; spec++) {
        const qd_tensor_spec *source = spec;
        if ((spec->role == QD_EMBEDDING || spec->role == QD_OUTPUT) &&
            !qd_spec_tensor(&c->hub, spec, 0))
            source = qd_spec_for(arch, spec->role == QD_OUTPUT ? QD_EMBEDDING : QD_OUTPUT, false);
        bool wanted = qd_has_tensor(&c->gguf_hp, spec, layer);
        if (spec->role == QD_OUTPUT)
            wanted = arch->gguf.ties == QD_TIES_IF_ABSENT
                         ? source == spec && qd_model_weight(&c->hub, QD_EMBEDDING, 0)
                         : arch->gguf.ties == QD_NEVER_TIES;
        char name[QD_NAME_BYTES];
        if (wanted && !add_tensor(c, spec, source, layer, error))
            return qd_blame(error, "tensor", qd_spec_name(&c->hub, source, layer, name));
    }
    return true;
}

static bool add_tensors(conversion *c, qd_error *error) {
    const qd_tensor_table *table = c->hub.arch->tensors;
    bool ok = add_list(c, table->outer, 0, error);
    for (uint64_t layer = 0; ok && layer < c->hp.sizes[QD_LAYERS]; layer++)
        ok = add_list(c, table->layer, layer, error);
    return ok && qd_export_rope_divisors(&c->hp, c->gguf, error);
}

/* ---- The steps ---- */

/* Given no output layer, llama.cpp takes the embeddings for one. */
static bool warn_if_headless(conversion *c, qd_error *error) {
    return c->hub.arch->is_encoder || qd_model_weight(&c->hub, QD_OUTPUT, 0) || c->hub.is_tied ||
           qd_warn(&c->gguf->warnings, QD_RUNTIME_LIMIT, NULL, error,
                   "the model has no output layer, so llama.cpp can use it for embeddings but "
                   "cannot generate text");
}

static bool convert(qd_model hub, qd_checkpoint *gguf, qd_error *error) {
    const qd_checkpoint *folder = hub.checkpoint;
    const qd_gguf_traits *traits = &hub.arch->gguf;
    conversion c = {.hub = hub, .gguf = gguf};
    qd_list *warnings = &gguf->warnings;
    bool checked =
        qd_warn_all(warnings, &folder->warnings, error) && qd_read_sizes(&c.hub, &c.hp, error) &&
        qd_read_behaviour(&c.hub, &c.hp, warnings, error) &&
        qd_check_runnable(c.hub.arch, &c.hp, warnings, error) &&
        qd_check_tensors(&c.hub, &c.hp, traits->ties == QD_ALWAYS_TIES, warnings, error) &&
        check_layers(&c, error) &&
        qd_warn_unused(&c.hub, &c.hp, QD_BESIDE_MODEL, "are left out", warnings, error) &&
        warn_if_headless(&c, error);
    c.regrouped = c.hp;
    qd_set_format(&c.regrouped, traits->joins_experts ? QD_JOINED_EXPERTS : 0);
    c.gguf_hp = c.regrouped;
    c.gguf_hp.sizes[QD_CONTEXT] = qd_gguf_context(c.hub.arch, &c.hp);
    gguf->held_bytes = folder->held_bytes;
    gguf->reading_bytes = folder->reading_bytes;
    qd_ranking ranking = {0};
    if (!checked || !qd_plan_bias_heads(&c.hub, &c.gguf_hp, warnings, error))
        return false;
    qd_export_hparams(c.hub.arch, &c.gguf_hp, &gguf->gguf->metadata);
    return add_tensors(&c, error) && qd_export_general(&c.hub, &c.hp, gguf, &ranking, error) &&
           qd_export_tokenizer(folder, c.hp.sizes[QD_VOCABULARY], c.hub.arch, &gguf->gguf->metadata,
                               warnings, error) &&
           (!gguf->gguf->metadata.failed || qd_fail_memory(error)) &&
           qd_export_ranking(&c.hub, ranking, gguf, error) &&
           (!gguf->gguf->metadata.failed || qd_fail_memory(error));
}

bool qd_export_gguf_model(const qd_checkpoint *folder, qd_checkpoint **prepared, qd_error *error) {
    if (folder->gguf || !qd_checkpoint_extra(folder, QD_CONFIG_NAME))
        return folder->gguf || qd_check_config(folder, error);
    if (!qd_check_config(folder, error) || !(*prepared = qd_checkpoint_new(error)) ||
        !qd_gguf_init(*prepared, error))
        return false;
    qd_arena *arena = &(*prepared)->arena;
    qd_checkpoint *unwrapped = qd_unwrap(folder, error), language;
    if (!unwrapped || !qd_arena_own(arena, unwrapped, qd_checkpoint_release, error))
        return false;
    if (!(folder = qd_join_mxfp4_experts(unwrapped, arena, error)))
        return false;
    qd_model given = qd_model_of(folder), settled;
    if (!check_class(&given, error))
        return false;
    bool ok =
        qd_settle_config(&given, &language, &settled, error) && convert(settled, *prepared, error);
    json_decref(language.config);
    return ok;
}
