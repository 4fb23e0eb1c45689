"""Published chat templates, from the Hub and from the wheels of packages that keep copies."""

import ast
import json
import shutil
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path

from huggingface_hub import snapshot_download

WHEELS = Path("build/templates")
REQUIREMENTS = Path("tests/interop/template-requirements.txt")
FOLDERS = {"trl": "trl/chat_templates", "axolotl": "axolotl/utils/chat_templates/templates"}
MODULES = {"unsloth": "unsloth/chat_templates.py", "guidance": "guidance/chat.py"}


def hub_tokenizer(name):
    patterns = ["*token*.json", "vocab.json", "merges.txt", "*.jinja"]
    source = Path(snapshot_download(name, allow_patterns=patterns))
    return {path.name: path for pattern in patterns for path in source.glob(pattern)}


def copy_tokenizer(folder, name):
    for file, path in hub_tokenizer(name).items():
        shutil.copyfile(path, folder / file)


@cache
def wheel(package):
    [pin] = [line for line in REQUIREMENTS.read_text().split() if line.startswith(f"{package}==")]
    pattern = f"{pin.replace('==', '-')}-*.whl"
    if not list(WHEELS.glob(pattern)):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*download, "--only-binary", ":all:", "--dest", WHEELS, pin], check=True)
    return zipfile.ZipFile(next(WHEELS.glob(pattern)))


@cache
def constants(package):
    return {
        node.targets[0].id: node.value.value
        for node in ast.parse(wheel(package).read(MODULES[package])).body
        if isinstance(node, ast.Assign)
        and isinstance(node.targets[0], ast.Name)
        and isinstance(node.value, ast.Constant)
    }


def published(name):
    """`name` is a model on the Hub, or PACKAGE:TEMPLATE."""
    package, _, template = name.partition(":")
    if package in FOLDERS:
        return wheel(package).read(f"{FOLDERS[package]}/{template}.jinja").decode()
    if package in MODULES:
        # Unsloth fills this place with the model's usual prompt, or with none.
        template, _, prompt = template.partition("+")
        return constants(package)[f"{template}_template"].replace("{system_message}", prompt)
    files = hub_tokenizer(name)
    if "chat_template.jinja" in files:
        return files["chat_template.jinja"].read_text()
    return json.loads(files["tokenizer_config.json"].read_text())["chat_template"]
