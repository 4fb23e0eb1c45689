import re

import pytest

from harness.files import weights
from harness.server import fails_to_start, ok, refused, submit, using

X = weights(4, 256)


def test_every_route_but_the_open_ones_needs_a_key(start, keys):
    server = start(*keys)
    for path in "/healthz", "/readyz", "/openapi.yaml":
        ok(server.get(path))
    for reply in server.send(X), *map(server.get, ["/jobs", "/schemes", "/metrics", "/nothing"]):
        refused(reply, 401, "unauthorized")
        assert reply.headers["WWW-Authenticate"] == "Bearer"
    for wrong in "first", "first-key2", "#":
        refused(using(server, wrong).get("/jobs"), 401, "unauthorized")


def test_a_key_sees_only_its_own_even_after_a_restart(lone_worker, keys, endless):
    server = using(lone_worker(*keys), "second-key")
    server.http.headers["Idempotency-Key"] = "shared"
    done, calibration = server.job(X)["id"], server.job(X, "/calibrations")["id"]
    assert using(server, "first-key").job(X)["id"] != done
    del server.http.headers["Idempotency-Key"]
    live = submit(using(server, "second-key"), **endless)["id"]
    later = submit(server, source=f"job://{done}", path="/dequantize")
    for _ in range(2):
        assert len(using(server, "first-key").get("/jobs").json()["jobs"]) == 1
        parts = "", "/result", "/files/x", "/tensors/0", "/events"
        path = f"/calibrations/{calibration}"
        for reply in [
            *(server.get(f"/jobs/{id}{part}") for id in (done, live) for part in parts),
            *map(server.delete, [f"/jobs/{done}", f"/jobs/{live}", path]),
            server.get(path),
            server.send(X, path),
            server.send(X, calibration=calibration),
            server.send(X, method="mse", importance=calibration),
            server.send(b"", "/dequantize", source=f"job://{done}"),
        ]:
            refused(reply, 404, "not_found", "there is no")
        server.stop()
        server = lone_worker(*keys)
    ok(using(server, "second-key").delete(f"/jobs/{live}"))
    assert server.finished(later)["status"] == "succeeded"
    ok(server.send(X, calibration=calibration))
    server.stop()
    for file in [*server.data.glob("jobs*"), *server.data.parent.glob("log-*")]:
        assert b"second-key" not in file.read_bytes()


def test_what_was_made_without_keys_is_seen_by_the_first(start, keys):
    server = start()
    job, calibration = server.job(X), server.job(X, "/calibrations")
    server.stop()
    server = start(*keys)
    for key, status in ("first-key", 200), ("second-key", 404):
        assert using(server, key).get(job["result"]["url"]).status_code == status
        assert server.get(f"/calibrations/{calibration['id']}").status_code == status
        assert len(server.get("/jobs").json()["jobs"]) == (status == 200)


def test_beyond_loopback_a_key_is_made_and_the_log_says_only_where_it_is(start, capfd):
    for _ in range(2):
        server = start("--listen", "0.0.0.0:0")
        refused(server.get("/jobs"), 401, "unauthorized")
        ok(using(server, key := server.secret("api-key")).get("/jobs"))
        server.stop()
        assert key not in capfd.readouterr().out + server.log.read_text()
        [event] = server.events("api_key")
        assert re.search(f"{re.escape(str(server.data))}/api-key|quantd.secrets", event["kept_in"])
    ok(start("--no-auth", "--listen", "0.0.0.0:0").get("/jobs", headers={"Host": "any.test"}))


def test_without_keys_a_foreign_page_is_refused(server):
    for name, value in [
        ("Origin", "http://site.test"),
        ("Origin", "null"),
        ("Origin", "http://127.0.0.1:1"),
        ("Host", "site.test"),
        ("Host", "127.0.0.1.site.test:80"),
    ]:
        refused(server.get("/jobs", headers={name: value}), 403, "forbidden_origin", name)
    for host in "LOCALHOST:9", "[::1]:9", server.address:
        ok(server.get("/jobs", headers={"Host": host, "Origin": f"http://{host}"}))


@pytest.mark.parametrize("text", [b"", b"# none", b"two words", "key".encode("utf-16")])
def test_a_bad_file_of_keys_stops_the_start(tmp_path, text):
    (tmp_path / "keys").write_bytes(text)
    assert "--api-keys-file" in fails_to_start(tmp_path, "--api-keys-file", tmp_path / "keys")


@pytest.mark.parametrize("end", ["\r", "\r\n"])
def test_keys_may_have_any_line_ends(start, tmp_path, end):
    (tmp_path / "keys").write_bytes(end.join(["# ours", "one # ci", "two", ""]).encode())
    server = start("--api-keys-file", tmp_path / "keys")
    for key in "one", "two":
        ok(using(server, key).get("/jobs"))


def test_one_keys_links_never_void_anothers(start, keys):
    server = start(*keys)

    def links(key, count):
        path = f"/jobs/{using(server, key).job(X)['id']}/link"
        return [ok(server.post(path)).json()["url"] for _ in range(count)]

    [theirs], mine = links("second-key", 1), links("first-key", 1030)
    found = [server.get(url).status_code for url in (theirs, mine[0], mine[10], mine[-1])]
    assert found == [200, 404, 200, 200]
