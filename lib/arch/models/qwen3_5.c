/* The language model of Qwen3.5, dense or with experts. Most of its layers are a gated DeltaNet,
 * and the others have attention with a gate. */
#include "arch/models/parts.h"
#include "arch/quirks.h"

#define KEY_PERIOD ".full_attention_interval"

// clang-format off
#define GROUPED_INPUT(what, hub, gguf, outputs) {DELTA_INPUT(what, hub ".weight", gguf, outputs, QD_GROUPED_ROWS, 0)}
#define MIXERS \
    GATED_ATTENTION, \
    GROUPED_INPUT(QD_FUSED_VALUE, "in_proj_qkv", "attn_qkv", QD_CONV_WIDTH), \
    GROUPED_INPUT(QD_STATE_GATE, "in_proj_z", "attn_gate", QD_STATE_INNER), \
    GROUPED_INPUT(QD_STEP, "in_proj_a", "ssm_alpha", QD_STATE_HEADS), \
    GROUPED_INPUT(QD_STRENGTH, "in_proj_b", "ssm_beta", QD_STATE_HEADS), \
    DELTA_STATE(QD_GROUPED_ROWS, QD_GROUPED_COLS), \
    MISNAMED_FFN_NORM
// clang-format on

static const qd_tensor_spec dense_layer[] = {MIXERS, FEED_FORWARD(QD_FFN_NORM), {0}};
static const qd_tensor_spec routing_layer[] = {MIXERS, QWEN_EXPERTS_AND_SHARED, {0}};
static const qd_tensor_table dense = TABLE(dense_layer), routing = TABLE(routing_layer);

static void mark_layers(qd_hparams *hp, uint64_t period) {
    for (uint64_t layer = 0; layer < hp->sizes[QD_LAYERS]; layer++)
        hp->layer_features[layer] = qd_is_every(period, layer) ? 0 : QD_RECURRENT;
}

static bool read_sizes(const qd_model *model, qd_hparams *hp, qd_error *error) {
    const json_t *config = model->checkpoint->config, *types = qd_setting(config, "layer_types");
    uint64_t *s = hp->sizes, period, value_width;
    if (!qd_size_setting(config, "full_attention_interval", 4, INT32_MAX, &period, error) ||
        !qd_size_setting(config, "linear_value_head_dim", 128, INT32_MAX, &value_width, error))
        return false;
    for (period = types ? 1 : period; qd_is_special_layer(config, period - 1);)
        period++;
    mark_layers(hp, period);
    s[QD_STATE_INNER] = s[QD_STATE_HEADS] * value_width;
    bool runs = value_width == s[QD_STATE_WIDTH];
    for (uint64_t layer = 0; types && layer < s[QD_LAYERS]; layer++)
        runs &= qd_is_special_layer(config, layer) != qd_is_every(period, layer);
    return runs || qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "llama.cpp needs `layer_types` with attention at even intervals, and a "
                           "`linear_value_head_dim` equal to `linear_key_head_dim`");
}

static void read_gguf(qd_gguf_reader *r, const qd_arch *arch, qd_hparams *hp) {
    const uint64_t *s = hp->sizes;
    (void)arch;
    mark_layers(hp, qd_take_count(r, KEY_PERIOD, 4));
    qd_require(r, s[QD_STATE_INNER] == s[QD_STATE_HEADS] * s[QD_STATE_WIDTH], "such values");
}

/* Qwen3.5's RoPE frequencies go in turn to a token's time, row and column. In text, all three are
 * its position, so the config's own `mrope_section` would change nothing. */
static void write_gguf(const char *prefix, const qd_hparams *hp, qd_metadata *m) {
    uint64_t period = 1, frequencies = hp->sizes[QD_ROPE_WIDTH] / 2;
    while (period <= hp->sizes[QD_LAYERS] && hp->layer_features[period - 1] & QD_RECURRENT)
        period++;
    qd_put_number(m, prefix, KEY_PERIOD, GGUF_U32, (double)period);
    if (!qd_is_known("qwen35*", prefix))
        return;
    const uint64_t sections[] = {(frequencies + 2) / 3, (frequencies + 1) / 3, frequencies / 3, 0};
    qd_put_array(m, prefix, ".rope.dimension_sections", GGUF_I32);
    for (size_t i = 0; i < QD_COUNT(sections); i++)
        qd_add_number(m, (double)sections[i]);
}

const qd_quirks qd_delta_net_quirks = {
    .read_sizes = read_sizes, .read_gguf = read_gguf, .write_gguf = write_gguf};

const qd_arch qd_qwen3_5 = {
    .model_type = "qwen3_5_text",
    .class_stem = "Qwen3_5",
    DELTA_NET,
    .tensors = &dense,
    .size_names = {DELTA_SIZES},
    .gguf = {.name = "qwen35", .has_head_width_keys = true},
};

const qd_arch qd_qwen3_5_moe = {
    .model_type = "qwen3_5_moe_text",
    .class_stem = "Qwen3_5Moe",
    DELTA_NET,
    .tensors = &routing,
    .size_names = {DELTA_SIZES, QWEN_SHARED_SIZES},
    .gguf = {.name = "qwen35moe", .has_head_width_keys = true},
};
