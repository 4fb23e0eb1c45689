"""A Hugging Face model as a GGUF file that llama.cpp runs.

    python examples/to_llama_cpp.py hf://HuggingFaceTB/SmolLM2-135M-Instruct model.gguf
    python examples/to_llama_cpp.py FOLDER model.gguf --text sample.txt
    llama-completion -m model.gguf -p "Once upon a time"

With --text, the model first reads that text, and the columns that matter most to it are quantized
with most care. That needs torch and transformers, and shows how the client's hooks work.
For a model that quantd can run itself, the option `text` is simpler and loses less.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

import quantd

CONTEXT = 512


def importance_of(client: quantd.Client, folder: str, text: Path) -> quantd.Calibration:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(text.read_text("utf-8-sig"), return_tensors="pt").input_ids
    with torch.inference_mode(), client.calibrate(model, histogram=False) as calibration:
        for window in tokens.split(CONTEXT, dim=1):
            model(window)
    return calibration


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a folder, or a reference such as hf://owner/name")
    parser.add_argument("out", type=Path)
    parser.add_argument("--scheme", default="q4_k_m")
    parser.add_argument("--text", type=Path, help="a sample of what the model will read")
    arguments = parser.parse_args()

    with quantd.Client() as client, ExitStack() as cleanup:
        options = {"format": "gguf", "scheme": arguments.scheme}
        if arguments.text:
            importance = importance_of(
                client, arguments.model.removeprefix("hf://"), arguments.text
            )
            cleanup.callback(importance.delete)
            options |= {"method": "mse", "importance": importance}
        result = client.quantize(arguments.model, **options)
        print(f"{result.save(arguments.out)}: {result.bits_per_weight:.2f} bits per weight")
        result.delete()


if __name__ == "__main__":
    main()
