"""Copies the tables of the C sources to where other languages read them: the options into
openapi.yaml, and the globs of a model's folder into the Python client, which the page shares.

`make tables` runs it.
"""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from harness.server import Server

SPEC, GLOBS = Path("openapi.yaml"), Path("python/quantd/globs.json")
MARKED = re.compile(r"^( +)# Written by scripts/write_tables.py: (\w+)\n(?:\1- .*\n)*", re.M)


def parameter_of(option: dict[str, Any]) -> dict[str, Any]:
    words, schema = option["description"], option["schema"]
    if option["value_name"] in ("FILE", "FOLDER"):
        words += " Send it in a multipart body, or give a reference."
    if "example" in option:
        words += f" Example: `{option['example']}`."
    parameter = {"name": option["name"], "in": "query", "description": words}
    if option["value_name"] == "JSON":
        return parameter | {"content": {"application/json": {"schema": schema}}}
    return parameter | ({"explode": False} if "items" in schema else {}) | {"schema": schema}


def spec_with(options: dict[str, list[dict[str, Any]]]) -> str:
    """A parameter that several operations share is spelled out once."""
    lists = list(options.values())
    anchored = set()

    def line(option: dict[str, Any]) -> str:
        name, is_shared = option["name"], sum(option in each for each in lists) > 1
        if is_shared and name in anchored:
            return f"*{name}\n"
        text = yaml.dump(parameter_of(option), default_flow_style=True, sort_keys=False, width=999)
        if is_shared:
            anchored.add(name)
        return f"&{name} {text}" if is_shared else text

    def listed(mark: re.Match[str]) -> str:
        lines = [f"{mark[1]}- {line(option)}" for option in options[mark[2]]]
        return mark[0].splitlines(keepends=True)[0] + "".join(lines)

    return MARKED.sub(listed, SPEC.read_text())


def globs() -> str:
    source = "".join(Path(f"lib/formats/folder/{n}.c").read_text() for n in ("names", "choose"))
    tables = re.findall(r" (weights|\w+_files|\w+_folders)\[\] = \{(.*?)\};", source, re.DOTALL)
    rows = [(name, re.findall(r'"(.*?)"', body)) for name, body in tables]
    return "{\n" + ",\n".join(f'  "{name}": {json.dumps(row)}' for name, row in rows) + "\n}\n"


if __name__ == "__main__":
    GLOBS.write_text(globs())
    with TemporaryDirectory() as folder:
        server = Server(Path(folder))
        try:
            SPEC.write_text(spec_with(server.get("/options").json()))
        finally:
            server.stop()
