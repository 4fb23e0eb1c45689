/* compressed-tensors: a Hugging Face folder whose config.json has a `quantization_config`, and in
 * whose safetensors a quantized linear layer `m` is:
 *
 *     integers  m.weight_packed  I32 [rows, columns * bits / 32], each code plus 2^(bits - 1)
 *               m.weight_shape   I64 [2]
 *     fp8       m.weight         F8_E4M3 [rows, columns]
 *     both      m.weight_scale   the model's dtype: [1], [rows, 1] or [rows, groups in a row]
 *
 * Words are little-endian and fill from the lowest bit: our own packing, but for the offset. */
#ifndef QD_FORMATS_SAFETENSORS_COMPRESSED_H
#define QD_FORMATS_SAFETENSORS_COMPRESSED_H

#include "formats/folder/folder.h"

#define QUANTIZATION_CONFIG "quantization_config"
#define COMPRESSED_TENSORS "compressed-tensors"
#define PACKED_FORMAT "pack-quantized"

/* Joins the entries of each layer that we can decode into one quantized tensor. */
bool qd_compressed_regroup(qd_checkpoint *checkpoint, qd_error *error);

/* Whether the tensor is the codes or the scales of a layer that another tool has quantized. */
bool qd_is_foreign_part(const qd_checkpoint *checkpoint, const qd_tensor *tensor);

#endif
