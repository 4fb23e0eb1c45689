/* Granite 4. One class of transformers has three forms, which llama.cpp tells apart: attention
 * alone, Mamba 2 in most layers, and that with experts. */
#include "arch/models/parts.h"
#include "arch/quirks.h"

// clang-format off
#define MLP_IN "shared_mlp.input_linear.weight"
#define MLP_OUT "shared_mlp.output_linear.weight"
/* `first` is the role of the gate, which the other two follow. */
#define MLP(first, ending, inner, joined) \
    {STACK(first, MLP_IN "[0]", "ffn_gate" ending ".weight", 0, inner, QD_WIDTH), .norm = QD_FFN_NORM, \
     .unless = QD_IN_FOLDER}, \
    {STACK((first) + 1, MLP_IN, "ffn_up" ending ".weight", 0, joined, QD_WIDTH), .norm = QD_FFN_NORM}, \
    {STACK((first) + 2, MLP_OUT, "ffn_down" ending ".weight", 0, QD_WIDTH, inner)}
#define DENSE MLP(QD_GATE, "", QD_FFN_WIDTH, QD_JOINED_FFN_WIDTH)
#define SMALL(what, hub, gguf, outputs, inputs) \
    STACK(what, hub, gguf, QD_NO_SIZE, outputs, inputs), .is_float = true, .feature = QD_RECURRENT
#define MAMBA \
    {MATRIX(QD_STATE_INPUT, "mamba.in_proj", "ssm_in", QD_MAMBA_WIDTH, QD_WIDTH), \
     .norm = QD_ATTENTION_NORM, .feature = QD_RECURRENT}, \
    {SMALL(QD_CONVOLUTION, "mamba.conv1d.weight", "ssm_conv1d.weight", QD_CONV_WIDTH, QD_CONV_LENGTH)}, \
    {BIAS(QD_CONVOLUTION, "mamba.conv1d", "ssm_conv1d", QD_CONV_WIDTH, QD_RECURRENT)}, \
    {SMALL(QD_STEP_BIAS, "mamba.dt_bias", "ssm_dt.bias", QD_STATE_HEADS, QD_NO_SIZE)}, \
    {SMALL(QD_DECAY, "mamba.A_log", "ssm_a", QD_STATE_HEADS, QD_ONE)}, \
    {SMALL(QD_SKIP, "mamba.D", "ssm_d", QD_STATE_HEADS, QD_ONE)}, \
    {SMALL(QD_STATE_NORM, "mamba.norm.weight", "ssm_norm.weight", QD_STATE_GROUPS, QD_STATE_GROUP_WIDTH), \
     .form = QD_FLAT}, \
    {MATRIX(QD_STATE_OUTPUT, "mamba.out_proj", "ssm_out", QD_WIDTH, QD_STATE_INNER), .feature = QD_RECURRENT}

#define GRANITE4 \
    .model_type = "granitemoehybrid", .class_stem = "GraniteMoeHybrid", \
    .scalings = GRANITE_SCALINGS, .default_context = 2048
#define MAMBA_SIZES \
    [QD_CONV_LENGTH] = "mamba_d_conv", [QD_STATE_WIDTH] = "mamba_d_state", \
    [QD_STATE_GROUPS] = "mamba_n_groups", [QD_STATE_HEADS] = "mamba_n_heads"
#define HYBRID \
    GRANITE4, \
    .defaults = JSON("mamba_d_conv": 4, "mamba_d_state": 256, "mamba_n_groups": 1, "mamba_n_heads": 128, \
                     "mamba_conv_bias": true, "shared_intermediate_size": 1024, "num_experts_per_tok": 2), \
    .fixed = JSON("mamba_expand": 2, "mamba_conv_bias": true, "mamba_proj_bias": false), \
    .gguf = {.name = "granitehybrid", .rope_order = QD_ROPE_NEIGHBOURS, .has_llama_keys = true, .has_lists = true}
// clang-format on

