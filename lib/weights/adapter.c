/* Merging a PEFT adapter into its base model. Each of the adapter's tensors either takes the place
 * of one of the base's, or is a part of the LoRA of one. */
#include <stdio.h>

#include "arch/config.h"
#include "arch/guess.h"
#include "arch/inspection.h"
#include "arch/loading.h"
#include "arch/unwrap.h"
#include "core/warnings.h"
#include "formats/folder/folder.h"
#include "weights/adapter_config.h"
#include "weights/foreign.h"
#include "weights/lora.h"

#define PEFT_PREFIX "base_model.model."
#define OUTPUT_NAME "lm_head.weight"

enum { MAX_NAME = 512 };

typedef enum part { DOWN, UP, MAGNITUDES, UP_BIAS, REPLACEMENT, IGNORED, PARTS } part;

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
    {".base_layer.weight", ".weight", REPLACEMENT},
    {".base_layer.bias", ".bias", REPLACEMENT},
    {".modules_to_save.weight", ".weight", REPLACEMENT},
    {".modules_to_save.bias", ".bias", REPLACEMENT},
    {".original_module.weight", ".weight", IGNORED},
    {".original_module.bias", ".bias", IGNORED},
};

/* What the adapter has for one tensor of the base. */
typedef struct change {
    const qd_tensor *parts[PARTS];
    char *module; /* as the adapter names it */
} change;

typedef struct merging {
    const qd_checkpoint *adapter;
    const json_t *config;
    qd_model base;
    qd_checkpoint *merged;
    qd_shelf *shelf;
    /* One for each of the base's tensors, and a last one for a tied output layer that it lacks. */
    change *changes;
    size_t embeddings, output; /* their places there, or SIZE_MAX */
    bool is_tied;
} merging;

/* ---- From the adapter's names to the base's ---- */

static bool ends_with(const char *text, const char *ending) {
    return strlen(text) >= strlen(ending) && !strcmp(text + strlen(text) - strlen(ending), ending);
}

static void find_ends(merging *m) {
    const qd_checkpoint *base = m->base.checkpoint;
    const char *class = qd_class_name(base->config);
    m->embeddings = m->output = SIZE_MAX;
    for (size_t i = base->tensors.count; i-- > 0;) {
        qd_role role = qd_usage_of(&m->base, qd_tensor_at(base, i)).role;
        m->embeddings = role == QD_EMBEDDING ? i : m->embeddings;
        m->output = role == QD_OUTPUT ? i : m->output;
    }
    bool predicts = class ? ends_with(class, "ForCausalLM") || ends_with(class, "LMHeadModel") ||
                                ends_with(class, "ForConditionalGeneration")
                          : m->base.arch != NULL;
    m->is_tied = predicts && m->embeddings != SIZE_MAX &&
                 (m->output == SIZE_MAX || qd_setting_on(base->config, "tie_word_embeddings"));
    if (m->is_tied && m->output == SIZE_MAX)
        m->output = base->tensors.count;
}

/* Either may have been saved from a base class, whose names lack the first step. */
static bool find_target(const merging *m, const char *name, size_t *index) {
    char longer[MAX_NAME + sizeof "model."];
    snprintf(longer, sizeof longer, "model.%s", name);
    const qd_checkpoint *base = m->base.checkpoint;
    if (m->is_tied && !strcmp(name, OUTPUT_NAME)) {
        *index = m->output;
        return true;
    }
    const char *dot = strchr(name, '.');
    return qd_checkpoint_find(base, name, index) || qd_checkpoint_find(base, longer, index) ||
           (dot && qd_checkpoint_find(base, dot + 1, index));
}

