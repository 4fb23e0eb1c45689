"""`importance` that holds all of XᵀX, as a file or in a stored calibration."""

import numpy as np
import pytest

from harness.files import pack, unpack, weights
from harness.server import as_query, ok, refused, warnings_of

W = weights(40, 256)
# Inputs whose features are correlated, as a layer's are.
MIXING = weights(256, 256, seed=1) * np.geomspace(1, 0.01, 256, dtype="f4")[:, None]
X, UNSEEN = (50 * weights(2000, 256, seed=seed) @ MIXING for seed in (2, 3))


def products(x, kind="in", name="w"):
    return {f"{name}.{kind}_products": x.T @ x, f"{name}.counts": np.array([len(x)])}


def send(server, tensors, importance, **options):
    form = {"file": ("m", pack(tensors)), "importance": ("h", pack(importance))}
    return server.post("/quantize", files=form, params=as_query(options))


def decoded(server, tensors, importance, **options):
    blob = ok(send(server, tensors, importance, response="blob", **options)).content
    return unpack(server.blob(blob, "/dequantize"))["w"]


def loss(w, x=UNSEEN):
    return ((x @ (w - W).T) ** 2).sum()


@pytest.mark.parametrize("scheme", ["int4", "uint3", "int8", "q4_0", "q2_k", "q6_k", "iq4_xs"])
def test_products_beat_their_diagonal_on_other_inputs(server, scheme):
    corrected, nearest = (
        decoded(server, {"w": W}, products(X), scheme=scheme, rounding=way)
        for way in ("corrected", "nearest")
    )
    assert loss(corrected) < 0.6 * loss(nearest)
    np.testing.assert_array_equal(decoded(server, {"w": W}, products(X), scheme=scheme), corrected)


def test_the_codes_are_those_of_gptq_by_hand(server):
    """With a given scale, the columns by falling importance, and docs/text.md's damping."""
    h, scale = (X.T @ X).astype("f8"), 0.02
    h /= np.sqrt(h.diagonal()).mean() ** 2
    share = len(h) / len(X)
    order = np.argsort(-h.diagonal())
    h += np.diag(0.35 * (1 + share) + share * h.diagonal())
    inverse, w = np.linalg.inv(h[order][:, order]), W[:, order].astype("f8")
    for i in range(len(h)):
        error = w[:, i] - np.clip(np.rint(w[:, i] / scale), -8, 7) * scale
        w -= np.outer(error / inverse[i, i], inverse[i])
        inverse -= np.outer(inverse[:, i], inverse[i]) / inverse[i, i]
    rules = [{"match": "w", "scheme": "int4", "granularity": "tensor", "scales": [scale]}]
    found = decoded(server, {"w": W}, products(X), rules=rules)[:, order]
    # One near tie sends the rest of its row another way.
    assert np.isclose(found, w, atol=1e-5).all(1).mean() > 0.8


@pytest.mark.parametrize(
    "options",
    [{"group_size": 8}, {"axis": 1}, {"axis": 0}, {"granularity": "tensor"}, {"scheme": "q4_1"}],
    ids=str,
)
def test_a_matrix_whose_rows_are_its_inputs_gains_too(server, options):
    corrected, nearest = (
        decoded(
            server,
            {"w": W.T.copy()},
            products(X, "row"),
            rounding=way,
            **{"scheme": "int4"} | options,
        )
        for way in ("corrected", "nearest")
    )
    assert loss(corrected.T) < 0.6 * loss(nearest.T)


@pytest.mark.parametrize("kind", ["in", "row"])
@pytest.mark.parametrize("scheme", ["int2", "uint1", "int4"])
@pytest.mark.parametrize(
    "x", [X[:1], X[:20], np.tile(X[:2], (999, 1)), X * (np.arange(256) % 2), 0 * X], ids=range(5)
)
def test_singular_products_never_do_worse_than_nearest_rounding(server, x, scheme, kind):
    turn = np.transpose if kind == "row" else np.asarray
    corrected, nearest = (
        turn(
            decoded(
                server,
                {"w": turn(W).copy()},
                products(x.astype("f4"), kind),
                scheme=scheme,
                group_size=32,
                rounding=way,
            )
        )
        for way in ("corrected", "nearest")
    )
    assert loss(corrected, x) <= loss(nearest, x)
    assert np.square(corrected - W).sum() < 3 * np.square(nearest - W).sum()


@pytest.mark.parametrize("kind", ["in", "row"])
def test_the_bytes_are_the_same_on_every_set_and_thread_count(isa_servers, kind):
    tensors = {"w": weights(300, 256) if kind == "in" else weights(256, 300), "other": W}
    replies = [
        send(each, tensors, products(X, kind), scheme="uint4", group_size=48, response="blob")
        for each in isa_servers
    ]
    assert len({ok(reply).content for reply in replies}) == 1


def test_a_calibration_adds_batches_up_and_outlasts_a_restart(start):
    server = start()
    halves = [products(X[:1000]), products(X[1000:])]
    id = server.job(halves[0] | {"plain": W}, "/calibrations")["id"]
    [entry] = server.job(halves[1], f"/calibrations/{id}")["tensors"]
    assert (entry["name"], entry["count"], entry["channels"]) == ("w.in_products", 2000, 256)
    reply = server.send(products(X[:, :8]), f"/calibrations/{id}")
    refused(reply, 422, "dimension_mismatch", "8 channels", "had 256")
    server.stop()
    server = start()
    summed = {name: halves[0][name] + halves[1][name] for name in halves[0]}
    wanted = ok(send(server, {"w": W}, summed, scheme="q3_k", response="blob")).content
    assert server.blob({"w": W}, scheme="q3_k", importance=id) == wanted
    listed = ok(server.get(f"/calibrations/{id}")).json()["tensors"]
    assert ["scales" in entry for entry in listed] == [True, False]


def test_a_matrix_without_products_is_named(server):
    job = ok(send(server, {"w": W, "v": W}, products(X), scheme="int4")).json()
    assert warnings_of(job) == ["missing_importance"] and job["warnings"][0]["tensor"] == "v"
    reply = send(server, {"v": W}, products(X), scheme="int4", rounding="corrected")
    refused(reply, 400, "invalid_option", "rounding=corrected needs")


@pytest.mark.parametrize(
    "importance, problem, words",
    [
        (products(X[:, :99]), (422, "dimension_mismatch"), ["99 inputs", "256 columns"]),
        (products(X, "row"), (422, "dimension_mismatch"), ["256 inputs", "40 rows"]),
        ({"w.in_products": X.T @ X}, (400, "malformed_file"), [".counts"]),
        (products(X) | {"w.in_products": W}, (400, "malformed_file"), ["square"]),
        (products(X) | {"w.in_products": -X.T @ X}, (400, "malformed_file"), ["has the value -"]),
        (products(X * np.float32("nan")), (422, "nonfinite_value"), ["w.in_products"]),
        ({"w": W}, (400, "malformed_file"), ["llama-imatrix", ".in_products"]),
    ],
)
def test_bad_products_are_refused_with_the_cause(server, importance, problem, words):
    refused(send(server, {"w": W}, importance, scheme="int4"), *problem, *words)
