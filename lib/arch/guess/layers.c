/* The layers of a model without a description: whether all are there, and whether each has what
 * its neighbours have. A stack is the layers whose names share a start, such as `model.layers.`. */
#include <stdio.h>

#include "arch/guess/guess.h"
#include "arch/guess/inspection.h"
#include "core/warnings.h"
#include "formats/json/json.h"

enum { MAX_LAYERS = 1024, MAX_NAME = 512, MAX_START = 100, MAX_STACKS = 16 };
/* Layers of different kinds take turns, so a layer's twin may be some way off. */
enum { REACH = 8 };

#define LAYERS "@(layers|layer|h|block|blocks)."
#define COUNTS "num_hidden_layers", "n_layer", "n_layers", "num_layers"

/* Which setting counts the layers of a stack. The first row whose glob matches is taken. */
static const struct stack_kind {
    const char *glob, *part; /* of the config; NULL for the language model's */
    const char *counts[8];
} stack_kinds[] = {
    {QD_PARENTS
     "@(vision_tower|vision_model|visual).?(vision_model.)?(@(encoder|transformer).)" LAYERS,
     "vision_config",
     {"num_hidden_layers", "depth"}},
    {QD_PARENTS "audio_tower." LAYERS, "audio_config", {"encoder_layers", "num_hidden_layers"}},
    {QD_PARENTS "decoder." LAYERS,
     NULL,
     {"decoder_layers", "num_decoder_layers", "decoder_num_hidden_layers", COUNTS}},
    {"?(+([!.]).)encoder." LAYERS,
     NULL,
     {"encoder_layers", "num_encoder_layers", "encoder_num_hidden_layers", COUNTS}},
    {QD_PARENTS LAYERS, NULL, {"num_blocks", COUNTS}},
};

/* Settings under which some layers have more tensors than others of their kind, or larger ones. */
#define UNEVEN_SETTINGS                                                                            \
    "@(num_kv_shared_layers|per_layer_config|global_head_dim|pruned_heads|block_configs|"          \
    "*cross_at*|*_layer_@(ids|indices|idx|indexes)|*_layers_@(ids|indices)|*_freq?(uency)|"        \
    "*_interval|*_period|*_step|*_pattern)"
/* Settings of models whose numbered modules are stages or convolutions. */
#define STAGE_SETTINGS "@(depths|hidden_sizes|block_sizes|num_block_repeats|upsampling_ratios)"
/* These repeat their layers, or vary them with no setting that says so. */
#define UNEVEN_TYPES "@(dory|fun_asr_nano*|kolibri1_1|mimo_v2_flash)"
/* Tensors that only some layers have, often just the first, or that follow a layer's window. */
#define UNEVEN_TENSORS                                                                             \
    "*@(relative_attention_bias|rel_attn_embed|rel_pos_[hw]|pre_ln|.attn_norm|inv_freq|masked_"    \
    "bias|"                                                                                        \
    "attn.bias|router_states_scale|.adapter.|crossattention)*"
/* Layers for predicting further tokens come after the counted ones. */
#define EXTRA_LAYER_SETTINGS "*@(nextn|mtp)*"

/* How a layer compares with one of its neighbours. Both are that neighbour's tensors. */
typedef struct difference {
    const qd_tensor *lacked, *reshaped, *own; /* the last is this layer's twin of `reshaped` */
} difference;

typedef struct layer {
    bool is_present;
    difference from[2 * REACH + 1]; /* the layer itself is in the middle */
} layer;

typedef struct stack {
    const char *start; /* not terminated */
    int length;
    const json_t *config;
    const char *key;     /* of the count */
    uint64_t count, end; /* `end` follows the last layer in the file */
    layer *layers;
} stack;

/* The length of what comes before the first part of a name that is a number, or 0. */
static size_t start_length(const char *name) {
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        size_t digits = strspn(dot + 1, "0123456789");
        if (digits > 0 && dot[1 + digits] == '.')
            return (size_t)(dot + 1 - name);
    }
    return 0;
}

static bool is_on(const json_t *value) {
    return json_is_true(value) || json_number_value(value) > 0 || json_string_length(value) > 0 ||
           json_array_size(value) > 0 || json_object_size(value) > 0;
}

static bool has_setting(const json_t *config, const char *glob) {
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)config, key, value)
        if (is_on(value) && qd_matches(glob, key))
            return true;
    return false;
}

static bool is_window(const json_t *kind) {
    return qd_matches("@(@(full|sliding|chunked)_attention|global|local)", json_string_value(kind));
}

/* Whether a list with an entry for each layer tells the two apart by more than their window. */
static bool are_set_apart(const stack *s, uint64_t a, uint64_t b) {
    const char *key;
    json_t *list;
    json_object_foreach ((json_t *)s->config, key, list) {
        const json_t *first = json_array_get(list, a), *second = json_array_get(list, b);
        if (json_array_size(list) >= s->count && !qd_matches("*token*", key) &&
            !json_equal(first, second) && !(is_window(first) && is_window(second)))
            return true;
    }
    return false;
}

static void compare_with_neighbours(const qd_checkpoint *checkpoint, stack *s,
                                    const qd_tensor *tensor, uint64_t index, const char *rest) {
    char name[MAX_NAME];
    for (uint64_t other = index > REACH ? index - REACH : 0;
         other <= index + REACH && other < s->count; other++) {
        if (snprintf(name, sizeof name, "%.*s%" PRIu64 "%s", s->length, s->start, other, rest) >=
            MAX_NAME)
            return;
        const qd_tensor *twin = qd_tensor_named(checkpoint, name);
        difference *d = &s->layers[other].from[REACH + index - other];
        if (!twin && !d->lacked && !qd_matches(UNEVEN_TENSORS, rest))
            d->lacked = tensor;
        if (twin && !qd_shape_equal(&twin->layout.shape, &tensor->layout.shape) &&
            !qd_matches(UNEVEN_TENSORS, rest)) {
            d->reshaped = tensor;
            d->own = twin;
        }
    }
}

