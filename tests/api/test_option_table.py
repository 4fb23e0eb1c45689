"""The parser's table, openapi.yaml, the CLI's flags and the page tell of the same options."""

import re
from pathlib import Path

import pytest
import yaml

from harness.server import refused
from support.cli import quantd

NAMES = re.findall(r"\{FIELD\((\w+)\)", Path("lib/plan/options/table.c").read_text())
SPEC = yaml.safe_load(Path("openapi.yaml").read_text())
PAGE = Path("server/web/options.js").read_text()
# The page always measures, since it charts the error, and it has a list of its own for `scheme`.
NOT_PAGE_FIELDS = {"stats", "scheme"}


def parsed(server, path):
    """The table's options at this path, with the choices or bounds that a refusal names."""
    found = {}
    for name in NAMES:
        detail = server.post(path, params={name: "?", "-": ""}).json()["detail"]
        if f"no option `{name}`" in detail:
            continue
        found[name] = {}
        if choices := re.search(r"must be (\S+\|\S+), not", detail):
            found[name] = {"enum": set(choices[1].split("|"))}
        elif bounds := re.search(r"numbers from (\S+) to (\S+), not", detail):
            found[name] = {"minimum": float(bounds[1]), "maximum": float(bounds[2])}
        elif "true or false" in detail:
            found[name] = {"type": "boolean"}
    assert found
    return found


@pytest.mark.parametrize(
    "path", ["/quantize", "/dequantize", "/evaluate", "/importance", "/calibrations"]
)
def test_the_spec_has_the_parsers_choices_and_bounds(server, path):
    listed = {p["name"]: p.get("schema", {}) for p in SPEC["paths"][path]["post"]["parameters"]}
    for name, limits in parsed(server, path).items():
        schema = listed[name].get("items", listed[name])
        said = {key: schema[key] for key in ("minimum", "maximum") if key in schema}
        said |= {"enum": set(schema["enum"])} if "enum" in schema else {}
        said |= {"type": "boolean"} if schema.get("type") == "boolean" else {}
        if (path, name) == ("/calibrations", "granularity"):
            said["enum"].add("group")  # which is parsed, and then refused with a reason
        assert said == limits, name


@pytest.mark.parametrize("command", ["quantize", "dequantize", "evaluate", "calibrate"])
def test_the_commands_have_a_flag_for_each_option_and_list_its_choices(server, command):
    lines = re.findall(r"^ +--([\w-]+)(.*)", quantd(command, "--help").stdout, re.MULTILINE)
    flags = {name.replace("-", "_"): text for name, text in lines}
    options = parsed(server, "/importance" if command == "calibrate" else f"/{command}")
    assert flags.keys() & set(NAMES) == options.keys()
    for name, limits in options.items():
        assert limits.get("enum", set()) <= set(re.findall(r"[\w-]+", flags[name])), name
        takes_value = re.match(r" [A-Z]", flags[name]) is not None
        assert takes_value == (limits != {"type": "boolean"}), name


def test_the_page_has_a_field_for_each_option_with_its_choices(server):
    fields = dict(re.findall(r'^  \{ name: "(\w+)"(.*)', PAGE, re.MULTILINE))
    files = re.search(r"\.\.\.\[(.*)\]\.flatMap", PAGE)[1]
    fields |= dict.fromkeys(re.findall(r"\w+", files), "")
    options = parsed(server, "/quantize")
    del fields["adapter"]  # an input, which the server opens
    assert fields.keys() == options.keys() - NOT_PAGE_FIELDS
    for name, text in fields.items():
        listed = re.search(r"choices: \[(.*?)\]", text)
        if name != "method":  # whose choices the page takes from GET /schemes
            choices = set(re.findall(r"[\w-]+", listed[1])) if listed else None
            assert choices == options[name].get("enum"), name
        assert ("choices: FLAG" in text) == (options[name] == {"type": "boolean"}), name


@pytest.mark.parametrize(
    "written, meant",
    [
        ("float16", "f16"),
        ("FP16", "f16"),
        ("half", "f16"),
        ("torch.bfloat16", "bf16"),
        ("float32", "f32"),
        ("float8_e4m3fn", "fp8_e4m3"),
        ("FP8-E5M2", "fp8_e5m2"),
        ("torch.int8", "int8"),
        ("quint8", "uint8"),
        ("Q8-0", "q8_0"),
        ("IQ4 XS", "iq4_xs"),
    ],
)
def test_a_scheme_with_one_meaning_is_taken_as_meant(server, written, meant):
    data = {"data": [[1, 2]], "rules": [{"match": "*", "scheme": written}]}
    job = server.post("/quantize", params={"scheme": written}, json=data).json()
    assert job["options"]["scheme"] == job["tensors"][0]["scheme"] == meant


def test_a_mix_may_be_written_with_dashes(server):
    reply = server.post("/quantize?scheme=Q4-K-M", json={"data": [[1, 2]]})
    refused(reply, 400, "invalid_option", "`scheme` q4_k_m is a mix for GGUF models")


@pytest.mark.parametrize(
    "written, hinted",
    [
        ("float8", ["fp8_e4m3", "fp8_e5m2", "fp8_dynamic"]),
        ("W4A8", ["w4a16"]),
        ("smoothquant", ["w8a8"]),
        ("fp4", ["fp4_e2m1", "mxfp4", "nvfp4"]),
        ("4bit", ["int4", "nf4", "q4_k_m"]),
        ("4-bit", ["int4"]),
        ("q4", ["int4", "q4_0"]),
        ("8", ["int8", "q8_0"]),
        ("awq", ["int4"]),
        ("GPTQ-Int4", ["int4"]),
        ("iq2", ["iq2_xxs", "iq2_m"]),
        ("IQ3_K", ["iq3_s"]),
        ("1.58bit", ["ternary"]),
        ("Q4KM", ["q4_k_m"]),
        ("iq4xs", ["iq4_xs"]),
        ("none", ["keep"]),
    ],
)
def test_any_other_known_name_gets_a_hint_at_schemes_that_exist(server, written, hinted):
    reply = server.post("/quantize", params={"scheme": written})
    refused(reply, 400, "invalid_option", f"'{written}'")
    listed = server.get("/schemes").json()
    known = {scheme["name"] for scheme in listed["schemes"] + listed["presets"]}
    known |= set(listed["mixes"])
    hint = reply.json()["detail"].split(";", 1)[1]
    assert set(hinted) <= set(re.findall(r"\w+", hint)) & known
