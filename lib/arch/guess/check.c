/* The check of a model without a description, and its rules for embeddings and heads. */
#include "arch/guess/guess.h"
#include "arch/guess/inspection.h"
#include "arch/guess/loading.h"
#include "arch/guess/undescribed.h"
#include "formats/folder/folder.h"

#define EMBEDDINGS                                                                                 \
    QD_PARENTS "?(decoder.)@(embed_tokens|embed_in|wte|shared|embeddings|?(embeddings.)@(word|"    \
               "tok)_embeddings)"                                                                  \
               ".weight"
#define OUTPUT QD_PARENTS "@(lm_head|embed_out).weight"
#define LANGUAGE_CLASSES "*@(ForCausalLM|LMHeadModel|ForMaskedLM|ForConditionalGeneration)"
#define CLASSIFIERS "*For@(Sequence|Token|Image|Audio)Classification"
/* Their embeddings or heads have rows for more tokens than `vocab_size`, or for fewer. */
#define OWN_VOCABULARIES                                                                           \
    "@(mllama*|cpmant|moshi*|marian|fsmt|musicgen*|bark|csm|inkling*|higgs_audio*|kyutai*)"

static bool is_matrix(const qd_tensor *tensor) { return tensor->layout.shape.rank == 2; }

/* How many matrices have this many rows. */
static size_t count_with_rows(const qd_checkpoint *checkpoint, uint64_t rows) {
    size_t count = 0;
    for (size_t i = 0; i < checkpoint->tensors.count; i++)
        count += is_matrix(qd_tensor_at(checkpoint, i)) &&
                 qd_tensor_at(checkpoint, i)->layout.rows == rows;
    return count;
}

static bool check_token_matrix(const qd_inspection *in, const qd_tensor *tensor, const json_t *text,
                               uint64_t vocabulary) {
    static const char *const widths[] = {"hidden_size", "d_model", "n_embd", "dim", NULL};
    static const char *const own_widths[] = {"embedding_size", "input_embedding_size",
                                             "word_embed_proj_dim", NULL};
    if (tensor->layout.rows != vocabulary)
        return qd_report_damage(in, QD_DIMENSION_MISMATCH,
                                "tensor '%.200s' has %" PRIu64
                                " rows, but config.json has the `vocab_size` %" PRIu64,
                                tensor->name, tensor->layout.rows, vocabulary);
    uint64_t width = 0, own_width = 0, cols = tensor->layout.cols;
    const char *key = qd_first_count(text, widths, &width);
    qd_first_count(text, own_widths, &own_width);
    return !key || cols == width || cols == own_width ||
           qd_report_damage(in, QD_DIMENSION_MISMATCH,
                            "tensor '%.200s' has %" PRIu64
                            " columns, but config.json has the `%s` %" PRIu64,
                            tensor->name, cols, key, width);
}

/* Some versions of transformers go by the outer config, and others by the language model's. */
static bool is_untied(const json_t *config) {
    return json_is_false(json_object_get(qd_text_config(config), "tie_word_embeddings")) &&
           !json_is_true(json_object_get(config, "tie_word_embeddings"));
}

static bool inspect_vocabulary(const qd_inspection *in, const char *class_name) {
    const qd_checkpoint *checkpoint = in->model->checkpoint;
    const json_t *config = checkpoint->config, *text = qd_text_config(config);
    uint64_t vocabulary;
    if (!qd_first_count(text, (const char *[]){"vocab_size", NULL}, &vocabulary) ||
        qd_matches(OWN_VOCABULARIES, qd_model_type(config)))
        return true;
    const qd_tensor *embeddings = NULL, *output = NULL;
    for (size_t i = 0; i < checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(checkpoint, i);
        if (!is_matrix(tensor) || qd_is_in_layer(tensor))
            continue;
        if (!embeddings && qd_matches(EMBEDDINGS, tensor->name))
            embeddings = tensor;
        if (!output && qd_matches(OUTPUT, tensor->name))
            output = tensor;
    }
    if ((embeddings && !check_token_matrix(in, embeddings, text, vocabulary)) ||
        (output && !check_token_matrix(in, output, text, vocabulary)))
        return false;
    /* sentence-transformers loads only the body, whatever class the config names. */
    if (!qd_matches(LANGUAGE_CLASSES, class_name) || (embeddings && output) ||
        qd_checkpoint_extra(checkpoint, "modules.json"))
        return true;
    size_t found = count_with_rows(checkpoint, vocabulary);
    if (!found && !embeddings && !output)
        return qd_report_damage(in, QD_MALFORMED_FILE,
                                "the embeddings are missing: no matrix has the %" PRIu64
                                " rows of `vocab_size`",
                                vocabulary);
    return found != 1 || !is_untied(config) ||
           qd_report_damage(in, QD_MALFORMED_FILE,
                            "config.json has `tie_word_embeddings` false, but the %s missing",
                            output ? "embeddings are" : "output layer (such as lm_head) is");
}

static bool has_head(const qd_model *model, uint64_t labels) {
    for (size_t i = 0; i < model->checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(model->checkpoint, i);
        if (is_matrix(tensor) && tensor->layout.rows == labels &&
            qd_module_of(model, tensor) != QD_PLAIN_MODULE)
            return true;
    }
    return false;
}

static bool inspect_labels(const qd_inspection *in, const char *class_name) {
    const json_t *config = in->model->checkpoint->config;
    uint64_t labels = json_object_size(json_object_get(config, "id2label"));
    qd_first_count(config, (const char *[]){"num_labels", NULL}, &labels);
    labels = labels ? labels : 2; /* as transformers has it */
    return !qd_matches(CLASSIFIERS, class_name) || has_head(in->model, labels) ||
           qd_report_damage(in, QD_DIMENSION_MISMATCH,
                            "config.json makes it a %.100s of %" PRIu64
                            " labels, but its head is missing or has another shape",
                            class_name, labels);
}

bool qd_check_undescribed(const qd_model *model, qd_list *warnings, qd_error *error) {
    const json_t *config = model->checkpoint->config;
    const char *class_name = qd_class_name(config);
    const qd_inspection in = {
        .model = model,
        .is_familiar =
            !(qd_quirks_of_type(qd_model_type(config)) & QD_UNTRIED) && !qd_has_own_code(config),
        .warnings = warnings,
        .error = error,
    };
    return qd_inspect_layers(&in) && inspect_vocabulary(&in, class_name) &&
           inspect_labels(&in, class_name);
}
