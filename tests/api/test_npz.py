import io
import struct
import zipfile

import numpy as np
import pytest

from harness import files
from harness.files import npy, weights
from harness.server import SANITIZED, refused
from support.archives import npz, with_entry, zipped

X = weights(6, 5, 40)
ARRAYS = {"layer/w": X, "half": X[0].astype("f2"), "step": np.array(7), "none": np.zeros((0, 3))}
SAVES = [np.savez, np.savez_compressed]
STORED, DEFLATED = (npz({"w": X}, save) for save in SAVES)
# Of fields in an entry of the directory.
FLAGS, CRC, PACKED_SIZE, SIZE, HEADER_OFFSET = 8, 16, 20, 24, 42


def big_endian(x):
    return x.astype(x.dtype.newbyteorder(">"))


def fortran(x):
    return np.array(x, order="F")


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("form", [np.array, fortran, big_endian, lambda x: fortran(big_endian(x))])
def test_an_npz_gives_the_result_of_its_plain_arrays(server, root, save, form):
    body = npz({name: form(x) for name, x in ARRAYS.items()}, save)
    (root / "arrays.npz").write_bytes(body)
    expected = server.blob(ARRAYS)
    assert server.blob(body) == expected
    assert server.blob(b"", source=f"file://{root}/arrays.npz") == expected


@pytest.mark.parametrize("save", SAVES)
def test_zip64_records_are_read(server, monkeypatch, save):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    body = npz(ARRAYS, save)
    assert b"PK\6\6" in body and server.blob(body) == server.blob(ARRAYS)


def test_many_threads_and_passes_read_deflated_members_rightly(start):
    server = start("--threads", 8)
    arrays = {f"small{i}": weights(3, 32, seed=i) for i in range(2000)}
    arrays |= {"c": weights(1100, 1000), "f": fortran(weights(900, 7, 100)), "last": X}
    body = zipped({f"{name}.npy": npy(x) for name, x in arrays.items()}, zipfile.ZIP_DEFLATED)
    for options in {}, {"granularity": "tensor", "nonfinite": "replace"}:
        assert server.blob(body, **options) == server.blob(arrays, **options)


def test_a_deflated_fortran_array_of_several_bands_keeps_its_order(server):
    x = np.add.outer(np.arange(251.0) * 1000, np.arange(36_000.0) % 7)
    body = zipped({"x.npy": npy(fortran(x))}, zipfile.ZIP_DEFLATED)
    assert x.nbytes > 64 << 20
    np.testing.assert_array_equal(files.unpack(server.blob(body, scheme="keep"))["x"], x)


def test_zeros_pass_the_limit_on_expansion_in_bounded_memory(start):
    server = start("--threads", 4)
    zeros = np.zeros((4096, 4096))
    body = npz({"zeros": zeros})
    assert zeros.nbytes > 1000 * len(body)
    assert server.job(body, scheme="int2")["original_bytes"] == zeros.nbytes
    assert SANITIZED or server.peak_memory() < zeros.nbytes / 2


def test_what_is_not_an_array_of_numbers_is_skipped_with_one_warning(server):
    members = {"config.npy": npy(np.array({})), "w.npy": npy(X), "folder/": b"", "README": b"hi"}
    members |= {"__MACOSX/._w.npy": b"attributes"}
    members |= {f"label{i}.npy": npy(np.array("text")) for i in range(100)}
    job = server.job(zipped(members))
    (warning,) = job["warnings"]
    assert server.result(job) == server.blob({"w": X}) and warning["code"] == "skipped_object"
    assert "'config.npy', 'README', 'label0.npy'" in warning["detail"]
    assert warning["detail"].endswith(" more")


def claiming(count):
    """An archive with room for that many entries, and a zip64 end record that says so."""
    room = b"PK\3\4".ljust(46 * count, b"\0")
    end64 = struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, 45, 45, 0, 0, count, count, len(room), 0)
    locator = struct.pack("<4sIQI", b"PK\6\7", 0, len(room), 1)
    return room + end64 + locator + b"PK\5\6" + bytes(4) + b"\xff" * 12 + bytes(2)


def flipped(body, at):
    return body[:at] + bytes([body[at] ^ 0x55]) + body[at + 1 :]


BAD_ARCHIVES = [
    (zipped({}), 422, "empty_input", "empty zip"),
    (zipped({"model.safetensors": b"x"}), 415, "unknown_format", "unzip"),
    (zipped({"w.npy": b"not an array at all"}), 400, "malformed_file", "'w.npy'"),
    (zipped({"w.npy": b""}), 400, "malformed_file", "cut short"),
    (zipped({"w.npy": npy(X)[:-1]}), 400, "malformed_file", "cut short"),
    (zipped({"w.npy": npy(X)}, zipfile.ZIP_BZIP2), 415, "unknown_format", "method 12"),
    (npz({"o": np.array([{}])}), 422, "unsupported_dtype", "objects"),
    (STORED[:-30], 400, "malformed_file", "cut short"),
    (with_entry(STORED, FLAGS, "<H", 1), 415, "unknown_format", "encrypted"),
    (with_entry(STORED, PACKED_SIZE, "<I", 9), 400, "malformed_file", "sizes differ"),
    (with_entry(STORED, HEADER_OFFSET, "<I", 1 << 30), 400, "malformed_file", "damaged"),
    (with_entry(DEFLATED, CRC, "<I", 0), 400, "malformed_file", "CRC"),
    (with_entry(DEFLATED, PACKED_SIZE, "<I", 900), 400, "malformed_file", "damaged"),
    (with_entry(DEFLATED, SIZE, "<I", 1 << 31), 413, "too_large", "1100 times"),
    (claiming(250_001), 413, "too_large", "250000 members"),
]


@pytest.mark.parametrize("body, status, code, word", BAD_ARCHIVES, ids=range(len(BAD_ARCHIVES)))
def test_a_bad_archive_is_refused_by_cause_before_any_work(server, body, status, code, word):
    refused(server.send(body, dry_run=True), status, code, word)


def test_a_stream_longer_than_its_entry_says_is_refused(server):
    body = zipped({"w.npy": npy(X) + bytes(99)}, zipfile.ZIP_DEFLATED)
    refused(
        server.send(with_entry(body, SIZE, "<I", len(npy(X)))), 400, "malformed_file", "inflate"
    )


def test_damage_early_in_a_long_stream_is_not_taken_for_bad_values(server):
    body = npz({"w": weights(400, 1000)})
    for at in range(5000, 5020):
        refused(server.send(flipped(body, at)), 400, "malformed_file", "damaged")


def test_a_fortran_array_that_would_need_many_passes_is_refused_before_it_is_inflated(server):
    header = io.BytesIO()
    shape = {"descr": "<f4", "fortran_order": True, "shape": (1 << 15, 3 << 13)}
    np.lib.format.write_array_header_1_0(header, shape)
    noise = np.random.default_rng(0).bytes(3 << 20)  # so that the claimed expansion is allowed
    body = zipped({"w.npy": header.getvalue() + noise}, zipfile.ZIP_DEFLATED)
    body = with_entry(body, SIZE, "<I", header.tell() + (3 << 30))
    refused(server.send(body, dry_run=True), 413, "too_large", "8 times", "C order")
