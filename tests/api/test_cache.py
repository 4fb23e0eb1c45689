"""What is downloaded once, and what is not downloaded at all."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.files import npy, pack, weights
from harness.server import ok, refused, until, using
from support import seeded
from support.cli import quantd
from support.forward import ids_for
from support.remote import Versioned, put_on_hub, redirect, serve, status

X, Y = npy(weights(256, 256)), npy(weights(256, 256, seed=1))
MODEL = pack({f"w{i}": weights(512, 1024, seed=i) for i in range(4)})


@pytest.fixture
def fetching(start, remote):
    return lambda *flags: start(*flags, env={"HF_ENDPOINT": remote.url})


def cached(server):
    return sorted(path.stat().st_size for path in (server.data / "cache").glob("*"))


def test_a_file_is_downloaded_once_until_it_changes(fetching, remote):
    server, file = fetching(), Versioned(X)
    url = remote.add("/w", file)
    for scheme in "int8", "int4":
        assert server.blob(b"", source=url, scheme=scheme) == server.blob(X, scheme=scheme)
    server.stop()
    server = fetching()
    assert server.blob(b"", source=url) == server.blob(X) and file.sent == len(X)
    file.data = Y
    assert server.blob(b"", source=url) == server.blob(Y)
    assert len(cached(server)) == 1 and server.metric("quantd_cache_bytes") == sum(cached(server))


@pytest.mark.parametrize("version", ["weak", "Last-Modified", None])
def test_a_file_without_a_strong_etag_is_never_served_stale(fetching, remote, version):
    server = fetching()
    for data in X, Y:
        url = remote.add("/w", Versioned(data, True) if version == "weak" else serve(data, version))
        assert server.blob(b"", source=url) == server.blob(data)
    assert cached(server) == []


def test_a_source_that_ignores_the_condition_still_gets_the_copy_used(fetching, remote):
    server = fetching()
    server.blob(b"", source=remote.add("/w", X))
    url = remote.add("/w", serve(X, cut=10, stalls=True))
    assert server.blob(b"", source=url) == server.blob(X)


def tagged(data):
    """As nginx serves two files of one size and time."""

    def answer(request):
        headers = {"ETag": '"same"'}
        if request.headers["If-None-Match"] == '"same"':
            return request.reply(304, headers=headers)
        return request.reply(200, data, headers)

    return answer


@pytest.mark.parametrize("later", [Y, MODEL], ids=["same size", "other size"])
@pytest.mark.parametrize("first, second", [("/v1", "/v2"), ("/get?v=1", "/get?v=2")])
def test_a_url_that_redirects_elsewhere_is_fetched_anew(fetching, remote, first, second, later):
    server = fetching()
    for path, data in (first, X), (second, later), (first, X):
        remote.add(path.split("?")[0], tagged(data))
        url = remote.add("/latest", redirect(path))
        assert server.blob(b"", source=url) == server.blob(data)


def test_a_download_that_is_redirected_elsewhere_midway_is_no_mix(fetching, remote):
    def ranged(request):
        first = int((request.headers["Range"] or "bytes=0-")[6:-1])
        span = {"Content-Range": f"bytes {first}-{len(Y) - 1}/{len(Y)}"} if first else {}
        request.reply(206 if first else 200, Y[first:], {"ETag": '"same"'} | span)

    def cut(request):
        request.reply(200, X[:1000], {"ETag": '"same"', "Content-Length": len(X)})
        request.close_connection = True

    url = remote.add("/w", [redirect(remote.add("/v1", cut)), redirect(remote.add("/v2", ranged))])
    refused(fetching().send(b"", source=url), 502, "source_failed", "changed")


def test_a_redirect_that_is_only_signed_anew_gets_the_copy(fetching, remote):
    server, file = fetching(), Versioned(X)
    remote.add("/cdn", file)
    for time in "12":
        query = f"X-Amz-Date={time}&v=1&Expires={time}&X-Amz-Signature={time}"
        url = remote.add("/w", redirect(f"/cdn?{query}"))
        assert server.blob(b"", source=url) == server.blob(X)
    assert file.sent == len(X)


@pytest.mark.parametrize("place", [0, len(X) // 2, len(X) - 1, len(X), len(X) + 10, -1, None])
@pytest.mark.parametrize("source", ["{}/w.npy", "hf://o/m"])
def test_a_copy_that_is_damaged_on_disk_is_fetched_again(fetching, remote, source, place):
    server, file = fetching(), Versioned(X)
    remote.add("/w.npy", file)
    put_on_hub(remote, "o/m", {"w.npy": file})
    server.blob(b"", source=(source := source.format(remote.url)))
    [path] = (server.data / "cache").iterdir()
    data = bytearray(path.read_bytes())
    if place is None:
        del data[1000:2000]
    else:
        data[place] ^= 1
    path.write_bytes(data)
    for _ in range(2):
        assert server.blob(b"", source=source) == server.blob(X)
    assert file.sent == 2 * len(X)


def test_no_key_gets_what_only_another_could_fetch(fetching, remote, keys):
    server, file = fetching(*keys), Versioned(X)

    def guarded(request):
        allowed = request.headers["Authorization"] == "Basic bWU6cHc=" or request.query == "sig=1"
        (file if allowed else status(403))(request)

    url = remote.add("/w", guarded)
    for mine in url.replace("//", "//me:pw@"), url + "?sig=1":
        using(server, "first-key").blob(b"", source=mine)
    for guess in url, url.replace("//", "//me:guess@"), url + "?sig=2":
        refused(using(server, "second-key").send(b"", source=guess), 502, "source_failed", "403")
    remote.add("/w", status(403))  # the signature has run out
    refused(server.send(b"", source=url + "?sig=1"), 502, "source_failed", "403")


def test_ten_sizes_at_once_download_the_model_once(fetching, remote):
    server, file, go = fetching("--workers", 4), Versioned(MODEL), threading.Event()

    def slow(request):
        """Whoever hangs up after the headers is sent no more than those."""
        request.reply(200, headers={"ETag": '"1"', "Content-Length": len(MODEL)})
        if request.command == "GET":
            request.wfile.write(MODEL[:100])
            go.wait()
            request.wfile.write(MODEL[100:])
            file.sent += len(MODEL)

    put_on_hub(remote, "o/m", {"model.safetensors": slow})
    schemes = [f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 3, 4, 6, 8)]
    with ThreadPoolExecutor(10) as pool:
        blobs = pool.map(lambda s: server.blob(b"", source="hf://o/m", scheme=s), schemes)
        try:
            until(lambda: len(remote.asked("HEAD")) >= 5)  # as many as may download at once
        finally:
            go.set()
        assert list(blobs) == [server.blob(MODEL, scheme=scheme) for scheme in schemes]
    assert file.sent == len(MODEL)


def test_a_hubs_file_without_an_etag_is_known_by_its_commit(fetching, remote):
    server = fetching()
    for commit, data, downloads in ("1" * 40, X, 1), ("1" * 40, X, 1), ("2" * 40, Y, 2):
        put_on_hub(remote, "o/m", {"w.npy": serve(data, None)}, commit)
        assert server.blob(b"", source="hf://o/m") == server.blob(data)
        assert sum(path.endswith(".npy") for path in remote.asked()) == downloads


def test_the_cache_keeps_the_latest_used_within_its_bound(fetching, remote):
    server = fetching("--max-cache", 2 * len(X) + 1000)
    files = {name: Versioned(X) for name in "abc"} | {"z": Versioned(MODEL)}
    for name in "abaczacb":
        server.blob(b"", source=remote.add(f"/{name}", files[name]))
    assert [files[name].sent // len(X) for name in "abc"] == [1, 2, 1]
    assert len(cached(server)) == 2
    server.stop()
    server = fetching("--max-cache", 0)
    server.blob(b"", source=f"{remote.url}/a")
    assert cached(server) == []


@pytest.mark.not_on("s3", "cluster", reason="results in a bucket fill no disk")
def test_the_cache_makes_way_for_what_has_to_be_stored(fetching, remote):
    server = fetching("--max-disk", len(MODEL) + (1 << 20))
    server.blob(b"", source=remote.add("/w", MODEL))
    assert cached(server)
    ok(server.get("/readyz"))
    server.job(MODEL)
    assert cached(server) == []


def test_commands_share_a_cache(remote, tmp_path):
    file, env = Versioned(X), {"XDG_CACHE_HOME": str(tmp_path / "caches")}
    url = remote.add("/w.npy", file)
    for name, flags in ("a", []), ("b", []), ("c", ["--max-cache", "0"]):
        quantd("quantize", url, "-o", tmp_path / name, *flags, env=env)
    assert len({(tmp_path / name).read_bytes() for name in "abc"}) == 1
    assert file.sent == 2 * len(X) and len(list((tmp_path / "caches/quantd").iterdir())) == 1


@pytest.mark.parametrize(
    "source", ["hf://o/m", "hf://o/m/model.safetensors", "s3://b/m.safetensors"]
)
def test_a_dry_run_and_inspect_read_only_the_headers(start, remote, server, source):
    if server.stores and source.startswith("s3"):
        pytest.skip("the mock takes the one S3 endpoint")
    env = {"HF_ENDPOINT": remote.url} | ({} if server.stores else {"AWS_ENDPOINT_URL": remote.url})
    file = Versioned(MODEL)
    put_on_hub(remote, "o/m", {"model.safetensors": file})
    remote.add("/b/m.safetensors", file)
    dry = start(env=env).job(b"", source=source, scheme="q4_k", dry_run=True)
    assert dry["size_bytes"] == server.job(MODEL, scheme="q4_k")["size_bytes"]
    assert len(json.loads(quantd("inspect", source, "--json", env=env).stdout)["tensors"]) == 4
    quantd("quantize", source, "--dry-run", env=env)
    assert file.sent <= 3 * 65536


def test_a_dry_run_downloads_from_a_host_without_ranges(fetching, remote):
    put_on_hub(remote, "o/m", {"model.safetensors": serve(MODEL, ranges=False)})
    assert fetching().job(b"", source="hf://o/m", dry_run=True)["numel"] == 2 << 20


def test_a_model_that_does_not_fit_the_memory_is_not_downloaded(fetching, remote):
    folder = seeded.folder("Llama", width=256)
    file = Versioned(folder["model.safetensors"])
    put_on_hub(remote, "o/m", folder | {"model.safetensors": file})
    options = {"source": "hf://o/m", "format": "gguf", "scheme": "q4_0", "context": 128}
    form = {"text": ("ids.npy", npy(ids_for(2000)))}
    reply = fetching("--max-memory", "2MiB").post("/quantize", data=options, files=form)
    refused(reply, 413, "too_large", "MiB of memory")
    assert file.sent < len(file.data) / 2
