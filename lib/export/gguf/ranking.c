/* A language model that ranks documents by the logit of one token against that of another. For
 * Qwen3, llama.cpp takes those two rows of the output layer as a classifier. */
#include "arch/gguf/keys.h"
#include "core/warnings.h"
#include "export/gguf/metadata.h"
#include "formats/gguf/gguf.h"
#include "tensor/lazy.h"

#define JUDGE "Judge whether the Document meets the requirements"
#define TEMPLATE_KEY "tokenizer.chat_template.rerank"

static const char *const answers[] = {"yes", "no"};

/* What Qwen3-Reranker was trained on, from its model card. llama.cpp's server fills in the pair. */
static const char prompt[] =
    "<|im_start|>system\n" JUDGE " based on the Query and "
    "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
    "answer "
    "the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n";

static int64_t id_of(const qd_metadata *m, const char *word) {
    const qd_pair *tokens = qd_metadata_find(m, "tokenizer.ggml.", "tokens");
    qd_text token;
    size_t at = 0;
    for (int64_t id = 0; qd_pair_next_text(tokens, &at, &token); id++)
        if (token.length == strlen(word) && !memcmp(token.bytes, word, token.length))
            return id;
    return -1;
}

static bool add_classifier(const qd_tensor *output, const int64_t ids[2], qd_checkpoint *gguf,
                           qd_error *error) {
    uint64_t width = output->layout.cols;
    const qd_tensor *kept = qd_checkpoint_copy(gguf, output, sizeof *output, error);
    qd_piece_of rows[] = {{kept, (uint64_t)ids[0] * width}, {kept, (uint64_t)ids[1] * width}};
    qd_tensor classifier = {0};
    return kept &&
           qd_lazy_stack(&gguf->arena, rows, 2, &(qd_shape){2, {2, width}}, &classifier, error) &&
           qd_lazy_widen(&gguf->arena, &classifier, error) &&
           qd_checkpoint_add(gguf, GGUF_CLASSIFIER, &classifier, error);
}

static bool mentions(const qd_pair *pair, const char *words) {
    qd_text text;
    return qd_pair_next_text(pair, &(size_t){0}, &text) &&
           memmem(text.bytes, text.length, words, strlen(words));
}

/* sentence-transformers keeps a reranker's prompt as a chat template, with a role `document`. */
static bool put_prompt(qd_checkpoint *gguf, qd_error *error) {
    qd_metadata *m = &gguf->gguf->metadata;
    if (qd_metadata_find(m, "", TEMPLATE_KEY))
        return true;
    const qd_pair *own = qd_metadata_find(m, "", "tokenizer.chat_template");
    bool differs = mentions(own, "document") && !mentions(own, JUDGE);
    qd_put_text(m, "", TEMPLATE_KEY, prompt, strlen(prompt));
    return !differs || qd_warn(&gguf->warnings, QD_OUTPUTS_DIFFER, NULL, error,
                               "this reranker's prompt is a Jinja template, which llama.cpp cannot "
                               "use for reranking; write it as plain text with {query} and "
                               "{document} into additional_chat_templates/rerank.jinja");
}

bool qd_export_ranking(const qd_model *model, qd_ranking ranking, qd_checkpoint *gguf,
                       qd_error *error) {
    qd_metadata *m = &gguf->gguf->metadata;
    const char *prefix = model->arch->gguf.name;
    if (qd_metadata_find(m, prefix, GGUF_KEY_POOLING) || !(ranking.is_stated || ranking.is_named))
        return true;
    const qd_tensor *output = qd_tensor_named(gguf, "output.weight");
    output = output ? output : qd_tensor_named(gguf, "token_embd.weight");
    bool has_rows = true;
    for (size_t i = 0; i < QD_COUNT(answers); i++) {
        ranking.ids[i] = ranking.is_stated ? ranking.ids[i] : id_of(m, answers[i]);
        has_rows &= (uint64_t)ranking.ids[i] < output->layout.rows;
    }
    if (strcmp(prefix, "qwen3") != 0 || !has_rows)
        return qd_warn(
            &gguf->warnings, QD_OUTPUTS_DIFFER, NULL, error,
            "llama.cpp runs a reranker only if it has a classification head, or is a Qwen3 that "
            "scores by yes and no logits; format=compressed-tensors keeps the model as it is");
    qd_put_number(m, prefix, GGUF_KEY_POOLING, GGUF_U32, GGUF_RANK_POOLING);
    qd_put_array(m, prefix, GGUF_KEY_LABELS, GGUF_STRING);
    for (size_t i = 0; i < QD_COUNT(answers); i++)
        qd_add_text(m, answers[i], strlen(answers[i]));
    return put_prompt(gguf, error) && add_classifier(output, ranking.ids, gguf, error);
}
