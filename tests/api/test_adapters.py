"""How an adapter reaches a job, and what is refused. tests/interop holds the merge to PEFT's."""

import json
import re
import warnings

import numpy as np
import pytest

from harness.files import npy, pack, unpack, untar, weights
from harness.server import ok, refused, submit, until
from support.adapters import BASE, GGUF, UP, A, adapter, send
from support.cli import contents, quantd, write_folder
from support.client import connect
from support.forward import ids_for
from support.remote import Held, put_on_hub


@pytest.fixture(scope="module")
def merged(server):
    return ok(send(server, adapter(), response="blob", **GGUF)).content


def test_the_product_is_added_and_is_the_same_on_any_threads(isa_servers):
    base = {"model.safetensors": pack({f"{UP}.weight": (w := weights(700, 1000))})}
    a, b, lengths = weights(4, 1000, seed=1), weights(700, 4, seed=2), abs(weights(700))
    parts = {"lora_A.weight": a, "lora_B.weight": b, "lora_magnitude_vector": lengths}
    lora = adapter({f"{UP}.{name}": x for name, x in parts.items()}, lora_alpha=10, use_dora=True)
    [blob] = {
        ok(send(each, lora, base, scheme="keep", response="blob")).content for each in isa_servers
    }
    wanted = w + 2.5 * b @ a
    wanted *= (lengths / np.linalg.norm(wanted, axis=1))[:, None]
    np.testing.assert_allclose(unpack(blob)[f"{UP}.weight"], wanted, rtol=1e-5, atol=1e-7)


def test_threads_take_turns_where_the_loras_are_too_large_to_hold_together(tmp_path):
    """Each takes 8 MiB, and its matrix is one tile."""
    modules, rank = [f"layers.{i}.up" for i in range(8)], 16384
    parts = {"lora_A": np.ones((rank, 64), "f2"), "lora_B": np.ones((64, rank), "f2")}
    tensors = {f"{name}.{part}.weight": x for name in modules for part, x in parts.items()}
    tensors |= dict.fromkeys([f"{UP}.lora_A.weight", f"{UP}.lora_B.weight"])
    write_folder(tmp_path / "lora", adapter(tensors, r=rank, lora_alpha=2))
    base = {f"{name}.weight": np.full((64, 64), i, "f4") for i, name in enumerate(modules)}
    (tmp_path / "base").write_bytes(pack(base))
    flags = "--adapter", tmp_path / "lora", "--scheme", "keep", "--threads", "8"
    quantd("quantize", tmp_path / "base", "-o", tmp_path / "out", *flags)
    found = unpack((tmp_path / "out").read_bytes())
    np.testing.assert_equal(found, {name: x + 2 for name, x in base.items()})


def test_every_way_to_give_it_makes_one_result(start, remote, tmp_path, server):
    """Those that give a path are named after the adapter's."""
    merged = ok(send(server, adapter(), response="blob", name="lora", **GGUF)).content
    server = start("--file-root", tmp_path, env={"HF_ENDPOINT": remote.url})
    on_hub = adapter(base_model_name_or_path="o/base") | {"optimizer.pt": b"?"}
    put_on_hub(remote, "o/base", BASE)
    put_on_hub(remote, "o/lora", on_hub)
    write_folder(base := tmp_path / "my base", BASE)
    write_folder(lora := tmp_path / "lora", adapter(base_model_name_or_path=str(base)))
    for asked in (
        {"source": "hf://o/base", "adapter": f"file://{lora}"},
        {"source": f"file://{base}", "adapter": "hf://o/lora"},
        {"source": "hf://o/lora"},
        {"source": f"file://{lora}"},
    ):
        assert server.blob(b"", **asked, **GGUF) == merged
        assert server.job(b"", dry_run=True, **asked, **GGUF)["tensors"]
    for reply in (
        server.send_files(on_hub, async_=True, name="lora", **GGUF),
        send(server, on_hub, async_=True, name="lora", **GGUF),
    ):
        assert server.result(server.finished(ok(reply).json())) == merged
    for words in [base, "--adapter", lora], [lora]:
        quantd("quantize", *words, "-o", tmp_path / "m.gguf", "--scheme", "q8_0")
        assert (tmp_path / "m.gguf").read_bytes() == merged
    assert merged != ok(server.send_files(BASE, response="blob", name="lora", **GGUF)).content


def test_the_download_of_a_base_holds_no_worker(start, remote, tmp_path, endless):
    flags = "--workers", 1, "--file-root", tmp_path, "--max-disk", "1TB", "--drain-time", "1ms"
    server, held = start(*flags, env={"HF_ENDPOINT": remote.url}), Held(BASE["model.safetensors"])
    put_on_hub(remote, "o/base", BASE | {"model.safetensors": held})
    lora = adapter(base_model_name_or_path="o/base")
    job = ok(server.send_files(lora, async_=True, **GGUF)).json()
    until(held.reached.is_set)
    other = submit(server, **endless)
    until(lambda: server.get(f"/jobs/{other['id']}").json()["started_at"])
    held.release()
    assert server.finished(job)["status"] == "succeeded"


