#include "arch/model.h"

#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "arch/gguf/keys.h"
#include "arch/guess/guess.h"
#include "arch/quirks.h"
#include "formats/folder/folder.h"
#include "formats/gguf/gguf.h"
#include "formats/json/settings.h"

#define GGUF_LAYERS "blk."

/* ---- Finding the description ---- */

const char *qd_class_name(const json_t *config) {
    return json_string_value(json_array_get(qd_setting(config, "architectures"), 0));
}

const char *qd_model_type(const json_t *config) {
    return json_string_value(json_object_get(config, "model_type"));
}

const json_t *qd_language_config(const json_t *config) {
    const json_t *text = qd_setting(config, "text_config");
    return json_is_object(text) &&
                   qd_matches("@(gemma[34]|mistral3|qwen3_5?(_moe))", qd_model_type(config))
               ? text
               : config;
}

bool qd_has_own_code(const json_t *config) {
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(config, "auto_map"), key, value)
        if (qd_after(key, "AutoModel"))
            return true;
    return false;
}

/* False if the class is none of the architecture's. */
static bool head_of_class(const qd_arch *arch, const char *name, qd_head *head) {
    static const struct {
        const char *ending;
        qd_head head;
    } endings[] = {{"ForCausalLM", QD_LANGUAGE_HEAD},
                   {"LMHeadModel", QD_LANGUAGE_HEAD},
                   {"Model", QD_NO_HEAD},
                   {"TextModel", QD_NO_HEAD},
                   {"TextForSequenceClassification", QD_CLASSIFIER_HEAD},
                   {"ForMaskedLM", QD_NO_HEAD},
                   {"ForPreTraining", QD_NO_HEAD},
                   {"ForSequenceClassification", QD_CLASSIFIER_HEAD},
                   {"ForTokenClassification", QD_CLASSIFIER_HEAD}};
    if (qd_after(name, "FSDP")) /* PyTorch renames the class of a model that it shards */
        name = qd_after(name, "FSDP");
    size_t stem = strlen(arch->class_stem);
    for (size_t i = 0; i < QD_COUNT(endings); i++) {
        *head = endings[i].head;
        if (!strncasecmp(name, arch->class_stem, stem) && !strcmp(name + stem, endings[i].ending))
            return true;
    }
    return false;
}

/* transformers goes by `model_type` for the architecture, and its user by the class for the head. A
 * class that we do not know may be any model, whatever its type. */
static const qd_arch *arch_of_config(const json_t *config, const char *name, qd_head *head) {
    const qd_arch *of_type = NULL, *of_class = NULL;
    for (const qd_arch *const *arch = qd_architectures; *arch; arch++) {
        const qd_quirks *quirks = (*arch)->quirks;
        if (quirks && quirks->fits && !quirks->fits(config))
            continue;
        if (!of_type && qd_setting_is(config, "model_type", (*arch)->model_type))
            of_type = *arch;
        if (name && !of_class && head_of_class(*arch, name, head))
            of_class = *arch;
    }
    if (of_class)
        return of_type ? of_type : of_class;
    *head = QD_LANGUAGE_HEAD;
    return name ? NULL : of_type;
}

static const qd_arch *arch_of_gguf(const qd_checkpoint *checkpoint) {
    for (const qd_arch *const *arch = qd_architectures; *arch; arch++) {
        double experts = 0;
        if (!qd_pair_is(qd_gguf_architecture(checkpoint), (*arch)->gguf.name))
            continue;
        qd_pair_number(qd_metadata_find(&checkpoint->gguf->metadata, (*arch)->gguf.name,
                                        qd_gguf_size_keys[QD_EXPERTS]),
                       0, &experts);
        if ((experts != 0) == ((*arch)->size_names[QD_EXPERTS] != NULL))
            return *arch;
    }
    return NULL;
}

/* transformers saves Qwen3.5's language model alone under the names that it has in the whole. */
static void find_body(qd_model *model, bool is_wrapped) {
    const char *usual = model->arch->tensors->hub_body;
    const char *bodies[] = {usual, "", "model.language_model.", "language_model.model.",
                            "language_model."};
    size_t count =
               is_wrapped || qd_after(model->arch->model_type, "qwen3_5") ? QD_COUNT(bodies) : 2,
           i;
    for (i = 0; i < count; i++) {
        model->body = bodies[i];
        if (qd_spec_tensor(model, model->arch->tensors->layer, 0))
            break;
    }
    model->body = i < count ? bodies[i] : usual;
    if (qd_after(model->body, "language_model.") && !qd_model_weight(model, QD_OUTPUT, 0))
        model->top = "language_model.";
}

/* The whole model's config counts before its language model's. Where both are silent, a model
 * without a description is taken to be tied if it has no output layer. */
