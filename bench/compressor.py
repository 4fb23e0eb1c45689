"""llm-compressor's int4, as a program: METHOD MODEL IDS.npy OUT. It prints its seconds.

It runs in an environment of its own, as it wants other versions of transformers than the tests do.
"""

import sys
import time

import numpy as np
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform.awq import AWQModifier
from llmcompressor.pipelines.cache import IntermediatesCache
from transformers import AutoModelForCausalLM

WEIGHTS = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 64}


def main(method: str, folder: str, ids: str, out: str) -> None:
    IntermediatesCache.pin_memory = lambda *_: None  # AWQ calls it, and it fails without a GPU
    rows = np.load(ids)
    data = Dataset.from_dict({"input_ids": rows, "attention_mask": np.ones_like(rows)})
    scheme = {
        "config_groups": {"all": {"targets": ["Linear"], "weights": WEIGHTS}},
        "ignore": ["lm_head"],
    }
    recipe = (
        [GPTQModifier(**scheme)]
        if method == "GPTQ"
        else [AWQModifier(duo_scaling="both"), QuantizationModifier(**scheme)]
    )
    start = time.perf_counter()
    model = AutoModelForCausalLM.from_pretrained(folder)
    oneshot(model=model, dataset=data, recipe=recipe, num_calibration_samples=len(rows))
    model.save_pretrained(out, save_compressed=True)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
