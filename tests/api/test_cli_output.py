"""What a command leaves on the disk and on a terminal, however it ends."""

import fcntl
import os
import pty
import re
import resource
import select
import signal
import stat
import struct
import subprocess
import termios
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from harness.files import hollow, npy, pack, weights
from harness.server import BINARY, ENVIRONMENT
from support.cli import contents, quantd, write_folder
from support.models import FIRST, FOLDER
from support.remote import serve

ENDLESS = ["--scheme", "uint1", "--granularity", "tensor", "--threads", "1"]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("w.npy").write_bytes(npy(weights(64, 256)))
    Path("out").write_bytes(b"earlier")
    write_folder(Path("model"), FOLDER)


@pytest.fixture
def launch():
    started = []

    def launch_one(*words, ignored=()):
        def set_signals():  # the tests may themselves run under nohup or in the background
            for each in signal.SIGINT, signal.SIGHUP:
                signal.signal(each, signal.SIG_IGN if each in ignored else signal.SIG_DFL)

        screen, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 60, 0, 0))
        command = [BINARY, "quantize", *words, "-o", "out"]
        process = subprocess.Popen(
            command, stderr=terminal, env=ENVIRONMENT, preexec_fn=set_signals
        )
        os.close(terminal)
        started.append((process, screen))
        return process, screen

    yield launch_one
    for process, screen in started:
        process.kill()
        process.wait()
        os.close(screen)


def watch(screen, wanted=None):
    """What the terminal gets until it shows this, or else until it is closed."""
    seen, deadline = b"", time.monotonic() + 60
    with suppress(OSError):
        while not wanted or not re.search(wanted, seen):
            assert select.select([screen], [], [], 60)[0], seen[-200:]
            assert time.monotonic() < deadline, seen[-200:]
            if not (more := os.read(screen, 4096)):
                break
            seen += more
    assert not wanted or re.search(wanted, seen), seen
    return seen


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_erases_the_bar_and_leaves_nothing(launch, tmp_path_factory, how):
    before = contents()
    process, screen = launch(hollow(tmp_path_factory.mktemp("big") / "w", 1 << 18), *ENDLESS)
    seen = watch(screen, rb"\rworking +\d+% .* of \d\.\d TB \[[#.]+\]")
    assert list(Path().glob(".quantd-*")) and Path("out").read_bytes() == b"earlier"
    process.send_signal(how)
    seen += watch(screen)
    assert process.wait(60) == -how
    assert re.search(rb"\]\r +\r$", seen) and max(map(len, seen.split(b"\r"))) < 60
    assert contents() == before


def test_a_stalled_download_shows_how_far_it_is_and_outlives_nohups_hangup(launch, remote):
    before, data = contents(), npy(weights(4000, 256))
    url = remote.add("/w.npy", serve(data, cut=len(data) // 2, stalls=True))
    process, screen = launch(url, "--network-timeout", "10m", ignored=[signal.SIGHUP])
    watch(screen, rb"downloading +50% +2\.0 MB of 4\.1 MB \[#{10}\.{10}\]")
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT
    assert contents() == before


def test_there_is_no_bar_in_a_pipe_or_when_quiet(launch, remote):
    stalling = remote.add("/w.npy", serve(data := npy(weights(64, 256)), cut=1000, stalls=True))
    stalls = remote.paths["/w.npy"]
    remote.add("/w.npy", [stalls, data])
    assert quantd("quantize", stalling, "-o", "out", "--network-timeout", "1s").stderr == ""
    remote.add("/w.npy", [stalls, data])
    process, screen = launch(stalling, "--network-timeout", "1s", "--quiet")
    assert (watch(screen), process.wait(60)) == (b"", 0)


def test_a_failure_midway_leaves_the_earlier_output():
    Path("nan").write_bytes(pack({"a": weights(64, 256), "b": np.full((2, 8), np.nan, "f4")}))
    before = contents()
    assert "nonfinite_value" in quantd("quantize", "nan", "-o", "out", status=3).stderr

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    for words in ["w.npy", "-o", "out"], ["model", "-o", "new", "--format", "compressed-tensors"]:
        assert "OUT" in quantd("quantize", *words, status=1, preexec_fn=limit).stderr
    assert contents() == before


@pytest.mark.parametrize(
    "words, why",
    [
        (["w.npy", "-o", "./w.npy", "--format", "raw"], "one of the inputs"),
        (["w.npy", "-o", "link"], "one of the inputs"),
        (["model", "-o", f"model/{FIRST}"], "one of the inputs"),
        (["model", "--calibration", "w.npy", "-o", "link"], "one of the inputs"),
        (["model", "-o", "model", "--format", "compressed-tensors"], "new or empty folder"),
        (["model", "-o", "out", "--format", "compressed-tensors"], "new or empty folder"),
        (["w.npy", "-o", "model"], "is a model's folder"),
        (["w.npy", "-o", "out/"], "cannot be a folder"),
        (["w.npy", "-o", "fifo"], "not a regular file"),
        (["w.npy", "-o", "-"], "must be a path"),
        (["w.npy", "-o", ""], "must be a path"),
    ],
)
def test_an_output_that_would_do_harm_is_refused(words, why):
    os.symlink("w.npy", "link")
    os.mkfifo("fifo")
    before = contents()
    assert why in quantd("quantize", *words, status=2).stderr
    assert contents() == before


def test_a_new_output_follows_the_umask_and_an_old_one_keeps_its_mode_and_links():
    os.chmod("out", 0o600)
    os.symlink("out", "link")
    for out in "link", "new":
        quantd("quantize", "w.npy", "-o", out, umask=0o027)
    quantd("quantize", "model", "-o", "folder", "--format=compressed-tensors", umask=0o027)
    modes = {"out": 0o600, "new": 0o640, "folder": 0o750, "folder/config.json": 0o640}
    assert {name: stat.S_IMODE(os.stat(name).st_mode) for name in modes} == modes
    assert Path("link").is_symlink() and Path("out").read_bytes() == Path("new").read_bytes()


def test_a_report_that_cannot_be_printed_is_a_failure():
    with open("/dev/full", "w") as full:
        assert "print the report" in quantd("inspect", "w.npy", status=1, stdout=full).stderr
