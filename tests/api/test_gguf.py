"""GGUF in and out, judged by the gguf package."""

import gguf
import numpy as np
import pytest

from harness import files
from harness.files import weights
from harness.server import ok, refused, warnings_of

Type = gguf.GGMLQuantizationType
MODEL = {
    "token_embd.weight": weights(10, 64).astype("f2"),
    "position_embd.weight": weights(4, 64),
    "blk.0.attn_norm.weight": weights(2, 64),
    "blk.0.ffn_gate_inp.weight": weights(4, 64),
    "blk.0.ffn_up_exps.weight": weights(4, 5, 64),
    "blk.0.ffn_up_exps.bias": weights(4, 64),
    "ids": np.arange(3, dtype="i4"),
}
QUANTIZED = ["token_embd.weight", "blk.0.ffn_up_exps.weight"]


def write(folder, tensors, alignment=None, **keywords):
    writer = gguf.GGUFWriter(folder / "in.gguf", "test", **keywords)
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_file_type(1)
    writer.add_token_list(["a", "", "\u00e9" * 40_000])
    writer.add_array("test.floats", [0.5, 1.5])
    writer.add_bool("test.flag", True)
    writer.add_uint64("test." + "long" * 40, 2**63)
    for name, x in tensors.items():
        x, raw_type = x if isinstance(x, tuple) else (x, None)
        writer.add_tensor(name, x, raw_dtype=raw_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return [path.read_bytes() for path in sorted(folder.glob("in*.gguf"))]


@pytest.fixture
def read(tmp_path_factory):
    def read_blob(blob):
        path = tmp_path_factory.mktemp("gguf") / "out.gguf"
        path.write_bytes(blob)
        reader = gguf.GGUFReader(path)
        pairs = {
            key: (f.types, f.contents())
            for key, f in reader.fields.items()
            if not key.startswith("GGUF.")
        }
        return pairs, {tensor.name: tensor for tensor in reader.tensors}

    return read_blob


@pytest.mark.parametrize("scheme", ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"])
@pytest.mark.parametrize("alignment", [None, 256])
def test_a_model_keeps_its_metadata_and_what_must_stay_float(
    server, tmp_path, read, scheme, alignment
):
    [body] = write(tmp_path, MODEL, alignment)
    job = server.job(body, scheme=scheme)
    blob = server.result(job)
    (before, _), (after, tensors) = read(body), read(blob)
    assert after.pop("general.file_type")[1] == gguf.LlamaFileType[f"MOSTLY_{scheme.upper()}"]
    assert after.pop("general.quantization_version")[1] == gguf.GGML_QUANT_VERSION
    assert after == {key: value for key, value in before.items() if key != "general.file_type"}
    assert job["result"]["format"] == "gguf" and len(job["tensors"][0]["scales"]) == 20
    back = files.unpack(server.blob(blob, "/dequantize"))
    assert list(tensors) == list(MODEL)
    for name, x in MODEL.items():
        tensor = tensors[name]
        assert tuple(tensor.shape[::-1]) == x.shape == back[name].shape
        if name in QUANTIZED:
            assert tensor.data.tobytes() == server.blob(x, scheme=scheme, format="raw")
            np.testing.assert_array_equal(
                back[name], gguf.dequantize(tensor.data, Type[scheme.upper()])
            )
        else:
            assert tensor.data.tobytes() == x.tobytes() == back[name].tobytes()


def test_the_parts_of_a_split_model_give_the_result_of_the_whole(server, tmp_path):
    (tmp_path / "whole").mkdir()
    [whole], parts = write(tmp_path / "whole", MODEL), write(tmp_path, MODEL, split_max_tensors=3)

    def send(chosen):
        return server.post(
            "/quantize?scheme=q4_0&response=blob", files=[("file", part) for part in chosen]
        )

    assert len(parts) == 3 and ok(send(parts)).content == server.blob(whole, scheme="q4_0")
    refused(send(parts[::2]), 400, "malformed_file", "00002-of-00003")
    refused(send([*parts, whole]), 400, "malformed_file", "another part")


@pytest.mark.parametrize(
    "kind",
    [
        kind
        for kind in Type
        if gguf.GGML_QUANT_SIZES[kind][0] > 1 and kind.name not in ("Q8_1", "Q8_K")
    ],
)
def test_tensors_that_are_already_quantized_are_decoded(server, tmp_path, read, kind):
    blocks = np.random.default_rng(0).integers(
        0, 100, (3, 2 * gguf.GGML_QUANT_SIZES[kind][1]), "u1"
    )
    [body] = write(tmp_path, {"a.weight": (blocks, kind), "b.weight": weights(2, 32)})
    job = server.job(body, scheme="f32")
    _, tensors = read(server.result(job))
    assert warnings_of(job) == ["already_quantized"]
    decoded = files.unpack(server.blob(body, "/dequantize"))["a.weight"]
    assert np.array_equal(tensors["a.weight"].data, decoded)
    _, kept = read(server.blob(body, scheme="q8_0", exclude="a.weight"))
    assert (kept["a.weight"].tensor_type, kept["a.weight"].data.tobytes()) == (
        kind,
        blocks.tobytes(),
    )


def test_any_checkpoint_becomes_plain_tensors(server, read):
    tensors = {
        "w": weights(3, 2, 64).astype(files.FLOATS["bf16"]),
        "odd": weights(2, 40),
        "step": np.array(7),
    }
    job = server.job(files.pack(tensors, {"note": "n"}), scheme="q5_0", format="gguf")
    pairs, found = read(server.result(job))
    assert [tensor.tensor_type for tensor in found.values()] == [Type.Q5_0, Type.F16, Type.I64]
    assert found["odd"].data.tobytes() == tensors["odd"].astype("f2").tobytes()
    assert warnings_of(job) == ["scheme_fallback"] and pairs["safetensors.note"][1] == "n"


@pytest.mark.parametrize(
    "tensors, scheme, status, code, word",
    [
        ({"n" * 64: weights(2, 32)}, "q4_0", 422, "unsupported_model", "63"),
        ({"w": weights(1, 1, 1, 2, 32)}, "q4_0", 422, "unsupported_model", "4 dimensions"),
        ({"w": weights(2, 32), "flag": np.array([True])}, "q4_0", 422, "unsupported_dtype", "bool"),
        ({"w": weights(2, 32)}, "int8", 400, "invalid_option", "q8_0"),
    ],
)
def test_what_gguf_cannot_hold_is_an_error_at_planning(server, tensors, scheme, status, code, word):
    refused(server.send(tensors, scheme=scheme, format="gguf", dry_run=True), status, code, word)


def test_a_cut_or_damaged_file_is_refused_or_read_but_never_breaks_the_server(server):
    body = server.blob(
        files.pack({"a": weights(2, 32), "b": weights(8)}, {"k": "v"}), scheme="q4_0", format="gguf"
    )
    for length in range(4, len(body), 3):
        refused(server.send(body[:length], "/dequantize"), 400, "malformed_file", "cut short")
    for at in range(4, len(body)):
        for byte in 0, 9, 255:
            damaged = body[:at] + bytes([byte]) + body[at + 1 :]
            assert server.send(damaged, scheme="q8_0", response="blob").status_code < 500
