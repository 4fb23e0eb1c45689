"""GGUF files, and what llama.cpp's programs make of them."""

import json
import socket
import struct
import subprocess
from contextlib import contextmanager, suppress

import httpx
import numpy as np

from bench import converter
from harness.server import until


def read_gguf(path):
    """Pairs and tensors, with their types. The gguf package is slow on a large vocabulary."""
    data, at = path.read_bytes(), 8

    def take(kind):
        nonlocal at
        if kind == 9:
            item, count = take(4), take(10)
            return item, [take(item) for _ in range(count)]
        form = f"<{take(10)}s" if kind == 8 else "<" + "BbHhIif?__Qqd"[kind]
        [value] = struct.unpack_from(form, data, at)
        at += struct.calcsize(form)
        return value.decode() if kind == 8 else value

    tensor_count, pair_count = take(10), take(10)
    pairs = {take(8): (kind := take(4), take(kind)) for _ in range(pair_count)}
    assert len(pairs) == pair_count
    heads = [
        (take(8), [take(10) for _ in range(take(4))], take(4), take(10))
        for _ in range(tensor_count)
    ]
    data, ends = data[at + -at % 32 :], [head[-1] for head in heads[1:]] + [None]
    return pairs, {
        name: (dims, kind, data[start:end])
        for (name, dims, kind, start), end in zip(heads, ends, strict=False)
    }


def tokens_of(path, text):
    return json.loads(converter.run("llama-tokenize", "-m", path, "--ids", "-f", text))


def predictions(model, text, context, *flags):
    """The tokens of the text's first chunk, and log-probabilities after those of its second half
    but the last. llama.cpp cuts them off 16 below the largest."""
    saved = model.with_suffix(".logits")
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    sizes = ["-c", context, "-b", context, "--chunks", 1, "-t", 1]
    converter.run(
        "llama-perplexity",
        "-m",
        model,
        "-f",
        text,
        "--save-all-logits",
        saved,
        *exact,
        *sizes,
        *flags,
    )
    data = saved.read_bytes()
    _, vocabulary, chunks = np.frombuffer(data, "<i4", 3, 8)
    tokens = np.frombuffer(data, "<i4", context * chunks, 20)
    row = np.dtype(
        [("scale", "<f4"), ("least", "<f4"), ("steps", "<u2", vocabulary + vocabulary % 2)]
    )
    rows = np.frombuffer(data, row, offset=20 + tokens.nbytes)
    values = rows["steps"][:, :vocabulary] * rows["scale"][:, None] + rows["least"][:, None]
    return tokens.tolist(), values


@contextmanager
def listening(command, health, **options):
    """A client of a server on a free port of loopback, for which `command` makes the words."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [str(word) for word in command(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen(words, **quiet | options) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
    ):

        def is_ready():
            assert server.poll() is None, f"{words} has ended"
            with suppress(httpx.TransportError):
                return client.get(health).is_success

        try:
            until(is_ready)
            yield client
        finally:
            server.terminate()


def serving(model):
    sizes = "-c", 1024, "-t", 1, "-np", 1, "--no-warmup"
    return listening(lambda port: ["llama-server", "-m", model, "--port", port, *sizes], "/health")


def run(*command):
    done = subprocess.run(
        map(str, command), capture_output=True, text=True, errors="replace", timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def answer(model):
    command = [
        "llama-completion",
        "-m",
        model,
        "-p",
        "What is the capital of France?",
        "--single-turn",
        "-n",
        "12",
        "-c",
        "128",
        "-t",
        "1",
        "--temp",
        "0",
    ]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    ).stdout
