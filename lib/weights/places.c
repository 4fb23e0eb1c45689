#include "weights/places.h"

#include <stdio.h>

#include "arch/folder/mxfp4_experts.h"
#include "arch/guess/guess.h"
#include "tensor/lazy.h"
#include "weights/foreign.h"

#define EXPERTS "experts."

/* ---- Names ---- */

/* From transformers' conversion mappings, and its renamings in memory. No row makes a name more
 * than a few bytes longer. */
static const struct {
    const char *from, *to;
} renamings[] = {
    {".vision_model.", "."},
    {".multimodal_embedder.", "."},
    {".forget_gate.", "."},
    {".vision_embedder.", ".embed_vision."},
    {".embed_out.", ".lm_head."},
    {".block_sparse_moe.input_linear.weight.", ".mlp.experts.gate_up_proj."},
    {".block_sparse_moe.output_linear.weight.", ".mlp.experts.down_proj."},
    {".block_sparse_moe.", ".mlp."},
    {".router.layer.", ".router."},
    {".mlp.router.", ".mlp.gate."},
    {".w1.", ".gate_proj."},
    {".w2.", ".down_proj."},
    {".w3.", ".up_proj."},
    {".LayerNorm.gamma.", ".LayerNorm.weight."},
    {".LayerNorm.beta.", ".LayerNorm.bias."},
};

/* The modules that a model lies in differ from class to class. */
static const char *past_parents(const char *name) {
    for (char step[32];; name += strlen(step) + 1) {
        snprintf(step, sizeof step, "%.*s", (int)QD_MIN(strcspn(name, "."), sizeof step), name);
        if (name[strlen(step)] != '.' ||
            !qd_matches("@(model|language_model|thinker|transformer|gpt_neox|*bert?(a))", step))
            return name;
    }
}

const char *qd_key_of(const char *name, char key[QD_MAX_PLACE_NAME]) {
    char dotted[2 * QD_MAX_PLACE_NAME];
    snprintf(dotted, sizeof dotted, ".%.*s.", QD_MAX_PLACE_NAME, past_parents(name));
    for (size_t i = 0; i < QD_COUNT(renamings); i++) {
        char *at = strstr(dotted, renamings[i].from);
        if (!at)
            continue;
        size_t from = strlen(renamings[i].from), to = strlen(renamings[i].to);
        memmove(at + to, at + from, strlen(at + from) + 1);
        memcpy(at, renamings[i].to, to);
    }
    dotted[strlen(dotted) - 1] = '\0';
    snprintf(key, QD_MAX_PLACE_NAME, "%.*s", QD_MAX_PLACE_NAME - 1, dotted + (*dotted != '\0'));
    return key;
}

const char *qd_stacked_key_of(const char *name, char key[QD_MAX_PLACE_NAME]) {
    qd_key_of(name, key);
    char *experts = strstr(key, "." EXPERTS), *end = experts ? experts + strlen("." EXPERTS) : NULL;
    if (end && qd_matches("+([0-9]).@(gate|up|down)_proj.weight", end)) {
        const char *stack = strstr(end, "down") ? "down_proj" : "gate_up_proj";
        memcpy(end, stack, strlen(stack) + 1);
    }
    return key;
}

static size_t place_of_key(const qd_places *p, const char *key) {
    const json_t *place = json_object_get(p->keys, key);
    return json_is_integer(place) ? (size_t)json_integer_value(place) : QD_NOWHERE;
}

static bool add_under(qd_places *p, const char *key, const qd_tensor *tensor, size_t *index,
                      qd_error *error) {
    qd_tensor copy = *tensor;
    *index = p->tensors.count;
    if (!qd_list_extend(&p->tensors, 1, sizeof copy, error))
        return false;
    *qd_place(p, *index) = copy;
    return !json_object_set_new_nocheck(
               p->keys, key,
               json_object_get(p->keys, key) ? json_null() : json_integer((json_int_t)*index)) ||
           qd_fail_memory(error);
}

bool qd_add_place(qd_places *p, const qd_tensor *tensor, size_t *index, qd_error *error) {
    char key[QD_MAX_PLACE_NAME];
    return add_under(p, qd_key_of(tensor->name, key), tensor, index, error);
}

bool qd_places_init(qd_places *p, const qd_checkpoint *base, qd_checkpoint *merged,
                    qd_error *error) {
    *p = (qd_places){base, merged, qd_tensor_cache_new(&merged->arena, error),
                     .keys = json_object()};
    bool ok = p->decoding != NULL;
    for (size_t i = 0, index; ok && i < base->tensors.count; i++)
        ok = qd_add_place(p, qd_tensor_at(base, i), &index, error);
    return ok;
}

