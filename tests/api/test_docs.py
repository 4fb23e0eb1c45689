"""The manual's requests, run as they are written."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import files
from harness.files import weights
from harness.server import BINARY, ENVIRONMENT
from support import seeded
from support.cli import blocks, shell
from support.manual import NEEDS, pages_with, requests_of, run_requests
from support.remote import put_on_hub


@pytest.mark.parametrize("page", pages_with())
def test_every_request_in_the_manual_succeeds(server, tmp_path, page):
    for name in "w", "samples":
        np.save(tmp_path / f"{name}.npy", weights(8, 256))
    names = ["t.wte.weight", "t.mlp.weight", "t.attn.weight"]
    (tmp_path / "model.safetensors").write_bytes(files.pack(dict.fromkeys(names, weights(8, 256))))
    run_requests(page, server, tmp_path)


def test_the_readmes_reply_is_the_real_one(server):
    readme = Path("README.md").read_text()
    shown = json.loads(re.search(r"```json\n(.*?)```", readme, re.DOTALL)[1])
    job = server.job(re.search(r"curl -d '(.*?)'", readme)[1].encode())
    assert shown.pop("tensors")[0].items() <= job["tensors"][0].items()
    assert shown.items() <= job.items()


@pytest.mark.parametrize("page", ["README.md", "docs/text.md"])
def test_the_commands_with_text_run_as_they_are_written(remote, tmp_path, page):
    """The hub is a mock, and its model a small one."""
    lines = re.findall(
        r"^(?:build/)?(quantd .*--text.*)", "".join(blocks(page, "sh")), re.MULTILINE
    )
    put_on_hub(remote, re.search(r"hf://(\S+)", lines[0])[1], seeded.folder("Llama", width=64))
    (tmp_path / "mine.txt").write_text("abc ab a" * 99)
    path = f"{Path(BINARY).parent}:{os.environ['PATH']}"
    printed = shell("\n".join(lines), tmp_path, PATH=path, HF_ENDPOINT=remote.url)
    assert "KL divergence" in printed and (tmp_path / "m.gguf").read_bytes()[:4] == b"GGUF"


def test_the_commands_for_vllm_run_as_they_are_written(remote, tmp_path):
    script = "".join(blocks("docs/vllm.md", "sh"))
    put_on_hub(remote, re.search(r"hf://(\S+)", script)[1], seeded.folder("Llama", width=64))
    (tmp_path / "mine.txt").write_text("abc ab a" * 99)
    path = f"{Path(BINARY).parent}:{os.environ['PATH']}"
    shell(script, tmp_path, PATH=path, HF_ENDPOINT=remote.url)
    assert len(list(tmp_path.glob("m-*/model.safetensors"))) == script.count("quantd quantize")


@pytest.fixture
def ask_as_the_readme_does(start, remote, tmp_path):
    """Puts a folder on a mock of the Hub, and runs the README's request for a model unchanged."""
    [command] = requests_of("README.md", "hub")
    model = re.search(r"hf://(\S+)", command)[1]
    server = start(env={"HF_ENDPOINT": remote.url})
    command = command.replace("localhost:8080", server.url)

    def ask(folder):
        put_on_hub(remote, model, folder)
        done = subprocess.run(["sh", "-c", command], cwd=tmp_path, env=ENVIRONMENT, timeout=120)
        return done.returncode

    return ask


def test_the_readmes_request_saves_the_model(ask_as_the_readme_does, server, tmp_path):
    folder = seeded.folder("Llama")
    assert ask_as_the_readme_does(folder) == 0
    expected = server.blob(files.tar(folder), format="gguf", scheme="q4_k_m")
    assert (tmp_path / "smollm2.gguf").read_bytes() == expected
    assert not (tmp_path / "reply").exists()


def test_the_readmes_request_keeps_a_refusal_apart_from_models(ask_as_the_readme_does, tmp_path):
    assert ask_as_the_readme_does(seeded.folder("Unheard")) != 0
    assert not list(tmp_path.glob("*.gguf"))
    problem = json.loads((tmp_path / "reply").read_text())
    assert problem["code"] == "unsupported_model" and "UnheardForCausalLM" in problem["detail"]


def test_no_request_in_the_manual_saves_an_error_under_a_results_name():
    needs = None, *NEEDS
    requests = [line for n in needs for page in pages_with(n) for line in requests_of(page, n)]
    saving = [line for line in requests if " -o " in line]
    # --fail writes no file after an error. --fail-with-body does, so that file needs another name.
    is_safe = re.compile(r"--fail |--fail-with-body .*-o (\S+).* && mv \1 ").search
    assert saving and [line for line in saving if not is_safe(line)] == []


def test_every_code_of_the_library_has_a_status_and_is_in_the_manual():
    header, table = (
        Path("lib/include/quantd.h").read_text(),
        Path("server/base/problem.c").read_text(),
    )
    codes = dict(re.findall(r'#define (QD_\w+) "([a-z_]+)"', header))
    assert len(codes) > 20
    without = ["QD_IO_ERROR", "QD_VLLM_LIMIT"]  # a plain 500, and never an error
    assert [name for name in codes if f"{{{name}," not in table] == without
    assert [
        code for code in codes.values() if f"`{code}`" not in Path("docs/api.md").read_text()
    ] == []


def test_every_link_between_pages_leads_somewhere():
    for page in [*Path().glob("*.md"), *Path("docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            heads = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert anchor in [
                "",
                *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in heads),
            ], (page, anchor)
