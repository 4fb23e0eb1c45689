"""s3:// on SeaweedFS, which checks every signature. boto3 is the judge."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.files import npy, tar, untar, weights
from harness.server import Server, ok, refused
from support import seeded
from support.manual import pages_with, run_requests
from support.models import FOLDER, INDEX, SECOND, WHOLE

X = npy(weights(8, 256))
ODD = "a b+c&d=e%20f?g#hé~*'(<.>)"


@pytest.fixture(scope="module")
def s3(seaweed):
    for name in "public", "theirs":
        seaweed.client.create_bucket(Bucket=name)
    for name in "ours", "public", "theirs":
        seaweed.client.put_object(Bucket=name, Key="w.npy", Body=X)
    return seaweed.client


@pytest.fixture(scope="module")
def quantd(tmp_path_factory, seaweed, s3):
    made = Server(tmp_path_factory.mktemp("quantd"), "--s3-bucket", "ours", env=seaweed.variables)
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


def test_a_wrong_secret_is_an_error_before_any_work(start, seaweed, s3):
    server = start(
        "--s3-bucket", "ours", env=seaweed.variables | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    )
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


def test_subfolders_go_from_a_prefix_to_a_prefix_and_what_stays_is_named(quantd, s3):
    carried = {
        "modules.json": b"[]",
        "1_Pooling/config.json": b"{}",
        "2_A b/1_C/config.json": b"{}",
    }
    put(s3, "deep", FOLDER | carried | {"onnx/model.onnx": b"?", "big.txt": bytes(17 << 20)})
    options = {"format": "compressed-tensors", "destination": "s3://ours/deep-out"}
    job = quantd.job(b"", source="s3://ours/deep", **options)
    written = objects(s3, "deep-out/")
    assert written.keys() - carried.keys() == {"config.json", "merges.txt", "model.safetensors"}
    assert carried.items() <= written.items()
    assert "'onnx/'" in str(job["warnings"]) and "'big.txt'" in str(job["warnings"])


@pytest.mark.parametrize("page", pages_with("s3"))
def test_the_manuals_requests_succeed(seaweed, s3, start, tmp_path, page):
    s3.create_bucket(Bucket="models")
    s3.put_object(Bucket="models", Key="run-7/w.npy", Body=X)
    server = start("--s3-bucket", "models", env=seaweed.variables)
    printed = run_requests(page, server, tmp_path, "s3")
    [copied] = s3.list_objects_v2(Bucket="models", Prefix="run-7-int4/")["Contents"]
    assert copied["Size"] == json.loads(printed)["result"]["bytes"]


def test_a_prefix_of_text_gives_what_its_files_give(quantd, s3):
    model = [("file", each) for each in seeded.folder("Llama", width=64).items()]
    texts = {"a.txt": b"abc ab a " * (1 << 18), f"b{ODD}/b.txt": b"b c cab " * 99}
    put(s3, "texts", texts | {"README.md": b"c " * 99, "test/a.txt": b"b " * 99})
    options = {"tokens": 64, "context": 16, "response": "blob"}
    named = quantd.post("/importance", files=model, params=options | {"text": "s3://ours/texts"})
    uploads = [("text", each) for each in sorted(texts.items())]
    sent = quantd.post("/importance", files=model + uploads, params=options)
    assert ok(named).content == ok(sent).content
