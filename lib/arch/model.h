/* A checkpoint seen as a model: which architecture it is, and what each tensor is for. Where there
 * is no description, or the description lacks a tensor, the answers are guesses from names. */
#ifndef QD_ARCH_MODEL_H
#define QD_ARCH_MODEL_H

#include "arch/description.h"
#include "arch/usage.h"
#include "formats/checkpoint.h"

typedef enum qd_naming { QD_HUB_NAMES, QD_GGUF_NAMES } qd_naming;

/* What follows the last norm. */
typedef enum qd_head {
    QD_LANGUAGE_HEAD,
    QD_NO_HEAD,         /* a base class, or an embedding model */
    QD_CLASSIFIER_HEAD, /* reward models too */
} qd_head;

typedef struct qd_model {
    const qd_checkpoint *checkpoint;
    const qd_arch *arch; /* NULL if it has no description */
    qd_naming naming;
    qd_head head;
    /* What a folder's names have in place of the table's `hub_body`, and before its other names. A
     * base class saves no body, and a vision-language model puts its language model deeper. */
    const char *body, *top;
    bool is_tied; /* a folder's config makes the embeddings the output layer */
    /* Set by a target whose loader takes one group size for all layers, or for all experts: the
     * greatest common divisor of their rows' lengths. Otherwise 0. */
    uint64_t layers_divisor, experts_divisor;
} qd_model;

/* Reads only the config or the metadata, and checks nothing. The checkpoint must outlive it. */
qd_model qd_model_of(const qd_checkpoint *checkpoint);

qd_usage qd_usage_of(const qd_model *model, const qd_tensor *tensor);
/* Of a tensor with a Hub name. */
qd_module qd_module_of(const qd_model *model, const qd_tensor *tensor);
/* Whether it is of a part that no description has and that vLLM may build unquantized: a tower, its
 * projector, or what multi-token prediction (MTP) adds. */
bool qd_is_beside_decoder(const qd_model *model, const qd_tensor *tensor);
/* Of a tensor with a GGUF name: whether llama.cpp needs it as floats. */
bool qd_stays_float(const qd_model *model, const qd_tensor *tensor);
/* Whether the checkpoint is a whole model, and this is surely one of its weights or biases. */
bool qd_is_parameter(const qd_model *model, const qd_tensor *tensor);
/* The weight or the bias of the norm whose output a matrix takes, or NULL. */
const qd_tensor *qd_norm_before(const qd_model *model, qd_usage usage, bool is_bias);

/* ---- Only of models with a description. Tensors outside the layers take any `layer`. ---- */

enum { QD_NAME_BYTES = 128 };

/* NULL if the architecture has no such tensor. */
const qd_tensor_spec *qd_spec_for(const qd_arch *arch, qd_role role, bool is_bias);
/* Returns `name`. */
const char *qd_spec_name(const qd_model *model, const qd_tensor_spec *spec, uint64_t layer,
                         char name[QD_NAME_BYTES]);
/* The same for one expert, by the spec's `apart_name`. */
const char *qd_expert_name(const qd_model *model, const qd_tensor_spec *spec, uint64_t layer,
                           uint64_t expert, char name[QD_NAME_BYTES]);
const qd_tensor *qd_expert_tensor(const qd_model *model, const qd_tensor_spec *spec, uint64_t layer,
                                  uint64_t expert);
/* NULL if the checkpoint lacks it, or if `spec` is NULL. */
const qd_tensor *qd_spec_tensor(const qd_model *model, const qd_tensor_spec *spec, uint64_t layer);

static inline const qd_tensor *qd_model_weight(const qd_model *model, qd_role role,
                                               uint64_t layer) {
    return qd_spec_tensor(model, qd_spec_for(model->arch, role, false), layer);
}

/* Ends the error's sentence with the list of described types. Returns false. */
bool qd_fail_with_types(bool with_encoders, qd_error *error);

/* ---- The config of a folder ---- */

/* NULL if it has none. */
const char *qd_model_type(const json_t *config);
/* That of the language model, if this is a vision-language model of a kind that quantd knows; or
 * else the config itself. */
const json_t *qd_language_config(const json_t *config);
/* The first of `architectures`, or NULL. */
const char *qd_class_name(const json_t *config);
/* Whether it names code of its own for the model, whose tensors may then be any. */
bool qd_has_own_code(const json_t *config);

#endif
