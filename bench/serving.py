"""Whole requests over loopback. Each server has one CPU, and the client another."""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.timing import output, print_table, race, standard_tensor

CPUS = sorted(os.sched_getaffinity(0))
PATH = "/quantize?dtype=f32&scheme=int8&stats=false&response=blob&shape="
KEY = {"Authorization": "Bearer bench"}


@contextmanager
def started(command: list[str]) -> Iterator[int]:
    """A server's port. It takes a listening socket as its input, or else PORT in its command."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        if "127.0.0.1:PORT" in command:
            listener.close()
        command = [part.replace(":PORT", f":{port}") for part in command]
        given = listener.fileno() if listener.fileno() >= 0 else None
        pinned = ["taskset", "-c", str(CPUS[0]), *command]
        with subprocess.Popen(pinned, stdin=given, stderr=subprocess.DEVNULL) as server:
            try:
                while server.poll() is None:
                    with socket.socket() as probe:
                        if not probe.connect_ex(("127.0.0.1", port)):
                            break
                yield port
            finally:
                server.terminate()


def upload(port: int) -> None:
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", PATH + "4096,4096", standard_tensor().data.cast("B"), KEY)
    reply = connection.getresponse()
    assert reply.status == 200 and reply.readinto(output().data) >= 16 << 20
    connection.close()


def rate(port: int, script: Path) -> float:
    command = [
        "wrk",
        "-t1",
        "-c32",
        "-d2s",
        "-s",
        str(script),
        f"http://127.0.0.1:{port}{PATH}4,256",
    ]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "Non-2xx" not in report, report
    return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])


def rows(folder: Path) -> Iterator[list[str]]:
    (folder / "keys").write_text("bench")
    body = "".join(f"\\{byte}" for byte in standard_tensor()[0, :1024].tobytes())
    script = folder / "post.lua"
    script.write_text(
        f'wrk.method = "POST" wrk.body = "{body}" wrk.headers.Authorization = "Bearer bench"'
    )
    ours = [os.environ.get("QUANTD", "build/quantd"), "--listen", "127.0.0.1:PORT"]
    uvicorn = "-m uvicorn bench.serving_fastapi:app --loop uvloop --http httptools --no-access-log"
    commands = {
        "quantd": [*ours, f"--data-dir={folder}/data", f"--api-keys-file={folder}/keys"],
        "FastAPI": [sys.executable, *uvicorn.split(), "--fd", "0"],
        "bare": ["build/serving-bare"],
    }
    with ExitStack() as stack:
        ports = {name: stack.enter_context(started(each)) for name, each in commands.items()}
        os.sched_setaffinity(0, CPUS[-1:])
        stack.callback(os.sched_setaffinity, 0, CPUS)
        seconds = race({name: partial(upload, port) for name, port in ports.items()})
        rounds = [[rate(port, script) for port in ports.values()] for _ in range(3)]
    large = [1 / each for each in seconds.values()]
    for name, rates in ("64 MiB", large), ("4 KiB, 32 connections", list(map(max, *rounds))):
        ratios = [f"{rates[0] / rates[1]:.1f}x", f"{rates[0] / rates[2]:.0%}"]
        yield [name, *(f"{each:,.1f}" for each in rates), *ratios]


def run() -> None:
    heads = ["Upload", "quantd", "FastAPI + PyTorch", "Bare handler", "Against FastAPI", "Of bare"]
    with TemporaryDirectory() as folder:
        print_table("Serving: f32 to an int8 blob, requests a second", heads, rows(Path(folder)))
