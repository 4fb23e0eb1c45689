"""The callback, in real runs of transformers' Trainer."""

import json
import threading
from functools import partial
from pathlib import Path

import datasets
import peft
import pytest
import transformers

import quantd
from support.client import CHATS, connect, manual, save_chat_model
from support.remote import put_on_hub

OPTIONS = {"format": "gguf", "scheme": "q4_0", "tokens": 256, "context": 32}
pytestmark = pytest.mark.filterwarnings("ignore::quantd.QuantdWarning")


class Reporter(transformers.TrainerCallback):
    """As those of TensorBoard and MLflow, it comes before ours and closes when training ends."""

    def __init__(self):
        self.logs, self.is_open = [], True

    def on_log(self, args, state, control, logs, **_):
        self.logs += [(state.global_step, logs)] * self.is_open

    def on_train_end(self, *_, **__):
        self.is_open = False


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-llama"
    return folder, save_chat_model(folder)


def trainer_of(saved, out, kind="full", **settings):
    folder, tokenizer = saved
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    if kind == "lora":
        model = peft.get_peft_model(model, peft.LoraConfig(r=4, task_type="CAUSAL_LM"))
    usual = {"max_steps": 6, "save_steps": 2, "logging_steps": 1, "learning_rate": 0.01}
    return transformers.Trainer(
        model,
        transformers.TrainingArguments(out, use_cpu=True, disable_tqdm=True, **usual | settings),
        train_dataset=datasets.Dataset.from_dict(dict(tokenizer.apply_chat_template(CHATS))),
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        processing_class=tokenizer,
        callbacks=[Reporter()],
    )


def entries(trainer, key):
    return {entry["step"]: entry[key] for entry in trainer.state.log_history if key in entry}


def hold_uploads(client, trainer):
    """Until the last checkpoint is saved. A callback that waited for one would fail on it."""
    released, submit = threading.Event(), client.submit

    class Release(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            if state.global_step == state.max_steps:
                released.set()

    def held(*arguments, **options):
        assert released.wait(120)
        return submit(*arguments, **options)

    client.submit = held
    trainer.add_callback(Release())


@pytest.mark.parametrize("kind", ["full", "lora"])
def test_each_checkpoint_is_quantized_and_logged_though_it_is_long_gone(
    server, saved, tmp_path, kind
):
    transformers.set_seed(42)
    (plain := trainer_of(saved, tmp_path / "plain", kind)).train()
    transformers.set_seed(42)
    trainer, client = (
        trainer_of(saved, tmp_path / "run", kind, save_total_limit=1),
        connect(server.url),
    )
    callback = quantd.QuantizeCallback(
        trainer, tmp_path / "out", client=client, text=iter(CHATS), **OPTIONS
    )
    trainer.add_callback(callback)
    hold_uploads(client, trainer)
    trainer.train()

    assert callback.errors == {}
    assert entries(trainer, "loss") == entries(plain, "loss")
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["checkpoint-6"]
    assert [path.name for path in callback.paths.values()] == [
        f"run-{step}-Q4_0.gguf" for step in (2, 4, 6)
    ]
    for step, path in callback.paths.items():
        checkpoint = tmp_path / f"plain/checkpoint-{step}"
        source, adapter = (saved[0], checkpoint) if kind == "lora" else (checkpoint, None)
        expected = connect(server.url).quantize(
            source, adapter=adapter, name=f"run-{step}", text=CHATS, **OPTIONS
        )
        assert path.read_bytes() == expected.read()
        assert entries(trainer, "quantd/bytes")[step] == path.stat().st_size
        assert entries(trainer, "quantd/kl_divergence")[step] == expected.quality.kl_divergence
    reporter = trainer.pop_callback(Reporter)
    assert [step for step, logs in reporter.logs if "quantd/bytes" in logs] == [2, 4, 6]
    assert "train_loss" in trainer.state.log_history[-1]


@pytest.mark.parametrize("code", ["connection_failed", "invalid_option"])
def test_training_outlives_a_failure(start, saved, tmp_path, caplog, code):
    server, trainer = start(), trainer_of(saved, tmp_path / "run")
    if code == "connection_failed":
        server.stop()
    client = connect(server.url, retries=0)
    trainer.add_callback(callback := quantd.QuantizeCallback(trainer, None, client=client, a=1))
    assert trainer.train().global_step == 6
    assert {step: e.code for step, e in callback.errors.items()} == dict.fromkeys([2, 4, 6], code)
    assert f"step 4: {code}" in caplog.text
    assert not list((tmp_path / "run").glob("_*"))


def test_other_processes_do_nothing(server, saved, tmp_path, monkeypatch):
    trainer, unread = trainer_of(saved, tmp_path / "run"), iter(CHATS)
    monkeypatch.setattr(trainer, "is_world_process_zero", lambda: False)
    callback = quantd.QuantizeCallback(
        trainer, tmp_path / "out", client=connect(server.url), text=unread, **OPTIONS
    )
    trainer.add_callback(callback)
    trainer.train()
    assert (callback.results, callback.errors, list(unread)) == ({}, {}, CHATS)


def test_a_base_on_the_hub_is_left_to_the_server(start, remote, saved, tmp_path):
    put_on_hub(remote, "owner/tiny", {file.name: file.read_bytes() for file in saved[0].iterdir()})
    trainer = trainer_of(saved, tmp_path / "run", "lora", max_steps=2)
    trainer.model.peft_config["default"].base_model_name_or_path = "owner/tiny"
    trainer.model.save_pretrained = partial(
        trainer.model.save_pretrained, save_embedding_layers=False
    )  # or PEFT would ask the real Hub about it
    client = connect(start(env={"HF_ENDPOINT": remote.url}).url)
    callback = quantd.QuantizeCallback(
        trainer, tmp_path / "out", client=client, format="gguf", scheme=["q8_0", "q4_0"]
    )
    trainer.add_callback(callback)
    trainer.train()
    assert callback.errors == {} and any("model.safetensors" in path for path in remote.asked())
    for scheme in "q8_0", "q4_0":
        size = (tmp_path / f"out/run-2-family/run-2-{scheme.upper()}.gguf").stat().st_size
        assert entries(trainer, f"quantd/{scheme}/bytes") == {2: size}


def test_the_guide_runs_as_it_is_written(server, saved, tmp_path, monkeypatch):
    code = manual("docs/guides/training.md")
    monkeypatch.setenv("QUANTD_URL", server.url)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)
    Path("train.jsonl").write_text("".join(json.dumps({"messages": c}) + "\n" for c in CHATS))
    exec(code, {"trainer": trainer_of(saved, "run", "lora", max_steps=2)})
    assert sorted(map(str, Path().rglob("*.gguf"))) == [
        *(f"family/tiny-llama-{scheme}.gguf" for scheme in ("IQ3_M", "Q4_K_M", "Q8_0")),
        "quantized/run-2-Q4_K_M.gguf",
        "small.gguf",
    ]
