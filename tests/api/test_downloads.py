"""http(s):// references, on servers of the tests' own."""

import hashlib
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.files import npy, weights
from harness.server import SANITIZED, Server, ok, refused, settles, until
from support.models import FIRST, INDEX, SECOND, SHARDED, WHOLE
from support.remote import Remote, certificate, redirect, serve, silence, status

X, Y = npy(weights(64, 256)), npy(weights(64, 256, seed=1))
LOOPBACK = "--allow-host", "127.0.0.1"
# What waits for a stalled download then fails the test, however slow the machine is.
PATIENT = *LOOPBACK, "--network-timeout", "1h"


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    """Every job that it runs fails or is a blob, so it must never hold a file."""
    flags = *LOOPBACK, "--network-timeout", "2s", "--max-upload", "100KiB"
    made = Server(tmp_path_factory.mktemp("quick"), *flags)
    yield made
    until(lambda: not made.stored_files())
    made.stop()


def test_a_url_gives_the_result_of_its_upload(quick, remote, elsewhere):
    remote.add("/near", redirect("/w.npy"))
    for source in (
        remote.add("/w.npy", X),
        remote.add("/", serve(X, sized=False)),
        remote.url.replace("127.0.0.1", "LOCALHOST"),
        elsewhere.add("/far", redirect(remote.url + "/near")),
    ):
        assert quick.blob(b"", source=source) == quick.blob(X)


def test_https_needs_a_certificate_that_the_server_trusts(quick, start, tmp_path):
    pem, key = certificate(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, key)
    with Remote(tls) as secure:
        url = secure.add("/w.npy", X)
        refused(quick.send(b"", source=url), 502, "source_failed", "certificate")
        trusting = start(*LOOPBACK, env={"SSL_CERT_FILE": str(pem)})
        assert trusting.blob(b"", source=url) == quick.blob(X)


def test_samples_importance_and_batches_may_be_urls(quick, remote):
    url = remote.add("/samples.npy", Y)
    batch = quick.job(b"", "/calibrations", source=url)
    assert batch["tensors"] == quick.job(Y, "/calibrations")["tensors"]
    assert quick.blob(X, calibration=url) == quick.blob(X, calibration=batch["id"]) != quick.blob(X)
    skewed = np.random.default_rng(0).lognormal(0, 2, 256).astype("f4")
    dat = np.int32([1, 6]).tobytes() + b"tensor" + np.int32([1, 256]).tobytes() + skewed.tobytes()
    options = {"scheme": "q4_0", "method": "mse"}
    uploaded = quick.post(
        "/quantize?response=blob", files={"file": X, "importance": ("i", dat)}, data=options
    )
    referred = quick.blob(X, importance=remote.add("/i.dat", dat) + "?sig=s3cret", **options)
    assert referred == ok(uploaded).content != quick.blob(X, **options)


@pytest.mark.parametrize("version", ["ETag", "Last-Modified"])
def test_a_broken_download_goes_on_from_where_it_was(quick, remote, version):
    url = remote.add("/w", [status(503), serve(X, version, cut=10_000)])
    assert quick.blob(b"", source=url) == quick.blob(X)
    ranges = [each.headers["Range"] for each in remote.seen]
    assert ranges == [None, None, *(f"bytes={n}-" for n in range(10_000, len(X), 10_000))]


@pytest.mark.parametrize(
    "turns",
    [
        [serve(X, cut=30_000), serve(X, ranges=False, cut=100), serve(X, ranges=False)],
        [serve(X, None, cut=30_000), serve(X, None)],
        [serve(X, cut=30_000), status(200, X, ETag=f'W/"{hashlib.sha1(X).hexdigest()}"')],
        [serve(X, cut=30_000), status(206, X[:9], Content_Range=f"bytes 0-8/{len(X)}"), X],
    ],
)
def test_a_server_that_cannot_resume_still_gives_the_right_bytes(quick, remote, turns):
    assert quick.blob(b"", source=remote.add("/w", turns)) == quick.blob(X)