@pytest.mark.parametrize(
    "name, status, code, words",
    [
        ("/etc", 403, "forbidden_source", "--file-root"),
        ("./base", 422, "unsupported_model", "'./base'"),
        ("gpt2", 422, "unsupported_model", "owner/name"),
    ],
)
def test_a_base_is_read_under_the_rules_of_any_reference(server, name, status, code, words):
    reply = server.send_files(adapter(base_model_name_or_path=name), **GGUF)
    refused(reply, status, code, words, "`adapter`")


def test_the_merged_model_is_the_one_that_is_run_on_text(server, merged):
    more = [("text", ("ids", npy(ids_for(256)))), ("quantized", ("m.gguf", merged))]
    same, other = (
        ok(send(server, lora, path="/evaluate", more=more, context=64)).json()["quality"]
        for lora in (adapter(), adapter(lora_alpha=30000))
    )
    assert same["kl_divergence"] < other["kl_divergence"] / 10


UPS = {"target_modules": ["up_proj"]}
NORM = "model.layers.0.input_layernorm.weight"
TOKENS = "model.embed_tokens.token_adapter.trainable_tokens_delta"
MISFITS = {
    "other inputs": (adapter({f"{UP}.lora_A.weight": weights(4, 32)}), 422, "lora_A.*64 x 64"),
    "other outputs": (adapter({f"{UP}.lora_B.weight": weights(32, 4)}), 422, "lora_B.*32 x 4"),
    "more layers": (adapter({"model.layers.9.mlp.up_proj.lora_A.weight": A}), 422, "layers.9"),
    "another norm": (adapter({"model.norm.weight": weights(8)}), 422, "model.norm"),
    "a head of its own": (adapter({"score.weight": A}), 422, "score.weight"),
    "half a pair": (adapter({f"{UP}.lora_B.weight": None}), 400, "up_proj.*lacks"),
    "another rank": (adapter(r=8), 422, "up_proj.lora_A.*rank is 4.*8"),
    "DoRA without magnitudes": (adapter(use_dora=True), 400, "use_dora"),
    "a broken pattern": (adapter(alpha_pattern={"(": 1}), 400, "not a valid regex"),
    "another kind": (adapter(peft_type="IA3"), 422, "IA3"),
    "a changed base": (adapter(init_lora_weights="pissa_niter_4"), 422, "pissa"),
    "layers past the last": (adapter(layer_replication=[[0, 99]]), 400, "layer_replication"),
    "outside its targets": (adapter(target_modules=["q_proj"]), 400, "up_proj.*does not target"),
    "outside its regex": (adapter(target_modules=".*0.*proj"), 400, "up_proj.*does not target"),
    "outside its layers": (adapter(**UPS, layers_to_transform=0), 400, "does not target"),
    "excluded": (adapter(**UPS, exclude_modules=["mlp.up_proj"]), 400, "does not target"),
    "a random LoRA": (adapter(**UPS, init_lora_weights=False), 400, "layers.0.mlp.up.*random"),
    "no saved head": (adapter(modules_to_save=["lm_head"]), 400, "modules_to_save.*lm_head"),
    "a norm not saved": (
        adapter({NORM: weights(64)}, modules_to_save=["input_layernorm"]),
        400,
        "modules_to_save.*layers.1.input",
    ),
    "no tokens": (adapter(trainable_token_indices=[1]), 400, "lacks the tokens"),
    "other tokens": (adapter({TOKENS: A}, trainable_token_indices=[1]), 400, "4 tokens"),
    "a token too far": (
        adapter({TOKENS: A}, trainable_token_indices=[1, 2, 3, 10**6]),
        422,
        "token past",
    ),
    "no alpha": (adapter(lora_alpha=None), 400, "lora_alpha.*number"),
    "a flag as text": (adapter(use_rslora="true"), 400, "use_rslora.*true or false"),
    "an alpha as text": (adapter(alpha_pattern={"q_proj": "8"}), 400, "alpha_pattern.*number"),
    "a slow pattern": (adapter(alpha_pattern={"(.*.*)*[xy]": 1}), 400, "takes too long"),
    "an unknown field": (adapter(use_new=True), 422, "does not know what `use_new`"),
    "an unknown start": (adapter(init_lora_weights="new"), 422, "does not know whether"),
    "aLoRA": (adapter(alora_invocation_tokens=[1]), 422, "only after those tokens"),
    "a pointer for its tokenizer": (
        adapter() | {"tokenizer.json": b"version https://git-lfs.github.com/spec/v1"},
        400,
        "tokenizer.json.*LFS",
    ),
    "no config": ({"adapter_model.safetensors": pack({"x": A})}, 422, "adapter_config.json"),
}


