"""The compose files as docker-compose reads them, and their programs without their containers."""

import json
import re
import shutil
import subprocess

import httpx
import pytest

from deploy import image
from support.cli import shell
from support.engines import Postgres, Seaweed
from support.files import weights
from support.server import ENVIRONMENT, run, submit, until

CLUSTER = "config/cluster/compose.yaml"
SECRETS = {"POSTGRES_PASSWORD": "p@ss/w:rd %41", "S3_SECRET": "s3cret/+="}


def compose_config(folder, file, secrets):
    """Of a copy, so that a developer's own .env stays out of it."""
    shutil.copy(file, folder)
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in secrets.items()))
    command = [shutil.which("docker-compose"), "config", "--format=json"]
    env = {"HOME": str(folder), "DOCKER_HOST": f"unix://{folder}/none"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def services_of(folder, file):
    done = compose_config(folder, file, SECRETS)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def succeeds(command, **env):
    return subprocess.run(command, env=ENVIRONMENT | env, capture_output=True).returncode == 0


class ComposedPostgres(Postgres):
    """The image's own script makes the user and the database; here initdb and SQL do."""

    def __init__(self, service):
        _, *words = service["command"]
        super().__init__(**dict(word.split("=") for word in words if word != "-c"))
        self.USER = service["environment"]["POSTGRES_USER"]
        self.PASSWORD = service["environment"]["POSTGRES_PASSWORD"]
        self.service = service

    def answers(self):
        return succeeds(self.service["healthcheck"]["test"][1:], PGPORT=str(self.port))

    def create_database(self):
        command = ["createdb", "--host=127.0.0.1", self.service["environment"]["POSTGRES_DB"]]
        assert succeeds(command, PGPORT=str(self.port), PGUSER=self.USER, PGPASSWORD=self.PASSWORD)


class ComposedSeaweed(Seaweed):
    def __init__(self, service):
        super().__init__()
        self.service = service

    def here(self, text):
        """With our addresses in place of its default ones."""
        for theirs, ours in {
            "0.0.0.0": "127.0.0.1",
            "=/data": f"={self.folder}",
            ":8333": f":{self.ports['s3.port']}",
            ":9333": f":{self.ports['master.port']}.{self.ports['master.port.grpc']}",
        }.items():
            text = text.replace(theirs, ours)
        return text

    def command_of(self, service):
        return [*service["entrypoint"], *map(self.here, service["command"])]

    def prepare(self):
        variables = (f"{name}={value}" for name, value in self.service["environment"].items())
        moved = self.ports | {"s3.localSocket": "s3.sock", "filer.localSocket": "filer.sock"}
        flags = (f"-{name}={value}" for name, value in moved.items())
        return ["env", *variables, *self.command_of(self.service), *flags]

    def answers(self):
        return succeeds(map(self.here, self.service["healthcheck"]["test"][1:]))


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


def test_the_images_are_of_the_versions_that_are_tested(tmp_path):
    services = services_of(tmp_path, CLUSTER)
    postgres, weed = (services[name]["image"].split(":")[1] for name in ("postgres", "seaweedfs"))
    assert f" {postgres}." in shell("postgres --version") and f" {weed} " in shell("weed version")


def test_the_services_commands_and_variables_make_a_cluster(tmp_path, server, container):
    services, x = services_of(tmp_path, CLUSTER), weights(64, 256)
    with (
        ComposedPostgres(services["postgres"]) as postgres,
        ComposedSeaweed(services["seaweedfs"]) as weed,
    ):
        postgres.create_database()
        assert succeeds(weed.command_of(services["bucket"]))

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
