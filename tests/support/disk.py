"""A small real filesystem, in namespaces of its own so that no privilege is needed."""

import ctypes
import errno
import os
import subprocess
from contextlib import AbstractContextManager
from pathlib import Path

import pytest


class SmallDisk(AbstractContextManager):
    """A process that calls `enter` finds it at `folder`. The test itself finds it at `outside`."""

    def __init__(self, folder, size):
        folder.mkdir()
        script = f'mount -t tmpfs -o size={size} none "$0" && echo mounted && exec cat'
        self.holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self.holder.stdout.readline():
            self.__exit__()
            pytest.skip("this system allows no user namespaces")
        self.outside = Path(f"/proc/{self.holder.pid}/root{folder}")

    def __exit__(self, *_):
        self.holder.communicate()

    def enter(self):
        for kind in "user", "mnt":
            if ctypes.CDLL(None).setns(
                os.open(f"/proc/{self.holder.pid}/ns/{kind}", os.O_RDONLY), 0
            ):
                raise OSError(f"cannot enter the {kind} namespace")

    def free(self):
        status = os.statvfs(self.outside)
        return status.f_bavail * status.f_frsize

    def fill(self):
        """As another program would."""
        with (
            (self.outside / "filler").open("ab", buffering=0) as file,
            pytest.raises(OSError, match=os.strerror(errno.ENOSPC)),
        ):
            while True:
                file.write(bytes(1 << 20))
        assert self.free() == 0

    def empty(self):
        (self.outside / "filler").unlink()
