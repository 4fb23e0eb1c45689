"""Loading a model, and scales as the compressed-tensors package finds them."""

import transformers
from compressed_tensors.quantization import utils

LOAD = transformers.AutoModelForCausalLM.from_pretrained


def calibrate(layer):
    args, w = layer.quantization_scheme.weights, layer.weight.data
    rows, cols = args.block_structure or (1, args.group_size or w.shape[1])
    blocks = w.view(1, w.shape[0], 1, -1) if args.strategy == "tensor" else None
    blocks = w.view(w.shape[0] // rows, rows, -1, cols) if blocks is None else blocks
    overall = None
    if hasattr(layer, "weight_global_scale"):
        overall = layer.weight_global_scale.data.copy_(utils.generate_gparam(w.min(), w.max()))
    found = utils.calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, overall)
    for parameter, values in zip((layer.weight_scale, layer.weight_zero_point), found, strict=True):
        parameter.data.copy_(values.view_as(parameter))