static bool is_tied(const qd_model *model) {
    static const char key[] = "tie_word_embeddings";
    const json_t *config = model->checkpoint->config,
                 *home = qd_setting(config, key) ? config : qd_setting(config, "text_config");
    if (qd_setting(home, key) || model->arch)
        return qd_setting(home, key) ? qd_setting_on(home, key) : model->arch->ties_by_default;
    for (size_t i = 0; i < model->checkpoint->tensors.count; i++)
        if (qd_guess_usage(qd_tensor_at(model->checkpoint, i)->name).role == QD_OUTPUT)
            return false;
    return true;
}

qd_model qd_model_of(const qd_checkpoint *checkpoint) {
    qd_model model = {.checkpoint = checkpoint, .body = "", .top = ""};
    if (qd_gguf_architecture(checkpoint)) {
        model.naming = QD_GGUF_NAMES;
        model.arch = arch_of_gguf(checkpoint);
        return model;
    }
    const json_t *config = qd_language_config(checkpoint->config);
    const char *name = qd_class_name(checkpoint->config);
    bool is_wrapped = config != checkpoint->config;
    model.arch = arch_of_config(config, is_wrapped ? NULL : name, &model.head);
    if (is_wrapped)
        model.head = qd_matches("*Classification", name) ? QD_CLASSIFIER_HEAD
                     : qd_matches("*Model", name)        ? QD_NO_HEAD
                                                         : QD_LANGUAGE_HEAD;
    /* sentence-transformers loads only the body, whatever class the config names. */
    if (model.head == QD_LANGUAGE_HEAD && qd_checkpoint_extra(checkpoint, "modules.json"))
        model.head = QD_NO_HEAD;
    if (model.arch)
        find_body(&model, is_wrapped);
    model.is_tied = checkpoint->config && is_tied(&model);
    return model;
}

bool qd_fail_with_types(bool with_encoders, qd_error *error) {
    const char *last = "";
    for (const qd_arch *const *arch = qd_architectures; *arch; last = (*arch++)->model_type)
        if (strcmp((*arch)->model_type, last) != 0 && (with_encoders || !(*arch)->is_encoder))
            qd_fail(error, error->code, "%s%s %s", error->detail, *last ? "," : "",
                    (*arch)->model_type);
    return false;
}

/* ---- From a role to a tensor ---- */

static const qd_tensor_spec *spec_in(const qd_tensor_spec *list, qd_role role, bool is_bias) {
    for (; list->hub_name; list++)
        if (list->role == role && list->is_bias == is_bias)
            return list;
    return NULL;
}

const qd_tensor_spec *qd_spec_for(const qd_arch *arch, qd_role role, bool is_bias) {
    const qd_tensor_spec *outer = spec_in(arch->tensors->outer, role, is_bias);
    return outer ? outer : spec_in(arch->tensors->layer, role, is_bias);
}

const char *qd_spec_name(const qd_model *model, const qd_tensor_spec *spec, uint64_t layer,
                         char name[QD_NAME_BYTES]) {
    const qd_tensor_table *table = model->arch->tensors;
    bool is_hub = model->naming == QD_HUB_NAMES;
    const char *own = is_hub ? spec->hub_name : spec->gguf_name,
               *within = is_hub ? qd_after(own, table->hub_body) : NULL;
    int length = spec_in(table->outer, spec->role, spec->is_bias)
                     ? snprintf(name, QD_NAME_BYTES, "%s%s", within ? model->body : model->top,
                                within ? within : own)
                     : snprintf(name, QD_NAME_BYTES, "%s%s%" PRIu64 ".%s", model->body,
                                is_hub ? table->hub_layers : GGUF_LAYERS, layer, own);
    assert(length < QD_NAME_BYTES);
    (void)length;
    return name;
}

const char *qd_expert_name(const qd_model *model, const qd_tensor_spec *spec, uint64_t layer,
                           uint64_t expert, char name[QD_NAME_BYTES]) {
    const char *star = strchr(spec->apart_name, '*');
    snprintf(name, QD_NAME_BYTES, "%s%s%" PRIu64 ".%.*s%" PRIu64 "%s", model->body,
             model->arch->tensors->hub_layers, layer, (int)(star - spec->apart_name),
             spec->apart_name, expert, star + 1);
    return name;
}

const qd_tensor *qd_expert_tensor(const qd_model *model, const qd_tensor_spec *spec, uint64_t layer,
                                  uint64_t expert) {
    char name[QD_NAME_BYTES];
    return qd_tensor_named(model->checkpoint, qd_expert_name(model, spec, layer, expert, name));
}

const qd_tensor *qd_spec_tensor(const qd_model *model, const qd_tensor_spec *spec, uint64_t layer) {
    char name[QD_NAME_BYTES];
    return spec ? qd_tensor_named(model->checkpoint, qd_spec_name(model, spec, layer, name)) : NULL;
}

/* ---- From a tensor to its role ---- */

/* What follows the number that `text` begins with, or NULL. `text` may be NULL. */
static const char *after_number(const char *text, uint64_t *number) {
    char *rest = NULL;
    if (text && isdigit((unsigned char)*text))
        *number = strtoull(text, &rest, 10);
    return rest;
}

