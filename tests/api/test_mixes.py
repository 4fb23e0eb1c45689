"""Named mixes and scheme=auto."""

import re
import struct

import gguf
import numpy as np
import pytest

from harness.files import FLOATS, pack, unpack, weights
from harness.server import ok, refused, warnings_of
from support import seeded

MODEL = {"token_embd.weight": weights(64, 256), "output_norm.weight": np.ones(256, "f4")} | {
    f"blk.{layer}.{name}.weight": weights(*shape, seed=layer)
    for layer in range(3)
    for name, shape in {"attn_v": (8, 256), "ffn_up": (96, 256), "ffn_down": (256, 96)}.items()
}


@pytest.fixture
def as_gguf(tmp_path):
    def write(tensors):
        writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
        for name, x in tensors.items():
            writer.add_tensor(name, x)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return (tmp_path / "model.gguf").read_bytes()

    return write


def schemes_of(job):
    return {tensor["name"].removesuffix(".weight"): tensor["scheme"] for tensor in job["tensors"]}


def test_a_mix_picks_by_role_falls_back_and_names_itself(server, as_gguf, tmp_path):
    job = server.job(as_gguf(MODEL), scheme="Q4_K_M")
    picked = {
        "token_embd": "q6_k",
        "blk.0.attn_v": "q4_k",
        "blk.2.attn_v": "q6_k",
        "blk.0.ffn_down": "q5_0",
        "blk.2.ffn_down": "q8_0",
    }
    assert schemes_of(job).items() > picked.items()
    assert (job["options"]["scheme"], warnings_of(job)) == ("q4_k_m", ["scheme_fallback"] * 3)
    assert server.result(job) == server.blob(as_gguf(MODEL), scheme="q4_k")
    (tmp_path / "out.gguf").write_bytes(server.result(job))
    assert (
        gguf.GGUFReader(tmp_path / "out.gguf").fields["general.file_type"].contents()
        == gguf.LlamaFileType.MOSTLY_Q4_K_M
    )


def test_in_a_rule_or_outside_a_model_a_k_quant_is_one_type(server, as_gguf):
    job = server.job(as_gguf(MODEL), scheme="q4_k_m", rules=[{"match": "token*", "scheme": "q4_k"}])
    assert schemes_of(job)["token_embd"] == "q4_k"
    assert set(schemes_of(server.job(MODEL, scheme="q4_k")).values()) == {"q4_k", "keep"}
    refused(server.send(MODEL, scheme="q4_k_m"), 400, "invalid_option", "GGUF models", "auto")


def test_a_mix_spares_the_columns_that_the_norm_amplifies(server, as_gguf):
    gain = np.where(np.arange(256) % 32 == 5, 20, 1).astype("f4")
    misses = [
        unpack(
            server.blob(
                server.blob(as_gguf(MODEL | {"output_norm.weight": norm}), scheme="q6_k"),
                "/dequantize",
            )
        )["token_embd.weight"]
        - MODEL["token_embd.weight"]
        for norm in (gain, gain * 0 + 1)
    ]
    assert np.linalg.norm(misses[0] * gain) < 0.7 * np.linalg.norm(misses[1] * gain)


@pytest.mark.parametrize("target", [3.6, 4.5, 5.55, 9, 14])
@pytest.mark.parametrize("form", ["safetensors", "gguf"])
def test_auto_comes_close_to_its_target_from_below(isa_servers, as_gguf, form, target):
    options = {"scheme": "auto", "target_bpw": target, "format": form}
    [blob] = {server.blob(as_gguf(MODEL), **options) for server in isa_servers}
    job = isa_servers[-1].job(as_gguf(MODEL), **options)
    assert 0.93 * target < job["bits_per_weight"] <= target
    for name, x in unpack(isa_servers[-1].blob(blob, "/dequantize")).items():
        assert np.linalg.norm(x - MODEL[name]) < 0.35 * np.linalg.norm(x)


def test_auto_names_the_nearest_size_and_can_meet_it(server):
    problem = refused(
        server.send(MODEL, scheme="auto", target_bpw=1), 422, "out_of_range", "nearest"
    )
    nearest = float(re.search(r"nearest is ([\d.]+),", problem["detail"])[1])
    assert (
        nearest - 0.002
        < server.job(MODEL, scheme="auto", target_bpw=nearest)["bits_per_weight"]
        <= nearest
    )
    assert server.job(MODEL, scheme="auto", target_bpw=100)["bits_per_weight"] < 17


