"""llama.cpp's convert_hf_to_gguf.py and llama-quantize, as scripts/install-peers leaves them."""

import subprocess
import sys
from pathlib import Path

HOME = Path(sys.prefix) / "share" / "llama.cpp"
SCRIPT = HOME / "convert_hf_to_gguf.py"


def run(*command: object) -> str:
    done = subprocess.run(
        [str(word) for word in command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=900,
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-4000:])
    return done.stdout


def convert(folder: Path, out: Path, outtype: str = "auto") -> Path:
    """`auto` keeps the precision of a 16-bit model."""
    run(sys.executable, SCRIPT, folder, "--outfile", out, "--outtype", outtype)
    return out


def quantize(model: Path, out: Path, scheme: str, threads: int = 1) -> Path:
    run("llama-quantize", "--pure", model, out, scheme, threads)
    return out
