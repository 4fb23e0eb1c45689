/* compressed-tensors: a Hugging Face folder whose config.json has a `quantization_config`, and in
 * whose safetensors a quantized linear layer is several entries. docs/compressed-tensors.md lists
 * them. Words are little-endian and fill from the lowest bit: our own packing, but for an offset.
 */
#ifndef QD_FORMATS_SAFETENSORS_COMPRESSED_H
#define QD_FORMATS_SAFETENSORS_COMPRESSED_H

#include "formats/folder/folder.h"

#define QUANTIZATION_CONFIG "quantization_config"
#define COMPRESSED_TENSORS "compressed-tensors"
#define CACHE_SCHEME "kv_cache_scheme"

enum { QD_MAX_ENTRY_NAME = 1024 };

/* Whether a layer has `weight_packed` in place of `weight`. */
static inline bool qd_is_packed(const qd_recipe *recipe) {
    return recipe->offset_codes || recipe->scheme->is_fp4;
}

bool qd_is_compressed(const json_t *config);

/* vLLM takes the entries of a gpt-oss expert only under names of its own, such as
 * experts.0.w13_weight_scale for experts.0.gate_up_proj.weight_scale. */
typedef enum qd_spelling { QD_MODULE_SPELLING, QD_VLLM_SPELLING } qd_spelling;
/* Returns `name`, or the same in the `wanted` spelling in `made`. */
const char *qd_compressed_spell(const json_t *config, const char *name, qd_spelling wanted,
                                char made[QD_MAX_ENTRY_NAME]);

/* The dtype that loaders run the model in, and cast its scales to. */
qd_dtype qd_compressed_dtype(const json_t *config, qd_dtype fallback);

/* What follows the layer's name in that of a part's entry. NULL if it is not named so. */
const char *qd_compressed_leaf(const qd_recipe *recipe, qd_part part);
/* The entry for the cache's scale. False unless the weight is a k_proj's or a v_proj's. */
bool qd_compressed_cache_name(const char *weight, char name[QD_MAX_ENTRY_NAME]);

/* A member of `config_groups`, without its targets. NULL if memory ran out. */
json_t *qd_compressed_group(const qd_recipe *recipe);
/* Its `input_activations`. The cache's scheme is written as those of QD_FP8_STATIC_INPUTS. */
json_t *qd_compressed_inputs(qd_inputs inputs);
/* False for weights that we cannot decode. The entries tell the scales' dtype and the packing. */
bool qd_compressed_parse_group(const json_t *group, qd_recipe *recipe);
/* Any that we do not know count as plain. */
qd_inputs qd_compressed_parse_inputs(const json_t *given);

/* Joins the entries of each layer that we can decode into one quantized tensor. */
bool qd_compressed_regroup(qd_checkpoint *checkpoint, qd_error *error);

/* Whether the tensor is the codes or the scales of a layer that another tool has quantized. */
bool qd_is_foreign_part(const qd_checkpoint *checkpoint, const qd_tensor *tensor);

#endif
