"""What a real S3 does only on a bad day, on a mock. tests/interop/test_s3.py has the real one."""

import base64
import hashlib
import time

import numpy as np
import pytest

from harness.files import npy, pack, weights
from harness.server import refused, until
from support.remote import redirect, silence, status

pytestmark = pytest.mark.not_on("s3", "cluster", reason="the mock takes the one S3 endpoint")

X = npy(weights(4, 64))
BEGUN = b"<InitiateMultipartUploadResult><UploadId>a+b</UploadId></InitiateMultipartUploadResult>"
JOINED = b"\n \n<?xml version='1.0'?><CompleteMultipartUploadResult/>"


def error(code):
    return f"<Error><Code>{code}</Code><Message>s3cret</Message></Error>".encode()


@pytest.fixture
def with_s3(start, remote, request):
    """Its parameter is the timeout. The pauses between attempts are shares of that."""
    env = {
        "AWS_ENDPOINT_URL": remote.url,
        "AWS_ACCESS_KEY_ID": "id",
        "AWS_SECRET_ACCESS_KEY": "s3cret",
        "AWS_SESSION_TOKEN": "session",
        "AWS_DEFAULT_REGION": "eu-west-1",
    }
    return start(
        "--s3-bucket", "ours", "--network-timeout", getattr(request, "param", "5s"), env=env
    )


def test_the_credentials_serve_only_the_listed_buckets(with_s3, remote):
    remote.add("/ours/w", X)
    remote.add("/ours/moved", redirect(remote.add("/ours2/w", X)))
    with_s3.blob(b"", source="s3://ours/w")
    signed = remote.seen.pop().headers
    assert "/eu-west-1/s3/" in signed["Authorization"]
    assert "x-amz-security-token" in signed["Authorization"]
    assert signed["x-amz-security-token"] == "session"
    refused(with_s3.send(b"", source="s3://ours/moved"), 502, "source_failed", "302")
    remote.seen.clear()

    for source in "s3://ours2/w", f"{remote.url}/ours/w":
        with_s3.blob(b"", source=source)
    for url in "s3://ours/../ours2/w", "s3://a:b@ours/w", "s3://", "s3://ours/w?X-Amz-Signature=1":
        refused(with_s3.send(b"", source=url), 400, "invalid_option", "`source`")
        refused(with_s3.send(X, destination=url), 400, "invalid_option", "`destination`")
    refused(with_s3.send(X, destination=remote.url), 400, "invalid_option", "s3://")
    refused(with_s3.send(X, destination="s3://ours2/w"), 403, "forbidden_source", "--s3-bucket")
    sent = [
        (each.headers["Authorization"], each.headers["x-amz-security-token"])
        for each in remote.seen
    ]
    assert sent == [(None, None)] * 2


def test_a_bucket_of_another_region_is_asked_again_there(with_s3, remote):
    remote.add("/ours/w", [status(301, x_amz_bucket_region="ap-south-1"), X])
    assert with_s3.blob(b"", source="s3://ours/w") == with_s3.blob(X)
    assert "/ap-south-1/s3/" in remote.seen[1].headers["Authorization"]


@pytest.mark.parametrize("body, words", [(error("Odd"), "Odd"), (b"<html/>", "XML"), (b"<", "XML")])
def test_a_listing_that_is_none_is_an_error(with_s3, remote, body, words):
    remote.add("/ours", body)
    refused(with_s3.send(b"", source="s3://ours/m/"), 502, "source_failed", words)


def upload(server, remote, *turns, **options):
    """A result of two parts. The first three requests try the destination and begin the upload."""
    remote.add("/ours/out", [BEGUN, status(204), BEGUN, *turns])
    x = np.zeros(17 << 18, "f4")
    return server.send(x, scheme="keep", destination="s3://ours/out", **options)


PART = status(200, ETag='"1"')


def test_a_part_and_an_error_inside_a_200_are_tried_again(with_s3, remote):
    reply = upload(with_s3, remote, status(503), PART, PART, error("InternalError"), JOINED)
    assert reply.json()["result"]["destination"] == "s3://ours/out"
    parts = [f"partNumber={number}&uploadId=a%2Bb" for number in (1, 1, 2)]
    assert [each.query for each in remote.seen[3:]] == parts + ["uploadId=a%2Bb"] * 2


@pytest.mark.parametrize(
    "turns", [[PART, status(403, error("Denied"))], [PART, PART, error("Denied")]]
)
def test_an_upload_that_fails_is_aborted(with_s3, remote, turns):
    reply = upload(with_s3, remote, *turns, status(204))
    assert "s3cret" not in refused(reply, 502, "destination_failed", "Denied")["detail"]
    assert remote.seen[-1][:3] == ("DELETE", "/ours/out", "uploadId=a%2Bb")
    until(lambda: not with_s3.stored_files())


@pytest.mark.parametrize("with_s3", ["1h"], indirect=True)
def test_an_upload_shows_progress_and_is_aborted_when_cancelled(with_s3, remote):
    path = f"/jobs/{upload(with_s3, remote, silence, async_=True).json()['id']}"
    # Quantizing passes the same count of bytes on its way, so both must hold in one reply.
    first_part = {"transfer": "upload", "done_bytes": 16 << 20}
    until(lambda: first_part.items() <= with_s3.get(path).json()["progress"].items())
    until(lambda: remote.asked("PUT"))
    assert with_s3.delete(path).json()["status"] == "cancelled"
    until(lambda: remote.seen[-1].method == "DELETE")


def test_a_destination_is_tried_before_the_source_is_fetched(with_s3, remote):
    remote.add("/ours/out", status(403, error("AccessDenied")))
    reply = with_s3.send(b"", source=remote.add("/w", X), destination="s3://ours/out")
    refused(reply, 502, "destination_failed", "AccessDenied")
    assert not remote.asked()