static bool is_same(const char *text, const char *other) { return text && !strcmp(text, other); }

static bool names_expert(const qd_tensor_spec *spec, const char *name, uint64_t *expert) {
    size_t before = spec->apart_name ? strcspn(spec->apart_name, "*") : 0;
    return before && !strncmp(name, spec->apart_name, before) &&
           is_same(after_number(name + before, expert), spec->apart_name + before + 1);
}

/* Without a role. Its `spec` is NULL if the description has no tensor of this name. */
static qd_usage described_usage(const qd_model *model, const char *name) {
    qd_usage usage = {0};
    if (!model->arch)
        return usage;
    const qd_tensor_table *table = model->arch->tensors;
    bool is_hub = model->naming == QD_HUB_NAMES;
    const char *number =
                   qd_after(qd_after(name, model->body), is_hub ? table->hub_layers : GGUF_LAYERS),
               *own = qd_after(after_number(number, &usage.layer), ".");
    char outer[QD_NAME_BYTES];
    for (usage.spec = own ? table->layer : table->outer; usage.spec->hub_name; usage.spec++) {
        usage.is_apart = own && is_hub && names_expert(usage.spec, own, &usage.expert);
        if (own ? usage.is_apart ||
                      is_same(own, is_hub ? usage.spec->hub_name : usage.spec->gguf_name)
                : is_same(name, qd_spec_name(model, usage.spec, 0, outer)))
            return usage;
    }
    return (qd_usage){0};
}

/* The nearest of the roles that a guess can give, which are those that llama.cpp's mixes know. */
static qd_role general_role(qd_role role) {
    static const qd_role general[QD_ROLE_COUNT] = {
        [QD_EXPERT_GATE] = QD_GATE,         [QD_EXPERT_UP] = QD_UP, [QD_EXPERT_DOWN] = QD_DOWN,
        [QD_SHARED_GATE] = QD_GATE,         [QD_SHARED_UP] = QD_UP, [QD_SHARED_DOWN] = QD_DOWN,
        [QD_LAYER_EMBEDDING] = QD_EMBEDDING};
    return role <= QD_OUTPUT_NORM ? role : general[role];
}

qd_usage qd_usage_of(const qd_model *model, const qd_tensor *tensor) {
    qd_usage usage = described_usage(model, tensor->name);
    if (!usage.spec)
        return qd_guess_usage(tensor->name);
    usage.role = general_role(usage.spec->role);
    return usage;
}

/* A head is judged by its name, since transformers renames some as it loads them. */
qd_module qd_module_of(const qd_model *model, const qd_tensor *tensor) {
    const qd_tensor_spec *spec = described_usage(model, tensor->name).spec;
    if (!spec || spec->role == QD_OUTPUT || spec->role >= QD_POOLER)
        return qd_guess_module(tensor->name, qd_model_type(model->checkpoint->config));
    if (general_role(spec->role) == QD_EMBEDDING || spec->is_float)
        return QD_PLAIN_MODULE;
    return spec->cols ? QD_LINEAR_MODULE : QD_UNKNOWN_MODULE;
}

bool qd_is_beside_decoder(const qd_model *model, const qd_tensor *tensor) {
    const json_t *config = model->checkpoint->config;
    return model->arch && !model->arch->is_encoder &&
           (qd_language_config(config) != config || qd_after(tensor->name, "mtp.") ||
            model->arch->size_names[QD_EXTRA_LAYERS]) &&
           !described_usage(model, tensor->name).spec;
}

bool qd_stays_float(const qd_model *model, const qd_tensor *tensor) {
    const qd_tensor_spec *spec = described_usage(model, tensor->name).spec;
    return tensor->layout.rows < 2 ||
           (spec ? qd_spec_stays_float(spec) : qd_guess_stays_float(tensor->name));
}

bool qd_is_parameter(const qd_model *model, const qd_tensor *tensor) {
    const json_t *config = model->checkpoint->config;
    bool is_whole = config || model->naming == QD_GGUF_NAMES,
         has_other_parts =
             !model->arch || model->arch->is_encoder || qd_language_config(config) != config;
    return described_usage(model, tensor->name).spec ||
           (is_whole && has_other_parts && qd_matches("*.@(weight|bias)", tensor->name));
}

const qd_tensor *qd_norm_before(const qd_model *model, qd_usage usage, bool is_bias) {
    /* Under Hub names, a model's result must not depend on whether its config came with it. */
    if (!usage.spec || model->naming == QD_HUB_NAMES)
        return qd_guess_norm(model->checkpoint, usage, is_bias);
    qd_role norm = usage.role == QD_OUTPUT ? QD_OUTPUT_NORM : usage.spec->norm;
    return qd_spec_tensor(model, qd_spec_for(model->arch, norm, is_bias), usage.layer);
}
