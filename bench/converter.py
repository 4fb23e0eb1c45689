"""llama.cpp's convert_hf_to_gguf.py and llama-quantize, as scripts/install-peers leaves them."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

HOME = Path(sys.prefix) / "share" / "llama.cpp"
SCRIPT = HOME / "convert_hf_to_gguf.py"


def run(*command: object) -> str:
    done = subprocess.run(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=3 * 3600,
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-4000:])
    return done.stdout


def convert(folder: Path, out: Path, outtype: str = "auto") -> Path:
    """`auto` keeps the precision of a 16-bit model."""
    run(sys.executable, SCRIPT, folder, "--outfile", out, "--outtype", outtype)
    return out


def without_masks(folder: Path, copy: Path) -> Path:
    """GPT-2's files hold its attention masks, which the converter fails on."""
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.safetensors"))
    tensors, masks = load_file(folder / "model.safetensors"), (".attn.bias", ".attn.masked_bias")
    kept = {name: x for name, x in tensors.items() if not name.endswith(masks)}
    save_file(kept, copy / "model.safetensors")
    return copy


def quantize(
    model: Path, out: Path, scheme: str, threads: int = 1, flags: Sequence[object] = ("--pure",)
) -> Path:
    run("llama-quantize", *flags, model, out, scheme, threads)
    return out


def from_hub(name: str, folder: Path) -> Path:
    """A real model as an f16 GGUF file."""
    files = ["config.json", "tokenizer*.json", "vocab.json", "merges.txt", "model.safetensors"]
    source, base = Path(snapshot_download(name, allow_patterns=files)), name.split("/")[1]
    if "gpt2" in name:
        source = without_masks(source, folder / base)
    return convert(source, folder / f"{base}.gguf", "f16")
