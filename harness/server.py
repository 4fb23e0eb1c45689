"""The real binary on a free loopback port, and the requests that tests make of it."""

import email
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import httpx

from harness import files

BINARY = str(Path(os.environ.get("QUANTD", "build/quantd")).resolve())
SANITIZED = "QUANTD_SANITIZED" in os.environ
BACKEND = os.environ.get("QUANTD_BACKEND", "folder")
# A developer's own accounts and proxies stay out of it.
ENVIRONMENT = {k: v for k, v in os.environ.items() if not re.match(r"(?i)HF_|AWS_|PG|\w+_proxy", k)}
ENVIRONMENT["XDG_CACHE_HOME"] = "/dev/null"  # so commands keep no downloads, unless a test asks


# To load them takes longer than to start a server.
trusted_roots = cache(partial(httpx.create_ssl_context, trust_env=False))


def until(condition, seconds=60):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


def stat_fields(stat):
    """Those of a `stat` file in /proc, from the state on. The name before that may have spaces."""
    return stat.read_bytes().rpartition(b")")[2].split()


def pause(pid):
    """SIGSTOP goes to one thread, and the others work on until that one is given a core."""
    os.kill(pid, signal.SIGSTOP)

    def rests(thread):
        with suppress(FileNotFoundError, ProcessLookupError):
            return stat_fields(thread / "stat")[0] in b"TZX"
        return True

    until(lambda: all(map(rests, Path(f"/proc/{pid}/task").glob("*"))))


def settles(observe, expected, seconds=60):
    """Polls until `observe` gives what is expected. A failure shows the last difference."""
    deadline = time.monotonic() + seconds
    while (found := observe()) != expected and time.monotonic() < deadline:
        time.sleep(0.01)
    assert found == expected


def run(*flags, env=None):
    """The binary, for what it does without serving."""
    command, env = [BINARY, *map(str, flags)], ENVIRONMENT | (env or {})
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def fails_to_start(folder, *flags, env=None):
    done = run("--listen", "127.0.0.1:0", "--data-dir", folder / "data", *flags, env=env)
    assert done.returncode != 0
    return done.stderr


def as_query(options):
    return {
        name.rstrip("_"): value if isinstance(value, str) else json.dumps(value)
        for name, value in options.items()
    }


class Server:
    @staticmethod
    def stores_of(folder):
        """None but the data folder, unless $QUANTD_BACKEND has conftest.py replace this."""

    def __init__(
        self, folder, *flags, env=None, preexec_fn=None, stores=None, binary=BINARY, **client
    ):
        self.data, self.stores = folder / "data", stores or self.stores_of(folder)
        env = ENVIRONMENT | (self.stores.variables if self.stores else {}) | (env or {})
        self.log = folder / f"log-{time.monotonic_ns()}"
        command = [binary, "--listen", "127.0.0.1:0", "--data-dir", self.data, *flags]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                map(str, command), stderr=log, env=env, preexec_fn=preexec_fn
            )
        self.started = until(self._listening)
        self.url = self.started["url"].replace("0.0.0.0", "127.0.0.1")
        self.address = self.url.split("//")[1]
        client.setdefault("verify", trusted_roots())
        self.http = httpx.Client(base_url=self.url, timeout=300, trust_env=False, **client)
        self.get, self.post, self.delete = self.http.get, self.http.post, self.http.delete

    def _listening(self):
        assert self.process.poll() is None, self.log.read_text()
        lines = self.log.read_text().split("\n")[:-1]
        return next((json.loads(line) for line in lines if '"listening"' in line), None)

    def stop(self, how=signal.SIGTERM):
        if self.process.returncode is None:
            self.process.send_signal(how)
            try:
                status = self.process.wait(60)
            finally:
                self.process.kill()
            self.http.close()
            assert status == (0 if how == signal.SIGTERM else -how), self.log.read_text()

    def send(self, body, path="/quantize", **options):
        """The body is bytes, an array (sent as .npy if it can be) or a dict of arrays."""
        return self.post(path, content=files.body_of(body), params=as_query(options))

    def send_files(self, named, path="/quantize", **options):
        """Each of a dict of bodies is a `file` field. A dict under a .json name is JSON."""
        fields = [
            (
                "file",
                (
                    name,
                    json.dumps(body)
                    if name.endswith(".json") and isinstance(body, dict)
                    else files.body_of(body),
                ),
            )
            for name, body in named.items()
        ]
        return self.post(path, files=fields, params=as_query(options))

    def job(self, body, path="/quantize", **options):
        return ok(self.send(body, path, **options)).json()

    def blob(self, body, path="/quantize", **options):
        return ok(self.send(body, path, response="blob", **options)).content

    def result(self, job):
        return ok(self.get(job["result"]["url"])).content

    def finished(self, job):
        return ok(self.get(f"/jobs/{job['id']}", params={"wait": 120})).json()

    def stored_files(self):
        local = [path.name for path in (self.data / "blobs").iterdir()]
        return sorted(local + (self.stores.objects() if self.stores else []))

    @contextmanager
    def storing_nothing(self):
        """What the block stores must go away, which it may do after the reply was sent."""
        before = set(self.stored_files())
        yield
        settles(lambda: set(self.stored_files()) - before, set())

    def secret(self, name):
        if self.stores and self.stores.database:
            return self.stores.value(f"SELECT value FROM quantd.secrets WHERE name = '{name}'")
        return (self.data / name).read_text().strip()

    @contextmanager
    def paused(self):
        pause(self.process.pid)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def connect(self):
        host, port = self.address.rsplit(":", 1)
        connection = socket.create_connection((host, int(port)), timeout=60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def events(self, name):
        lines = map(json.loads, self.log.read_text().split("\n")[:-1])
        return [line for line in lines if line["event"] == name]

    def metric(self, name):
        return float(ok(self.get("/metrics")).text.split(f"\n{name} ")[1].split()[0])

    def peak_memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) << 10

    def bytes_read(self):
        """From files and from the database, whether or not they were in the page cache."""
        return int(Path(f"/proc/{self.process.pid}/io").read_text().split()[1])


def ok(response):
    assert response.is_success, response.text
    return response


def refused(response, status, code, *words):
    """The response is this problem, and its detail has all of these words."""
    assert response.status_code == status, response.content[:500]
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (problem["status"], problem["code"]) == (status, code), problem
    for word in words:
        assert word in problem["detail"], problem
    return problem


def parts_of(response):
    """The bodies of a multipart reply."""
    start = f"Content-Type: {response.headers['content-type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(start + response.content).get_payload()
    return [part.get_payload(decode=True) for part in parts]


def warnings_of(job):
    return [warning["code"] for warning in job["warnings"]]


def head(path, length, *more):
    """The start of a POST, for tests that write to the socket themselves."""
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *more]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


def submit(server, body=b"", **options):
    reply = server.send(body, async_=True, **options)
    assert reply.status_code == 202, reply.text
    assert reply.headers["Location"] == f"/jobs/{reply.json()['id']}"
    return reply.json()


def using(server, key):
    server.http.headers["Authorization"] = f"Bearer {key}"
    return server


def status_of(server, job):
    return ok(server.get(f"/jobs/{job['id']}")).json()["status"]


def listed(server, status):
    return server.get("/jobs", params={"status": status}).json()["jobs"]


def read_reply(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, reply.read()