def test_every_object_and_part_carries_its_checksum(with_s3, remote):
    def locked(request):
        """As a bucket with Object Lock answers."""
        digest = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        (PART if request.headers["Content-MD5"] == digest else status(400))(request)

    assert upload(with_s3, remote, locked, locked, JOINED).is_success
    remote.add("/ours/out", [BEGUN, status(204), locked])
    assert with_s3.send(X, destination="s3://ours/out").is_success


def test_a_400_for_a_timeout_is_tried_again(with_s3, remote):
    assert upload(
        with_s3, remote, status(400, error("RequestTimeout")), PART, PART, JOINED
    ).is_success


def test_spaces_while_the_parts_are_joined_are_not_too_slow(start, remote):
    def joining(request):
        request.reply(200, headers={"Content-Length": 50 + len(JOINED)})
        for _ in range(50):
            request.wfile.write(b" ")
            time.sleep(0.05)
        request.wfile.write(JOINED)

    flags = "--s3-bucket", "ours", "--network-timeout", "1s"
    server = start(*flags, env={"AWS_ENDPOINT_URL": remote.url})
    assert upload(server, remote, PART, PART, joining).is_success


@pytest.mark.parametrize("region, ending", [("cn-north-1", ".com.cn"), ("eu-west-1", ".com")])
def test_a_region_in_china_has_its_own_domain(start, remote, region, ending):
    """The request goes no further than a proxy that refuses it."""
    server = start("--network-timeout", "1s", env={"AWS_REGION": region, "https_proxy": remote.url})
    refused(server.send(b"", source="s3://b/w"), 502, "source_failed", f"amazonaws{ending}:443")
    assert remote.connections


class Bucket(dict):
    """The objects under m/, which multipart uploads replace. `fails` picks requests to refuse."""

    def __init__(self, remote, objects):
        super().__init__(objects)
        self.uploads, self.fails = {}, lambda *_: False
        listed = "".join(f"<Contents><Key>m/{name}</Key></Contents>" for name in objects)
        remote.add("/ours", f"<ListBucketResult>{listed}</ListBucketResult>".encode())
        remote.add("/ours/m", [BEGUN, status(204)] * 9)  # where each job tries its right to write
        remote.add_folder("/ours/m", dict.fromkeys([*objects, "quantd", "q", "README.md"], self))

    def __call__(self, request):
        name, query = request.path.split("?")[0].removeprefix("/ours/m/"), request.query
        step = "begin" if query == "uploads=" else request.command
        if self.fails(step, name):
            return request.reply(403, error("Denied"))
        if step in ("GET", "HEAD"):
            return request.reply(200, self[name])
        if step in ("begin", "PUT"):
            (self.uploads if query else self)[name] = request.body
        elif step == "POST":
            self[name] = self.uploads.pop(name)
        else:
            (self.uploads if query else self).pop(name, None)
        return request.reply(200, BEGUN if step == "begin" else JOINED, {"ETag": '"1"'})


MODEL = {
    "config.json": b"{}",
    "model.safetensors": pack({"model.layers.0.mlp.up_proj.weight": weights(64, 128)}),
    "merges.txt": b"a b",
}
EARLIER = dict.fromkeys(MODEL, b"earlier")
TO_FOLDER = {"format": "compressed-tensors", "destination": "s3://ours/m"}


@pytest.mark.parametrize(
    "options",
    [
        {"source": "s3://ours/m/model.safetensors", "destination": "s3://ours/m/model.safetensors"},
        {"source": "s3://ours/m/", "destination": "S3://ours/m/config.json"},
        {"source": "s3://ours/m/"} | TO_FOLDER,
        {"source": "s3://ours/m/model.safetensors"} | TO_FOLDER,
    ],
)
def test_a_destination_never_replaces_what_its_job_reads(with_s3, remote, options):
    bucket = Bucket(remote, MODEL)
    refused(with_s3.send(b"", **options), 400, "invalid_option", "s3://ours/m/", "this job reads")
    assert bucket == MODEL
    with_s3.job(b"", source=options["source"], destination="s3://ours/m/q")
    assert bucket.keys() - MODEL.keys() == {"q"}


@pytest.mark.parametrize("name", MODEL)
def test_a_copy_of_several_files_that_fails_leaves_no_mix_that_opens(with_s3, remote, name):
    bucket = Bucket(remote, EARLIER)
    bucket.fails = lambda *request: request == ("PUT", name)
    refused(with_s3.send_files(MODEL, **TO_FOLDER), 502, "destination_failed", name)
    assert bucket == EARLIER and not bucket.uploads
    bucket.fails = lambda *request: request == ("POST", name)
    refused(with_s3.send_files(MODEL, **TO_FOLDER), 502, "destination_failed", name)
    assert "config.json" not in bucket and not bucket.uploads


def test_a_copy_of_several_files_needs_no_right_to_delete(with_s3, remote):
    bucket = Bucket(remote, EARLIER)
    bucket.fails = lambda *request: request == ("DELETE", "config.json")
    for file in with_s3.send_files(MODEL, **TO_FOLDER).json()["result"]["files"]:
        assert bucket[file["name"]] == with_s3.get(file["url"]).content


@pytest.mark.parametrize(
    "name", ["model.safetensors.index.json", "model-1-of-2.safetensors", "adapter_config.json"]
)
def test_a_folder_is_not_put_beside_another_models_weights(with_s3, remote, name):
    bucket = Bucket(remote, {name: b"earlier"})
    refused(with_s3.send_files(MODEL, **TO_FOLDER), 400, "invalid_option", name, "empty prefix")
    assert bucket == {name: b"earlier"}
