import numpy as np
import pytest

from harness import files
from harness.files import weights
from harness.server import as_query, ok, refused, warnings_of
from support.importance import dat

X = weights(2, 40, 100)
IMPORTANCE = (np.random.default_rng(0).lognormal(0, 2, (2, 1, 100))).astype("f4")


def send(server, tensors, importance, **options):
    form = {"file": files.pack(tensors), "importance": ("imatrix.dat", importance)}
    given = {k: v for k, v in ({"method": "mse"} | options).items() if v is not None}
    return server.post("/quantize", files=form, data=as_query(given))


def decoded(server, blob):
    return files.unpack(server.blob(blob, "/dequantize"))["w"]


@pytest.mark.parametrize(
    "options",
    [
        {"scheme": "q4_0"},
        {"scheme": "q4_1"},
        {"scheme": "q8_0"},
        {"scheme": "q3_k"},
        {"scheme": "q4_k"},
        {"scheme": "iq4_nl"},
        {"scheme": "tq2_0"},
        {"scheme": "mxfp4"},
        {"scheme": "uint3", "group_size": 20},
        {"scheme": "int4", "axis": 1},
    ],
)
def test_importance_lowers_the_weighted_error_of_each_expert(isa_servers, options):
    server = isa_servers[-1]
    [blob] = {
        each.result(ok(send(each, {"w": X}, dat(w=IMPORTANCE), **options)).json())
        for each in isa_servers
    }
    weighted, plain = (
        np.sum(IMPORTANCE * (decoded(server, result) - X) ** 2, axis=(1, 2))
        for result in (blob, server.blob({"w": X}, method="mse", **options))
    )
    assert (weighted < 0.99 * plain).all()


@pytest.mark.parametrize("scheme", ["q4_0", "q5_1", "int8", "q4_k", "iq4_xs"])
def test_zeros_and_missing_tensors_give_finite_scales_and_warnings_that_name_them(server, scheme):
    holes = IMPORTANCE.copy()
    holes[0], holes[1, 0, :64] = 0, 0
    job = ok(send(server, {"w": X, "absent": X}, dat(w=holes), scheme=scheme)).json()
    assert warnings_of(job) == ["missing_importance"] * 2
    assert [warning["tensor"] for warning in job["warnings"]] == ["w", "absent"]
    assert "164 columns" in job["warnings"][0]["detail"]
    for tensor in job["tensors"]:
        assert np.isfinite(tensor["scales"]).all() and tensor["stats"]["sqnr_db"] > 15


def test_a_calibration_or_a_reference_serves_as_well_as_an_upload(server, root):
    sizes = 2.0 ** np.random.default_rng(0).integers(-3, 4, 100).astype("f4")
    calibration = server.job({"w": np.stack([sizes, -sizes])}, "/calibrations", axis=-1)["id"]
    (root / "imatrix.dat").write_bytes(body := dat(w=sizes**2))
    uploaded = ok(send(server, {"w": X}, body, scheme="q4_0", async_=True)).json()
    for importance in calibration, f"file://{root}/imatrix.dat":
        blob = server.blob({"w": X}, scheme="q4_0", method="mse", importance=importance)
        assert blob == server.result(server.finished(uploaded))


def test_importance_that_does_not_fit_is_refused(server):
    good, tensors = dat(w=IMPORTANCE), {"w": X}
    refused(send(server, tensors, good, method="minmax"), 400, "invalid_option", "method=mse")
    refused(
        send(server, tensors, dat(w=IMPORTANCE[..., 1:].copy())), 422, "dimension_mismatch", "198"
    )
    refused(send(server, tensors, dat(w=IMPORTANCE * np.nan)), 400, "malformed_file", "nan")
    refused(send(server, tensors, good[:-1]), 400, "malformed_file", "cut short")
    refused(send(server, tensors, files.npy(X)), 400, "malformed_file", "llama-imatrix")
    refused(server.send(X, method="mse", importance="nothing"), 404, "not_found", "nothing")
    refused(server.send(X, method="mse", importance="file:///"), 403, "forbidden_source")


@pytest.mark.parametrize(
    "options",
    [
        {"scheme": "q4_0"},
        {"scheme": "int4"},
        {"scheme": "uint3", "axis": 1},
        {"scheme": "int3", "granularity": "tensor"},
    ],
)
@pytest.mark.parametrize("waits", [True, False])
def test_importance_implies_the_method_mse(server, options, waits):
    given = {"w": X}, dat(w=IMPORTANCE)
    spelled_out = server.result(ok(send(server, *given, **options)).json())
    job = server.finished(ok(send(server, *given, method=None, async_=not waits, **options)).json())
    assert job["options"]["method"] == job["tensors"][0]["method"] == "mse"
    assert server.result(job) == spelled_out != server.blob({"w": X}, method="mse", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"scheme": "int4", "rules": [{"match": "other", "scheme": "f16"}]},
        {"scheme": "int4", "rules": [{"match": "*", "min_dims": 1}]},
        {"scheme": "int8", "rules": [{"match": "w", "scheme": "int4"}]},
        {"scheme": "keep", "rules": [{"match": "w", "scheme": "int4"}]},
        {"scheme": "nf4", "rules": [{"match": "o*", "axis": 0}, {"match": "w", "scheme": "int4"}]},
    ],
)
def test_importance_is_used_whatever_the_rules(server, options):
    given = {"w": X, "other": X}, dat(w=IMPORTANCE, other=IMPORTANCE)
    plain = server.result(ok(send(server, *given, scheme="int4")).json())
    job = ok(send(server, *given, method=None, **options)).json()
    assert np.array_equal(decoded(server, server.result(job)), decoded(server, plain))
    assert "missing_importance" not in warnings_of(job)


@pytest.mark.parametrize(
    "options",
    [
        {"rules": [{"match": "w", "scheme": "nf4"}]},
        {"rules": [{"match": "w", "method": "minmax"}]},
        {"rules": [{"match": "w", "axis": 1}], "method": "minmax"},
        {"exclude": "w"},
    ],
)
def test_importance_that_weighs_nothing_is_reported(server, options):
    job = ok(send(server, {"w": X}, dat(w=IMPORTANCE), **{"method": None} | options)).json()
    [warning] = (each for each in job["warnings"] if each["code"] == "missing_importance")
    assert warning["tensor"] is None and "weighs nothing" in warning["detail"]


def test_importance_that_no_scheme_could_use_is_refused(server):
    given = {"w": X}, dat(w=IMPORTANCE)
    refused(send(server, *given, method=None, scheme="nf4"), 400, "invalid_option", "`importance`")
    refused(send(server, *given, method=None, scales=1), 400, "invalid_option", "`scales`")