void qd_places_free(qd_places *p) {
    free(p->tensors.items);
    free(p->stacks.items);
    json_decref(p->keys);
}

/* ---- Experts ---- */

/* A stack of [experts, halves * rows, cols] and its matrices, of which the base has one or the
 * other. A gate is the first half of its expert. */
typedef struct stack {
    size_t whole, *parts, count;
    bool is_stored_whole;
} stack;

static size_t halves_of(const char *key) { return strstr(key, EXPERTS "gate_up_proj") ? 2 : 1; }

static const char *key_of_part(const char *key, size_t part, char made[QD_MAX_PLACE_NAME]) {
    size_t halves = halves_of(key);
    snprintf(made, QD_MAX_PLACE_NAME, "%.*s.%zu.%s_proj.weight", (int)(strrchr(key, '.') - key),
             key, part / halves,
             halves == 1 ? "down"
             : part % 2  ? "up"
                         : "gate");
    return made;
}

static stack *new_stack(qd_places *p, size_t count, qd_error *error) {
    size_t *parts = qd_checkpoint_own(p->merged, calloc(count, sizeof *parts), free, error);
    stack *s = parts ? qd_list_extend(&p->stacks, 1, sizeof *s, error) : NULL;
    if (s)
        *s = (stack){.parts = parts, .count = count};
    return s;
}

static bool join(qd_places *p, const stack *s, const qd_shape *shape, qd_tensor *whole,
                 qd_error *error) {
    qd_tensor *copies = qd_checkpoint_own(p->merged, calloc(s->count, sizeof *copies), free, error);
    qd_piece_of *pieces = copies ? qd_allocate(s->count, sizeof *pieces, error) : NULL;
    for (size_t i = 0; pieces && i < s->count; i++) {
        copies[i] = *qd_place(p, s->parts[i]);
        pieces[i].tensor = &copies[i];
    }
    bool ok = pieces && qd_lazy_stack(&p->merged->arena, pieces, s->count, shape, whole, error);
    free(pieces);
    return ok;
}

static bool cut(qd_places *p, const stack *s, size_t part, const qd_shape *shape, qd_tensor *matrix,
                qd_error *error) {
    qd_piece_of piece = {qd_place(p, s->whole), part * qd_shape_numel(shape)};
    return qd_lazy_slice(&p->merged->arena, piece, shape, matrix, error);
}

static bool stack_parts(qd_places *p, const char *key, qd_error *error) {
    char part[QD_MAX_PLACE_NAME];
    size_t count = 0, halves = halves_of(key);
    while (place_of_key(p, key_of_part(key, count, part)) != QD_NOWHERE)
        count++;
    if (!count || count % halves)
        return true;
    stack *s = new_stack(p, count, error);
    for (size_t i = 0; s && i < count; i++) {
        s->parts[i] = place_of_key(p, key_of_part(key, i, part));
        const qd_tensor *own = qd_place(p, s->parts[i]), *first = qd_place(p, s->parts[0]);
        if (qd_is_quantized(&own->layout) || own->layout.shape.rank != 2 || !own->layout.numel ||
            own->layout.dtype != first->layout.dtype ||
            !qd_shape_equal(&own->layout.shape, &first->layout.shape))
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "the base's '%.200s' is not a plain matrix like the first expert's",
                           own->name);
    }
    if (!s)
        return false;
    const qd_layout *first = &qd_place(p, s->parts[0])->layout;
    qd_tensor whole;
    return join(p, s, &(qd_shape){3, {count / halves, halves * first->rows, first->cols}}, &whole,
                error) &&
           add_under(p, key, &whole, &s->whole, error);
}

static bool split_stack(qd_places *p, const char *key, qd_error *error) {
    size_t whole = place_of_key(p, key), halves = halves_of(key);
    if (whole >= p->base->tensors.count)
        return true;
    qd_layout layout = qd_place(p, whole)->layout;
    const uint64_t *dims = layout.shape.dims;
    if (qd_is_quantized(&layout) || layout.shape.rank != 3 || !layout.numel || dims[1] % halves ||
        qd_holds_transposed_experts(p->base->config) ||
        p->tensors.count + dims[0] * halves > QD_MAX_TENSORS)
        return true;
    char part[QD_MAX_PLACE_NAME];
    if (json_object_get(p->keys, key_of_part(key, 0, part)))
        return true;
    stack *s = new_stack(p, dims[0] * halves, error);
    if (!s)
        return false;
    s->whole = whole;
    s->is_stored_whole = true;
    bool ok = true;
    for (size_t i = 0; ok && i < s->count; i++) {
        qd_tensor matrix;
        ok = cut(p, s, i, &(qd_shape){2, {dims[1] / halves, dims[2]}}, &matrix, error);
        matrix.name = NULL;
        ok = ok && add_under(p, key_of_part(key, i, part), &matrix, &s->parts[i], error);
    }
    return ok;
}

