"""What is made from the table of options says what the parser does."""

import re

import pytest

from harness.server import refused
from scripts import write_tables
from support.cli import quantd

PATHS = {name: f"/{name}" for name in ("quantize", "dequantize", "evaluate", "importance")}
PATHS["batch"] = "/calibrations"


@pytest.fixture(scope="module")
def listed(server):
    return server.get("/options").json()


def test_what_make_tables_writes_is_up_to_date(listed):
    assert write_tables.spec_with(listed) == write_tables.SPEC.read_text()
    assert write_tables.globs() == write_tables.GLOBS.read_text()


@pytest.mark.parametrize("operation", PATHS)
def test_the_listed_names_choices_and_bounds_are_those_of_the_refusals(server, listed, operation):
    schemas = {option["name"]: option["schema"] for option in listed[operation]}
    for name in {option["name"] for options in listed.values() for option in options}:
        detail = server.post(PATHS[operation], params={name: "?", "-": ""}).json()["detail"]
        assert (f"no option `{name}`" in detail) == (name not in schemas), name
        schema = schemas.get(name, {})
        schema = schema.get("items", schema)
        choices = re.search(r"must be (\S+\|\S+), not", detail)
        bounds = re.search(r"numbers from (\S+) to (\S+), not", detail) or [None] * 3
        assert schema.get("enum") == (choices and choices[1].split("|")), name
        assert schema.get("minimum") == (bounds[1] and float(bounds[1])), name
        assert schema.get("maximum") == (bounds[2] and float(bounds[2])), name
        assert (schema.get("type") == "boolean") == ("true or false" in detail), name


@pytest.mark.parametrize("command", ["quantize", "dequantize", "evaluate", "calibrate"])
def test_the_help_has_each_option_whole_within_100_columns(listed, command):
    usage = quantd(command, "--help").stdout
    assert max(map(len, usage.splitlines())) <= 100
    words = " ".join(usage.split())
    for option in listed["importance" if command == "calibrate" else command]:
        flag = f"--{option['name'].replace('_', '-')} {option['value_name']}".strip()
        said, schema = f"{flag} {option['description']}", option["schema"]
        if choices := schema.get("items", schema).get("enum"):
            said += f" Choices: {', '.join(choices)}."
        only_http = option["name"] in ("source", "destination", "webhook", "response", "async")
        only_http |= option["name"] == "destination_token"
        assert (said in words) != only_http, said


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
