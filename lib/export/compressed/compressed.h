/* The steps of the compressed-tensors target. docs/compressed-tensors.md has the layout. */
#ifndef QD_EXPORT_COMPRESSED_COMPRESSED_H
#define QD_EXPORT_COMPRESSED_COMPRESSED_H

#include "arch/hparams.h"
#include "export/target.h"
#include "formats/safetensors/compressed.h"

#define WEIGHT ".weight"

#define QD_NO_LINEAR_LAYER                                                                         \
    "no linear layer of the model would be quantized; format=onnx and safetensors quantize other " \
    "tensors too"

/* Whether it holds a matrix for each expert of a layer. */
bool qd_is_expert_stack(const qd_tensor *tensor);
/* Whether it is the matrix that PyTorch calls the `weight` of a module. */
bool qd_is_module_matrix(const qd_tensor *tensor);
/* Fills `hp`, or leaves `model->arch` NULL if its description does not serve for this folder. */
bool qd_compressed_sizes(qd_model *model, qd_hparams *hp, qd_error *error);
bool qd_compressed_check_recipe(const qd_recipe *recipe, qd_error *error);
/* Whether the config lists layers of the two recipes in one group. */
bool qd_share_group(const qd_recipe *a, const qd_recipe *b);
qd_study qd_compressed_study;
qd_adapt qd_compressed_adapt;

/* How the config must tell transformers which layers are quantized. */
typedef enum qd_load_method {
    QD_LOAD_BY_NAMES,    /* it lists the modules as the file names them */
    QD_LOAD_BY_PATTERNS, /* it lists regexes that still match after the modules have moved */
    /* transformers builds a plain model and decodes each layer as it reads it, so the lists do not
     * matter. It then takes one recipe for all layers. */
    QD_LOAD_DEQUANTIZED,
} qd_load_method;

qd_load_method qd_compressed_load_method(const qd_contents *contents);
/* The recipe of the config's first group, with which transformers decodes all experts. NULL if
 * nothing is quantized. */
const qd_recipe *qd_compressed_first_recipe(const qd_contents *contents);
qd_review qd_compressed_review_for_transformers, qd_compressed_review_for_vllm;

/* Returns config.json with its `quantization_config`. The caller frees it. */
json_t *qd_compressed_config(const qd_contents *contents, qd_error *error);

qd_writer qd_compressed_write;

#endif
