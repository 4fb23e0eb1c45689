/* Merging a PEFT adapter into its base model. Each of the adapter's tensors either takes the place
 * of one of the base's, or is a part of the LoRA of one. */
#include <stdio.h>

#include "arch/config.h"
#include "arch/folder/unwrap.h"
#include "arch/guess/guess.h"
#include "arch/guess/inspection.h"
#include "arch/guess/loading.h"
#include "core/warnings.h"
#include "formats/folder/folder.h"
#include "weights/adapter_check.h"
#include "weights/adapter_files.h"
#include "weights/foreign.h"
#include "weights/merging.h"
#include "weights/replication.h"

#define PEFT_PREFIX "base_model.model."
#define WRAPPED ".base_layer"

/* What follows a module's name in the adapter, and which of the module's tensors that is for. The
 * first row that matches counts. A tensor with none of these replaces the one of its own name. */
static const struct {
    const char *ending, *leaf;
    part part;
} endings[] = {
    {".lora_A.weight", ".weight", DOWN},
    {".lora_B.weight", ".weight", UP},
    {".lora_B.bias", ".bias", UP_BIAS},
    {".lora_embedding_A", ".weight", DOWN},
    {".lora_embedding_B", ".weight", UP},
    {".lora_magnitude_vector", ".weight", MAGNITUDES},
    {".lora_magnitude_vector.weight", ".weight", MAGNITUDES},
    {".token_adapter.trainable_tokens_delta", ".weight", TOKENS},
    {".token_adapter.base_layer.weight", ".weight", REPLACEMENT},
    {".token_adapter.base_layer.bias", ".bias", REPLACEMENT},
    {".base_layer.weight", ".weight", REPLACEMENT},
    {".base_layer.bias", ".bias", REPLACEMENT},
    {".modules_to_save.weight", ".weight", REPLACEMENT},
    {".modules_to_save.bias", ".bias", REPLACEMENT},
    {".original_module.weight", ".weight", ORIGINAL},
    {".original_module.bias", ".bias", ORIGINAL},
};

/* What only served the training: VeLoRA's and MonteCLoRA's state, and a second name for the tokens
 * of tied embeddings. */
#define UNUSED "*.@(lora_velora_*|lora_monteclora_*|?(_)tied_adapter.*)"

static bool keep_up(merging *m, qd_error *error) {
    return qd_list_extend(&m->changes, m->places.tensors.count - m->changes.count, sizeof(change),
                          error);
}

/* ---- From the adapter's names to the base's ---- */

/* A tied output layer that the base lacks gets a place too. */
static bool find_ends(merging *m, qd_error *error) {
    const qd_checkpoint *base = m->base.checkpoint;
    const char *class = qd_class_name(base->config);
    m->embeddings = m->output = QD_NOWHERE;
    for (size_t i = base->tensors.count; i-- > 0;) {
        const qd_tensor *tensor = qd_tensor_at(base, i);
        qd_role role = qd_usage_of(&m->base, tensor).role;
        m->embeddings = role == QD_EMBEDDING && !strstr(tensor->name, "mtp.") ? i : m->embeddings;
        m->output = role == QD_OUTPUT ? i : m->output;
    }
    bool predicts =
        class ? qd_matches("*@(ForCausalLM|LMHeadModel|ForConditionalGeneration)", class)
              : m->base.arch != NULL;
    m->is_tied = predicts && m->embeddings != QD_NOWHERE && m->base.is_tied;
    if (!(m->lacks_output = m->is_tied && m->output == QD_NOWHERE))
        return true;
    qd_tensor output = *qd_tensor_at(base, m->embeddings);
    output.name = qd_matches("language_model.*", output.name) ? "language_model.lm_head.weight"
                  : qd_matches("gpt_neox.*", output.name)     ? "embed_out.weight"
                                                              : "lm_head.weight";
    return qd_add_place(&m->places, &output, &m->output, error);
}

