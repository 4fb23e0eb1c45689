"""llm-compressor, as a program: METHOD MODEL IDS.npy OUT [DTYPE]. It prints its seconds.

It runs in an environment of its own, as it wants other versions of transformers than the tests do.
"""

import sys
import time
from typing import Any

import numpy as np
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform.awq import AWQModifier
from llmcompressor.modifiers.transform.smoothquant import SmoothQuantModifier
from llmcompressor.pipelines.cache import IntermediatesCache
from transformers import AutoModelForCausalLM

WEIGHTS = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 64}


def recipe_of(method: str) -> list[Any]:
    """Those of the presets are as llm-compressor's examples have them."""
    kept = {"ignore": ["lm_head", "re:.*router.*"]}
    int4 = {"config_groups": {"all": {"targets": ["Linear"], "weights": WEIGHTS}}} | kept
    preset = {"scheme": method.split()[0].upper(), "targets": "Linear"} | kept
    if method == "GPTQ":
        return [GPTQModifier(**int4)]
    if method == "AWQ":
        return [AWQModifier(duo_scaling="both"), QuantizationModifier(**int4)]
    smoothing = [SmoothQuantModifier(smoothing_strength=0.8)] if "SmoothQuant" in method else []
    return [*smoothing, (GPTQModifier if "GPTQ" in method else QuantizationModifier)(**preset)]


def main(method: str, folder: str, ids: str, out: str, dtype: str = "auto") -> None:
    IntermediatesCache.pin_memory = lambda *_: None  # AWQ calls it, and it fails without a GPU
    rows = np.load(ids)
    data = Dataset.from_dict({"input_ids": rows, "attention_mask": np.ones_like(rows)})
    recipe, needs_data = recipe_of(method), method != "fp8_dynamic"
    start = time.perf_counter()
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    calibration = {"dataset": data, "num_calibration_samples": len(rows)} if needs_data else {}
    oneshot(model=model, recipe=recipe, **calibration)
    model.save_pretrained(out, save_compressed=True)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
