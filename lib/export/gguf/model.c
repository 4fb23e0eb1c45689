#include "arch/check.h"
#include "arch/folder/standard.h"
#include "arch/folder/unwrap.h"
#include "arch/guess/guess.h"
#include "core/portable_math.h"
#include "core/warnings.h"
#include "export/gguf/bias.h"
#include "export/gguf/gguf.h"
#include "export/gguf/metadata.h"
#include "export/gguf/tokenizer.h"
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
            "config.json's `architectures` names %.100s, and quantd converts the `model_type`s",
            name ? name : "none");
    return qd_fail_with_types(true, error);
}

static bool check_class(const qd_model *model, qd_error *error) {
    if (!model->arch)
        return fail_undescribed(model->checkpoint->config, error);
    if (qd_setting(model->checkpoint->config, "quantization_config"))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "config.json's `quantization_config` means weights that are already "
                       "quantized, in a way that quantd cannot decode");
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

static bool check_tie(const conversion *c, qd_error *error) {
    const qd_tensor *output = qd_model_weight(&c->hub, QD_OUTPUT, 0);
    bool differ = false;
    if (output && c->hub.arch->gguf.ties == QD_ALWAYS_TIES &&
        !qd_rows_differ(qd_embeddings(&c->hub, &c->hp), output, &differ, error))
        return false;
    return !differ || qd_fail(error, QD_UNSUPPORTED_MODEL,
                              "'%.200s' is not the embeddings, and llama.cpp's %s has no output "
                              "layer of its own",
                              output->name, c->hub.arch->gguf.name);
}

/* ---- The tensors under their GGUF names, as views of the folder's files ---- */

static float plus_one(float x) { return x + 1; }

/* A NaN stays one, and is refused when it is read. */
static float minus_exp(float x) {
    return isnan(x) ? x : x > 88 ? -INFINITY : -(float)qd_exp(fmaxf(x, -700));
}

/* llama.cpp needs f32 for what it does not multiply by as a matrix. */
static bool make_float(const conversion *c, qd_role role, qd_tensor *tensor, qd_error *error) {
    qd_arena *arena = &c->gguf->arena;
    if (role == QD_DECAY)
        return qd_lazy_map(arena, tensor, minus_exp, error);
    if (c->hub.arch->has_gains_less_one && role >= QD_ATTENTION_NORM && role <= QD_OUTPUT_NORM)
        return qd_lazy_map(arena, tensor, plus_one, error);
    return role == QD_LAYER_PROJECTION || qd_lazy_widen(arena, tensor, error);
}

static bool add_tensor(conversion *c, const qd_tensor_spec *spec, uint64_t layer,
                       const qd_tensor *given, qd_error *error) {
    const qd_gguf_traits *traits = &c->hub.arch->gguf;
    if (given->layout.code_dtype == QD_F64)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "it is f64, not f32, f16 or bf16");
    qd_tensor tensor = *given;
    tensor.source_name = given->name;
    if (qd_spec_stays_float(spec) && !make_float(c, spec->role, &tensor, error))
        return false;
    if (c->gguf_hp.sizes[QD_HEADS] > c->hp.sizes[QD_HEADS] &&
        !qd_add_bias_heads(&c->hub, &c->gguf_hp, spec, layer, &c->gguf->arena, &tensor, error))
        return false;
    if (spec->meets_rope && traits->rope_order == QD_ROPE_NEIGHBOURS && !traits->keeps_rope_order &&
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
        bool wanted = qd_has_tensor(&c->gguf_hp, spec, layer);
        if (spec->role == QD_OUTPUT) {
            qd_tie_rule ties = c->hub.arch->gguf.ties;
            given = given ? given : embeddings;
            wanted = ties == QD_TIES_IF_ABSENT ? given != embeddings : ties == QD_NEVER_TIES;
        }
        if (given && wanted && !add_tensor(c, spec, layer, given, error))
            return qd_blame(error, "tensor", given->name);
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
    return c->hub.arch->is_encoder || qd_model_weight(&c->hub, QD_OUTPUT, 0) ||
           qd_setting_on(c->hub.checkpoint->config, "tie_word_embeddings") ||
           qd_warn(&c->gguf->warnings, QD_RUNTIME_LIMIT, NULL, error,
                   "the model has no output layer, so llama.cpp can give its embeddings, but no "
                   "sensible text");
}

static bool convert(const qd_checkpoint *folder, qd_checkpoint *gguf, qd_error *error) {
    conversion c = {.hub = qd_model_for_gguf(folder), .gguf = gguf};
    qd_list *warnings = &gguf->warnings;
    bool checked =
        qd_warn_all(warnings, &folder->warnings, error) && check_class(&c.hub, error) &&
        qd_read_sizes(&c.hub, &c.hp, error) && qd_read_behaviour(&c.hub, &c.hp, warnings, error) &&
        qd_check_runnable(c.hub.arch, &c.hp, warnings, error) &&
        qd_check_tensors(&c.hub, &c.hp, warnings, error) && check_layers(&c, error) &&
        check_tie(&c, error) && qd_warn_unused(&c.hub, &c.hp, "are left out", warnings, error) &&
        warn_if_headless(&c, error);
    c.gguf_hp = c.hp;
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

bool qd_runs_only_as_gguf(const qd_checkpoint *folder) {
    return !qd_model_of(folder).arch && !folder->gguf &&
           (qd_model_for_gguf(folder).arch || qd_holds_language_model(folder->config));
}

bool qd_export_gguf_model(const qd_checkpoint *folder, qd_checkpoint **prepared, qd_error *error) {
    if (folder->gguf || !qd_checkpoint_extra(folder, QD_CONFIG_NAME))
        return folder->gguf || qd_check_config(folder, error);
    if (!qd_check_config(folder, error) || !(*prepared = qd_checkpoint_new(error)) ||
        !qd_gguf_init(*prepared, error))
        return false;
    qd_arena *arena = &(*prepared)->arena;
    const qd_checkpoint *model = qd_language_model(folder, arena, error);
    qd_checkpoint *unwrapped = model ? qd_unwrap(model, error) : NULL;
    if (!unwrapped || !qd_arena_own(arena, unwrapped, qd_checkpoint_release, error))
        return false;
    return (model = qd_standard_form(unwrapped, arena, error)) && convert(model, *prepared, error);
}
