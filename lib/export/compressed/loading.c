/* Whether transformers can load a planned compressed-tensors folder, and by which method. */
#include <stdio.h>

#include "arch/guess/guess.h"
#include "arch/guess/loading.h"
#include "core/warnings.h"
#include "export/compressed/compressed.h"

enum { RECIPE_TEXT = 64 };

/* What a plan has made of a model's matrices. */
typedef struct survey {
    unsigned quirks;
    const char *type;
    const qd_placed *first, *other_group; /* quantized ones, or NULL */
    const qd_placed *packed, *packed_in_vision, *fp4;
    bool keeps_linear, keeps_linear_in_layer; /* or what may be linear */
    bool quantizes_unknown;                   /* which may be no linear layer */
} survey;

static void note_quantized(survey *s, const qd_placed *t, qd_module module) {
    const qd_recipe *recipe = &t->layout.recipe;
    s->first = s->first ? s->first : t;
    s->fp4 = recipe->scheme->is_fp4 ? t : s->fp4;
    s->quantizes_unknown |= module == QD_UNKNOWN_MODULE;
    if (!s->other_group && !qd_share_group(recipe, &s->first->layout.recipe))
        s->other_group = t;
    if (!s->packed && qd_is_packed(recipe))
        s->packed = t;
    if (!s->packed_in_vision && qd_is_packed(recipe) && qd_is_in_vision_tower(t->input))
        s->packed_in_vision = t;
}

static survey survey_of(const qd_contents *contents) {
    const qd_model model = qd_model_of(contents->checkpoint);
    survey s = {.quirks = qd_quirks_of(&model), .type = qd_model_type(model.checkpoint->config)};
    for (const qd_placed *t = contents->tensors; t < contents->tensors + contents->count; t++) {
        if (!qd_is_module_matrix(t->input))
            continue;
        qd_module module = qd_module_of(&model, t->input);
        if (qd_is_quantized(&t->layout)) {
            note_quantized(&s, t, module);
        } else if (module != QD_PLAIN_MODULE && module != QD_OUTPUT_MODULE) {
            s.keeps_linear = true;
            s.keeps_linear_in_layer |= qd_is_in_layer(t->input);
        }
    }
    s.quantizes_unknown &= s.type && !model.arch;
    return s;
}

/* The quirks that would trip a loader which goes by the file's names. A single group targets the
 * class Linear, so then only the names under `ignore` count. With several, the targets do. */
static unsigned obstacles(const survey *s) {
    unsigned harmless =
        QD_MERGES_EXPERTS | QD_ONLY_STACKS | QD_CONV1D | QD_FROZEN_NORMS | QD_FP8_ONLY;
    harmless |= s->other_group ? QD_HIDDEN_LINEAR : 0;
    harmless |= s->other_group || s->keeps_linear_in_layer ? 0 : QD_RENAMED_LAYERS;
    harmless |= s->other_group || s->keeps_linear ? 0 : QD_OTHER_PREFIX;
    harmless |= s->packed ? 0 : QD_READS_WEIGHTS;
    harmless |= s->packed_in_vision ? 0 : QD_VISION_READS_WEIGHTS;
    return s->quirks & ~harmless;
}

static qd_load_method method_for(const survey *s) {
    bool can_dequantize = !s->other_group && !(s->quirks & (QD_FROZEN_NORMS | QD_FP8_ONLY));
    if (can_dequantize && (obstacles(s) || s->quantizes_unknown))
        return QD_LOAD_DEQUANTIZED;
    return obstacles(s) & (QD_MOVED | QD_OTHER_PREFIX) ? QD_LOAD_BY_PATTERNS : QD_LOAD_BY_NAMES;
}

qd_load_method qd_compressed_load_method(const qd_contents *contents) {
    survey s = survey_of(contents);
    return method_for(&s);
}

/* ---- Experts ---- */

/* transformers does not load those of MTP. */
static bool is_expert_matrix(const qd_placed *t) {
    return qd_is_module_matrix(t->input) && qd_is_expert(t->input) &&
           !qd_matches("mtp.*", t->input->name);
}

/* Whether an expert comes out right when it is decoded with the recipe `taken`. fp8 lets an
 * unquantized one pass. A single scale for each row spreads over groups of any size. */