static bool assign(merging *m, const qd_tensor *tensor, qd_error *error) {
    char name[MAX_NAME];
    bool has_prefix = !strncmp(tensor->name, PEFT_PREFIX, strlen(PEFT_PREFIX));
    snprintf(name, sizeof name, "%s", tensor->name + (has_prefix ? strlen(PEFT_PREFIX) : 0));
    part kind = REPLACEMENT;
    for (size_t i = 0; i < QD_COUNT(endings); i++) {
        if (ends_with(name, endings[i].ending)) {
            memcpy(name + strlen(name) - strlen(endings[i].ending), endings[i].leaf,
                   strlen(endings[i].leaf) + 1);
            kind = endings[i].part;
            break;
        }
    }
    size_t index;
    if (!find_target(m, name, &index))
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "the base model has no tensor '%.200s'; is it the one that was trained?",
                       name);
    change *c = &m->changes[index];
    if (qd_is_quantized(&tensor->layout) ||
        (kind < REPLACEMENT && qd_dtypes[tensor->layout.dtype].kind != QD_FLOAT))
        return qd_fail(error, QD_UNSUPPORTED_DTYPE, "it does not hold plain floats");
    if (c->parts[kind] && kind != REPLACEMENT)
        return qd_fail(error, QD_MALFORMED_FILE, "the adapter has '%.200s' for the same place",
                       c->parts[kind]->name);
    c->parts[kind] = tensor;
    const char *dot = strrchr(name, '.');
    name[dot ? (size_t)(dot - name) : strlen(name)] = '\0';
    return (c->module = qd_checkpoint_copy(m->merged, name, strlen(name) + 1, error)) != NULL;
}

/* ---- Tied embeddings ---- */

static bool was_trained_apart(const merging *m, const change *c) {
    return c->parts[DOWN] || (c->parts[REPLACEMENT] && qd_is_saved_module(m->config, c->module));
}

/* A LoRA on one of the two, or a copy of one, leaves the other as it was while the model is
 * trained. So the merged model must have both. */
static bool settle_ties(merging *m, qd_error *error) {
    change *ends[] = {&m->changes[m->embeddings], &m->changes[m->output]};
    bool stays = qd_setting_on(m->config, "ensure_weight_tying") && was_trained_apart(m, ends[0]);
    if (stays) {
        *ends[1] = *ends[0];
        return true;
    }
    m->is_tied = !was_trained_apart(m, ends[0]) && !was_trained_apart(m, ends[1]);
    for (size_t i = 0; i < 2; i++) {
        const change *other = ends[1 - i];
        if (!ends[i]->parts[REPLACEMENT] && other->parts[REPLACEMENT])
            ends[i]->parts[REPLACEMENT] = qd_is_saved_module(m->config, other->module)
                                              ? other->parts[IGNORED]
                                              : other->parts[REPLACEMENT];
    }
    return m->is_tied ||
           qd_warn(&m->merged->warnings, QD_ASSUMPTION, NULL, error,
                   "the adapter trained the embeddings and the output layer apart, so they are no "
                   "longer tied, and the result has both");
}

/* ---- Each tensor ---- */

static bool fail_fit(const qd_tensor *given, const qd_tensor *base, qd_error *error) {
    const qd_layout *own = &given->layout, *other = &base->layout;
    qd_fail(error, QD_DIMENSION_MISMATCH,
            "it is %" PRIu64 " x %" PRIu64 ", which does not fit the base model's '%.150s' of "
            "%" PRIu64 " x %" PRIu64 "; is that the model that was trained?",
            own->rows, own->cols, base->name, other->rows, other->cols);
    return qd_blame(error, "tensor", given->name);
}

/* Only the vocabulary may have changed in size. */
static bool replace(const merging *m, const qd_tensor *given, bool is_by_token, qd_tensor *tensor,
                    qd_error *error) {
    qd_shape shape = tensor->layout.shape;
    if (is_by_token && shape.rank > 0 && given->layout.shape.rank > 0)
        shape.dims[0] = given->layout.shape.dims[0];
    if (!qd_shape_equal(&shape, &given->layout.shape))
        return fail_fit(given, tensor, error);
    qd_dtype dtype = tensor->layout.dtype;
    char *name = tensor->name;
    *tensor = *given;
    tensor->name = name;
    /* PEFT saves trained copies as f32, and they go back into a model of the base's dtype. */
    return qd_dtypes[dtype].kind != QD_FLOAT || qd_cast(m->shelf, dtype, tensor, error);
}