def test_auto_spends_bytes_where_they_lower_the_error(server):
    tensors = {
        "plain": weights(64, 256),
        "steps": np.sign(weights(64, 256)),
        "small": weights(2, 256),
    }
    bits = {
        t["name"]: t["bits_per_weight"]
        for t in server.job(tensors, scheme="auto", target_bpw=4.2)["tensors"]
    }
    assert bits["steps"] < 3.5 < 4.5 < bits["plain"] < bits["small"]


def with_importance(server, x, importance, target):
    """Two copies of a tensor, of which the first has the importance and the second an even one."""
    entries = [
        struct.pack("<icii", 1, name, 1, 256) + w.tobytes()
        for name, w in {b"a": importance, b"b": np.ones(256, "f4")}.items()
    ]
    form = {
        "importance": ("i.dat", struct.pack("<i", 2) + b"".join(entries)),
        "file": pack({"a": x, "b": x}),
    }
    return ok(server.post(f"/quantize?scheme=auto&target_bpw={target}", files=form)).json()[
        "tensors"
    ]


def test_auto_weighs_errors_by_importance(server):
    matters = np.arange(256) < 224
    x = weights(64, 256) * np.float32(np.where(matters, 1, 30))
    a, b = with_importance(server, x, np.float32(np.where(matters, 1, 1e-4)), 4.5)
    assert a["size_bytes"] < b["size_bytes"]


def test_auto_counts_what_rules_fix_and_takes_any_shape(server):
    tensors = {
        "conv": weights(64, 32, 3, 3),
        "odd": weights(50, 77),
        "fixed": weights(8, 256),
        "bias": weights(64),
        "zeros": np.zeros((4, 64), "f2"),
    }
    job = server.job(
        tensors, scheme="auto", target_bpw=6, rules=[{"match": "fixed", "scheme": "f16"}]
    )
    assert 5 < job["bits_per_weight"] <= 6
    assert (schemes_of(job)["fixed"], schemes_of(job)["bias"]) == ("f16", "keep")
    tensors["odd"][49, 76] = np.nan
    refused(
        server.send(tensors, scheme="auto", target_bpw=6), 422, "nonfinite_value", "odd", "3849"
    )


def test_auto_and_its_target_need_each_other(server):
    refused(server.send(MODEL, scheme="auto"), 400, "invalid_option", "target_bpw")
    refused(server.send(MODEL, scheme="q4_0", target_bpw=4), 400, "invalid_option", "scheme=auto")
    refused(
        server.send(MODEL, rules=[{"match": "*", "scheme": "auto"}]), 400, "invalid_option", "rule"
    )
    refused(
        server.send(MODEL, scheme="auto", target_bpw=4, group_size=64),
        400,
        "invalid_option",
        "auto does not use",
    )
    refused(server.send(MODEL, scheme="q4_km"), 400, "invalid_option", "nearest is q4_k")


# What `llama-quantize --dry-run` (b9222) gives a Llama of 16 layers with four heads to a key. A
# digit N is qN_k: first for most tensors, and then layer by layer for attn_v, attn_output and
# ffn_down. The output layer always gets q6_k.
LLAMA_CPP_MIXES = {
    "q2_k": ("2", "4444444444444444", "3333333333333333", "3333333333333333"),
    "q3_k_s": ("3", "3333333333333333", "3333333333333333", "3333333333333333"),
    "q3_k_m": ("3", "5544444444444444", "4444444444444444", "5444444444444444"),
    "q3_k_l": ("3", "5555555555555555", "5555555555555555", "5555555555555555"),
    "q4_k_s": ("4", "5555444444444444", "4444444444444444", "5544444444444444"),
    "q4_k_m": ("4", "6644644644644666", "4444444444444444", "6644644644644666"),
    "q5_k_s": ("5", "5555555555555555", "5555555555555555", "5555555555555555"),
    "q5_k_m": ("5", "6655655655655666", "5555555555555555", "6655655655655666"),
    "q6_k": ("6", "6666666666666666", "6666666666666666", "6666666666666666"),
}
LLAMA_CPP_MIXES |= {f"q{bits}_k": LLAMA_CPP_MIXES[f"q{bits}_k_m"] for bits in (3, 4, 5)}


def test_the_listed_mixes_are_llama_cpps_and_auto(server):
    """tests/interop holds the others to llama-quantize."""
    others = "q1_0 iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq2_m q2_k_s iq3_xxs iq3_xs iq3_s iq3_m"
    expected = {*LLAMA_CPP_MIXES, *others.split(), "iq4_xs_m", "iq4_nl_m", "auto"}
    assert set(server.get("/schemes").json()["mixes"]) == expected


