"""Files that torch.save writes, against what torch.load reads from them."""

import argparse
import copy
import io
import random

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from harness.server import ok, refused

FORMS = [{"pickle_protocol": protocol} for protocol in (2, 3, 4, 5)]
FORMS += [form | {"_use_new_zipfile_serialization": False} for form in FORMS[::2]]
every_form = pytest.mark.parametrize("form", FORMS, ids=str)


class Marked(torch.Tensor):
    pass


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 32)
        self.body = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.BatchNorm1d(32))
        self.head = nn.Linear(32, 50, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("mask", torch.ones(4, 4).tril().bool())
        self.register_buffer("cache", torch.ones(3), persistent=False)

    def forward(self, ids):
        return self.head(self.body(self.embedding(ids)))


def saved(value, **form):
    out = io.BytesIO()
    torch.save(value, out, **form)
    return out.getvalue()


def loaded(body):
    return torch.load(io.BytesIO(body), weights_only=False)


def assert_gives(server, body, expected):
    """Returns the job's warnings."""
    job = server.job(body, scheme="keep")
    found = safetensors.torch.load(server.result(job))
    assert [tensor["name"] for tensor in job["tensors"]] == list(expected)
    for name, x in expected.items():
        assert (found[name].dtype, found[name].shape) == (x.dtype, x.shape), name
        assert found[name].tolist() == x.tolist(), name
    return job["warnings"]


@every_form
def test_views_and_wrappers_have_the_values_that_torch_loads(server, form):
    x, z = torch.randn(6, 5, 40), torch.randn(4, 6, dtype=torch.complex64)
    with_state, with_attribute = nn.Parameter(x[1]), x[2].clone()
    with_state.note = with_attribute.note = "kept by PyTorch"
    tensors = {
        "plain": x,
        "tied": x,
        "permuted": x.permute(2, 0, 1),
        "sliced": x[1::2, 2:, 3::7],
        "expanded": x[3, :, :1].expand(2, 5, 9),
        "windows": x[0, 0].unfold(0, 8, 3),
        "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "scalar": x[5, 4, 39],
        "empty": torch.zeros(0, 3),
        "parameter": nn.Parameter(x[0].T),
        "with_state": with_state,
        "with_attribute": with_attribute,
        "subclass": x[4].as_subclass(Marked),
        "conjugate": z.conj().T,
        "negative": z._neg_view(),
        "both": z.conj()._neg_view()[1:],
        "negative_half": x.half()._neg_view()[1:],
    }
    body = saved(tensors, **form)
    expected = {name: x.resolve_conj().resolve_neg() for name, x in loaded(body).items()}
    assert assert_gives(server, body, expected) == []


def test_every_dtype_is_read(server):
    names = "float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 bool"
    names += " int8 int16 int32 int64 uint8 uint16 uint32 uint64"
    x = torch.rand(7, 9) * 100
    body = saved({name: x.to(getattr(torch, name))[1:].T for name in names.split()})
    assert_gives(server, body, loaded(body))


@every_form
@pytest.mark.parametrize("key", ["state_dict", "model", "model_state_dict", "my_own_name"])
def test_a_training_checkpoint_gives_the_model_and_names_the_rest(server, form, key):
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5])
    model(torch.arange(8)).sum().backward()
    optimizer.step()
    rest = {
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "args": argparse.Namespace(lr=0.1, tags={"a"}, seed=1 << 70, data=bytearray(3)),
        "best": np.float64(0.5),
        "history": np.arange(5),
        "rng_state": torch.get_rng_state(),
        "seeds": (random.getstate(), np.random.get_state(), frozenset([1])),
    }
    body = saved(rest | {key: model.state_dict()}, **form)
    (warning,) = assert_gives(server, body, loaded(body)[key])
    assert warning["code"] == "skipped_object"
    assert all(f"'{name}'" in warning["detail"] for name in rest)


@every_form
def test_a_whole_module_gives_its_state_dict(server, form):
    model = Model()
    assert assert_gives(server, saved(model, **form), model.state_dict()) == []
    body = saved({"ema": copy.deepcopy(model).half(), "model": model}, **form)
    assert "'ema'" in assert_gives(server, body, model.state_dict())[0]["detail"]


def test_shards_give_the_result_of_safetensors(server):
    tensors = {f"layers.{i}.weight": torch.randn(300, 500).bfloat16() for i in range(3)}
    parts = [
        ("file", (f"pytorch_model-0000{i}-of-00003.bin", saved({name: x})))
        for i, (name, x) in enumerate(tensors.items(), 1)
    ]
    found = ok(server.post("/quantize?response=blob", files=parts)).content
    assert found == server.blob(safetensors.torch.save(tensors))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make, words",
    [
        (torch.Tensor.to_sparse, "to_dense"),
        (torch.Tensor.to_sparse_csr, "to_dense"),
        (lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8), "dequantize"),
        (lambda x: x.to("meta"), "meta device"),
        (lambda x: x.to(torch.float8_e5m2fnuz), "float8_e5m2fnuz"),
    ],
)
def test_a_weight_that_cannot_be_read_is_refused_by_name(server, make, words):
    body = saved({"good": torch.eye(3), "bad": make(torch.eye(3))})
    refused(server.send(body), 422, "unsupported_dtype", "'bad'", words)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_refused_with_the_cure(server):
    out = io.BytesIO()
    torch.jit.save(torch.jit.trace(nn.Linear(2, 2), torch.ones(2)), out)
    refused(server.send(out.getvalue()), 422, "unsupported_model", "TorchScript", "state_dict")


def test_a_legacy_file_that_is_cut_anywhere_is_refused(server):
    body = saved({"a": torch.eye(3), "b": torch.arange(4)}, **FORMS[-1])
    for length in range(30, len(body), 3):
        refused(server.send(body[:length]), 400, "malformed_file", "cut short")
