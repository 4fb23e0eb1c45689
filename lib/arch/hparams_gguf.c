/* Hyperparameters from a GGUF file, as llama.cpp reads them. */
#include "arch/gguf_keys.h"
#include "arch/hparams.h"
#include "formats/gguf/gguf.h"

#define DEFAULT_THETA 10000.0

/* After a failure, `ok` stays false and every value is 1. */
typedef struct reader {
    const qd_metadata *metadata;
    const char *prefix;
    bool ok;
    qd_error *error;
} reader;

static const qd_pair *find(const reader *r, const char *key) {
    return qd_metadata_find(r->metadata, r->prefix, key);
}

/* A list with one number for each layer will do if they are all the same. As in llama.cpp, 0 is the
 * same as no value. A negative `fallback` makes the key required. */
static double take_number(reader *r, const char *key, double fallback) {
    const qd_pair *pair = find(r, key);
    double value = 0, other;
    bool valid = !pair || qd_pair_number(pair, 0, &value);
    for (uint64_t i = 1; qd_pair_number(pair, i, &other); i++)
        valid &= other == value;
    value = value != 0 ? value : fallback;
    if (r->ok && !(valid && value >= 0 && value <= INT32_MAX))
        r->ok = qd_fail(r->error, QD_UNSUPPORTED_MODEL,
                        "its %s%s is missing, or is not one positive number", r->prefix, key);
    return r->ok ? value : 1;
}

static uint64_t take_size(reader *r, qd_size size, double fallback) {
    return (uint64_t)fmax(take_number(r, qd_gguf_size_keys[size], fallback), 1);
}

static void require(reader *r, bool holds, const char *what) {
    r->ok = r->ok && (holds || qd_fail(r->error, QD_UNSUPPORTED_MODEL,
                                       "quantd cannot run a %s model with %s", r->prefix, what));
}

static void take_sizes(reader *r, const qd_model *model, uint64_t *s) {
    const qd_tensor *embeddings = qd_model_weight(model, QD_EMBEDDING, 0);
    s[QD_VOCABULARY] = embeddings ? QD_MAX(embeddings->layout.rows, 1) : 1;
    static const qd_size required[] = {QD_LAYERS, QD_CONTEXT, QD_WIDTH, QD_FFN_WIDTH, QD_HEADS};
    for (size_t i = 0; i < QD_COUNT(required); i++)
        s[required[i]] = take_size(r, required[i], -1);
    s[QD_KV_HEADS] = take_size(r, QD_KV_HEADS, (double)s[QD_HEADS]);
    s[QD_HEAD_WIDTH] =
        take_size(r, QD_HEAD_WIDTH, floor((double)s[QD_WIDTH] / (double)s[QD_HEADS]));
    qd_derive_sizes(s);
    double head_width = (double)s[QD_HEAD_WIDTH];
    require(r, take_number(r, ".expert_count", 0) == 0, "experts");
    require(r, s[QD_HEADS] % s[QD_KV_HEADS] == 0 && s[QD_HEAD_WIDTH] % 2 == 0, "such heads");
    require(r, take_number(r, GGUF_KEY_ROPE_WIDTH, head_width) == head_width,
            "RoPE on a part of each head");
}

/* llama.cpp uses whichever optional tensors a file has. */
static unsigned features_of(const qd_model *model) {
    const qd_tensor_spec *lists[] = {model->arch->tensors->outer, model->arch->tensors->layer};
    unsigned features = 0;
    for (size_t i = 0; i < QD_COUNT(lists); i++)
        for (const qd_tensor_spec *spec = lists[i]; spec->hub_name; spec++)
            features |= qd_spec_tensor(model, spec, 0) ? spec->feature : 0;
    return features | (model->arch->features & QD_HEAD_NORMS);
}

static qd_optional take_optional(reader *r, const char *key) {
    double value = take_number(r, key, 0);
    return (qd_optional){value != 0, value};
}

static void take_rope(reader *r, uint64_t context, qd_rope *rope) {
    const qd_pair *type = find(r, GGUF_KEY_ROPE_TYPE);
    bool is_yarn = qd_pair_is(type, "yarn"), is_off = qd_pair_is(type, "none");
    require(r, !type || is_yarn || is_off || qd_pair_is(type, "linear"),
            "this type of RoPE scaling");
    *rope = (qd_rope){.type = is_yarn ? QD_ROPE_YARN : is_off ? QD_ROPE_PLAIN : QD_ROPE_LINEAR};
    rope->theta = take_number(r, GGUF_KEY_ROPE_THETA, DEFAULT_THETA);
    rope->factor = take_number(r, GGUF_KEY_ROPE_FACTOR, take_number(r, ".rope.scale_linear", 1));
    rope->original_context = take_number(r, GGUF_KEY_ROPE_CONTEXT, (double)context);
    /* llama.cpp takes these two only as flags, but they are what the model was made for. */
    rope->beta_fast = take_optional(r, GGUF_KEY_YARN_FAST);
    rope->beta_slow = take_optional(r, GGUF_KEY_YARN_SLOW);
    rope->attention_factor = take_optional(r, GGUF_KEY_ROPE_GAIN);
    rope->attention_factor.value *= is_yarn ? qd_yarn_gain(rope) : 1;
}

bool qd_read_gguf_hparams(const qd_model *model, qd_hparams *hp, qd_error *error) {
    reader r = {.metadata = &model->checkpoint->gguf->metadata,
                .prefix = model->arch->gguf.name,
                .ok = true,
                .error = error};
    *hp = (qd_hparams){.features = features_of(model)};
    take_sizes(&r, model, hp->sizes);
    hp->norm_epsilon = take_number(&r, GGUF_KEY_NORM_EPSILON, -1);
    for (size_t i = 0; i < QD_SCALING_COUNT; i++)
        hp->scalings[i] =
            model->arch->scalings[i] ? take_number(&r, qd_gguf_scaling_keys[i], 0) : 0;
    /* Granite turns RoPE off by this key. */
    double uses_rope = 1;
    if (model->arch->scalings[QD_SCORE_SCALE])
        qd_pair_number(find(&r, ".rope.scaling.finetuned"), 0, &uses_rope);
    require(&r, uses_rope != 0, "no positions");
    take_rope(&r, hp->sizes[QD_CONTEXT], &hp->rope);
    return r.ok;
}
