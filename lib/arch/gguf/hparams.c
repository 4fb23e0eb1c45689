/* Hyperparameters from a GGUF file, as llama.cpp reads them. */
#include "arch/quirks.h"

#define DEFAULT_THETA 10000.0

static uint64_t take_size(qd_gguf_reader *r, qd_size size, double fallback) {
    return QD_MAX(qd_take_count(r, qd_gguf_size_keys[size], fallback), 1);
}

static void take_sizes(qd_gguf_reader *r, const qd_model *model, uint64_t *s) {
    const qd_tensor *embeddings = qd_model_weight(model, QD_EMBEDDING, 0);
    s[QD_VOCABULARY] = embeddings ? QD_MAX(embeddings->layout.rows, 1) : 1;
    for (qd_size size = QD_EXPERTS; size < QD_SIZE_COUNT; size++)
        if (model->arch->size_names[size] && qd_gguf_size_keys[size])
            s[size] = qd_take_count(r, qd_gguf_size_keys[size], 0);
    static const qd_size required[] = {QD_LAYERS, QD_CONTEXT, QD_WIDTH, QD_HEADS};
    for (size_t i = 0; i < QD_COUNT(required); i++)
        s[required[i]] = take_size(r, required[i], QD_REQUIRED);
    s[QD_FFN_WIDTH] =
        take_size(r, QD_FFN_WIDTH, s[QD_EXPERT_WIDTH] ? (double)s[QD_EXPERT_WIDTH] : QD_REQUIRED);
    s[QD_KV_HEADS] = take_size(r, QD_KV_HEADS, (double)s[QD_HEADS]);
    s[QD_HEAD_WIDTH] =
        take_size(r, QD_HEAD_WIDTH, floor((double)s[QD_WIDTH] / (double)s[QD_HEADS]));
    s[QD_ROPE_WIDTH] = take_size(r, QD_ROPE_WIDTH, (double)s[QD_HEAD_WIDTH]);
    if (s[QD_STATE_HEADS])
        s[QD_STATE_INNER] = take_size(r, QD_STATE_INNER, QD_REQUIRED);
    /* Unlike in a config, the count of layers includes these. */
    if (model->arch->size_names[QD_EXTRA_LAYERS])
        s[QD_EXTRA_LAYERS] = qd_take_count(r, ".nextn_predict_layers", 0);
    qd_require(r, s[QD_EXTRA_LAYERS] < s[QD_LAYERS] && s[QD_LAYERS] <= QD_MAX_LAYERS,
               "this many layers");
    s[QD_LAYERS] = r->ok ? s[QD_LAYERS] - s[QD_EXTRA_LAYERS] : 1;
}

/* llama.cpp uses whichever optional tensors a file has. */
static unsigned features_of(const qd_model *model) {
    const qd_tensor_spec *lists[] = {model->arch->tensors->outer, model->arch->tensors->layer};
    unsigned found = 0, optional = QD_ALL_BIASES | QD_HEAD_NORMS | QD_UNTIED_OUTPUT;
    for (size_t i = 0; i < QD_COUNT(lists); i++)
        for (const qd_tensor_spec *spec = lists[i]; spec->hub_name; spec++)
            found |= qd_spec_tensor(model, spec, 0) ? spec->feature : 0;
    return (found & optional) | (model->arch->gguf.joins_experts ? QD_JOINED_EXPERTS : 0u) |
           (model->arch->features & ~(unsigned)QD_ALL_BIASES);
}

static qd_optional take_optional(qd_gguf_reader *r, const char *key) {
    double value = qd_take_number(r, key, 0);
    return (qd_optional){value != 0, value};
}

