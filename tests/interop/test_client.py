"""The Python client with torch's tensors and modules."""

import numpy as np
import pytest
import torch
import torch._lazy.ts_backend
from safetensors.torch import load, save

import quantd
from harness.files import weights
from quantd import arrays
from support.client import PEAK, connect, manual, python

W = torch.from_numpy(weights(24, 256))
LAYOUTS = {
    "bf16": W.bfloat16().requires_grad_().T,
    "parameter": torch.nn.Parameter(W),
    "computed": (W.clone().requires_grad_() * 2)[3:, ::2],
    "expanded": W[0].half().expand(2, 3, 256),
    "one strided value": W[0, ::256],
    "scalar": W[1, 1],
    "negated view": torch.complex(W, W).conj().imag,
    "fp8": (W * 99).to(torch.float8_e5m2).T,
}


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setattr(arrays, "PIECE_BYTES", 600)
    with connect(server.url) as made:
        yield made


@pytest.fixture
def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 32))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_tensor_gives_the_result_of_its_values(client, server, layout):
    x = LAYOUTS[layout]
    blob = server.blob(save({"tensor": x.detach().clone(memory_format=torch.contiguous_format)}))
    result = client.quantize(x)
    assert result.read() == blob
    expected = load(server.blob(blob, "/dequantize"))["tensor"]
    torch.testing.assert_close(result.dequantize(), expected, rtol=0, atol=0)


def test_a_tensor_on_another_device_is_fetched(client, server):
    torch._lazy.ts_backend.init()  # a device that needs no hardware
    assert client.quantize(W[:2].to("lazy")).read() == server.blob(W[:2].numpy())


@pytest.mark.parametrize("x", [W.to("meta"), W.to_sparse()], ids=["meta", "sparse"])
def test_a_tensor_without_plain_values_is_named(client, x):
    with pytest.raises(TypeError, match="'w' is"):
        client.quantize({"w": x})


def test_a_module_loads_its_dequantized_state(client, model):
    model.append(torch.nn.BatchNorm1d(32)).bfloat16().register_buffer("none", torch.ones(0, 2))
    state = client.quantize(model).dequantize()
    torch.testing.assert_close(state, dict(model.state_dict()), rtol=0, atol=0.002)
    assert not torch.equal(state["0.weight"], model[0].weight)
    model.load_state_dict(state)


@pytest.mark.parametrize("buffer_bytes", [1, 20000, 1 << 20])
def test_activation_scales_are_those_of_torchs_observers(client, model, buffer_bytes):
    batches = [torch.randn(2, length, 64) for length in (5, 0, 17, 9)]
    with (
        client.calibrate(model, buffer_bytes=buffer_bytes) as features,
        client.calibrate(model, "tensor", buffer_bytes=buffer_bytes) as whole,
    ):
        for batch in batches:
            model[2](input=model[:2](reused := batch.clone()))
            reused.detach().fill_(1e9)
    x = torch.cat(batches, 1).flatten(0, 1)
    observers = torch.ao.quantization
    for name, inputs in {"0.weight": x, "2.weight": model[:2](x)}.items():
        pairs = (
            (whole, observers.MinMaxObserver()),
            (features, observers.PerChannelMinMaxObserver(1)),
        )
        for calibration, observer in pairs:
            observer(inputs)
            scales, zero_points = observer.calculate_qparams()
            found = calibration.scales(scheme="uint8")[name]
            used = scales.numpy() > 1e-6  # each has its own scale for a feature that is always 0
            np.testing.assert_allclose(found.scales[used], scales[used], rtol=1e-4)
            np.testing.assert_array_equal(found.zero_points[used], zero_points[used])


def test_importance_lowers_the_error_of_a_layers_output(client, model):
    x = torch.randn(512, 64) * torch.tensor([30] + [1] * 15).repeat(4)
    with client.calibrate(model) as calibration:
        model(x)

    def error(**options):
        result = client.quantize(model, scheme="int3", group_size=32, method="mse", **options)
        assert not result.warnings
        return (x @ (result.dequantize()["0.weight"] - model[0].weight).T).square().mean()

    assert error(importance=calibration) < 0.7 * error()


def test_a_calibration_that_is_used_inside_its_block_has_all_so_far(client, model):
    with client.calibrate(model) as calibration:
        model(torch.randn(8, 64))
        assert set(calibration.scales()) == {"0.weight", "2.weight"}
        model(torch.full((1, 64), 127.0))
        inside = client.quantize(model, scheme="int3", group_size=32, importance=calibration)
    after = client.quantize(model, scheme="int3", group_size=32, importance=calibration)
    torch.testing.assert_close(inside.dequantize(), after.dequantize(), rtol=0, atol=0)


def test_an_exception_removes_the_hooks(client, model):
    with pytest.raises(RuntimeError, match="shapes"), client.calibrate(model):
        assert model[0]._forward_pre_hooks
        model(torch.ones(3))
    assert not any(module._forward_pre_hooks for module in model.modules())
    with pytest.raises(ValueError, match="no torch.nn.Linear"), client.calibrate(model[1]):
        pass


def test_the_manual_runs_and_neither_weights_nor_activations_pile_up(server, tmp_path):
    program = """
x = torch.ones(8 << 10, 6 << 10, dtype=torch.bfloat16, requires_grad=True).T
layer, batch = torch.nn.Linear(256, 1), torch.ones(1024, 256)
def warm():
    layer(batch)
def measured():
    client.quantize({"w": x}, stats=False).delete()
    with client.calibrate(layer, "tensor", buffer_bytes=4 << 20):
        for _ in range(96):
            layer(batch)"""
    printed = python(server, "-c", manual() + program + PEAK, cwd=tmp_path).stdout.split()
    assert printed[:2] == ["(256,", "8)"]
    assert int(printed[-1]) < 40 << 20
    assert {path.name for path in tmp_path.iterdir()} == {
        "w.int4.safetensors",
        "step-1.safetensors",
        "products.safetensors",
    }


class Masked(torch.nn.Linear):
    def forward(self, x, attention_mask):
        return super().forward(x)


class Features(torch.nn.Module):
    """As sentence-transformers' first module, it takes a dict and calls past the model's hooks."""

    def __init__(self):
        super().__init__()
        self.auto_model = torch.nn.Sequential(torch.nn.Linear(8, 4))

    def forward(self, features):
        return self.auto_model.forward(features["x"])


def test_a_mask_in_a_dict_of_features_counts():
    model = torch.nn.Sequential(Features())
    with quantd.Products(model) as products:
        model.forward(
            {"x": torch.randn(1, 5, 8), "attention_mask": torch.tensor([[1, 1, 0, 0, 0]])}
        )
    assert products.state_dict()["0.auto_model.0.weight.counts"] == 2


def test_padding_does_not_count_in_a_calibration(client):
    model, x = Masked(8, 4), torch.randn(2, 6, 8)
    mask = torch.tensor([[1] * 6, [0] * 4 + [1] * 2])
    x[mask == 0] = 1000
    with client.calibrate(model, "tensor") as calibration:
        model(x, attention_mask=mask)
    [scale] = calibration.scales(scheme="int8")["weight"].scales
    assert scale == pytest.approx(x[mask == 1].abs().max().item() / 127)
    with pytest.warns(quantd.QuantdWarning, match="layers' inputs"):
        client.quantize(model, calibration=calibration)
