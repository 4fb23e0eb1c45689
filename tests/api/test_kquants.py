"""ggml's searched types, decoded by the gguf package. tests/interop holds them to libggml."""

import gguf
import numpy as np
import pytest

from harness.files import unpack, weights
from harness.server import refused, warnings_of

# What libggml's own quantizers leave on such weights, as RMSE / RMS.
ERRORS = {"q2_k": 0.3265, "q3_k": 0.1713, "q4_k": 0.0807, "q5_k": 0.0409, "q6_k": 0.0207}
SEARCHED = [*ERRORS, "iq4_nl", "iq4_xs"]
HALVED = [*SEARCHED, "tq1_0", "tq2_0"]


def decode(blob, scheme):
    return gguf.quants.dequantize(
        unpack(blob)["tensor.qdata"], gguf.GGMLQuantizationType[scheme.upper()]
    )


def relative_error(x, decoded):
    return np.linalg.norm(decoded.astype("f8") - x) / np.linalg.norm(x.astype("f8"))


@pytest.mark.parametrize("scheme", [*HALVED, "mxfp4"])
def test_every_instruction_set_writes_the_blocks_that_gguf_decodes(isa_servers, scheme):
    x = weights(9, 768)
    [blob] = {server.blob(x, scheme=scheme, method="mse") for server in isa_servers}
    ours = unpack(isa_servers[0].blob(blob, "/dequantize"))["tensor"]
    np.testing.assert_array_equal(ours, decode(blob, scheme))


@pytest.mark.parametrize("scheme", ERRORS)
def test_the_error_is_below_libggmls(server, scheme):
    x = weights(64, 4096)
    assert relative_error(x, decode(server.blob(x, scheme=scheme), scheme)) < 0.99 * ERRORS[scheme]


@pytest.mark.parametrize("scheme", [*ERRORS, "tq1_0", "tq2_0"])
def test_the_listed_scales_put_every_value_on_a_whole_code(server, scheme):
    job = server.job(weights(3, 512), scheme=scheme)
    [tensor] = job["tensors"]
    values = decode(server.result(job), scheme).reshape(-1, tensor["group_size"])
    scales, zero_points = np.c_[tensor["scales"]], np.c_[tensor["zero_points"]]
    codes = (values - np.c_[tensor.get("offsets", [0])]) / scales + zero_points
    np.testing.assert_allclose(codes, codes.round(), atol=1e-3)
    assert (codes.round().min(), codes.round().max()) == (
        0,
        2 ** tensor["bits"] - 1 - ("tq" in scheme),
    )


@pytest.mark.parametrize("scheme", SEARCHED)
@pytest.mark.parametrize("size", [1e-3, 1e5])
def test_the_error_does_not_depend_on_the_size_of_the_values(server, scheme, size):
    x = weights(16, 512)
    usual, scaled = (
        relative_error(y, decode(server.blob(y, scheme=scheme), scheme))
        for y in (x, x * np.float32(50 * size))
    )
    assert scaled < 1.1 * usual


@pytest.mark.parametrize("scheme", SEARCHED)
def test_constant_lopsided_and_lone_values_come_back_close(server, scheme):
    x = np.zeros((6, 256), "f4")
    x[0], x[1], x[2, 77], x[3, 200] = 3, -3, 5, -5
    x[4], x[5] = 10 + weights(256), -10 + weights(256)
    decoded = decode(server.blob(x, scheme=scheme), scheme)
    assert max(map(relative_error, x, decoded)) < 0.05
    assert not decoded[2, :64].any()


@pytest.mark.parametrize("scheme", HALVED)
def test_factors_beyond_f16_are_refused_or_warned_of(server, scheme):
    refused(server.send(np.full(256, -1e9, "f4"), scheme=scheme), 422, "out_of_range", scheme)
    assert "scale_underflow" in warnings_of(server.job(weights(256) * 1e-12, scheme=scheme))


def test_a_k_quant_has_only_its_search(server):
    assert server.job(weights(256), scheme="Q4_K")["tensors"][0]["method"] == "mse"
    refused(
        server.send(weights(256), scheme="q4_k", method="minmax"),
        400,
        "invalid_option",
        "it has mse",
    )


@pytest.mark.parametrize("size", [1e-3, 5e-3, 2e-2])
def test_a_subnormal_factor_does_not_clip(server, size):
    x = weights(16, 512) * np.float32(size)
    assert relative_error(x, decode(server.blob(x, scheme="q6_k"), "q6_k")) < 0.04
