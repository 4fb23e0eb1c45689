"""The Python client gives what plain HTTP requests do."""

import json
import pickle
import sys

import ml_dtypes
import numpy as np
import pytest

import quantd
from harness import files
from harness.files import weights
from quantd import arrays
from support import models
from support.client import PEAK, connect, python, raises

W = weights(24, 256)
CHECKPOINT = {
    'a "é".weight': W,
    "half": W.astype(ml_dtypes.bfloat16),
    "norm": weights(7).astype("f2"),
    "steps": np.array(3),
    "mask": np.array([True, False, True]),
    "none": np.zeros((0, 4), "f4"),
}
LAYOUTS = {
    "fortran": np.asfortranarray(W),
    "reversed": W[::-2, ::-1],
    "big-endian": W.astype(">f8"),
    "broadcast": np.broadcast_to(W[0], (2, 3, 256)),
    "bf16": W.astype(ml_dtypes.bfloat16).T,
    "fp8": (W * 99).astype(ml_dtypes.float8_e4m3fn),
    "integers": np.arange(600)[::2],
    "scalar": np.float32(3),
}


@pytest.fixture
def client(server):
    with connect(server.url) as made:
        yield made


def write(folder, named):
    folder.mkdir(exist_ok=True)
    for name, data in named.items():
        (folder / name).write_bytes(data)
    return folder


def test_the_readmes_request_gives_its_reply(client):
    result = client.quantize([[0, 1], [2, 3]], scheme="uint8")
    assert result.scales.tolist() == np.float32([1 / 255, 3 / 255]).tolist()
    assert result.zero_points.tolist() == [0, 0]
    assert result.compression_ratio == pytest.approx(16 / 14)
    assert result.stats == quantd.Stats(0, 0, 0, None, 0.25)
    assert result.dequantize().tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize("piece_bytes", [600, 5000])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_result_of_its_values(
    client, server, monkeypatch, layout, piece_bytes
):
    monkeypatch.setattr(arrays, "PIECE_BYTES", piece_bytes)
    x = LAYOUTS[layout]
    assert client.quantize(x).read() == server.blob(np.array(x, order="C"))


def test_a_checkpoint_comes_back_by_name(client, server):
    options = {
        "rules": [{"match": "h*", "scheme": "q4_1"}],
        "exclude": ["norm"],
        "symmetric": False,
    }
    result = client.quantize(CHECKPOINT, **options, axis=np.int64(1), method=None)
    blob = server.blob(CHECKPOINT, **options, axis=1)
    assert result.read() == blob
    assert result.scales['a "é".weight'].shape == (256,)
    assert result.tensors["half"].offsets.shape == (24, 8)
    assert result.scales["norm"] is result.zero_points["norm"] is None
    expected = files.unpack(server.blob(blob, "/dequantize"))
    for back in result.dequantize(), client.dequantize(blob):
        assert back.keys() == CHECKPOINT.keys()
        for name, x in back.items():
            np.testing.assert_array_equal(x, expected[name], strict=True)
            assert x.flags.writeable and x.flags.aligned


def test_dequantizing_leaves_no_job_behind(client, server):
    result = client.quantize(W)
    result.dequantize()
    assert server.get("/jobs?limit=1").json()["jobs"][0]["id"] == result.id


def test_bf16_comes_back_as_f32_without_ml_dtypes(client, monkeypatch):
    result = client.quantize(CHECKPOINT["half"])
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    np.testing.assert_array_equal(result.dequantize(), result.dequantize("f32"), strict=True)


def test_many_scales_are_fetched_and_can_be_given_back(client):
    x = weights(20000, 8)
    result = client.quantize(x, scheme="uint8")
    assert result.json["tensors"][0]["scales"] is None
    spans = np.maximum(x.max(1), 0) - np.minimum(x.min(1), 0)
    np.testing.assert_allclose(result.scales, spans / 255, rtol=1e-6)
    again = client.quantize(
        x, scheme="uint8", axis=0, scales=result.scales, zero_points=result.zero_points
    )
    np.testing.assert_array_equal(again.dequantize(), result.dequantize())


def test_paths_bytes_and_references_are_inputs(client, server, root):
    path = root / 'client "é".npy'
    np.save(path, W)
    for x in path, str(path), path.read_bytes(), path.as_uri():
        assert client.quantize(x).read() == server.blob(W)
    assert client.quantize(client.quantize(W, scheme="f16")).json["numel"] == W.size
    with pytest.raises(FileNotFoundError, match="absent"):
        client.quantize("absent")


def test_of_a_folder_only_the_model_is_sent(start, tmp_path):
    server, waste = start("--max-upload", "1M"), bytes(1 << 20)
    others = dict.fromkeys(["optimizer.pt", "pytorch_model.bin", "._x.safetensors"], waste)
    folder, client = write(tmp_path / "model", models.FOLDER | others), connect(server.url)
    expected = files.unpack(server.blob(models.WHOLE)).keys()
    for x in folder, folder / models.INDEX:
        assert files.unpack(bytes(client.quantize(x).read())).keys() == expected
    (folder / "config.json").unlink()
    assert client.quantize(folder).tensors.keys() == models.WHOLE.keys()
    (folder / models.INDEX).write_text(json.dumps({"weight_map": {"w": "../other"}}))
    with pytest.raises(ValueError, match="no file inside"):
        client.quantize(folder)
    with pytest.raises(FileNotFoundError, match="holds no"):
        client.quantize(write(tmp_path / "bare", {"config.json": b"{}"}))


