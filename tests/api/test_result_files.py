"""Results of several files."""

from harness.files import tar, untar, weights
from harness.server import ok, refused
from support.models import FOLDER


def test_each_file_is_served_as_the_tar_holds_it_even_after_a_restart(start):
    first = start()
    job = first.job(tar(FOLDER), format="compressed-tensors")
    first.stop()
    server = start()
    result = server.finished(job)["result"]
    whole = ok(server.get(result["url"]))
    members, tags = untar(whole.content), {whole.headers["etag"]}
    assert whole.headers["content-disposition"] == f'attachment; filename="{job["id"]}.tar"'
    assert [file["name"] for file in result["files"]] == list(members)
    assert members.keys() == {"config.json", "merges.txt", "model.safetensors"}
    for file in result["files"]:
        reply, data = ok(server.get(file["url"])), members[file["name"]]
        assert (reply.content, file["bytes"]) == (data, len(data))
        assert reply.headers["content-disposition"] == f'attachment; filename="{file["name"]}"'
        again = server.get(file["url"], headers={"If-None-Match": reply.headers["etag"]})
        assert again.status_code == 304 and reply.headers["etag"] not in tags
        tags.add(reply.headers["etag"])
        if data:
            assert server.get(file["url"], headers={"Range": "bytes=5-999999"}).content == data[5:]
    refused(server.get(f"/jobs/{job['id']}/files/README.md"), 404, "not_found", "README.md")


def test_a_result_of_one_file_lists_none_and_one_not_kept_has_no_urls(server):
    assert "files" not in server.job(weights(4, 64))["result"]
    reply = ok(server.send(tar(FOLDER), format="compressed-tensors", response="blob"))
    files = server.finished({"id": reply.headers["quantd-job"]})["result"]["files"]
    assert {file["name"]: file["url"] for file in files} == dict.fromkeys(untar(reply.content))