@pytest.mark.parametrize(
    "turns, words, requests",
    [
        ([status(404)], "HTTP 404", 1),
        ([status(500)], "HTTP 500", 4),
        ([redirect("/w")], "redirects", 11),
        ([serve(X, ranges=False, cut=1000)], "short", 5),
        ([serve(X, cut=1)], "short", 64),
        ([serve(X, cut=1000), serve(X[:999], sized=False, version=None)], "changed", 2),
        ([serve(X, cut=1000), serve(X[:2000], sized=False, version=None)], "short", 2),
        ([serve(X, cut=1000), X[:1000] + Y[1000:]], "changed", 2),
        ([serve(X, cut=1000), status(416)], "changed", 2),
        ([serve(X, None, cut=1000), serve(Y, None)], "changed", 2),
        ([serve(X, None, cut=1000), serve(X + b" ", None)], "changed", 2),
    ],
)
def test_a_source_that_fails_says_how(quick, remote, turns, words, requests):
    url = remote.add("/w", turns)
    refused(quick.send(b"", source=url), 502, "source_failed", url, words)
    assert len(remote.seen) == requests


def test_a_source_that_stalls_or_is_down_leaves_nothing(start, remote):
    server = start(*LOOPBACK, "--network-timeout", "100ms")
    for answer in silence, serve(bytes(3 << 20), ranges=False, cut=2 << 20, stalls=True):
        refused(server.send(b"", source=remote.add("/w", answer)), 502, "source_failed", "stalled")
        settles(server.stored_files, [])
    remote.server_close()
    refused(server.send(b"", source=remote.url), 502, "source_failed", "no connection")


def test_max_upload_holds_for_the_sum_and_before_the_bytes_come(quick, remote):
    for answer in serve(X * 2, cut=0, stalls=True), serve(X * 2, sized=False):
        refused(quick.send(b"", source=remote.add("/w", answer)), 413, "too_large", "--max-upload")
    remote.seen.clear()
    remote.add_folder("/m", SHARDED | {FIRST: X, SECOND: Y})
    refused(quick.send(b"", source=f"{remote.url}/m/{INDEX}"), 413, "too_large", "--max-upload")
    assert remote.asked() == [f"/m/{INDEX}"]


def test_an_index_brings_its_shards_from_beside_it(quick, remote):
    url = f"{remote.url}/m/{INDEX}?sig=1/2"
    remote.add_folder("/m", SHARDED | {SECOND: [status(405), SHARDED[SECOND]]})
    assert quick.blob(b"", source=url) == quick.blob(WHOLE)
    assert {each.query for each in remote.seen} == {"sig=1/2"}

    remote.paths[f"/m/{FIRST}"] = [SHARDED[FIRST], SHARDED[FIRST][:-1] + b"!"]
    refused(quick.send(b"", source=url + "/3"), 502, "source_failed", FIRST, "changed")
    del remote.paths[f"/m/{SECOND}"]
    remote.seen.clear()
    refused(quick.send(b"", source=url), 502, "source_failed", SECOND, "404")
    assert remote.asked() == [f"/m/{INDEX}"]


def test_only_allowed_hosts_are_reached_at_any_hop(server, start, remote, elsewhere):
    hidden = elsewhere.add("/w.npy", X)
    by_name = hidden.replace("127.0.0.1", "localhost")
    spelled = [hidden.replace("127.0.0.1", host) for host in ("0x7f.1", "[::ffff:127.0.0.1]")]
    narrow = start(env={"QUANTD_ALLOW_HOST": f"localhost:{remote.server_port},{remote.host}"})
    for url in hidden, by_name, *spelled:
        refused(server.send(b"", source=url), 403, "forbidden_source", "--allow-host")
        for source in url, remote.add("/hop", redirect(url)):
            refused(narrow.send(b"", source=source), 403, "forbidden_source", "--allow-host")
    refused(server.send(b"", source=hidden, async_=True), 403, "forbidden_source")
    refused(server.send(b"", "/calibrations", source=by_name), 403, "forbidden_source")
    for url in f"ftp://{remote.host}/w", f"file://{__file__}":
        reply = narrow.send(b"", source=remote.add("/hop", redirect(url)))
        refused(reply, 403, "forbidden_source", "neither http")
    assert elsewhere.connections == 0


