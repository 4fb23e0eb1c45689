"""What the Dockerfile says, and what the binary takes."""

import json
import re
from pathlib import Path

from harness.server import run


def instruction(name):
    return re.search(rf"^{name} (.*)", Path("Dockerfile").read_text(), re.MULTILINE)[1]


VARIABLES = dict(pair.split("=") for pair in instruction("ENV").split())
USER = instruction("USER")
HEALTH_FLAGS = json.loads(instruction("HEALTHCHECK").split("CMD")[1])[1:]


def port_of(variables):
    return int(variables["QUANTD_LISTEN"].rpartition(":")[2])


def unknown_settings(variables):
    """The binary ignores these, so a misspelt name would pass unseen."""
    flags = re.findall(r"^  --([a-z0-9-]+)", run("--help").stdout, re.MULTILINE)
    known = {f"QUANTD_{flag.upper().replace('-', '_')}" for flag in flags}
    return {name for name in variables if name.startswith("QUANTD_")} - known


def seconds(time):
    return int(time[:-1]) * {"s": 1, "m": 60}[time[-1]]