/* The stack takes the place of its codes and scales. */
static bool decode_mxfp4(qd_places *p, const char *key, qd_error *error) {
    char other[QD_MAX_PLACE_NAME + sizeof "_blocks"];
    snprintf(other, sizeof other, "%s_blocks", key);
    size_t codes = place_of_key(p, other), index;
    snprintf(other, sizeof other, "%s_scales", key);
    size_t scales = place_of_key(p, other);
    if (codes >= p->base->tensors.count || scales >= p->base->tensors.count)
        return true;
    const char *stored = qd_tensor_at(p->base, codes)->name;
    char *name = qd_format(error, "%.*s", (int)(strlen(stored) - strlen("_blocks")), stored);
    qd_tensor whole;
    if (!name || !qd_checkpoint_own(p->merged, name, free, error) ||
        !qd_decode_mxfp4_experts(p->base, qd_tensor_at(p->base, codes),
                                 qd_tensor_at(p->base, scales), p->decoding, &p->merged->arena,
                                 &whole, error))
        return false;
    whole.name = name;
    qd_place(p, codes)->name = qd_place(p, scales)->name = NULL;
    return add_under(p, key, &whole, &index, error);
}

bool qd_find_place(qd_places *p, const char *name, size_t *index, qd_error *error) {
    if (qd_checkpoint_find(p->base, name, index))
        return true;
    char key[QD_MAX_PLACE_NAME], stacked[QD_MAX_PLACE_NAME];
    qd_key_of(name, key);
    if (!json_object_get(p->keys, key) &&
        qd_matches("*." EXPERTS "@(gate_up|down)_proj", qd_stacked_key_of(name, stacked)) &&
        !(strcmp(key, stacked) != 0               ? split_stack(p, stacked, error)
          : qd_has_mxfp4_experts(p->base->config) ? decode_mxfp4(p, key, error)
                                                  : stack_parts(p, key, error)))
        return false;
    if ((*index = place_of_key(p, key)) != QD_NOWHERE)
        return true;
    /* Either may have been saved from a base class, whose names lack the first step. */
    const char *dot = strchr(name, '.');
    snprintf(key, sizeof key, "model.%s", name);
    if (!qd_checkpoint_find(p->base, key, index) &&
        !(dot && qd_checkpoint_find(p->base, dot + 1, index)))
        *index = QD_NOWHERE;
    return true;
}

/* ---- The result ---- */

static bool is_as_stored(const qd_places *p, size_t index, qd_error *error) {
    const qd_tensor *stored = qd_tensor_at(p->base, index);
    return qd_place(p, index)->parts->source == stored->parts->source ||
           qd_fail(error, QD_MALFORMED_FILE,
                   "it changes '%.200s' both in a stack and expert by expert", stored->name);
}

static bool store(qd_places *p, const stack *s, qd_error *error) {
    size_t count = s->is_stored_whole ? 1 : s->count;
    for (size_t i = 0; i < count; i++) {
        size_t index = s->is_stored_whole ? s->whole : s->parts[i];
        qd_tensor *tensor = qd_place(p, index), made;
        if (!is_as_stored(p, index, error) ||
            !(s->is_stored_whole ? join(p, s, &tensor->layout.shape, &made, error)
                                 : cut(p, s, i, &tensor->layout.shape, &made, error)))
            return false;
        made.name = tensor->name;
        made.source_name = tensor->source_name;
        *tensor = made;
    }
    return true;
}

bool qd_add_places(qd_places *p, qd_error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < p->stacks.count; i++)
        ok = store(p, (stack *)p->stacks.items + i, error);
    for (size_t i = 0; ok && i < p->tensors.count; i++)
        ok = !qd_place(p, i)->name ||
             qd_checkpoint_add(p->merged, qd_place(p, i)->name, qd_place(p, i), error);
    qd_tensor_cache_count(p->decoding, &p->merged->held_bytes, &p->merged->reading_bytes);
    return ok;
}
