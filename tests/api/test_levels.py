"""Schemes of uneven levels, at every boundary between two of them."""

import ml_dtypes
import numpy as np
import pytest

from harness.files import unpack


def decoded(server, x, **options):
    blob = server.blob(x, granularity="tensor", scales=1, **options)
    return unpack(server.blob(blob, "/dequantize"))["tensor"]


def about(points):
    return np.concatenate([points, *(np.nextafter(points, np.float32(end)) for end in (-1e9, 1e9))])


def test_nf4_takes_the_nearest_level_and_a_tie_goes_down(isa_servers):
    sweep = np.linspace(-3, 3, 4096, dtype="f4")
    levels = np.unique(decoded(isa_servers[0], sweep, scheme="nf4"))
    midpoints = (levels[:-1] + levels[1:]) / 2
    x = np.concatenate([sweep, about(midpoints)])
    assert len(levels) == 16
    for server in isa_servers:
        expected = levels[np.searchsorted(midpoints, x)]
        np.testing.assert_array_equal(decoded(server, x, scheme="nf4"), expected)


@pytest.mark.parametrize(
    "scheme, dtype", [("fp8_e4m3", ml_dtypes.float8_e4m3fn), ("fp8_e5m2", ml_dtypes.float8_e5m2)]
)
def test_fp8_rounds_as_ml_dtypes_does_and_saturates(isa_servers, scheme, dtype):
    levels = np.arange(256, dtype="u1").view(dtype).astype("f4")
    levels = np.unique(levels[np.isfinite(levels)])
    x = about(np.concatenate([levels, (levels[:-1] + levels[1:]) / 2, 3 * levels]))
    expected = x.clip(levels[0], levels[-1]).astype(dtype).astype("f4")
    for server in isa_servers:
        np.testing.assert_array_equal(decoded(server, x, scheme=scheme), expected)
