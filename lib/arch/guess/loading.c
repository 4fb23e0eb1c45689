/* The quirks of one model: those of its type, its class, the models inside it and its tensors. */
#include <stdio.h>

#include "arch/folder/ranking.h"
#include "arch/guess/guess.h"
#include "arch/guess/loading.h"
#include "formats/folder/folder.h"

enum { MAX_NESTING = 3, MAX_NAME = 512 };

/* Of their types, only these classes read the weight of a layer as they initialize it. */
#define HEADS_THAT_READ_WEIGHTS "@(@(Wav2Vec2|UniSpeech)*ForPreTraining|T5Gemma*Classification)"

bool qd_is_expert(const qd_tensor *tensor) {
    return qd_matches("*.experts.+([0-9]).*", tensor->name);
}

bool qd_is_in_layer(const qd_tensor *tensor) { return qd_matches("*.+([0-9]).*", tensor->name); }

bool qd_is_in_vision_tower(const qd_tensor *tensor) {
    return qd_matches("*@(vision|visual|image_tower)*", tensor->name);
}

const char *qd_absent_output(const qd_model *model, bool wherever) {
    const qd_checkpoint *checkpoint = model->checkpoint;
    for (size_t i = 0; wherever && i < checkpoint->tensors.count; i++)
        if (qd_module_of(model, qd_tensor_at(checkpoint, i)) == QD_OUTPUT_MODULE)
            return NULL;
    return qd_tensor_named(checkpoint, "lm_head.weight") ? NULL : "lm_head";
}

/* A model has its own output layer and prefix, and takes the other quirks from its parts. */
static unsigned quirks_of_parts(const json_t *config, int depth) {
    unsigned all = 0;
    const char *key;
    json_t *part;
    json_object_foreach ((json_t *)config, key, part) {
        if (!json_is_object(part) || depth == MAX_NESTING)
            continue;
        unsigned quirks = qd_quirks_of_type(qd_model_type(part)) | quirks_of_parts(part, depth + 1);
        if (quirks & QD_READS_WEIGHTS && !strcmp(key, "vision_config"))
            quirks = (quirks & ~(unsigned)QD_READS_WEIGHTS) | QD_VISION_READS_WEIGHTS;
        if (quirks & QD_CONV1D)
            quirks |= QD_RENAMED;
        all |= quirks & ~(unsigned)(QD_HIDDEN_LINEAR | QD_UNTRIED | QD_CONV1D);
    }
    return all;
}

/* A batch norm that can be trained also counts its batches. */
static bool is_frozen_mean(const qd_checkpoint *checkpoint, const char *name) {
    char counter[MAX_NAME];
    if (!qd_matches("*.running_mean", name))
        return false;
    snprintf(counter, sizeof counter, "%.*snum_batches_tracked",
             (int)(strlen(name) - strlen("running_mean")), name);
    return !qd_tensor_named(checkpoint, counter);
}

static unsigned quirks_of_tensors(const qd_checkpoint *checkpoint, const char *class_name) {
    /* Older checkpoints of OPT, BLOOM and others were saved from the base class. */
    bool expects_prefix = qd_matches("*@(For*|LMHeadModel)", class_name);
    unsigned quirks = 0;
    for (size_t i = 0; i < checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(checkpoint, i);
        if (expects_prefix &&
            qd_matches("@(h|layers|decoder.layers|encoder.layer).0.*", tensor->name))
            quirks |= QD_OTHER_PREFIX;
        if (qd_is_expert(tensor))
            quirks |= QD_MERGES_EXPERTS;
        if (is_frozen_mean(checkpoint, tensor->name))
            quirks |= QD_FROZEN_NORMS;
    }
    return quirks;
}

static bool may_predict_tokens(const char *class_name) {
    return !class_name ||
           qd_matches("*@(LM*|PreTraining|Generation*|To@(Text|Speech)|MTModel|CTC|Decoder*)",
                      class_name);
}

static unsigned quirks_of_class(const qd_model *model) {
    const json_t *config = model->checkpoint->config;
    bool is_alone = model->arch && !model->arch->is_encoder && qd_language_config(config) == config;
    unsigned quirks = qd_quirks_of_type(is_alone ? model->arch->model_type : qd_model_type(config));
    if (is_alone)
        return quirks | quirks_of_tensors(model->checkpoint, NULL) |
               (!*model->body != (model->head == QD_NO_HEAD) ? QD_OTHER_PREFIX : 0);
    /* A model that brings its own code is built by the code that saved it. */
    if (!qd_model_type(config) || (quirks == QD_UNTRIED && qd_has_own_code(config)))
        return 0;
    const char *class_name = qd_class_name(config);
    if (qd_matches(HEADS_THAT_READ_WEIGHTS, class_name))
        quirks |= QD_READS_WEIGHTS;
    if (may_predict_tokens(class_name)) {
        if (qd_ties_other_head(qd_model_type(config)) &&
            !json_is_false(json_object_get(config, "tie_word_embeddings")))
            quirks |= QD_HIDDEN_LINEAR;
        if (json_is_true(json_object_get(config, "is_encoder_decoder")))
            quirks |= QD_CALLS_ENCODER;
    }
    return quirks | quirks_of_parts(config, 0) | quirks_of_tensors(model->checkpoint, class_name);
}

unsigned qd_quirks_of(const qd_model *model) {
    const json_t *config = model->checkpoint->config;
    bool is_for_sentences = qd_checkpoint_extra(model->checkpoint, "modules.json") ||
                            qd_is_marked_reranker(config) ||
                            json_object_get(config, "sentence_transformers") ||
                            json_object_get(config, "sbert_ce_default_activation_function");
    /* Such a model is used by get_text_features() and the like. */
    bool has_towers =
        json_object_get(config, "text_config") && qd_matches("*Model", qd_class_name(config));
    return quirks_of_class(model) | (is_for_sentences || has_towers ? QD_SKIPS_HOOKS : 0);
}
