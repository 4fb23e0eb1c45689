"""The manual's requests, run as they are written."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import files
from support.files import weights

PAGES = ["README.md", "docs/api.md", "docs/calibration.md"]


@pytest.mark.parametrize("page", PAGES)
def test_every_request_in_the_manual_succeeds(server, tmp_path, page):
    for name in "w", "samples":
        np.save(tmp_path / f"{name}.npy", weights(8, 256))
    names = ["t.wte.weight", "t.mlp.weight", "t.attn.weight"]
    (tmp_path / "model.safetensors").write_bytes(files.pack(dict.fromkeys(names, weights(8, 256))))
    blocks = re.findall(r"```sh\n(.*?)```", Path(page).read_text(), re.DOTALL)
    lines = "".join(block for block in blocks if "localhost:8080" in block).splitlines()
    script = "\n".join(line for line in lines if "huggingface.co" not in line)
    assert "curl" in script
    script = 'curl() { command curl --silent --show-error --fail "$@"; }\n' + script
    done = subprocess.run(
        ["sh", "-e", "-c", script.replace("localhost:8080", server.url)],
        cwd=tmp_path,
        env=os.environ | {"no_proxy": "*"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_the_readmes_reply_is_the_real_one(server):
    readme = Path("README.md").read_text()
    shown = json.loads(re.search(r"```json\n(.*?)```", readme, re.DOTALL)[1])
    job = server.job(re.search(r"curl -d '(.*?)'", readme)[1].encode())
    assert shown.pop("tensors")[0].items() <= job["tensors"][0].items()
    assert shown.items() <= job.items()