static bool check_lora(const qd_lora *lora, const qd_tensor *matrix, qd_error *error) {
    const qd_layout *w = &matrix->layout, *a = &lora->a->layout, *b = &lora->b->layout;
    uint64_t inputs = lora->transposed ? w->rows : w->cols,
             outputs = lora->transposed ? w->cols : w->rows;
    if (w->shape.rank != 2 || qd_is_quantized(w) || qd_dtypes[w->dtype].kind != QD_FLOAT)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "tensor '%.200s' has a LoRA, but is no matrix of plain floats",
                       matrix->name);
    if (a->shape.rank != 2 || a->cols != inputs || a->numel == 0)
        return fail_fit(lora->a, matrix, error);
    if (b->shape.rank != 2 || b->rows != outputs || b->cols != a->rows)
        return fail_fit(lora->b, matrix, error);
    return !lora->magnitudes || lora->magnitudes->layout.numel == outputs ||
           fail_fit(lora->magnitudes, matrix, error);
}

static bool add_lora(const merging *m, const change *c, qd_tensor *matrix, qd_error *error) {
    qd_lora lora = {c->parts[DOWN], c->parts[UP], c->parts[MAGNITUDES], .transposed = false};
    if (!lora.a || !lora.b || !lora.magnitudes == qd_setting_on(m->config, "use_dora"))
        return qd_fail(error, QD_MALFORMED_FILE, "the LoRA of '%.200s' %s", c->module,
                       !lora.a || !lora.b ? "lacks one of its two matrices"
                                          : "and `use_dora` disagree on whether it has magnitudes");
    /* Whatever `fan_in_fan_out` says, PEFT goes by the class of the layer. So the flag counts only
     * where that class is not known. */
    unsigned quirks = qd_quirks_of(&m->base);
    bool is_conv1d = quirks & QD_CONV1D || ((quirks & QD_UNTRIED || !m->base.checkpoint->config) &&
                                            qd_setting_on(m->config, "fan_in_fan_out"));
    lora.transposed =
        ends_with(lora.a->name, ".lora_embedding_A") || (is_conv1d && qd_is_in_layer(matrix));
    return check_lora(&lora, matrix, error) &&
           (qd_lora_scale(m->config, c->module, lora.a->layout.rows, &lora.scale, error) ||
            qd_blame(error, "tensor", lora.a->name)) &&
           qd_merge_lora(m->shelf, &lora, matrix, error);
}

static bool add_bias(const merging *m, const change *c, qd_tensor *bias, qd_error *error) {
    const qd_tensor *more = c->parts[UP_BIAS];
    char name[MAX_NAME];
    snprintf(name, sizeof name, "%.*sweight", (int)(strlen(more->name) - strlen("bias")),
             more->name);
    const qd_tensor *up = qd_tensor_named(m->adapter, name);
    if (!up || bias->layout.shape.rank != 1 || bias->layout.numel != more->layout.numel ||
        qd_is_quantized(&bias->layout) || qd_dtypes[bias->layout.dtype].kind != QD_FLOAT)
        return fail_fit(more, bias, error);
    float scale;
    return qd_lora_scale(m->config, c->module, up->layout.cols, &scale, error) &&
           qd_merge_lora_bias(m->shelf, more, scale, bias, error);
}

static bool add_tensor(merging *m, size_t index, qd_error *error) {
    const qd_checkpoint *base = m->base.checkpoint;
    const change *c = &m->changes[index];
    bool is_new = index == base->tensors.count;
    qd_tensor tensor = *qd_tensor_at(base, is_new ? m->embeddings : index);
    tensor.name = is_new ? OUTPUT_NAME : tensor.name;
    bool is_by_token =
        index == m->embeddings || index == m->output || ends_with(tensor.name, "lm_head.bias");
    return (!c->parts[REPLACEMENT] ||
            replace(m, c->parts[REPLACEMENT], is_by_token, &tensor, error)) &&
           (!(c->parts[DOWN] || c->parts[UP] || c->parts[MAGNITUDES]) ||
            add_lora(m, c, &tensor, error)) &&
           (!c->parts[UP_BIAS] || add_bias(m, c, &tensor, error)) &&
           qd_checkpoint_add(m->merged, tensor.name, &tensor, error);
}

/* ---- The config and the tokenizer ---- */

