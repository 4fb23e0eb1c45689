import os
import re
from pathlib import Path
from urllib.parse import quote

import pytest

from harness.server import fails_to_start, run


def test_a_flag_beats_a_variable_and_a_variable_beats_the_file(start, tmp_path):
    path = tmp_path / "quantd.ini"
    path.write_bytes(
        b'\xef\xbb\xbf[quantd]\r\nworkers = 7\r\nthreads=7 ; why\r\nISA = "scalar"\r\n'
    )
    variables = {"QUANTD_CONFIG": str(path), "QUANTD_WORKERS": "5", "QUANTD_THREADS": "5"}
    server = start("--workers=3", env=variables)
    assert (server.started["workers"], server.started["threads"]) == (3, 5)
    assert server.get("/healthz").json() == {"status": "ok", "version": "0.1.0", "isa": "scalar"}


def test_threads_default_to_the_cpus_that_the_process_may_use(start):
    one = {min(os.sched_getaffinity(0))}
    assert start(preexec_fn=lambda: os.sched_setaffinity(0, one)).started["threads"] == 1


@pytest.mark.parametrize(
    "flags",
    [
        ["--wrokers", "1"],
        ["--workers", "0"],
        ["--workers"],
        ["--max-upload", "lots"],
        ["--result-ttl", "1 fortnight"],
        ["--listen", "8080"],
        ["--isa", "mmx"],
        ["--file-root", "/no/such/folder"],
        ["--allow-host", "http://models.internal"],
        ["--allow-host", "models.internal:port"],
        ["--allow-host", "*.internal"],
        ["--s3-bucket", "s3://models"],
        ["--network-timeout", "0"],
        ["--tls-cert", "alone.pem"],
        ["--tls-cert", "/no/such/file", "--tls-key", "/no/such/file"],
        ["--no-auth", "--api-keys-file", "keys"],
        ["--config", "/no/such/file"],
    ],
)
def test_a_bad_flag_stops_the_start_and_names_itself(tmp_path, flags):
    assert flags[0] in fails_to_start(tmp_path, *flags)


def test_a_bad_variable_or_key_stops_the_start_and_names_itself(tmp_path):
    assert "QUANTD_MAX_QUEUE" in fails_to_start(tmp_path, env={"QUANTD_MAX_QUEUE": "-1"})
    (tmp_path / "bad.ini").write_text("workers = 2\nwrokers = 2\n")
    assert re.search("line 2.*wrokers", fails_to_start(tmp_path, "--config", tmp_path / "bad.ini"))


@pytest.mark.parametrize(
    "name", ["HF_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_ACCESS_KEY_ID"]
)
def test_a_bad_variable_of_the_hub_or_s3_stops_the_start_and_names_itself(tmp_path, name):
    assert name in fails_to_start(tmp_path, env={name: "a/b"})


def test_a_data_folder_and_a_port_serve_one_server(start, tmp_path):
    address = start().address
    assert "another quantd" in fails_to_start(tmp_path)
    assert "in use" in fails_to_start(tmp_path / "other", "--listen", address)


def test_the_sample_file_explains_every_setting(start):
    sample = Path("config/quantd.ini")
    usage = run("--help").stdout
    settings = set(re.findall(r"^  --([a-z0-9-]+) ", usage, re.MULTILINE)) - {"config", "health"}
    assert settings == set(re.findall(r"^;([a-z0-9-]+) =", sample.read_text(), re.MULTILINE))
    assert start("--config", sample).get("/readyz").status_code == 200


@pytest.mark.parametrize("before", [[], ["--workers", "1"]])
def test_a_url_without_its_flag_is_not_quoted(before):
    done = run(*before, "postgres://user:hidden@127.0.0.1:1/name")
    assert done.returncode and "postgres" in done.stderr and "hidden" not in done.stderr


@pytest.mark.parametrize(
    "written, meant",
    [("state  # my jobs", "state"), ('"a #1" # mine', "a #1"), ("a#1", "a#1"), ("'b' ; mine", "b")],
)
def test_a_comment_after_a_value_is_no_part_of_it(start, tmp_path, written, meant):
    (tmp_path / meant).mkdir()
    (tmp_path / "quantd.ini").write_text(f"file-root = {written}\n")
    server = start("--config", tmp_path / "quantd.ini", preexec_fn=lambda: os.chdir(tmp_path))
    (tmp_path / meant / "x").write_text("[1, 2]")
    assert server.job(b"", source=f"file://{quote(str(tmp_path / meant))}/x")["numel"] == 2


@pytest.mark.parametrize(
    "text",
    [
        "; Ours\rworkers = 3\r# and\rthreads = 5\r",
        "workers = 3\n    threads = 5",
        f"; {'long ' * 500}\nworkers = 3 ; {'long ' * 500}\nthreads = 5",
    ],
)
def test_a_file_may_have_any_line_ends_indents_and_long_lines(start, tmp_path, text):
    (tmp_path / "quantd.ini").write_bytes(text.encode())
    started = start("--config", tmp_path / "quantd.ini").started
    assert (started["workers"], started["threads"]) == (3, 5)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("flag", ["--config", "--api-keys-file", "--webhook-secret-file"])
def test_a_file_in_utf16_is_refused_with_the_cause(tmp_path, flag, encoding):
    (tmp_path / "file").write_bytes("# Ours\nworkers=3\n".encode(encoding))
    assert re.search(f"{flag}.*UTF-16.*UTF-8", fails_to_start(tmp_path, flag, tmp_path / "file"))
