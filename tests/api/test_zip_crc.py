"""A stored zip member is checked against its CRC as it is read."""

import struct

import numpy as np
import pytest

from harness.files import weights
from harness.server import refused
from support.archives import checkpoint, npz, tensor

W = weights(700, 1001)
ARCHIVES = {
    "npz": npz({"w": W}, np.savez),
    "Fortran order": npz({"w": W.T}, np.savez),
    "PyTorch": checkpoint({"w": tensor(W.shape, (1001, 1))}, W),
    "a slice": checkpoint({"w": tensor((100, 1001), (1001, 1))}, W),
    "every other column": checkpoint({"w": tensor((700, 500), (1001, 2))}, W),
}


def flipped(archive, index):
    changed = bytearray(archive)
    changed[archive.index(W.tobytes()[:64]) + 4 * index] ^= 1
    return bytes(changed)


@pytest.mark.parametrize("index", [0, 8150, 50_000, W.size - 1])
@pytest.mark.parametrize("kind", ARCHIVES)
def test_one_changed_bit_is_noticed(server, kind, index):
    assert server.job(ARCHIVES[kind])["status"] == "succeeded"
    refused(server.send(flipped(ARCHIVES[kind], index)), 400, "malformed_file", "CRC")


def test_a_dry_run_reads_no_values(server):
    assert server.job(flipped(ARCHIVES["PyTorch"], 50_000), dry_run=True)["tensors"]


def test_a_changed_name_in_the_pickle_is_noticed(server):
    damaged = checkpoint({"abc": tensor((4,), (1,))}, weights(4)).replace(b"abc", b"abd")
    refused(server.send(damaged), 400, "malformed_file", "data.pkl", "CRC")


def test_pytorch_may_leave_all_crcs_out(server):
    archive = bytearray(ARCHIVES["PyTorch"])
    at = archive.rindex(b"PK\1\2", 0, archive.rindex(b"PK\1\2"))
    for entry in at, archive.rindex(b"PK\1\2"):
        struct.pack_into("<I", archive, entry + 16, 0)
    assert server.blob(bytes(archive)) == server.blob(ARCHIVES["PyTorch"])