/* PEFT wraps a module once for each of its `target_parameters`, the first one innermost, and the
 * names say only how deep a wrapper lies. Changes `name` from the module's to the parameter's. */
static bool find_parameter(merging *m, char name[MAX_NAME], bool *found, qd_error *error) {
    static const char *const in_order[] = {"weight",        "gate_up_proj", "gate_up_proj_bias",
                                           "gate_proj",     "up_proj",      "down_proj",
                                           "down_proj_bias"};
    char module[MAX_NAME], parameter[MAX_NAME + 32];
    snprintf(module, sizeof module, "%s", name);
    size_t depth = 0, place;
    for (; ends_with(module, WRAPPED); depth++)
        module[strlen(module) - strlen(WRAPPED)] = '\0';
    for (size_t i = QD_COUNT(in_order); i-- > 0 && !*found;) {
        snprintf(parameter, sizeof parameter, "%s.%s", module, in_order[i]);
        if (!qd_is_target_parameter(&m->config, parameter))
            continue;
        if (!qd_find_place(&m->places, parameter, &place, error))
            return false;
        *found = place != QD_NOWHERE && depth-- == 0;
    }
    if (*found)
        snprintf(name, MAX_NAME, "%.*s", MAX_NAME - 1, parameter);
    return true;
}

static bool name_target(merging *m, const qd_tensor *tensor, char name[MAX_NAME], part *kind,
                        bool *is_parameter, qd_error *error) {
    bool has_prefix = !strncmp(tensor->name, PEFT_PREFIX, strlen(PEFT_PREFIX));
    snprintf(name, MAX_NAME, "%s", tensor->name + (has_prefix ? strlen(PEFT_PREFIX) : 0));
    *kind = REPLACEMENT;
    for (size_t i = 0; i < QD_COUNT(endings); i++) {
        if (!ends_with(name, endings[i].ending))
            continue;
        char *end = name + strlen(name) - strlen(endings[i].ending);
        *end = '\0';
        *kind = endings[i].part;
        if (*kind <= UP && !find_parameter(m, name, is_parameter, error))
            return false;
        if (!*is_parameter)
            memcpy(end, endings[i].leaf, strlen(endings[i].leaf) + 1);
        break;
    }
    return true;
}

static bool fail_nowhere(const merging *m, const char *name, part kind, qd_error *error) {
    if (kind == REPLACEMENT && qd_matches("@(score|classifier|qa_outputs).*", name))
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "it adds the head '%.200s', which the base model lacks; use PEFT's "
                       "merge_and_unload(), and give the model that it returns",
                       name);
    return qd_fail(
        error, QD_DIMENSION_MISMATCH,
        "the base model has no tensor '%.200s'%s; give the model that the adapter was trained on",
        name,
        json_object_size(m->config.parameters) ? ", nor `target_parameters` there that quantd knows"
                                               : "");
}

static bool assign(merging *m, const qd_tensor *tensor, qd_error *error) {
    char name[MAX_NAME];
    part kind;
    bool is_parameter = false;
    size_t place;
    if (!name_target(m, tensor, name, &kind, &is_parameter, error) ||
        !qd_find_place(&m->places, name, &place, error) || !keep_up(m, error))
        return false;
    if (place == QD_NOWHERE)
        return fail_nowhere(m, name, kind, error);
    change *c = change_at(m, place);
    if (qd_is_quantized(&tensor->layout) ||
        (kind < REPLACEMENT && qd_dtypes[tensor->layout.dtype].kind != QD_FLOAT))
        return qd_fail(error, QD_UNSUPPORTED_DTYPE, "it does not hold plain floats");
    if (c->parts[kind] && kind != REPLACEMENT)
        return qd_fail(error, QD_MALFORMED_FILE, "the adapter has '%.200s' for the same place",
                       c->parts[kind]->name);
    c->parts[kind] = tensor;
    c->is_parameter |= is_parameter;
    c->name = qd_checkpoint_copy(m->merged, name, strlen(name) + 1, error);
    const char *dot = strrchr(name, '.');
    name[dot ? (size_t)(dot - name) : strlen(name)] = '\0';
    c->module = qd_checkpoint_copy(m->merged, name, strlen(name) + 1, error);
    c->tokens = kind == TOKENS ? qd_trained_tokens(&m->config, name) : c->tokens;
    return c->name && c->module;
}