static bool decodes_with(const qd_layout *expert, const qd_recipe *taken) {
    if (!qd_is_quantized(expert))
        return !qd_is_packed(taken);
    return qd_share_group(&expert->recipe, taken) ||
           (expert->recipe.scheme == taken->scheme && expert->units <= expert->rows &&
            (taken->granularity != QD_PER_GROUP || expert->cols % taken->group_size == 0));
}

static const qd_placed *misread_expert(const qd_contents *contents, const qd_recipe *taken) {
    for (const qd_placed *t = contents->tensors; t < contents->tensors + contents->count; t++)
        if (is_expert_matrix(t) && !decodes_with(&t->layout, taken))
            return t;
    return NULL;
}

/* Among patterns, transformers takes the first group that mentions experts, which shared experts
 * do too. */
static const qd_recipe *first_recipe(const qd_contents *contents, const survey *s) {
    const qd_recipe *first = &s->first->layout.recipe, *of_experts = NULL;
    if (!(s->quirks & QD_MERGES_EXPERTS) ||
        (method_for(s) != QD_LOAD_BY_PATTERNS && !misread_expert(contents, first)))
        return first;
    for (const qd_placed *t = contents->tensors; t < contents->tensors + contents->count; t++)
        if (is_expert_matrix(t) && qd_is_quantized(&t->layout) &&
            (!of_experts || !decodes_with(&t->layout, of_experts)))
            of_experts = &t->layout.recipe;
    return of_experts ? of_experts : first;
}

const qd_recipe *qd_compressed_first_recipe(const qd_contents *contents) {
    survey s = survey_of(contents);
    return s.first ? first_recipe(contents, &s) : NULL;
}

static const char *recipe_text(const qd_recipe *recipe, char text[RECIPE_TEXT]) {
    if (recipe->granularity == QD_PER_GROUP)
        snprintf(text, RECIPE_TEXT, "%s in groups of %" PRIu64, recipe->scheme->name,
                 recipe->group_size);
    else
        snprintf(text, RECIPE_TEXT, "%s per %s", recipe->scheme->name,
                 qd_granularity_names[recipe->granularity]);
    return text;
}

static bool check_experts(const qd_contents *contents, const survey *s, qd_error *error) {
    const qd_recipe *taken = first_recipe(contents, s);
    const qd_placed *t = misread_expert(contents, taken);
    char all[RECIPE_TEXT], own[RECIPE_TEXT];
    if (t)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "transformers would read all experts as %s, but '%.200s' would be %s; "
                       "quantize all experts with one scheme and group size",
                       recipe_text(taken, all), t->input->name,
                       qd_is_quantized(&t->layout) ? recipe_text(&t->layout.recipe, own) : "kept");
    /* It multiplies fp8 experts by their scales without spreading them over groups. */
    for (t = contents->tensors; !qd_is_packed(taken) && t < contents->tensors + contents->count;
         t++)
        if (is_expert_matrix(t) && qd_is_quantized(&t->layout) && t->layout.units > t->layout.rows)
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "transformers cannot load fp8 experts with a scale per group, such as "
                           "'%.200s'; use granularity=channel",
                           t->input->name);
    return true;
}

/* It has no way to pass experts their zero points, blocks or global scales, or unpacked integers.
 */
static bool has_experts_for_vllm_alone(const qd_contents *contents) {
    for (const qd_placed *t = contents->tensors; t < contents->tensors + contents->count; t++) {
        const qd_recipe *r = &t->layout.recipe;
        if (is_expert_matrix(t) && (r->packs_zero_points || r->group_rows ||
                                    r->scale_dtype == QD_F8_E4M3 || r->inputs == QD_INT8_INPUTS))
            return true;
    }
    return false;
}

/* ---- The verdict ---- */

static bool refuse_schemes(const survey *s, unsigned left, qd_error *error) {
    char one[RECIPE_TEXT], other[RECIPE_TEXT];
    bool only_vision = !(left & ~(unsigned)QD_VISION_READS_WEIGHTS);
    return qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "transformers %s, so it loads %.50s only with one scheme and group size, but "
                   "'%.100s' would be %s and '%.100s' %s%s",
                   left & (QD_READS_WEIGHTS | QD_VISION_READS_WEIGHTS)
                       ? "cannot initialize packed layers of this model"
                       : "renames the layers of this model",
                   s->type, s->first->input->name, recipe_text(&s->first->layout.recipe, one),
                   s->other_group->input->name, recipe_text(&s->other_group->layout.recipe, other),
                   only_vision ? "; or else `exclude` its vision tower" : "");
}

