"""The compose files, held to the image and to the real programs."""

import re

import httpx
import pytest

from deploy import image
from deploy.compose import CLUSTER, SECRETS, ComposedPostgres, compose_config, services_of, succeeds
from harness.files import weights
from harness.server import run, submit, until
from support.cli import shell


@pytest.mark.parametrize("file", ["config/compose.yaml", CLUSTER])
def test_every_service_is_hardened_and_every_replica_fits_the_image(tmp_path, file):
    for service in services_of(tmp_path, file).values():
        assert service["read_only"] and service["cap_drop"] == ["ALL"]
        assert service["security_opt"] == ["no-new-privileges:true"]
        if "build" not in service:
            assert service["user"] not in ("root", "0") and "ports" not in service
            continue
        variables = image.VARIABLES | service["environment"]
        assert not image.unknown_settings(variables)
        drain = image.seconds(variables["QUANTD_DRAIN_TIME"])
        assert drain < image.seconds(service["stop_grace_period"])
        assert service["volumes"][0]["target"] == variables["QUANTD_DATA_DIR"]
        for port in service.get("ports", []):
            assert (port["host_ip"], port["target"]) == ("127.0.0.1", image.port_of(variables))


@pytest.mark.parametrize("name", SECRETS)
def test_a_missing_secret_is_named_and_has_no_default(tmp_path, name):
    done = compose_config(tmp_path, CLUSTER, {k: v for k, v in SECRETS.items() if k != name})
    assert done.returncode != 0 and f"required variable {name} is missing" in done.stderr


def test_the_images_are_of_the_versions_that_are_tested(services):
    postgres, weed = (services[name]["image"].split(":")[1] for name in ("postgres", "seaweedfs"))
    assert f" {postgres}." in shell("postgres --version") and f" {weed} " in shell("weed version")


def test_the_services_commands_and_variables_make_a_cluster(services, weed, server, container):
    x = weights(64, 256)
    with ComposedPostgres(services["postgres"]) as postgres:
        postgres.create_database()

        def replica(name):
            """It finds by name the services that share a network with it."""
            networks, variables = services[name]["networks"].keys(), services[name]["environment"]
            near = [k for k, other in services.items() if networks & other.get("networks", {})]
            names = re.compile(rf"(?<=[@/])({'|'.join(near)})(?=[:/])")
            variables = {k: weed.here(names.sub("127.0.0.1", v)) for k, v in variables.items()}
            variables |= {"PGPORT": str(postgres.port)}
            started = container(variables)
            health = run(*image.HEALTH_FLAGS, env=variables | {"QUANTD_LISTEN": started.address})
            assert health.returncode == 0, health.stderr
            return started

        api = replica("api")
        job = submit(api, x)
        worker = replica("worker")
        assert api.result(api.finished(job)) == server.blob(x)
        until(lambda: worker.events("job"))

        assert succeeds(weed.command_of(services["bucket"])), "as every `up` does"
        assert api.result(api.finished(job)) == server.blob(x)
        assert (
            httpx.get(weed.here("http://127.0.0.1:8333/quantd"), trust_env=False).status_code == 403
        )
        api.stop()
        worker.stop()
