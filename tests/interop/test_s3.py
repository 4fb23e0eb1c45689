"""s3:// on SeaweedFS, which checks every signature. boto3 is the judge."""

import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import boto3
import botocore
import pytest

from support.files import npy, tar, untar, weights
from support.manual import pages_with, run_requests
from support.models import FOLDER, INDEX, SECOND, WHOLE
from support.server import ENVIRONMENT, Server, refused, until

X = npy(weights(8, 256))
ID, SECRET = "quantd", "s3cret/+="
ODD = "a b+c&d=e%20f?g#hé~*'(<.>)"
IDENTITIES = [
    {
        "name": "owner",
        "credentials": [{"accessKey": ID, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    },
    {"name": "anonymous", "actions": ["Read:public", "List:public"]},
]


def free_ports(names):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        return {name: each.getsockname()[1] for name, each in zip(names, sockets, strict=True)}


def is_up(weed, client):
    assert weed.poll() is None
    try:
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket="ours")
        return client.put_object(Bucket="ours", Key="w.npy", Body=X)
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
        return False


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weed")
    (folder / "s3.json").write_text(json.dumps({"identities": IDENTITIES}))
    parts = "master", "volume", "filer", "s3"
    ports = free_ports([f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")])
    flags = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 64,
        "volume.minFreeSpace": "100MiB",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=f"http://127.0.0.1:{ports['s3.port']}",
        aws_access_key_id=ID,
        aws_secret_access_key=SECRET,
        config=botocore.config.Config(
            signature_version="s3v4", proxies={}, retries={"total_max_attempts": 1}
        ),
    )
    command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log) as weed,
    ):
        try:
            until(lambda: is_up(weed, client), 120)
            for name in "public", "theirs":
                client.create_bucket(Bucket=name)
                client.put_object(Bucket=name, Key="w.npy", Body=X)
            yield client
        finally:
            weed.kill()
            for part in parts:  # no flag moves these
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(True)


def variables(s3, secret=SECRET):
    return {
        "AWS_ENDPOINT_URL_S3": s3.meta.endpoint_url,
        "AWS_ACCESS_KEY_ID": ID,
        "AWS_SECRET_ACCESS_KEY": secret,
    }


@pytest.fixture(scope="module")
def quantd(tmp_path_factory, s3):
    made = Server(tmp_path_factory.mktemp("quantd"), "--s3-bucket", "ours", env=variables(s3))
    yield made
    made.stop()


def put(s3, folder, named):
    def put_one(name):
        s3.put_object(Bucket="ours", Key=f"{folder}/{name}", Body=named[name])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(put_one, named))


def objects(s3, prefix):
    listed = s3.list_objects_v2(Bucket="ours", Prefix=prefix).get("Contents", [])
    assert not s3.list_multipart_uploads(Bucket="ours").get("Uploads")
    return {
        each["Key"].removeprefix(prefix): s3.get_object(Bucket="ours", Key=each["Key"])[
            "Body"
        ].read()
        for each in listed
    }


def test_an_object_a_folder_and_an_index_are_read_under_any_key(quantd, s3):
    put(s3, ODD, FOLDER | {f"deeper/{ODD}": X})
    assert quantd.blob(b"", source=f"s3://ours/{ODD}/deeper/{ODD}") == quantd.blob(X)
    for rest in "", "/", f"/{INDEX}":
        assert quantd.blob(b"", source=f"s3://ours/{ODD}{rest}") == quantd.blob(WHOLE)
    s3.delete_object(Bucket="ours", Key=f"{ODD}/{SECOND}")
    refused(quantd.send(b"", source=f"s3://ours/{ODD}/"), 502, "source_failed", SECOND)
    refused(quantd.send(b"", source="s3://ours/gone"), 502, "source_failed", "no such file")


def test_a_folder_is_listed_past_its_first_page(quantd, s3):
    put(s3, "long", FOLDER | {f"log +{number}": b"." for number in range(1001)})
    assert quantd.blob(b"", source="s3://ours/long/") == quantd.blob(WHOLE)


def test_other_buckets_need_to_be_public_or_presigned(quantd, s3):
    reply = quantd.send(b"", source="s3://theirs/w.npy")
    refused(reply, 502, "source_failed", "AccessDenied", "--s3-bucket")
    assert quantd.blob(b"", source="s3://public/w.npy") == quantd.blob(X)
    url = s3.generate_presigned_url("get_object", {"Bucket": "theirs", "Key": "w.npy"})
    job = quantd.job(b"", source=url)
    assert quantd.result(job) == quantd.blob(X) and "Signature" not in str(job)


def test_a_wrong_secret_is_an_error_before_any_work(start, s3):
    server = start("--s3-bucket", "ours", env=variables(s3, "wrong"))
    refused(server.send(b"", source="s3://ours/w.npy"), 502, "source_failed", "Signature")
    reply = server.send(X, destination="s3://ours/x", dry_run=True)
    refused(reply, 502, "destination_failed", "Signature")


@pytest.mark.parametrize("rows, options", [(8, {"format": "raw"}), (9000, {"scheme": "keep"})])
def test_a_result_is_copied_whole_or_in_parts(quantd, s3, rows, options):
    url = f"s3://ours/out-{rows}/{ODD}"
    job = quantd.job(weights(rows, 1024), destination=url, **options)
    assert job["result"]["destination"] == url
    assert objects(s3, f"out-{rows}/") == {ODD: quantd.result(job)}


def test_a_prefix_gets_the_results_name_or_its_files(quantd, s3):
    quantd.job(X, destination="s3://ours/one/", dry_run=True)
    job = quantd.finished(quantd.job(X, destination="s3://ours/one/", async_=True))
    name = f"{job['id']}.safetensors"
    assert job["result"]["destination"] == f"s3://ours/one/{name}"
    assert objects(s3, "one/") == {name: quantd.result(job)}

    job = quantd.job(tar(FOLDER), format="compressed-tensors", destination="s3://ours/several")
    assert job["result"]["destination"] == "s3://ours/several/"
    assert objects(s3, "several/") == untar(quantd.result(job))
    decoded = quantd.blob(b"", "/dequantize", source="s3://ours/several")
    assert decoded == quantd.blob(quantd.result(job), "/dequantize")


@pytest.mark.parametrize("page", pages_with("s3"))
def test_the_manuals_requests_succeed(s3, start, tmp_path, page):
    s3.create_bucket(Bucket="models")
    s3.put_object(Bucket="models", Key="run-7/w.npy", Body=X)
    printed = run_requests(page, start("--s3-bucket", "models", env=variables(s3)), tmp_path, "s3")
    [copied] = s3.list_objects_v2(Bucket="models", Prefix="run-7-int4/")["Contents"]
    assert copied["Size"] == json.loads(printed)["result"]["bytes"]
