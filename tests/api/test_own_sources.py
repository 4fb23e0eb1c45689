"""A destination never replaces the model that a command reads, or the base of an adapter."""

from harness.server import refused
from support.adapters import BASE, adapter
from support.cli import quantd
from support.hub import WRITE, Hub

OPTIONS = {"format": "compressed-tensors", "scheme": "w8a8"}


def test_a_command_does_not_publish_over_its_input(remote):
    source = Hub(remote, remote).add("me/m", BASE)
    flags = [f"--{name}={value}" for name, value in OPTIONS.items()]
    env = {"HF_ENDPOINT": remote.url, "HF_TOKEN": WRITE}
    done = quantd("quantize", "hf://me/m", "-o", "hf://me/m", *flags, env=env, status=2)
    assert "which this job reads" in done.stderr and source.files() == BASE


def test_a_job_does_not_publish_over_the_base_of_its_adapter(start, remote):
    source = Hub(remote, remote).add("me/m", BASE)
    server = start(env={"HF_ENDPOINT": remote.url, "HF_TOKEN": WRITE})
    to = {"destination": "hf://me/m", "destination_token": WRITE}
    reply = server.send_files(adapter(base_model_name_or_path="me/m"), **OPTIONS | to)
    refused(reply, 400, "invalid_option", "which this job reads")
    assert source.files() == BASE
