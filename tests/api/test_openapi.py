import re
from pathlib import Path

import jsonschema
import numpy as np
import openapi_spec_validator
import yaml

from harness.files import npy, tar, weights
from support import seeded
from support.models import FOLDER

SPEC = yaml.safe_load(Path("openapi.yaml").read_text())
OPERATIONS = {
    (method.upper(), path): operation
    for path, item in SPEC["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}


def closed(node):
    """With references resolved, and with no room for fields that the spec does not list."""
    if isinstance(node, list):
        return [closed(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        kind, name = node["$ref"].split("/")[2:]
        return closed(SPEC["components"][kind][name])
    strict = {"additionalProperties": False} if "properties" in node else {}
    return strict | {key: closed(value) for key, value in node.items()}


def test_the_served_spec_is_valid_openapi(server):
    assert yaml.safe_load(server.get("/openapi.yaml").text) == SPEC
    openapi_spec_validator.validate(SPEC)
    assert SPEC["info"]["version"] == server.get("/healthz").json()["version"]


def test_the_spec_has_the_routes_of_the_route_table():
    table = re.findall(r'\{"([A-Z]+)", "(/[^"]*)"', Path("server/http/routes/routes.c").read_text())
    assert set(table) == {(method, re.sub(r"\{\w+\}", "*", path)) for method, path in OPERATIONS}


def test_every_operation_replies_as_the_spec_says(server):
    seen = set()

    def call(method, path, status, names=None, **request):
        reply = server.http.request(method, path.format(**names or {}), **request)
        assert reply.status_code == status, reply.text
        responses = closed(OPERATIONS[method, path]["responses"])
        response = responses[str(status) if status < 400 else "default"]
        seen.add((method, path))
        if status == 204:
            return reply
        media = response["content"][reply.headers["content-type"].split(";")[0]]
        if "schema" in media:
            jsonschema.validate(reply.json(), media["schema"])
        return reply

    x = npy(weights(2, 200))
    for query in "scheme=q4_1", "scheme=ternary", "scheme=keep", "dry_run=1", "response=multipart":
        call("POST", "/quantize", 200, params=query, content=x)
    call("POST", "/quantize", 200, params="format=compressed-tensors", content=tar(FOLDER))
    call("POST", "/quantize", 400, params="scheme=none")
    failing = call("POST", "/quantize", 202, params="async=1", content=npy(np.array(np.nan))).json()
    call("GET", "/jobs/{id}", 200, failing, params="wait=60")
    job = call("POST", "/quantize", 200, content=x).json()
    job |= {"index": 0, "name": f"{job['id']}.safetensors"}
    call("POST", "/dequantize", 200, json={"source": f"job://{job['id']}"})
    model = tar(seeded.folder("Llama", width=64))
    form = {"file": ("m.tar", model), "text": ("t.txt", b"abc" * 99)}
    for path in "/quantize", "/importance":
        call("POST", path, 200, files=form)
    call("POST", "/evaluate", 200, files=form | {"quantized": ("m.tar", model)})
    for path in "", "/result", "/files/{name}", "/tensors/{index}", "/events":
        call("GET", "/jobs/{id}" + path, 200, job)
    link = call("POST", "/jobs/{id}/link", 201, job).json()
    call("GET", "/download", 200, params=link["url"].split("?")[1])
    call("DELETE", "/jobs/{id}", 204, job)
    calibration = call("POST", "/calibrations", 201, params="axis=1").json()
    call("POST", "/calibrations/{id}", 200, calibration, content=x)
    call("GET", "/calibrations/{id}", 200, calibration)
    for path in "/calibrations", "/usage", "/options":
        call("GET", path, 200)
    call("DELETE", "/calibrations/{id}", 204, calibration)
    for path in "/jobs", "/schemes", "/metrics", "/healthz", "/readyz", "/openapi.yaml", "/":
        call("GET", path, 200)
    call("GET", "/web/{name}", 200, {"name": "page.css"})
    assert seen == set(OPERATIONS)