static bool update_config(const merging *m, bool was_tied, qd_error *error) {
    qd_checkpoint *merged = m->merged;
    if (!merged->config || m->embeddings == SIZE_MAX)
        return true;
    json_t *config = json_deep_copy(merged->config), *text = (json_t *)qd_text_config(config);
    json_decref(merged->config);
    merged->config = config;
    uint64_t before = qd_tensor_at(m->base.checkpoint, m->embeddings)->layout.rows,
             after = qd_tensor_at(merged, m->embeddings)->layout.rows;
    bool unties = was_tied && !m->is_tied;
    return (config &&
            (before == after ||
             !json_object_set_new(text, "vocab_size", json_integer((json_int_t)after))) &&
            (!unties || (!json_object_set_new(config, "tie_word_embeddings", json_false()) &&
                         !json_object_set_new(text, "tie_word_embeddings", json_false())))) ||
           qd_fail_memory(error);
}

static bool holds_vocabulary(const char *name) {
    return qd_matches("@(tokenizer.json|tekken.json|vocab.json|vocab.txt|*.model|*.tiktoken)",
                      name);
}

static bool is_tokenizers(const char *name) {
    return holds_vocabulary(name) ||
           qd_matches("@(tokenizer_config.json|special_tokens_map.json|added_tokens.json|"
                      "merges.txt|chat_template.j*|additional_chat_templates/*)",
                      name);
}

/* A tokenizer's files belong together, so none of the base's stays beside the adapter's. The base's
 * card never stays, as it is about another model. */
static bool take_files(const merging *m, qd_error *error) {
    const qd_file *given = m->adapter->extras.items;
    qd_list *extras = &m->merged->extras;
    qd_file *own = extras->items;
    bool has_tokenizer = false;
    for (size_t i = 0; i < m->adapter->extras.count; i++)
        has_tokenizer |= holds_vocabulary(given[i].name);
    size_t kept = 0;
    for (size_t i = 0; i < extras->count; i++)
        if ((!has_tokenizer || !is_tokenizers(own[i].name)) &&
            strcmp(own[i].name, QD_CARD_NAME) != 0)
            own[kept++] = own[i];
    extras->count = kept;
    for (size_t i = 0; i < m->adapter->extras.count; i++) {
        if (!is_tokenizers(given[i].name) &&
            !qd_matches("@(generation_config.json|" QD_CARD_NAME ")", given[i].name))
            continue;
        qd_file *place = (qd_file *)qd_checkpoint_extra(m->merged, given[i].name);
        if (!place && !(place = qd_list_extend(extras, 1, sizeof *place, error)))
            return false;
        *place = given[i];
    }
    return true;
}

/* ---- The whole ---- */

static bool merge_all(merging *m, qd_error *error) {
    size_t count = m->base.checkpoint->tensors.count;
    find_ends(m);
    bool was_tied = m->is_tied;
    for (size_t i = 0; i < m->adapter->tensors.count; i++)
        if (!assign(m, qd_tensor_at(m->adapter, i), error))
            return qd_blame(error, "tensor", qd_tensor_at(m->adapter, i)->name);
    if (m->is_tied && !settle_ties(m, error))
        return false;
    for (size_t i = 0; i < count + (m->output == count && !m->is_tied); i++)
        if (!add_tensor(m, i, error))
            return false;
    return update_config(m, was_tied, error) && take_files(m, error);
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
    qd_arena steps = {0};
    json_t *config = qd_read_adapter_config(adapter, error);
    const qd_checkpoint *plain = config ? plain_base(base, &steps, error) : NULL;
    qd_checkpoint *merged = plain ? qd_checkpoint_derive(plain, error) : NULL;
    if (!merged) {
        qd_arena_free(&steps);
        json_decref(config);
        return NULL;
    }
    merged->arena = steps;
    merging m = {adapter,
                 config,
                 qd_model_of(plain),
                 merged,
                 .shelf = qd_shelf_new(&merged->arena, error),
                 .changes = qd_allocate(plain->tensors.count + 1, sizeof(change), error)};
    bool ok = m.shelf && m.changes &&
              (adapter->tensors.count || qd_fail(error, QD_EMPTY_INPUT, "it holds no tensors")) &&
              merge_all(&m, error);
    free(m.changes);
    json_decref(config);
    if (ok)
        return merged;
    qd_checkpoint_free(merged);
    return NULL;
}
