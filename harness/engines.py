"""Real PostgreSQL and SeaweedFS on loopback, which `make engines` installs.

with Postgres() as postgres, Seaweed() as seaweed:
    database, prefix = postgres.database(), seaweed.prefix()
    Server(folder, env=database.variables | prefix.variables)
"""

import json
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import botocore

from harness.server import ENVIRONMENT, pause, stat_fields, until

INSTALLED = Path("build/engines").resolve()


def free_ports(count):
    """Below the ports that clients are given, so that none is taken during a restart."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(10000, 32768)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


def unread_bytes(port):
    """For each connection to a local port, how many bytes wait for its server to read them."""
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
    established = "01"
    return [
        int(queues.split(":")[1], 16)
        for _, local, _, state, queues, *_ in rows
        if local.endswith(f":{port:04X}") and state == established
    ]


class Engine:
    """Runs for the length of a `with`, and keeps its ports and data when it is restarted."""

    STOP = signal.SIGKILL
    account = {}

    def __enter__(self):
        self.folder, self.process = Path(tempfile.mkdtemp(prefix="quantd-engine-")), None
        self.log = self.folder / "log"
        try:
            self.command = self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=ENVIRONMENT,
                stdout=log,
                stderr=log,
                **self.account,
            )
        until(lambda: self.process.poll() is not None or self.answers(), 120)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self, how=None):
        if self.process and self.process.poll() is None:
            self.thaw()
            self.process.send_signal(how or self.STOP)
            self.process.wait(120)

    def restart(self, how=None):
        self.stop(how)
        self.start()

    def for_each_process(self, act):
        """Each child of PostgreSQL leads a process group of its own."""
        act(self.process.pid)
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(FileNotFoundError, ProcessLookupError):
                if int(stat_fields(stat)[1]) == self.process.pid:
                    act(int(stat.parent.name))

    def freeze(self):
        self.for_each_process(pause)

    def thaw(self):
        self.for_each_process(lambda pid: os.kill(pid, signal.SIGCONT))

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()


class Postgres(Engine):
    """Keywords are PostgreSQL's settings. `stop(signal.SIGQUIT)` is a crash."""

    STOP = signal.SIGINT
    USER, PASSWORD = "tester", "pg-s3cret"  # not the schema's name, which would be searched unasked

    def __init__(self, **settings):
        [self.port] = free_ports(1)
        place = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        self.settings = place | settings

    def prepare(self):
        programs, password = INSTALLED, self.folder / "password"
        password.write_text(self.PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses root, whose checkout others may not see into
            self.account = {"user": "nobody", "group": "nogroup", "extra_groups": []}
            programs, unused = self.folder / "programs", shutil.ignore_patterns("weed", "include")
            shutil.copytree(INSTALLED, programs, symlinks=True, ignore=unused)
            for path in self.folder, password:
                shutil.chown(path, "nobody")
        flags = f"-D data -U {self.USER} -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        command = [programs / "bin/initdb", *flags.split(), "--pwfile", password]
        subprocess.run(
            command, cwd=self.folder, stdout=subprocess.DEVNULL, check=True, **self.account
        )
        settings = (f"--{name}={value}" for name, value in self.settings.items())
        return [programs / "bin/postgres", "-D", "data", *settings]

    def answers(self):
        return Database(self, "postgres").run("psql", "-Xc", "").returncode == 0

    def database(self):
        """A new and empty one."""
        name = f"test_{secrets.token_hex(8)}"
        Database(self, "postgres").sql(f"CREATE DATABASE {name}")
        return Database(self, name)


class Database:
    def __init__(self, engine, name):
        self.engine, self.name = engine, name
        self.url = f"postgres://{engine.USER}:{engine.PASSWORD}@127.0.0.1:{engine.port}/{name}"
        self.variables = {"QUANTD_DATABASE": self.url}

    def run(self, program, *flags, input=""):
        command = [INSTALLED / "bin" / program, "--dbname", self.url, *flags]
        return subprocess.run(command, input=input, env=ENVIRONMENT, capture_output=True, text=True)

    def sql(self, script):
        """The lines that it gives: one for each row, with | between the columns."""
        done = self.run("psql", "-XAtq", "--set=ON_ERROR_STOP=1", input=script)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    def drop(self):
        Database(self.engine, "postgres").sql(f"DROP DATABASE {self.name} WITH (FORCE)")


class Seaweed(Engine):
    """`client` is boto3's. Anyone may read a bucket called `public`."""

    ID, SECRET, BUCKET = "quantd", "s3cret/+=", "ours"
    PARTS = "master", "volume", "filer", "s3"

    def __init__(self):
        names = [f"{part}.port{kind}" for part in self.PARTS for kind in ("", ".grpc")]
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.variables = {
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{self.ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": self.ID,
            "AWS_SECRET_ACCESS_KEY": self.SECRET,
        }
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.variables["AWS_ENDPOINT_URL_S3"],
            aws_access_key_id=self.ID,
            aws_secret_access_key=self.SECRET,
            config=botocore.config.Config(
                signature_version="s3v4", proxies={}, retries={"total_max_attempts": 1}
            ),
        )

    def prepare(self):
        identities = [
            {
                "name": "owner",
                "credentials": [{"accessKey": self.ID, "secretKey": self.SECRET}],
                "actions": ["Admin", "Read", "Write", "List"],
            },
            {"name": "anonymous", "actions": ["Read:public", "List:public"]},
        ]
        (self.folder / "s3.json").write_text(json.dumps({"identities": identities}))
        flags = self.ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": self.folder,
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 64,
            "volume.minFreeSpace": "100MiB",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
        }
        return [INSTALLED / "bin/weed", "server", *(f"-{k}={value}" for k, value in flags.items())]

    def answers(self):
        with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=self.BUCKET)
            for _ in range(2):  # after its first write, it takes none until it is 15 s old
                self.client.put_object(Bucket=self.BUCKET, Key="probe", Body=bytes(1 << 16))
            return True

    def stop(self, how=None):
        super().stop(how)
        for part in self.PARTS:  # no flag moves these
            port = self.ports[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def prefix(self):
        """A new and empty one."""
        return Prefix(self, f"test-{secrets.token_hex(8)}")


class Prefix:
    """Objects are named without it."""

    def __init__(self, engine, name):
        self.client, self.bucket, self.name = engine.client, engine.BUCKET, name
        self.url = f"s3://{self.bucket}/{name}"
        self.variables = engine.variables | {"QUANTD_BLOB_STORE": self.url}

    def names(self):
        pages = self.client.get_paginator("list_objects_v2")
        found = pages.paginate(Bucket=self.bucket, Prefix=f"{self.name}/").search("Contents[].Key")
        return sorted(key.removeprefix(f"{self.name}/") for key in found if key)

    def unfinished_uploads(self):
        found = self.client.list_multipart_uploads(Bucket=self.bucket).get("Uploads", [])
        return [each["Key"] for each in found if each["Key"].startswith(f"{self.name}/")]

    def get(self, name):
        return self.client.get_object(Bucket=self.bucket, Key=f"{self.name}/{name}")["Body"].read()

    def put(self, name, body):
        self.client.put_object(Bucket=self.bucket, Key=f"{self.name}/{name}", Body=body)

    def delete(self, name):
        self.client.delete_object(Bucket=self.bucket, Key=f"{self.name}/{name}")