/* A preset asks for vLLM, and then it is no fault that transformers cannot use the result. */
static bool object(const qd_contents *contents, const survey *s, const char *cause,
                   qd_list *warnings, qd_error *error) {
    return qd_warn(warnings, contents->is_for_vllm ? QD_RUNTIME_LIMIT : QD_WILL_NOT_LOAD, NULL,
                   error, "transformers cannot use this %.100s: %s", s->type, cause);
}

bool qd_compressed_review_for_transformers(const qd_contents *contents, qd_list *warnings,
                                           qd_error *error) {
    const survey s = survey_of(contents);
    if (!s.first)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, QD_NO_LINEAR_LAYER);
    if (s.quirks & QD_CONV1D)
        return object(contents, &s,
                      "it cannot unpack Conv1D layers; use a preset such as w8a16 for vLLM, or "
                      "format=safetensors",
                      warnings, error);
    if (s.quirks & QD_MERGES_EXPERTS && s.quirks & QD_ONLY_STACKS)
        return object(contents, &s,
                      "it takes these experts only as unquantized stacks; `exclude` them, or use "
                      "vLLM with a preset as the `scheme`",
                      warnings, error);
    if (s.quirks & QD_MERGES_EXPERTS && has_experts_for_vllm_alone(contents))
        return object(
            contents, &s,
            "only vLLM loads MoE experts in this scheme; use w4a16 or fp8_dynamic for both",
            warnings, error);
    if (s.fp4 && (method_for(&s) != QD_LOAD_DEQUANTIZED || s.quirks & QD_MERGES_EXPERTS) &&
        qd_compressed_dtype(contents->checkpoint->config, s.fp4->layout.dtype) != QD_BF16 &&
        !qd_warn(warnings, QD_RUNTIME_LIMIT, NULL, error,
                 "transformers decodes FP4 to bf16, so load this model with dtype=torch.bfloat16"))
        return false;
    qd_error fault = {0};
    if (s.quirks & QD_MERGES_EXPERTS &&
        !check_experts(contents, &s, contents->is_for_vllm ? &fault : error))
        return contents->is_for_vllm &&
               qd_warn(warnings, QD_RUNTIME_LIMIT, NULL, error, "%s", fault.detail);
    if (s.quirks & QD_FP8_ONLY && (s.packed || obstacles(&s)))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "transformers splits or joins tensors of %.100s as it loads them, which "
                       "works only if all its linear layers have scheme=fp8_e4m3",
                       s.type);
    if (s.quirks & QD_UNTRIED_REARRANGED)
        return object(contents, &s,
                      "it splits or joins tensors as it loads them; use format=safetensors",
                      warnings, error);
    /* Patterns overcome the first two, and the user can overcome the others. */
    unsigned left =
        obstacles(&s) & ~(unsigned)(QD_MOVED | QD_OTHER_PREFIX | QD_CALLS_ENCODER | QD_SKIPS_HOOKS);
    if (method_for(&s) == QD_LOAD_DEQUANTIZED)
        return true;
    if (s.quirks & QD_SKIPS_HOOKS &&
        !object(contents, &s,
                "with several schemes, sentence-transformers and get_text_features() fail until "
                "the model has been called once; use one scheme",
                warnings, error))
        return false;
    if (left && !s.other_group)
        return object(contents, &s,
                      "it cannot dequantize a model with frozen batch norms as it loads it; use "
                      "format=safetensors",
                      warnings, error);
    if (left & ~(unsigned)QD_UNTRIED)
        return refuse_schemes(&s, left, error);
    if (left)
        return qd_warn(
            warnings, QD_RUNTIME_LIMIT, NULL, error,
            "transformers may fail to load this %.100s: with several schemes it must find each "
            "layer by name, and quantd does not know this model type; use one scheme to be safe",
            s.type);
    return !(s.quirks & QD_CALLS_ENCODER) ||
           object(contents, &s,
                  "with several schemes, generate() fails until the model has been called once; "
                  "use one scheme",
                  warnings, error);
}
