import ml_dtypes
import numpy as np
import pytest

from bench import errors, ggml, gpt2
from harness import files
from harness.files import weights

SHAPE = (256, 1024)


def pick(*values):
    return np.random.default_rng(0).choice(np.array(values, "f4"), SHAPE)


DATA = {
    "random": lambda: weights(*SHAPE),
    "real": lambda: gpt2.weights()["transformer.h.0.mlp.c_fc.weight"],
    "bf16": lambda: weights(*SHAPE).astype(ml_dtypes.bfloat16).astype("f4"),
    "f16": lambda: weights(*SHAPE).astype("f2").astype("f4"),
    "ties": lambda: pick(*np.arange(-16, 16.5, 0.5), *[127, -127] * 2),
    "small ties": lambda: pick(*np.arange(-8, 8.5, 0.25)),
    "just under ties": lambda: pick(127, 0.49999997, -0.49999997, 0.5, 1.4999999, -126.49999),
    "opposite extremes": lambda: pick(-3, 3, 1, -0.7, 0),
    "signed zeros": lambda: pick(0.0, -0.0),
    "negative zeros": lambda: pick(-0.0),
    "zeros and positives": lambda: pick(0.0, -0.0, 1, 2.5),
    "zeros and negatives": lambda: pick(0.0, -0.0, -1, -2.5),
    "positive": lambda: np.abs(weights(*SHAPE)) + 1,
    "negative": lambda: -np.abs(weights(*SHAPE)) - 1,
    "constant": lambda: np.repeat(weights(256, 32), 32, axis=1),
    "under powers of two": lambda: (
        pick(1, -0.3)
        * np.float32(2.0 ** (np.arange(256) % 32 - 18) * (1 - np.arange(256) // 32 * 2.0**-23))[
            :, None
        ]
    ),
    "all sizes": lambda: weights(*SHAPE) * np.logspace(-44, 5, 256, dtype="f4")[:, None],
}


@pytest.mark.parametrize("scheme", ggml.PLAIN)
@pytest.mark.parametrize("data", DATA)
def test_blocks_are_byte_for_byte_libggmls(isa_servers, scheme, data):
    x = DATA[data]()
    if scheme not in ggml.BLOCKS and data == "all sizes":
        x = x[48:250]  # below, ggml converts infinities to integers; above, tq's d overflows
    expected = ggml.quantize(x, np.empty(2 * x.size, "u1"), scheme)
    for server in isa_servers:
        found = np.frombuffer(server.blob(x, scheme=scheme, format="raw"), "u1")
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("scheme", ggml.TYPES)
@pytest.mark.parametrize("data", DATA)
def test_libggml_decodes_our_blocks_to_our_values(isa_servers, scheme, data):
    x = DATA[data]()[:240:5]
    x = x.clip(-2688, 2688) if scheme == "nvfp4" else x
    [blob] = {server.blob(x, scheme=scheme, method="mse") for server in isa_servers}
    expected = ggml.dequantize(files.unpack(blob)["tensor.qdata"], scheme, x.size)
    for server in isa_servers:
        assert server.blob(blob, "/dequantize", format="raw") == expected.tobytes()


@pytest.mark.parametrize("scheme", ggml.TYPES)
def test_any_bytes_decode_as_libggml_decodes_them(server, scheme):
    blob = server.blob(weights(64, 512), scheme=scheme)
    size = files.unpack(blob)["tensor.qdata"].size
    blocks = np.random.default_rng(0).integers(0, 256, size, "u1")
    found = server.blob(blob[:-size] + blocks.tobytes(), "/dequantize", format="raw")
    np.testing.assert_array_equal(
        np.frombuffer(found, "f4"), ggml.dequantize(blocks, scheme, 64 * 512)
    )


@pytest.mark.parametrize("scheme", ggml.TYPES)
@pytest.mark.parametrize("weighted", [False, True])
def test_our_search_leaves_less_error_than_libggmls(scheme, weighted):
    if scheme == "q1_0" and not weighted:  # the mean magnitude is the best that there is
        assert errors.share(errors.synthetic(32), scheme, weighted) == 1
        return
    assert errors.share(errors.synthetic(32), scheme, weighted) < 1
    assert errors.share(errors.real(8), scheme, weighted) < 1


@pytest.mark.parametrize("scheme", ["q2_k", "q4_k", "q5_k"])
def test_values_of_one_sign_fare_about_as_with_libggml(scheme):
    x = 1 + np.abs(50 * weights(16, 512))
    assert errors.share([(x, x[0])], scheme, False) < 1.02
