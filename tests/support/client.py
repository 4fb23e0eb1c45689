"""The Python client, and programs that use it, aimed at a test's own server."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

import quantd
from harness.server import ENVIRONMENT

# A program that prints how much its peak memory grows in `measured()`, after `warm()`.
# glibc is told to give large blocks back at once, as how many it would keep is a matter of chance.
PEAK = """
import ctypes
M_MMAP_THRESHOLD = -3
assert ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 10)
warm()
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
before = peak()
measured()
print(peak() - before)
"""


def connect(url, api_key="", **settings):
    with mock.patch.dict(os.environ, ENVIRONMENT, clear=True):
        return quantd.Client(url, api_key, **settings)


@contextmanager
def raises(code, status):
    with pytest.raises(quantd.QuantdError) as caught:
        yield caught
    assert (caught.value.code, caught.value.status) == (code, status), caught.value


def python(server, *arguments, env=None, **keywords):
    own = {"QUANTD_URL": server.url, "QUANTD_API_KEY": "", "PYTHONPATH": os.path.abspath("python")}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=ENVIRONMENT | own | (env or {}),
        text=True,
        timeout=600,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | keywords,
    )
    assert done.returncode == 0, done.stderr
    return done


def manual(page="docs/python.md"):
    return "".join(re.findall(r"```python\n(.*?)```", Path(page).read_text(), re.S))


CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\n' + message['content']"
    " + '<|im_end|>' + '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
PAIRS = [
    (f"What does node {i} return?", f"It returns the value {i * 37}, naïvely.") for i in range(24)
]
CHATS = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in PAIRS]


def save_chat_model(folder, template=CHATML, bos=None):
    """A tiny Llama and its tokenizer, which it returns. It needs transformers."""
    import transformers
    from tokenizers import pre_tokenizers

    from support.saved_models import build
    from support.tokenizer_files import trained

    folder.mkdir()
    trained(folder, pre_tokenizers.ByteLevel(False), bos=bos)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.chat_template, tokenizer.pad_token = template, "</s>"
    tokenizer.save_pretrained(folder)
    build(folder, "Llama", "f32", {"bos_token_id": 0, "eos_token_id": 1})
    return tokenizer
