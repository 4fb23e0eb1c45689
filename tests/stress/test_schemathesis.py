"""Requests that Schemathesis makes up from openapi.yaml."""

import os
from pathlib import Path

import hypothesis
import pytest
import schemathesis
import yaml
from schemathesis.specs.openapi import checks

hypothesis.configuration.set_hypothesis_home_dir("build/hypothesis")
SCHEMA = schemathesis.openapi.from_dict(yaml.safe_load(Path("openapi.yaml").read_text()))
OPERATIONS = {result.ok().label: result.ok() for result in SCHEMA.get_all_operations()}
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.mark.parametrize("label", OPERATIONS)
def test_every_reply_is_as_the_spec_says(server, label):
    @hypothesis.settings(
        max_examples=int(os.environ.get("EXAMPLES", 20)),
        derandomize=True,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(OPERATIONS[label].as_strategy())
    def call(case):
        # Every URL that the server follows has these characters, so none is ever sent.
        hypothesis.assume("://" not in repr([case.query, case.body]))
        case.call_and_validate(base_url=server.url, checks=CHECKS, proxies={"http": ""})

    call()