@pytest.mark.parametrize("mix", LLAMA_CPP_MIXES)
def test_a_mix_gives_every_tensor_the_type_that_llama_cpp_does(server, tmp_path, mix):
    shapes = seeded.gguf_shapes("llama", layers=16)
    usual, *by_layer = LLAMA_CPP_MIXES[mix]
    expected = {name: f"q{usual}_k" if len(shape) > 1 else "f32" for name, shape in shapes.items()}
    expected["output.weight"] = "q6_k"
    for part, digits in zip(["attn_v", "attn_output", "ffn_down"], by_layer, strict=True):
        expected |= {f"blk.{layer}.{part}.weight": f"q{n}_k" for layer, n in enumerate(digits)}

    (tmp_path / "out.gguf").write_bytes(server.blob(seeded.gguf_model("llama", shapes), scheme=mix))
    written = gguf.GGUFReader(tmp_path / "out.gguf")
    assert {t.name: t.tensor_type.name.lower() for t in written.tensors} == expected
    full_name = f"{mix}_m" if f"{mix}_m" in LLAMA_CPP_MIXES else mix
    file_type = gguf.LlamaFileType[f"MOSTLY_{full_name.upper()}"]
    assert written.fields["general.file_type"].contents() == file_type


def auto(server, x, target, **options):
    return server.job(x, scheme="auto", target_bpw=target, **options)["tensors"]


@pytest.mark.parametrize("cols", [64, 256])
def test_auto_never_does_worse_with_more_bytes_on_uneven_experts(server, cols):
    x = weights(4, 128, cols) * np.exp(60 * weights(4, 128, 1).clip(-0.05, 0.05))
    errors = [auto(server, x, target)[0]["stats"]["rmse"] for target in (3.9, 4.6, 6.6, 8.2, 8.6)]
    assert errors == sorted(errors, reverse=True)


def test_auto_takes_only_types_that_hold_the_values(server):
    x = weights(64, 256)
    assert auto(server, x.astype(FLOATS["bf16"]), 16)[0]["stats"]["rmse"] == 0
    x[3, 3] = 2**17
    assert auto(server, x, 17)[0]["scheme"] == "bf16"
    assert auto(server, x * np.float32(1e10), 4.6)[0]["scheme"] == "int4"
    x[3, 3] = np.inf
    a, b = auto(server, {"a": x, "b": weights(64, 256)}, 5.5, nonfinite="replace")
    assert a["scheme"] == b["scheme"]


@pytest.mark.parametrize(
    "shape, zeros",
    [((200_000,), np.s_[:16384]), ((1024, 256), np.s_[2::4]), ((4096, 256), np.s_[1:])],
)
def test_zeros_in_the_sample_do_not_starve_the_rest(server, shape, zeros):
    x = weights(*shape)
    x[zeros] = 0
    assert auto(server, x, 9)[0]["stats"]["sqnr_db"] > 40


def test_auto_gives_compressed_tensors_only_what_it_holds(server):
    tensors = {"embed_tokens.weight": weights(4, 128), "up_proj.weight": weights(64, 128)}
    reply = server.send_files(
        {"config.json": {}, "model.safetensors": tensors},
        scheme="auto",
        target_bpw=17,
        format="compressed-tensors",
    )
    assert schemes_of(ok(reply).json()) == {"embed_tokens": "keep", "up_proj": "int8"}


def test_a_mix_names_only_a_file_that_it_has_made(server, as_gguf, tmp_path):
    def file_type(blob):
        (tmp_path / "out.gguf").write_bytes(blob)
        return gguf.GGUFReader(tmp_path / "out.gguf").fields["general.file_type"].contents()

    blob = server.blob(
        as_gguf(MODEL), scheme="q8_0", rules=[{"match": "token*", "scheme": "q3_k_s"}]
    )
    left_alone = server.blob(blob, scheme="q2_k", exclude="blk.*")
    assert file_type(blob) == file_type(left_alone) == gguf.LlamaFileType.MOSTLY_Q8_0
    assert file_type(server.blob(blob, scheme="q2_k")) == gguf.LlamaFileType.MOSTLY_Q2_K


def test_a_few_towering_columns_do_not_starve_their_tensor(server):
    x, towering = weights(64, 256), np.where(np.arange(256) % 64 == 0, 1e5, 1).astype("f4")
    a, b = with_importance(server, x, towering, 4.6)
    assert a["size_bytes"] >= b["size_bytes"]
