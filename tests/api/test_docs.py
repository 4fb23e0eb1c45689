"""The manual's requests, run as they are written."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support import files
from support.files import weights
from support.manual import pages_with, run_requests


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