/* ---- Tied embeddings ---- */

static bool is_copy(const merging *m, const change *c) {
    return c->parts[REPLACEMENT] && qd_saved_by(&m->config, c->name);
}

static bool was_trained_apart(const merging *m, const change *c) {
    return c->parts[DOWN] || is_copy(m, c);
}

/* Both have the embeddings' trained tokens, unless the config gives the output layer others. */
static bool share_tokens(const change *embeddings, change *output) {
    if (output->parts[TOKENS] && output->tokens && !json_equal(output->tokens, embeddings->tokens))
        return false;
    output->parts[TOKENS] = embeddings->parts[TOKENS];
    output->tokens = embeddings->tokens;
    return true;
}

/* A LoRA on one of the two, or a copy of one, leaves the other as it was while the model is
 * trained. So the merged model must have both. */
static bool settle_ties(merging *m, qd_error *error) {
    change *ends[] = {change_at(m, m->embeddings), change_at(m, m->output)};
    if (qd_setting_on(m->config.json, "ensure_weight_tying") && was_trained_apart(m, ends[0])) {
        *ends[1] = *ends[0];
        return true;
    }
    bool copied[] = {is_copy(m, ends[0]), is_copy(m, ends[1])};
    m->is_tied = share_tokens(ends[0], ends[1]) && !was_trained_apart(m, ends[0]) &&
                 !was_trained_apart(m, ends[1]);
    /* What they share is what PEFT loads last. */
    const qd_tensor *shared = NULL;
    for (size_t i = 0; i < 2; i++) {
        const qd_tensor *own = ends[i]->parts[copied[i] ? ORIGINAL : REPLACEMENT];
        shared = own ? own : shared;
    }
    /* A base that stores both may not have had them tied at all. */
    for (size_t i = 0; i < 2; i++)
        if (!copied[i] && (m->lacks_output || !ends[i]->parts[REPLACEMENT]))
            ends[i]->parts[REPLACEMENT] = shared;
    return m->is_tied ||
           qd_warn(&m->merged->warnings, QD_ASSUMPTION, NULL, error,
                   "the adapter trained the embeddings and the output layer apart, so they are no "
                   "longer tied, and the result has both");
}

/* ---- The config ---- */

static bool update_config(const merging *m, bool was_tied, qd_error *error) {
    qd_checkpoint *merged = m->merged;
    if (!merged->config || m->embeddings == QD_NOWHERE)
        return true;
    json_t *config = json_deep_copy(merged->config), *text = (json_t *)qd_text_config(config);
    json_decref(merged->config);
    merged->config = config;
    uint64_t before = qd_tensor_at(m->base.checkpoint, m->embeddings)->layout.rows,
             after = qd_place(&m->places, m->embeddings)->layout.rows;
    bool unties = was_tied && !m->is_tied;
    return (config &&
            (before == after ||
             !json_object_set_new(text, "vocab_size", json_integer((json_int_t)after))) &&
            (!unties || (!json_object_set_new(config, "tie_word_embeddings", json_false()) &&
                         !json_object_set_new(text, "tie_word_embeddings", json_false())))) ||
           qd_fail_memory(error);
}

/* ---- The whole ---- */

