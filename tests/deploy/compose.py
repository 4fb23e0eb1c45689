"""A compose file as docker-compose reads it, and its engines without their containers."""

import json
import shutil
import subprocess

from harness.engines import Postgres, Seaweed
from harness.server import ENVIRONMENT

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
    BUCKET = "quantd"

    def __init__(self, service):
        self.SECRET = service["environment"]["AWS_SECRET_ACCESS_KEY"]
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
