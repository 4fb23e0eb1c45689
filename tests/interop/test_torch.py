from pathlib import Path

import bitsandbytes.functional as bnb
import numpy as np
import pytest
import safetensors.numpy
import torch

from bench import gpt2
from bench.calibration import torch_scales
from harness import files
from harness.files import weights
from harness.server import ok
from support import reference


@pytest.mark.parametrize("real", [False, True])
def test_nf4_decodes_to_the_values_of_bitsandbytes(isa_servers, real):
    x = gpt2.weights()["transformer.h.0.mlp.c_fc.weight"] if real else weights(64, 1024)
    x = np.vstack([x, np.zeros_like(x[:1])])
    codes, state = bnb.quantize_4bit(torch.from_numpy(x), blocksize=64, quant_type="nf4")
    expected = bnb.dequantize_4bit(codes, state).numpy()
    for server in isa_servers:
        found = files.unpack(server.blob(server.blob(x, scheme="nf4"), "/dequantize"))["tensor"]
        np.testing.assert_array_equal(found, expected)


def squared_error(x, scheme, scale, zero_point):
    codes = reference.encode(x, 0, scheme, [scale], [zero_point])
    return np.sum((x - reference.decode(codes, 0, [scale], [zero_point])).astype("f8") ** 2)


def assert_mse_is_best(tensors, scheme, minmax, mse):
    assert len(mse) == len(tensors) >= 24
    for plain, searched in zip(minmax, mse, strict=True):
        x = tensors[plain["name"]]
        least, most = (
            squared_error(x, scheme, *t["scales"], *t["zero_points"]) for t in (searched, plain)
        )
        assert least <= min(most, squared_error(x, scheme, *torch_scales(x, scheme))), plain["name"]


@pytest.mark.parametrize("scheme", ["int8", "uint8"])
def test_mse_beats_minmax_and_pytorchs_observer_on_every_real_weight(server, scheme):
    tensors = gpt2.weights()
    jobs = (
        server.job(tensors, scheme=scheme, granularity="tensor", method=method)
        for method in ("minmax", "mse")
    )
    assert_mse_is_best(tensors, scheme, *(job["tensors"] for job in jobs))


@pytest.mark.parametrize("scheme", ["int8", "uint8"])
def test_mse_beats_minmax_and_pytorchs_observer_on_every_real_activation(server, scheme):
    tensors, url = gpt2.activations(), server.post("/calibrations").headers["Location"]
    for start in range(0, 512, 128):
        ok(server.send({name: x[start : start + 128] for name, x in tensors.items()}, url))
    answers = (
        server.get(url, params={"scheme": scheme, "method": method}).json()
        for method in ("minmax", "mse")
    )
    assert_mse_is_best(tensors, scheme, *(answer["tensors"] for answer in answers))


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_a_real_model_decodes_in_numpy_to_the_error_reported(server, scheme):
    body = Path(gpt2.checkpoint()).read_bytes()
    job = server.job(body, scheme=scheme)
    model, entries = safetensors.numpy.load(body), safetensors.numpy.load(server.result(job))
    assert len(job["tensors"]) == len(model)
    for tensor in job["tensors"]:
        x = model[tensor["name"]]
        if x.ndim < 2:
            assert entries[tensor["name"]].tobytes() == x.tobytes()
        else:
            reference.assert_stats(tensor["stats"], x, reference.decode_entries(entries, tensor))