@pytest.mark.parametrize("case", MISFITS)
def test_an_adapter_that_does_not_fit_is_refused_with_the_cause(server, case):
    lora, status, cause = MISFITS[case]
    reply = send(server, lora, **GGUF)
    assert reply.status_code == status and re.search(cause, reply.json()["detail"]), reply.text


def test_a_layer_that_is_missing_stays_the_bases_as_in_peft_and_is_named(server, merged):
    job = ok(send(server, adapter(**UPS, use_new=False, new_config=None), **GGUF)).json()
    [warning] = [each for each in job["warnings"] if each["code"] == "suspect_model"]
    assert "'model.layers.0.mlp.up_proj'" in warning["detail"]
    assert server.result(job) == merged
    whole = ok(send(server, adapter(**UPS, layers_to_transform=[1]), **GGUF)).json()
    assert "suspect_model" not in str(whole["warnings"])


@pytest.mark.parametrize("form", ["{}", "^{}", r".*{}$"])
def test_each_of_many_modules_may_have_its_own_pattern(server, form):
    modules = [f"model.layers.{i // 100}.experts.{i % 100}.up" for i in range(6000)]
    one = np.ones((1, 1), "f4")
    base = {"model.safetensors": pack({f"{name}.weight": 0 * one for name in modules})}
    parts = {f"{name}.lora_{part}.weight": one for name in modules for part in "AB"}
    keys = [form.format(name if form != r".*{}$" else re.escape(name)) for name in modules]
    lora = adapter(
        parts | dict.fromkeys([f"{UP}.lora_A.weight", f"{UP}.lora_B.weight"]),
        rank_pattern=dict.fromkeys(keys, 1),
        alpha_pattern={key: i for i, key in enumerate(keys)},
    )
    found = unpack(ok(send(server, lora, base, scheme="keep", response="blob")).content)
    assert [found[f"{name}.weight"].item() for name in modules] == list(range(6000))


def test_a_lora_of_sentence_transformers_brings_its_own_pooling(server, tmp_path):
    def modules(*names):
        listed = [
            {"path": name, "type": f"sentence_transformers.models.{name[2:]}"} for name in names
        ]
        return {"modules.json": json.dumps(listed).encode()}

    own = modules("1_Pooling") | {"1_Pooling/config.json": b'{"pooling_mode_lasttoken": true}'}
    own["additional_chat_templates/tools.jinja"] = b"{{ tools }}"
    bases = modules("1_Pooling", "2_Dense") | {"2_Dense/config.json": b"{}"}
    write_folder(tmp_path / "base", BASE | bases | {"1_Pooling/config.json": b"{}"})
    write_folder(tmp_path / "lora", adapter() | own | {"hf_token.txt": b"?"})
    words = tmp_path / "base", "--adapter", tmp_path / "lora", "--format", "compressed-tensors"
    assert "'hf_token.txt'" in quantd("quantize", *words, "-o", tmp_path / "out").stderr
    found = {name: data for name, data in contents(tmp_path / "out").items() if data is not None}
    assert {name: data for name, data in found.items() if name not in BASE} == own
    with connect(server.url) as client, warnings.catch_warnings(action="ignore"):
        result = client.quantize(words[0], adapter=words[2], format="compressed-tensors")
        assert untar(result.read()) == found


def test_in_a_folder_with_both_the_named_files_say_which_is_meant(server, tmp_path):
    merged = ok(send(server, adapter(), response="blob", name="both", **GGUF)).content
    write_folder(tmp_path / "both", BASE | adapter())
    out, both = ("-o", tmp_path / "m.gguf", "--scheme", "q8_0"), tmp_path / "both"
    assert "both a model and a LoRA" in quantd("quantize", both, *out, status=3).stderr
    quantd("quantize", both / "model.safetensors", *out)
    assert (tmp_path / "m.gguf").read_bytes() != merged
    lora = "--adapter", both / "adapter_model.safetensors"
    quantd("quantize", both / "model.safetensors", *lora, *out)
    assert (tmp_path / "m.gguf").read_bytes() == merged


def test_it_cannot_be_merged_into_gguf(server, merged):
    refused(send(server, adapter(), {"m.gguf": merged}), 422, "unsupported_model", "GGUF")


def test_a_lora_on_the_embeddings_does_not_make_up_a_missing_output_layer(server):
    """A Llama is untied unless its config says otherwise."""
    config, tensors = json.loads(BASE["config.json"]), unpack(BASE["model.safetensors"])
    del config["tie_word_embeddings"], tensors["lm_head.weight"]
    base = BASE | {"config.json": json.dumps(config).encode(), "model.safetensors": pack(tensors)}
    parts = {"A": weights(4, 32), "B": weights(64, 4)}
    lora = adapter({f"model.embed_tokens.lora_embedding_{n}": x for n, x in parts.items()})
    refused(send(server, lora, base, **GGUF), 400, "malformed_file", "lm_head.weight")