static void read_stack(const qd_checkpoint *checkpoint, stack *s) {
    for (size_t i = 0; i < checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(checkpoint, i);
        if (start_length(tensor->name) != (size_t)s->length ||
            strncmp(tensor->name, s->start, (size_t)s->length) != 0)
            continue;
        char *rest;
        uint64_t index = QD_MIN(strtoull(tensor->name + s->length, &rest, 10), UINT32_MAX);
        s->end = QD_MAX(s->end, index + 1);
        if (index >= s->count)
            continue;
        s->layers[index].is_present = true;
        compare_with_neighbours(checkpoint, s, tensor, index, rest);
    }
}

/* Two layers that each have something which the other lacks are of different kinds, and say nothing
 * about one another. Only the first finding is reported. */
static bool judge_twins(const qd_inspection *in, const stack *s) {
    for (uint64_t a = 0; a < s->count; a++) {
        for (uint64_t b = a > REACH ? a - REACH : 0; b <= a + REACH && b < s->count; b++) {
            const difference *d = &s->layers[a].from[REACH + b - a];
            if ((!d->lacked && !d->reshaped) || s->layers[b].from[REACH + a - b].lacked ||
                are_set_apart(s, a, b))
                continue;
            if (d->lacked)
                return qd_report_damage(in, QD_MALFORMED_FILE,
                                        "tensor '%.*s%" PRIu64 "%.200s' is missing, though layer "
                                        "%" PRIu64 " has one",
                                        s->length, s->start, a,
                                        strchr(d->lacked->name + s->length, '.'), b);
            char own[QD_SHAPE_TEXT], other[QD_SHAPE_TEXT];
            return qd_report_damage(
                in, QD_DIMENSION_MISMATCH, "tensor '%.150s' has the shape %s, but '%.150s' has %s",
                d->own->name, qd_shape_text(&d->own->layout.shape, own), d->reshaped->name,
                qd_shape_text(&d->reshaped->layout.shape, other));
        }
    }
    return true;
}

static bool judge_stack(const qd_inspection *in, const stack *s) {
    for (uint64_t i = 0; i < s->count; i++)
        if (!s->layers[i].is_present)
            return qd_report_damage(in, QD_MALFORMED_FILE,
                                    "config.json has `%s` %" PRIu64
                                    ", but all tensors of '%.*s%" PRIu64 "' are missing",
                                    s->key, s->count, s->length, s->start, i);
    if (s->end > s->count && !has_setting(s->config, EXTRA_LAYER_SETTINGS) &&
        !qd_warn(in->warnings, QD_SUSPECT_MODEL, NULL, in->error,
                 "config.json has `%s` %" PRIu64 ", so transformers will not load '%.*s%" PRIu64
                 "' or any layer after it",
                 s->key, s->count, s->length, s->start, s->count))
        return false;
    return has_setting(s->config, UNEVEN_SETTINGS) || judge_twins(in, s);
}

/* In a model made of several, only a stack's name can say that it is the language model's. */
static const json_t *main_config(const json_t *config, const char *start) {
    bool is_composite = false;
    const char *key;
    json_t *part;
    json_object_foreach ((json_t *)config, key, part)
        is_composite |= qd_model_type(part) && qd_matches("*_config", key) &&
                        !qd_matches("@(attn|ffn)_config", key);
    if (!is_composite && qd_text_config(config) == config)
        return config;
    return qd_matches("@(*language_model.*|*text_model.*|model.layers.)", start)
               ? qd_text_config(config)
               : NULL;
}

/* False if the config does not count these layers. */
static bool find_count(const json_t *config, const char *start, stack *s) {
    for (const struct stack_kind *k = stack_kinds; k < stack_kinds + QD_COUNT(stack_kinds); k++) {
        if (!qd_matches(k->glob, start))
            continue;
        s->config = k->part ? json_object_get(config, k->part) : main_config(config, start);
        s->key = qd_first_count(s->config, k->counts, &s->count);
        return s->key && s->count <= MAX_LAYERS && !has_setting(s->config, STAGE_SETTINGS);
    }
    return false;
}

static bool inspect_stack(const qd_inspection *in, stack *s) {
    if (!(s->layers = qd_allocate(s->count, sizeof *s->layers, in->error)))
        return false;
    read_stack(in->model->checkpoint, s);
    bool ok = judge_stack(in, s);
    free(s->layers);
    return ok;
}

bool qd_inspect_layers(const qd_inspection *in) {
    const qd_checkpoint *checkpoint = in->model->checkpoint;
    if (qd_matches(UNEVEN_TYPES, qd_model_type(checkpoint->config)))
        return true;
    json_t *seen = json_object();
    bool ok = seen || qd_fail_memory(in->error);
    for (size_t i = 0, stacks = 0; ok && i < checkpoint->tensors.count && stacks < MAX_STACKS;
         i++) {
        const char *name = qd_tensor_at(checkpoint, i)->name;
        size_t length = start_length(name);
        if (!length || length > MAX_START || json_object_getn(seen, name, length))
            continue;
        char start[MAX_START + 1];
        snprintf(start, sizeof start, "%.*s", (int)length, name);
        stack s = {.start = name, .length = (int)length};
        ok = !json_object_set_new_nocheck(seen, start, json_true()) || qd_fail_memory(in->error);
        if (ok && find_count(checkpoint->config, start, &s)) {
            ok = inspect_stack(in, &s);
            stacks++;
        }
    }
    json_decref(seen);
    return ok;
}