static void take_rope(qd_gguf_reader *r, const qd_arch *arch, qd_hparams *hp) {
    const qd_pair *type = qd_find_key(r, GGUF_KEY_ROPE_TYPE);
    bool is_yarn = qd_pair_is(type, "yarn"), is_off = qd_pair_is(type, "none");
    qd_require(r, !type || is_yarn || is_off || qd_pair_is(type, "linear"),
               "this type of RoPE scaling");
    qd_rope *rope = &hp->rope;
    *rope = (qd_rope){.type = is_yarn ? QD_ROPE_YARN : is_off ? QD_ROPE_PLAIN : QD_ROPE_LINEAR};
    rope->theta = qd_take_number(r, GGUF_KEY_ROPE_THETA, DEFAULT_THETA);
    rope->factor =
        qd_take_number(r, GGUF_KEY_ROPE_FACTOR, qd_take_number(r, ".rope.scale_linear", 1));
    rope->original_context =
        qd_take_number(r, GGUF_KEY_ROPE_CONTEXT, (double)hp->sizes[QD_CONTEXT]);
    rope->is_level = qd_is_known(arch->known_settings, "mscale_all_dim") &&
                     qd_take_number(r, GGUF_KEY_YARN_LEVEL, 0) != 0;
    /* llama.cpp mostly takes these two only as flags, but they are what the model was made for. */
    rope->beta_fast = take_optional(r, GGUF_KEY_YARN_FAST);
    rope->beta_slow = take_optional(r, GGUF_KEY_YARN_SLOW);
    rope->attention_factor = take_optional(r, GGUF_KEY_ROPE_GAIN);
    rope->attention_factor.value *= is_yarn ? qd_yarn_gain(rope) : 1;
    if (arch->has_local_rope)
        hp->local_theta = qd_take_number(r, GGUF_KEY_LOCAL_THETA, DEFAULT_THETA);
    /* Granite turns RoPE off by this key. */
    double uses_rope = 1;
    if (arch->scalings[QD_SCORE_SCALE])
        qd_pair_number(qd_find_key(r, GGUF_KEY_USES_ROPE), 0, &uses_rope);
    if (uses_rope == 0)
        hp->features |= QD_UNROTATED;
}

static void take_behaviour(qd_gguf_reader *r, const qd_arch *arch, qd_hparams *hp) {
    hp->norm_epsilon = qd_take_number(r, qd_gguf_epsilon_key(arch), QD_REQUIRED);
    for (size_t i = 0; i < QD_SCALING_COUNT; i++)
        hp->scalings[i] = arch->scalings[i] ? qd_take_number(r, qd_gguf_scaling_keys[i], 0) : 0;
    take_rope(r, arch, hp);
    if (arch->gguf.has_window_key)
        hp->window = qd_take_count(r, GGUF_KEY_WINDOW, 0);
    /* OLMo 3, which has windows, has the name of OLMo 2. */
    double period = (double)arch->global_period;
    qd_require(r,
               arch->gguf.has_lists || !qd_find_key(r, GGUF_KEY_WINDOW_PATTERN) ||
                   (period > 0 && qd_take_number(r, GGUF_KEY_WINDOW_PATTERN, period) == period),
               "this sliding-window pattern");
    /* llama.cpp's converter leaves the key out for GLM-4.7-Flash, which it knows by its sizes. */
    const uint64_t *s = hp->sizes;
    bool is_flash = s[QD_VOCABULARY] == 154880 && (s[QD_LAYERS] == 47 || s[QD_LAYERS] == 48);
    qd_require(r,
               !arch->routes_by_sigmoid ||
                   (qd_take_count(r, GGUF_KEY_ROUTING, is_flash ? GGUF_SIGMOID_ROUTING : 0) ==
                        GGUF_SIGMOID_ROUTING &&
                    qd_take_count(r, GGUF_KEY_NORMED_ROUTING, 0)),
               "this type of MoE router");
}

bool qd_read_gguf_hparams(const qd_model *model, qd_hparams *hp, qd_error *error) {
    const qd_arch *arch = model->arch;
    qd_gguf_reader r = {.checkpoint = model->checkpoint,
                        .prefix = arch->gguf.name,
                        .takes_lists = arch->gguf.has_lists,
                        .ok = true,
                        .error = error};
    *hp = (qd_hparams){.features = features_of(model)};
    take_sizes(&r, model, hp->sizes);
    take_behaviour(&r, arch, hp);
    if (r.ok && arch->quirks && arch->quirks->read_gguf)
        arch->quirks->read_gguf(&r, arch, hp);
    qd_require(&r, r.ok && !qd_settle_sizes(arch, hp), "these counts of heads, experts or layers");
    return r.ok;
}
