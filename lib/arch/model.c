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

/* What follows `start` in `text`, or NULL. `text` may be NULL. */
static const char *after(const char *text, const char *start) {
    return text && !strncmp(text, start, strlen(start)) ? text + strlen(start) : NULL;
}

/* ---- Finding the description ---- */

const char *qd_class_name(const json_t *config) {
    return json_string_value(json_array_get(qd_setting(config, "architectures"), 0));
}

const char *qd_model_type(const json_t *config) {
    return json_string_value(json_object_get(config, "model_type"));
}

bool qd_has_own_code(const json_t *config) {
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(config, "auto_map"), key, value)
        if (after(key, "AutoModel"))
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
    if (after(name, "FSDP")) /* PyTorch renames the class of a model that it shards */
        name = after(name, "FSDP");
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
static const qd_arch *arch_of_config(const json_t *config, bool for_gguf, qd_head *head) {
    const char *name = qd_class_name(config);
    const qd_arch *of_type = NULL, *of_class = NULL;
    for (const qd_arch *const *arch = qd_architectures; *arch; arch++) {
        const qd_quirks *quirks = (*arch)->quirks;
        if (((*arch)->is_for_gguf && !for_gguf) ||
            (quirks && quirks->fits && !quirks->fits(config)))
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

static qd_model model_of(const qd_checkpoint *checkpoint, bool for_gguf) {
    qd_model model = {.checkpoint = checkpoint};
    if (qd_gguf_architecture(checkpoint)) {
        model.naming = QD_GGUF_NAMES;
        model.arch = arch_of_gguf(checkpoint);
        return model;
    }
    model.arch = arch_of_config(checkpoint->config, for_gguf, &model.head);
    /* sentence-transformers loads only the body, whatever class the config names. */
    if (model.head == QD_LANGUAGE_HEAD && qd_checkpoint_extra(checkpoint, "modules.json"))
        model.head = QD_NO_HEAD;
    if (model.arch && !qd_spec_tensor(&model, model.arch->tensors->layer, 0)) {
        model.is_bare = true;
        model.is_bare = qd_spec_tensor(&model, model.arch->tensors->layer, 0) != NULL;
    }
    return model;
}

qd_model qd_model_of(const qd_checkpoint *checkpoint) { return model_of(checkpoint, false); }
qd_model qd_model_for_gguf(const qd_checkpoint *folder) { return model_of(folder, true); }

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

/* The whole name of a tensor outside the layers, or what follows the number of its layer. */
static const char *own_name(const qd_model *model, const qd_tensor_spec *spec) {
    if (model->naming == QD_GGUF_NAMES)
        return spec->gguf_name;
    const char *bare = after(spec->hub_name, model->arch->tensors->hub_body);
    return model->is_bare && bare ? bare : spec->hub_name;
}

const char *qd_spec_name(const qd_model *model, const qd_tensor_spec *spec, uint64_t layer,
                         char name[QD_NAME_BYTES]) {
    const qd_tensor_table *table = model->arch->tensors;
    bool is_hub = model->naming == QD_HUB_NAMES;
    int length =
        spec_in(table->outer, spec->role, spec->is_bias)
            ? snprintf(name, QD_NAME_BYTES, "%s", own_name(model, spec))
            : snprintf(name, QD_NAME_BYTES, "%s%s%" PRIu64 ".%s",
                       is_hub && !model->is_bare ? table->hub_body : "",
                       is_hub ? table->hub_layers : GGUF_LAYERS, layer, own_name(model, spec));
    assert(length < QD_NAME_BYTES);
    (void)length;
    return name;
}

const qd_tensor *qd_spec_tensor(const qd_model *model, const qd_tensor_spec *spec, uint64_t layer) {
    char name[QD_NAME_BYTES];
    return spec ? qd_tensor_named(model->checkpoint, qd_spec_name(model, spec, layer, name)) : NULL;
}

/* ---- From a tensor to its role ---- */

static const qd_tensor_spec *spec_named(const qd_model *model, const qd_tensor_spec *list,
                                        const char *name) {
    for (; list->hub_name; list++)
        if (!strcmp(own_name(model, list), name))
            return list;
    return NULL;
}

/* NULL if the description has no tensor of this name. */
static const qd_tensor_spec *spec_of(const qd_model *model, const char *name, uint64_t *layer) {
    *layer = 0;
    if (!model->arch)
        return NULL;
    const qd_tensor_table *table = model->arch->tensors;
    const char *number =
        model->naming == QD_GGUF_NAMES
            ? after(name, GGUF_LAYERS)
            : after(after(name, model->is_bare ? "" : table->hub_body), table->hub_layers);
    if (!number || !isdigit((unsigned char)*number))
        return spec_named(model, table->outer, name);
    char *rest;
    *layer = strtoull(number, &rest, 10);
    return *rest == '.' ? spec_named(model, table->layer, rest + 1) : NULL;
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
    uint64_t layer;
    const qd_tensor_spec *spec = spec_of(model, tensor->name, &layer);
    return spec ? (qd_usage){general_role(spec->role), layer, spec} : qd_guess_usage(tensor->name);
}

qd_module qd_module_of(const qd_model *model, const qd_tensor *tensor) {
    const qd_tensor_spec *spec = spec_of(model, tensor->name, &(uint64_t){0});
    if (!spec)
        return qd_guess_module(tensor->name, qd_model_type(model->checkpoint->config));
    return spec->role == QD_EMBEDDING ? QD_PLAIN_MODULE
           : spec->role == QD_OUTPUT  ? QD_OUTPUT_MODULE
           : spec->cols               ? QD_LINEAR_MODULE
                                      : QD_UNKNOWN_MODULE;
}

bool qd_stays_float(const qd_model *model, const qd_tensor *tensor) {
    const qd_tensor_spec *spec = spec_of(model, tensor->name, &(uint64_t){0});
    return tensor->layout.rows < 2 ||
           (spec ? qd_spec_stays_float(spec) : qd_guess_stays_float(tensor->name));
}

bool qd_is_parameter(const qd_model *model, const qd_tensor *tensor) {
    bool is_whole = model->checkpoint->config || model->naming == QD_GGUF_NAMES;
    return model->arch ? spec_of(model, tensor->name, &(uint64_t){0}) != NULL
                       : is_whole && qd_matches("*.@(weight|bias)", tensor->name);
}

const qd_tensor *qd_norm_before(const qd_model *model, qd_usage usage, bool is_bias) {
    /* Under Hub names, a model's result must not depend on whether its config came with it. */
    if (!usage.spec || model->naming == QD_HUB_NAMES)
        return qd_guess_norm(model->checkpoint, usage, is_bias);
    qd_role norm = usage.role == QD_OUTPUT ? QD_OUTPUT_NORM : usage.spec->norm;
    return qd_spec_tensor(model, qd_spec_for(model->arch, norm, is_bias), usage.layer);
}