@pytest.mark.not_on("s3", "cluster", reason="the mock would be the blob store's proxy too")
def test_a_proxy_serves_only_the_hosts_that_are_allowed_by_name(start, remote, elsewhere):
    with Remote() as proxy:
        proxy.add("/w", X)
        flags = "--allow-host", remote.host, "--allow-host", proxy.host
        server = start(*flags, env={"http_proxy": proxy.url, "all_proxy": proxy.url})
        assert server.blob(b"", source=f"{remote.url}/w") == server.blob(X)
        reply = server.send(b"", source=f"http://localhost:{elsewhere.server_port}/w")
        refused(reply, 403, "forbidden_source")
        assert (len(proxy.seen), remote.connections, elsewhere.connections) == (1, 0, 0)


def downloading(server, url):
    job = server.job(b"", source=url, async_=True)
    until(lambda: server.get(f"/jobs/{job['id']}").json()["progress"]["done_bytes"])
    return server.get(f"/jobs/{job['id']}").json()


def test_a_download_shows_progress_holds_up_no_job_and_stops_when_told(start, remote):
    server = start(*PATIENT, "--threads", 1, "--workers", 2)
    remote.add("/w", serve(bytes(5 << 20), cut=2 << 20, stalls=True))
    job = downloading(server, remote.url + "/w")
    expected = {"done_bytes": 2 << 20, "total_bytes": 5 << 20, "transfer": "download"}
    until(lambda: server.get(f"/jobs/{job['id']}").json()["progress"] == expected)
    assert server.blob(b"", source=remote.add("/x", X)) == server.blob(X)
    assert server.delete(f"/jobs/{job['id']}").json()["status"] == "cancelled"
    settles(server.stored_files, [])


def test_a_shutdown_does_not_wait_for_a_batchs_download(start, remote):
    server = start(*PATIENT)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(server.send, b"", "/calibrations", source=remote.add("/w", silence))
        until(lambda: remote.seen)
        server.process.send_signal(signal.SIGTERM)
        refused(reply.result(60), 503, "shutting_down")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_secrets_are_never_shown_and_yet_outlast_a_restart(start, remote, elsewhere, how):
    first = start(*PATIENT, "--drain-time", 0)
    remote.add("/w", [serve(X, cut=9, stalls=True), redirect(elsewhere.add("/w", X))])
    url = f"http://me:s3cret@{remote.host}/w?sig=s3cret#s3cret"
    job = downloading(first, url)
    first.stop(how)
    second = start(*LOOPBACK)
    done = second.finished(job)
    assert second.result(done) == second.blob(X) and done["options"]["source"] == remote.url + "/w"
    assert remote.seen[1].query == "sig=s3cret"
    assert remote.seen[1].headers["Authorization"] == "Basic bWU6czNjcmV0"
    assert "Authorization" not in elsewhere.seen[0].headers

    remote.add("/w", status(403, b"bad signature s3cret"))
    replies = [second.send(X, calibration=url), second.send(b"", source=url.replace("@", "@["))]
    refused(replies[0], 502, "source_failed", "403")
    refused(replies[1], 400, "invalid_option", "`source`")
    shown = [reply.text for reply in (*replies, second.get("/jobs"))]
    assert "s3cret" not in f"{job} {shown} {first.log.read_text()} {second.log.read_text()}"


@pytest.mark.skipif(SANITIZED, reason="the sanitizer's own memory hides the server's")
def test_a_download_is_not_held_in_memory(start, remote):
    server = start(*LOOPBACK)
    url = remote.add("/w", serve(npy(np.zeros((4096, 4096), "f4")), None))
    assert server.job(b"", source=url, dry_run=True)["numel"] == 4096 * 4096
    assert server.peak_memory() < 48 << 20
