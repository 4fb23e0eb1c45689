"""Families, targets, names and publishing, from the Python client."""

import json
import sys
from types import SimpleNamespace

import pytest

from support import seeded
from support.cli import write_folder
from support.client import connect, raises
from support.forward import ids_for
from support.hub import WRITE, Hub

FOLDER = seeded.decoder("llama")
TEXT = {"text": ids_for(400), "context": 16, "tokens": 128}
pytestmark = pytest.mark.filterwarnings("ignore::quantd.QuantdWarning")


@pytest.fixture
def client(server):
    with connect(server.url) as made:
        yield made


@pytest.fixture
def model(tmp_path):
    write_folder(tmp_path / "my-model", FOLDER)
    return tmp_path / "my-model"


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def test_each_member_is_what_its_scheme_gives_alone(client, model, tmp_path):
    result = client.quantize(model, scheme=["q8_0", "q4_0"], **TEXT)
    saved = files_in(result.save(tmp_path / "family"))
    assert saved.keys() == {"my-model-Q8_0.gguf", "my-model-Q4_0.gguf", "README.md", "loss.svg"}
    assert [member.scheme for member in result.family] == ["q8_0", "q4_0"]
    for member in result.family:
        alone = client.quantize(model, format="gguf", scheme=member.scheme, **TEXT)
        assert (member.name, member.bytes, member.quality) == (
            alone.name,
            alone.bytes,
            alone.quality,
        )
        data = member.save(tmp_path / "member.gguf").read_bytes()
        assert data == saved[f"{member.name}.gguf"] == alone.read()
    with pytest.raises(FileExistsError):
        result.save(tmp_path / "family")


def test_a_member_that_is_a_folder_is_saved_as_one(client, model, tmp_path):
    options = {"format": "compressed-tensors", "group_size": 32}
    result = client.quantize(model, scheme=("int8", "int4"), **options)
    result.save(tmp_path / "family")
    member = result.family[1]
    alone = files_in(client.quantize(model, scheme="int4", **options).save(tmp_path / "alone"))
    assert files_in(member.save(tmp_path / "member")) == alone
    assert files_in(tmp_path / "family" / member.name) == alone
    with raises("not_found", None):
        client.quantize(model, scheme="q8_0,q4_0", dry_run=True).family[0].save(tmp_path / "none")


def test_several_models_are_judged_in_their_order_though_their_names_clash(client, model, tmp_path):
    family = (both := client.quantize(model, scheme=["q4_0", "q8_0"])).family
    paths = [each.save(tmp_path / each.scheme / "m.gguf") for each in family]
    folder = client.quantize(model, format="compressed-tensors").save(tmp_path / "a-folder")
    models = [*paths, folder, family[0], client.quantize(model, format="gguf", name="r")]
    judged = client.evaluate(model, models, **TEXT)
    assert [each.name for each in judged] == [
        "m.gguf",
        "2-m.gguf",
        "a-folder",
        "my-model-Q4_0.gguf",
        "r-Q4_K_M.gguf",
    ]
    assert [each.quality for each in judged] == [client.evaluate(model, m, **TEXT) for m in models]
    assert [each.quality for each in client.evaluate(model, both.family, **TEXT)] == [
        each.quality for each in judged[:2]
    ]
    [only] = client.evaluate(model, paths[:1], **TEXT)
    assert (only.name, only.scheme, only.bytes) == ("m.gguf", "q4_0", paths[0].stat().st_size)
    assert only.quality == judged[0].quality
    with pytest.raises(TypeError, match="evaluate it alone"):
        client.evaluate(model, [paths[0], "hf://owner/name"], **TEXT)


def test_a_loss_can_be_a_target_or_a_gate(client, model):
    loss = client.quantize(model, format="gguf", scheme="q4_0", **TEXT).quality.kl_divergence
    result = client.quantize(model, format="gguf", target_kl=loss, **TEXT)
    assert result.quality.kl_divergence <= loss
    assert (result.bytes, result.quality.kl_divergence) in result.search
    with raises("loss_too_high", 422):
        client.quantize(model, format="gguf", scheme="q4_0", max_kl=loss / 2, **TEXT)
    with raises("loss_too_high", 422):
        client.evaluate(model, result, max_kl=result.quality.kl_divergence / 3, **TEXT)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("run/checkpoint-500", "run-checkpoint-500"),
        ("models--owner--cached/snapshots/0abc", "cached"),
        ('my "é"\\\n\udcff model', "my-model"),
        (f"{'x' * 250}/{'y' * 250}", "y" * 64),
    ],
    ids=range(4),
)
def test_a_result_is_named_after_its_folder(client, tmp_path, monkeypatch, path, name):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    write_folder(tmp_path / path, FOLDER)
    monkeypatch.chdir(tmp_path / path)
    for given in ".", "model.safetensors":
        assert client.quantize(given, format="gguf").name == f"{name}-Q4_K_M"
    assert client.quantize(".", format="gguf", name="mine").name == "mine-Q4_K_M"


def test_a_name_on_the_hub_gets_a_hint(client):
    with pytest.raises(FileNotFoundError, match="write 'hf://owner/Model-1.5B'"):
        client.quantize("owner/Model-1.5B", format="gguf")
    with pytest.raises(FileNotFoundError, match="write 'hf://datasets/owner/chats'"):
        client.quantize(b"", text="owner/chats")
    with pytest.raises(FileNotFoundError) as caught:
        client.quantize("out/model.gguf")
    assert "hf://" not in str(caught.value)


def test_a_token_is_sent_only_on_request_and_only_in_the_body(
    start, remote, elsewhere, model, monkeypatch
):
    hub = Hub(remote, elsewhere)
    server = start("--allow-host", hub.storage.host, env={"HF_ENDPOINT": hub.api.url})
    client, urls = connect(server.url), []
    client.transport.http.event_hooks = {"request": [lambda request: urls.append(str(request.url))]}
    monkeypatch.setenv("HF_TOKEN", WRITE)
    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(get_token=lambda: WRITE))
    for token in None, False:
        with raises("forbidden_source", 403):
            client.quantize(model, format="gguf", destination="hf://me/a", destination_token=token)
    results = [
        client.quantize(model, format="gguf", destination=f"hf://me/{name}", **options)
        for name, options in {
            "a": {"destination_token": WRITE},
            "b": {"destination_token": True, "public": True},
        }.items()
    ]
    assert [hub.repositories[f"me/{name}"].private for name in "ab"] == [True, False]
    assert hub.repositories["me/a"].files()["my-model-Q4_K_M.gguf"] == results[0].read()
    assert WRITE not in json.dumps([urls, repr(results), [each.json for each in results]])
