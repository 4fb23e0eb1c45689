/* BERT, RoBERTa and XLM-RoBERTa, for embeddings and for reranking. */
#include "arch/models/parts.h"
#include "arch/quirks.h"

// clang-format off
#define HEAD(what, hub, gguf, outputs) \
    {MATRIX(what, hub, gguf, outputs, QD_WIDTH), .feature = QD_CLASSIFIES}, {BIAS(what, hub, gguf, outputs, QD_CLASSIFIES)}
#define OUTER(body, pooler, classifier) \
    {MATRIX(QD_EMBEDDING, body "embeddings.word_embeddings", "token_embd", QD_VOCABULARY, QD_WIDTH)}, \
    {MATRIX(QD_POSITIONS, body "embeddings.position_embeddings", "position_embd", QD_CONTEXT, QD_WIDTH), \
     .form = QD_AFTER_POSITIONS, .is_float = true}, \
    {MATRIX(QD_TOKEN_TYPES, body "embeddings.token_type_embeddings", "token_types", QD_TYPES, QD_WIDTH), \
     .is_float = true}, \
    LAYER_NORM(QD_EMBEDDING_NORM, body "embeddings.LayerNorm", "token_embd_norm"), \
    HEAD(QD_POOLER, pooler, "cls", QD_WIDTH), HEAD(QD_CLASSIFIER, classifier, "cls.output", QD_LABELS)
#define ENCODER(table) \
    .tensors = &(table), .is_encoder = true, .activation = QD_UNGATED_GELU, \
    .has_layer_norms = true, .epsilon_name = "layer_norm_eps", .optional_features = QD_CLASSIFIES, \
    .default_context = 512, .size_names = {[QD_TYPES] = "type_vocab_size"}, .quirks = &quirks, \
    .defaults = JSON("layer_norm_eps": 1e-12, "type_vocab_size": 2, "pad_token_id": 1, \
                     "position_embedding_type": "absolute"), \
    .fixed = JSON("position_embedding_type": "absolute", "is_decoder": false), \
    .gguf = {.name = "bert", .derives_head_width = true}
// clang-format on

static const qd_tensor_spec bert_outer[] = {OUTER("bert.", "bert.pooler.dense", "classifier"), {0}};
static const qd_tensor_spec roberta_outer[] = {
    OUTER("roberta.", "classifier.dense", "classifier.out_proj"), {0}};
static const qd_tensor_spec layer[] = {
    LINEAR(QD_QUERY, "attention.self.query", "attn_q", QD_Q_WIDTH, QD_WIDTH, 0, 0),
    LINEAR(QD_KEY, "attention.self.key", "attn_k", QD_KV_WIDTH, QD_WIDTH, 0, 0),
    LINEAR(QD_VALUE, "attention.self.value", "attn_v", QD_KV_WIDTH, QD_WIDTH, 0, 0),
    LINEAR(QD_ATTENTION_OUTPUT, "attention.output.dense", "attn_output", QD_WIDTH, QD_Q_WIDTH, 0,
           0),
    LAYER_NORM(QD_ATTENTION_POST_NORM, "attention.output.LayerNorm", "attn_output_norm"),
    LINEAR(QD_UP, "intermediate.dense", "ffn_up", QD_FFN_WIDTH, QD_WIDTH, 0, 0),
    LINEAR(QD_DOWN, "output.dense", "ffn_down", QD_WIDTH, QD_FFN_WIDTH, 0, 0),
    LAYER_NORM(QD_FFN_POST_NORM, "output.LayerNorm", "layer_output_norm"),
    {0},
};
static const qd_tensor_table bert = {
    .hub_body = "bert.", .hub_layers = "encoder.layer.", .outer = bert_outer, .layer = layer};
static const qd_tensor_table roberta = {
    .hub_body = "roberta.", .hub_layers = "encoder.layer.", .outer = roberta_outer, .layer = layer};

/* RoBERTa's positions start after the id of its padding. */
static bool read_sizes(const qd_model *model, qd_hparams *hp, qd_error *error) {
    const json_t *config = model->checkpoint->config;
    uint64_t *s = hp->sizes, padding;
    size_t named = json_object_size(qd_setting(config, "id2label"));
    if (!qd_size_setting(config, "num_labels", named ? named : 2, 1 << 16, &s[QD_LABELS], error))
        return false;
    if (model->arch->tensors != &roberta)
        return true;
    if (!qd_count_setting(config, "pad_token_id", &padding, error))
        return false;
    s[QD_SKIPPED_POSITIONS] = padding + 1;
    s[QD_CONTEXT] -= QD_MIN(padding + 1, s[QD_CONTEXT]);
    return true;
}

static void write_gguf(const char *prefix, const qd_hparams *hp, qd_metadata *m) {
    qd_put_number(m, prefix, ".attention.causal", GGUF_BOOL, false);
    qd_put_number(m, "tokenizer.ggml.", "token_type_count", GGUF_U32, (double)hp->sizes[QD_TYPES]);
    if (hp->features & QD_CLASSIFIES)
        qd_put_number(m, prefix, GGUF_KEY_POOLING, GGUF_U32, GGUF_RANK_POOLING);
}

static const qd_quirks quirks = {.read_sizes = read_sizes, .write_gguf = write_gguf};

const qd_arch qd_bert = {.model_type = "bert", .class_stem = "Bert", ENCODER(bert)};
const qd_arch qd_roberta = {.model_type = "roberta", .class_stem = "Roberta", ENCODER(roberta)};
const qd_arch qd_xlm_roberta = {
    .model_type = "xlm-roberta", .class_stem = "XLMRoberta", ENCODER(roberta)};
