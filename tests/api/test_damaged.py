"""Small or odd files that could cost far more than their size, or be misread."""

import json
import struct

import pytest

from harness.files import framed, pack, tar, untar, weights
from harness.server import SANITIZED, ok, refused
from support.small_llama import CONFIG, convert
from support.smallest import TOKENIZER

LAYER = {"model.layers.0.mlp.up_proj.weight": weights(4, 128)}


def config_after(server, text):
    files = {"config.json": text.encode(), "model.safetensors": LAYER}
    job = ok(server.send_files(files, format="compressed-tensors")).json()
    return json.loads(untar(server.result(job))["config.json"])


def test_only_integers_past_64_bits_become_reals(server):
    exact = {"most": 2**63 - 1, "least": -(2**63), "text": f'\\" {10**30}', "real": 1e22}
    huge = {"endless": 10**30, "odd": int(1e30), "next": 2**63, "below": -(2**64)}
    text = json.dumps(exact | huge).replace("1e+22", f"{10**22}.0")
    config = config_after(server, text)
    assert repr({name: config[name] for name in exact}) == repr(exact)
    assert {name: config[name] for name in huge} == {name: float(n) for name, n in huge.items()}


@pytest.mark.parametrize("name", ["config", "generation_config", "special_tokens_map"])
def test_a_huge_integer_beside_the_model_changes_nothing(server, name):
    files = {f"{name}.json": (CONFIG if name == "config" else {}) | {"limit": 10**30}}
    assert convert(server, files=files, response="blob").content == plain_model(server)


def plain_model(server):
    return ok(convert(server, response="blob")).content


def test_a_tokenizer_may_begin_with_a_byte_order_mark(server):
    files = {"tokenizer.json": json.dumps(TOKENIZER).encode("utf-8-sig")}
    assert convert(server, files=files, response="blob").content == plain_model(server)


def crowd(item, size=7 << 20):
    return b'{"x":[%s0]}' % (item * (size // len(item)))


def test_json_of_countless_tiny_values_is_refused_before_it_is_parsed(start):
    server, objects = start(), crowd(b"{},")
    peaks = [server.peak_memory()]

    def refused_cheaply(response, name):
        """Each counts alone, since what earlier ones freed goes back only once a second."""
        refused(response, 413, "too_large", name, "so many values")
        peaks.append(server.peak_memory())
        assert SANITIZED or peaks[-1] - peaks[-2] < 192 << 20

    members = b"{%s}" % b",".join(b'"%x":{}' % i for i in range(600_000))
    bodies = [("tokenizer.json", body) for body in (crowd(b'"",'), crowd(b"[],"), members)]
    names = ["tokenizer", "tokenizer_config", "config", "added_tokens", "special_tokens_map"]
    for name, body in bodies + [(f"{name}.json", objects) for name in names]:
        refused_cheaply(convert(server, files={name: body}), name)
    for name, body in {
        "a.index.json": objects,
        "a.safetensors": struct.pack("<Q", len(objects)) + objects,
        "result.safetensors": framed({"__metadata__": {"quantd": objects.decode()}}),
    }.items():
        refused_cheaply(server.send_files({name: body}), name)


def test_the_densest_safetensors_header_is_still_read(server):
    entry = '":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
    header = ("{" + ",".join(f'"{i:x}{entry}' for i in range(110_000)) + "}").encode()
    # The stray byte is found only once all entries are read, and spares a reply that lists them.
    reply = server.send(struct.pack("<Q", len(header)) + header + b"!")
    refused(reply, 400, "malformed_file", "1 bytes follow")


def test_names_that_promise_many_parts_cost_no_more_than_others(start):
    server, parts = start(), {f"{i}-00001-of-99999.gguf": b"" for i in range(40)}
    refused(server.send(tar(parts)), 422, "empty_input", "0-00001")
    assert SANITIZED or server.peak_memory() < 128 << 20


def test_the_files_that_a_result_carries_are_limited_in_all(server, root):
    (folder := root / "wordy").mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").write_bytes(pack(LAYER))
    for number in range(5):
        with (folder / f"{number}.model").open("wb") as hollow:
            hollow.truncate(60 << 20)
    reply = server.send(b"", source=f"file://{folder}", format="compressed-tensors", dry_run=True)
    refused(reply, 413, "too_large", "256 MiB in all")


def test_too_many_tensors_are_counted_before_their_header_is_parsed(start):
    server = start()
    entry = '{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
    header = ("{" + ",".join(f'"{i}":{entry}' for i in range(1_000_001)) + "}").encode()
    reply = server.send(len(header).to_bytes(8, "little") + header)
    refused(reply, 413, "too_large", "1000000 tensors")
    assert SANITIZED or server.peak_memory() < 4 * len(header)