def test_several_files_are_saved_as_a_folder_that_replaces_nothing(client, server, tmp_path):
    result = client.quantize(write(tmp_path / "in", models.FOLDER), format="compressed-tensors")
    out = result.save(tmp_path / "new" / "out")
    assert {f.name: f.read_bytes() for f in out.iterdir()} == files.untar(
        server.result(result.json)
    )
    assert result.dequantize().keys() == models.WHOLE.keys()
    with pytest.raises(FileExistsError):
        result.save(out)
    with pytest.raises(FileExistsError):
        client.quantize(W).save(out)
    for name in "../../stray", str(tmp_path / "stray"), "":
        result.json["result"]["files"][-1]["name"] = name
        with pytest.raises(ValueError, match="no file inside"):
            result.save(tmp_path / "other")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "new"]


@pytest.mark.parametrize(
    "x", [{"w": {"nested": W}}, {"w": np.array(["text"])}, {"w": 3j}, {("w",): W}], ids=range(4)
)
def test_what_is_no_tensor_is_named(client, x):
    with pytest.raises(TypeError, match="'w'"):
        client.quantize(x)


def test_errors_have_the_servers_code(client):
    with raises("invalid_option", 400) as caught:  # answered in mid-upload
        client.quantize(np.zeros(64 << 20, "u1"), shceme="int4")
    assert "scheme" in str(pickle.loads(pickle.dumps(caught.value)))
    with raises("nonfinite_value", 422):
        client.quantize(np.array([np.inf]))
    with raises("not_found", 404):
        client.job("no/such")
    result = client.quantize(W)
    result.delete()
    with raises("not_found", 404):
        result.read()


def test_a_dry_run_has_sizes_and_nothing_else(client):
    plan = client.quantize(W, dry_run=True)
    assert (plan.size_bytes, plan.scales, plan.stats) == (W.size + 4 * len(W), None, None)
    with raises("not_found", None):
        plan.read()


def test_warnings_are_pythons_at_the_callers_line(client):
    with pytest.warns(quantd.QuantdWarning, match="group_size_mismatch.*'a'.*1 more") as caught:
        result = client.quantize({"a": W, "b": W}, group_size=100)
    assert [warning.filename for warning in caught] == [__file__]
    assert len(result.warnings) == 2


def test_a_calibration_or_samples_set_the_scales(client, tmp_path):
    calibration = client.calibration()
    for batch in [1, -2], [254, 0, 3]:
        calibration.add(batch)
    assert client.calibration(calibration.id).scales()["tensor"].scales.tolist() == [2]
    np.save(tmp_path / "samples.npy", np.float32([254]))
    for given in calibration, calibration.id, np.float32([254]), str(tmp_path / "samples.npy"):
        assert client.quantize([100, 200], calibration=given).scales.ravel().tolist() == [2]
    assert client.calibrations()[0].id == calibration.id
    assert client.usage()["stored_bytes"]["used"] > 0
    calibration.delete()
    with raises("not_found", 404):
        calibration.scales()


def test_the_environment_gives_the_url_and_the_key_and_nothing_heavy_is_imported(start, tmp_path):
    (tmp_path / "keys").write_text(key := "k" * 32)
    server = start("--api-keys-file", tmp_path / "keys")
    program = """import quantd, sys
print(quantd.Client().quantize(b'{"data": [1, 2]}').size_bytes)
print({"numpy", "torch", "tqdm", "ml_dtypes"} & sys.modules.keys())"""
    env = {"QUANTD_API_KEY": f"{key}\r\n", "QUANTD_URL": server.url.removeprefix("http://")}
    assert python(server, "-c", program, env=env).stdout == "6\nset()\n"
    with raises("unauthorized", 401):
        connect(server.url, "wrong").quantize(np.zeros(64 << 20, "u1"))


def test_a_checkpoint_is_not_copied_on_its_way_up_or_down(server, tmp_path):
    program = """import numpy as np, quantd
client, x = quantd.Client(), np.ones((6 << 10, 4 << 10), "f4").T
def warm():
    client.quantize(x[:2]).save("small")
def measured():
    for given in {"w": x}, "large":
        result = client.quantize(given, scheme="f32", stats=False)
        result.save("large")
        result.delete()"""
    assert int(python(server, "-c", program + PEAK, cwd=tmp_path).stdout) < 32 << 20
    assert (tmp_path / "large").stat().st_size > 96 << 20


def test_a_jobs_json_and_a_client_make_its_objects(server, client):
    """As a program does that gets the JSON from a webhook."""
    job = server.job(W)
    assert quantd.Result(client, job, "numpy").read() == server.result(job)
    assert quantd.Job(client=client, json=job).wait().id == job["id"]
    assert quantd.Tensor(client, job["tensors"][0] | {"scales": None}).scales.shape == (24,)