static const qd_tensor_spec plain_layer[] = {
    ATTENTION_NORM, ATTENTION(QD_ATTENTION_NORM), FFN_NORM, DENSE, {0},
};
static const qd_tensor_spec hybrid_layer[] = {
    ATTENTION_NORM, ATTENTION(QD_ATTENTION_NORM), MAMBA, FFN_NORM, DENSE, {0},
};
static const qd_tensor_spec routing_layer[] = {
    ATTENTION_NORM,
    ATTENTION(QD_ATTENTION_NORM),
    MAMBA,
    FFN_NORM,
    GRANITE_EXPERTS,
    MLP(QD_SHARED_GATE, "_shexp", QD_SHARED_WIDTH, QD_JOINED_SHARED_WIDTH),
    {0},
};
static const qd_tensor_table plain = TABLE(plain_layer), hybrid = TABLE(hybrid_layer),
                             routing = TABLE(routing_layer);

static bool has_mamba(const json_t *config) {
    for (size_t i = 0; i < json_array_size(qd_setting(config, "layer_types")); i++)
        if (qd_is_special_layer(config, i))
            return true;
    return false;
}

static bool has_mamba_and_experts(const json_t *config) {
    return has_mamba(config) && qd_setting_on(config, "num_local_experts");
}

static bool read_sizes(const qd_model *model, qd_hparams *hp, qd_error *error) {
    const json_t *config = model->checkpoint->config,
                 *limits = qd_setting(config, "time_step_limit");
    for (uint64_t layer = 0; layer < hp->sizes[QD_LAYERS]; layer++)
        hp->layer_features[layer] = qd_is_special_layer(config, layer) ? QD_RECURRENT : 0;
    hp->sizes[QD_STATE_INNER] = 2 * hp->sizes[QD_WIDTH];
    if (!qd_setting_is(config, "position_embedding_type", "rope"))
        hp->features |= QD_UNROTATED;
    return (json_number_value(json_array_get(limits, 0)) == 0 &&
            json_number_value(json_array_get(limits, 1)) ==
                0) || /* infinity is no number in JSON */
           qd_fail(error, QD_UNSUPPORTED_MODEL, "llama.cpp does not apply a `time_step_limit`");
}

/* A layer with no heads for keys is Mamba's. */
static void read_gguf(qd_gguf_reader *r, const qd_arch *arch, qd_hparams *hp) {
    (void)arch;
    for (uint64_t layer = 0; layer < hp->sizes[QD_LAYERS]; layer++)
        hp->layer_features[layer] =
            qd_count_at(r, qd_gguf_size_keys[QD_KV_HEADS], layer) ? 0 : QD_RECURRENT;
}

static void write_gguf(const char *prefix, const qd_hparams *hp, qd_metadata *m) {
    qd_put_array(m, prefix, qd_gguf_size_keys[QD_KV_HEADS], GGUF_I32);
    for (uint64_t layer = 0; layer < hp->sizes[QD_LAYERS]; layer++)
        qd_add_number(m, hp->layer_features[layer] & QD_RECURRENT ? 0
                                                                  : (double)hp->sizes[QD_KV_HEADS]);
    qd_put_number(m, prefix, GGUF_KEY_USES_ROPE, GGUF_BOOL, !(hp->features & QD_UNROTATED));
}

const qd_arch qd_granite4_moe = {
    HYBRID,
    .tensors = &routing,
    .size_names =
        {MAMBA_SIZES,
         EXPERT_SIZES("num_local_experts"), [QD_SHARED_WIDTH] = "shared_intermediate_size"},
    .quirks = &(const qd_quirks){.fits = has_mamba_and_experts,
                                 .read_sizes = read_sizes,
                                 .read_gguf = read_gguf,
                                 .write_gguf = write_gguf},
};

const qd_arch qd_granite4_hybrid = {
    HYBRID,
    .tensors = &hybrid,
    .size_names = {MAMBA_SIZES, [QD_FFN_WIDTH] = "shared_intermediate_size"},
    .quirks = &(const qd_quirks){.fits = has_mamba,
                                 .read_sizes = read_sizes,
                                 .read_gguf = read_gguf,
                                 .write_gguf = write_gguf},
};

const qd_arch qd_granite4 = {
    GRANITE4,
    .tensors = &plain,
    .size_names = {[QD_FFN_WIDTH] = "shared_intermediate_size"},
    .defaults = JSON("num_local_experts" : 8, "position_embedding_type"
                     : "none"),
    .fixed = JSON("num_local_experts" : 0, "position_embedding_type"
                  : "rope"),
    .gguf = {.name = "granite",
             .rope_order = QD_ROPE_NEIGHBOURS,
             .takes_rope_divisors = true,
             .has_llama_keys = true},
};
