"""Balancing rescales channels before the rounding, and the model computes what it did."""

import numpy as np
import pytest

from support import forward, seeded
from support.files import FLOATS, pack, tar, unpack
from support.forward import ids_for, send
from support.server import ok, refused

FOLDER = seeded.folder("Llama", width=64, intermediate_size=96)
IDS, OTHER_IDS = ids_for(640), ids_for(256, seed=1).reshape(-1, 32)
OPTIONS = {"context": 32, "tokens": 512, "exclude": "*embed_tokens*,lm_head*", "group_size": 32}
NORMS = [
    f"model.layers.{layer}.{name}_layernorm.weight"
    for layer in (0, 1)
    for name in ("input", "post_attention")
]


def folder_with(change=lambda tensors: None, dtype="f32"):
    tensors = {k: x.astype("f4") for k, x in unpack(FOLDER["model.safetensors"]).items()}
    change(tensors)
    stored = pack({name: x.astype(FLOATS[dtype]) for name, x in tensors.items()})
    return FOLDER | {"model.safetensors": stored}


def made(server, folder, **options):
    job = ok(send(server, folder, IDS, **OPTIONS | options)).json()
    return job, unpack(server.blob(server.result(job), "/dequantize", to="f32"))


def loss(folder, tensors):
    """By NumPy's forward pass."""
    p, q = (forward.run(folder, OTHER_IDS, each)[0] for each in (None, tensors))
    return (np.exp(p) * (p - q)).sum(-1).mean()


def changed_norms(folder, tensors):
    given = unpack(folder["model.safetensors"])
    return [name for name in NORMS if (tensors[name] != given[name].astype("f4")).any()]


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_the_rescaled_model_is_the_same_model(server, dtype):
    """In 16 bits, a gain that is rounded without its columns loses far more than the codes."""
    folder = folder_with(dtype=dtype)
    (_, balanced), (_, plain) = (
        made(server, folder, scheme="int16", balance=on) for on in (True, False)
    )
    assert changed_norms(folder, balanced) == NORMS and changed_norms(folder, plain) == []
    assert loss(folder, balanced) < 2 * loss(folder, plain)


def large_columns_after_a_norm(tensors):
    for name in tensors:
        if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight")):
            tensors[name][:, ::16] *= 16
        if name.endswith("input_layernorm.weight"):
            tensors[name][::16] /= 16


def large_columns_in_the_down_projection(tensors):
    for name in tensors:
        if name.endswith("down_proj.weight"):
            tensors[name][:, ::16] *= 16
        if name.endswith("up_proj.weight"):
            tensors[name][::16] /= 16


@pytest.mark.parametrize(
    "change", [large_columns_after_a_norm, large_columns_in_the_down_projection]
)
def test_a_few_large_columns_no_longer_coarsen_their_groups(server, change):
    folder = folder_with(change)
    balanced, plain = (made(server, folder, scheme="int4", balance=on)[1] for on in (True, False))
    assert loss(folder, balanced) < 0.6 * loss(folder, plain)


def test_the_report_and_evaluate_compare_with_the_model_as_it_was_given(server):
    folder = folder_with(large_columns_after_a_norm)
    job, _ = made(server, folder, scheme="int4", tokens=128)
    held_out = IDS.reshape(-1, 32)[16]  # the last of five that are spread over twenty
    assert job["quality"] == forward.quality(
        server, folder, server.result(job), held_out, context=32
    )


@pytest.mark.parametrize(
    "options, changed",
    [
        ({"exclude": "*.0.self_attn.k_proj*"}, NORMS[1:]),
        ({"rules": [{"match": "*up_proj*", "scheme": "f16"}]}, NORMS[::2]),
        ({"rules": [{"match": "*", "scheme": "int4", "granularity": "tensor"}]}, []),
        ({"rounding": "nearest"}, []),
    ],
    ids=["kept", "cast", "one scale", "nearest"],
)
def test_channels_stay_as_they_are_where_a_matrix_would_suffer(server, options, changed):
    folder = folder_with(dtype="bf16")
    assert changed_norms(folder, made(server, folder, scheme="int4", **options)[1]) == changed


def test_to_ask_for_it_where_it_cannot_be_done_is_refused(server):
    refused(server.send(tar(FOLDER), balance=True), 400, "invalid_option", "needs `text`")
    reply = send(server, FOLDER, IDS, balance=True, rounding="nearest")
    refused(reply, 400, "invalid_option", "corrected rounding")