static bool check_whole(const merging *m, qd_error *error) {
    json_t *changed = json_array();
    bool ok = true, has_tokens = false;
    for (size_t i = 0; ok && i < m->changes.count; i++) {
        const change *c = change_at(m, i);
        has_tokens |= c->parts[TOKENS] != NULL;
        ok = !c->name || !json_array_append_new(changed, json_string_nocheck(c->name)) ||
             qd_fail_memory(error);
    }
    ok = ok &&
         qd_check_adapter(&m->config, m->base.checkpoint, changed, &m->merged->warnings, error);
    json_decref(changed);
    const json_t *tokens = qd_setting(m->config.json, "trainable_token_indices");
    if (ok && !has_tokens && json_array_size(tokens) + json_object_size(tokens))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "it lacks the tokens that `trainable_token_indices` names; save it again");
    if (ok && m->lacks_output && !change_at(m, m->output)->name &&
        !qd_setting_on(m->config.json, "ensure_weight_tying") &&
        qd_saved_by(&m->config, "lm_head.weight"))
        return qd_fail(
            error, QD_MALFORMED_FILE,
            "`modules_to_save` names lm_head, but the adapter has no copy of it; save it "
            "again");
    return ok;
}

static bool merge_all(merging *m, qd_error *error) {
    if (!find_ends(m, error) || !keep_up(m, error))
        return false;
    bool was_tied = m->is_tied;
    for (size_t i = 0; i < m->adapter->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(m->adapter, i);
        if (!qd_matches(UNUSED, tensor->name) && !assign(m, tensor, error))
            return qd_blame(error, "tensor", tensor->name);
    }
    if (!check_whole(m, error) || (m->is_tied && !settle_ties(m, error)))
        return false;
    for (size_t i = 0; i < m->changes.count; i++)
        if (!qd_change_tensor(m, i, error))
            return false;
    if (m->lacks_output && m->is_tied)
        qd_place(&m->places, m->output)->name = NULL;
    m->merged->held_bytes += m->adapter->held_bytes;
    m->merged->reading_bytes = QD_MAX(m->merged->reading_bytes, m->adapter->reading_bytes);
    qd_tensor_cache_count(m->cache, &m->merged->held_bytes, &m->merged->reading_bytes);
    return qd_add_places(&m->places, error) && update_config(m, was_tied, error) &&
           qd_take_adapter_files(m->adapter, m->merged, error);
}

/* The base as plain floats under its own names. The arena holds what is made on the way. */
static const qd_checkpoint *plain_base(const qd_checkpoint *base, qd_arena *arena,
                                       qd_error *error) {
    if (base->gguf) {
        qd_fail(error, QD_UNSUPPORTED_MODEL,
                "it cannot be merged into GGUF; give the base model's folder");
        return NULL;
    }
    const qd_checkpoint *decoded =
        qd_check_config(base, error) ? qd_decode_foreign(base, arena, error) : NULL;
    qd_checkpoint *unwrapped = decoded ? qd_unwrap(decoded, error) : NULL;
    return unwrapped ? qd_arena_own(arena, unwrapped, qd_checkpoint_release, error) : NULL;
}

qd_checkpoint *qd_checkpoint_merge(const qd_checkpoint *base, const qd_checkpoint *adapter,
                                   qd_error *error) {
    qd_arena steps = {0}, settings = {0};
    merging m = {.adapter = adapter};
    const qd_checkpoint *plain = qd_read_adapter_config(adapter, &settings, &m.config, error)
                                     ? plain_base(base, &steps, error)
                                     : NULL;
    if (plain)
        plain = qd_replicate_layers(plain, qd_setting(m.config.json, "layer_replication"), &steps,
                                    error);
    bool ok = plain && (m.merged = qd_checkpoint_derive(plain, error));
    if (ok) {
        m.merged->arena = steps;
        m.base = qd_model_of(plain);
        m.quirks = qd_quirks_of(&m.base);
        ok = (m.cache = qd_tensor_cache_new(&m.merged->arena, error)) &&
             qd_places_init(&m.places, plain, m.merged, error) &&
             (adapter->tensors.count || qd_fail(error, QD_EMPTY_INPUT, "it holds no tensors")) &&
             merge_all(&m, error);
    } else {
        qd_arena_free(&steps);
    }
    qd_places_free(&m.places);
    free(m.changes.items);
    qd_arena_free(&settings);
    if (ok)
        return m.merged;
    qd_checkpoint_free(m.merged);
    return NULL;
}
