"""The commands, and the manual's, as a user runs them."""

import re
import subprocess
from pathlib import Path

from harness.server import BINARY, ENVIRONMENT

CHECKOUT = Path.cwd()


def quantd(*words, status=0, env=None, **keywords):
    done = subprocess.run(
        [BINARY, *words],
        env=ENVIRONMENT | {"LC_ALL": "C.UTF-8"} | (env or {}),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | keywords,
        text=True,
        timeout=120,
    )
    assert done.returncode == status, done.stderr
    return done


def shell(script, folder=None, **env):
    """Outside any make that runs the tests."""
    outer = {k: v for k, v in ENVIRONMENT.items() if not re.fullmatch("MAKE.*|MFLAGS", k)}
    done = subprocess.run(
        ["sh", "-e", "-c", script], cwd=folder, env=outer | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def write_folder(folder, named):
    folder.mkdir(exist_ok=True)
    for name, data in named.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def contents(folder=Path()):
    """Everything under it, hidden or not."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }
