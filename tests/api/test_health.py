import ssl

import httpx
import pytest

from harness.files import weights
from harness.server import fails_to_start, run
from support.remote import certificate


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_the_health_flag_tells_whether_the_server_answers(start, host, remote):
    server = start("--listen", f"{host}:0")
    env = {"QUANTD_LISTEN": server.address.replace("127.0.0.1", host), "http_proxy": remote.url}
    assert run("--health", env=env).returncode == 0
    server.stop()
    assert run("--health", env=env).returncode == 1 and not remote.seen
    assert "HTTP 404" in run("--health", "--listen", remote.host).stderr


def test_tls_serves_jobs_and_the_health_flag(start, tmp_path):
    cert, key = certificate(tmp_path)
    flags = ["--tls-cert", cert, "--tls-key", key]
    server, x = start(*flags, verify=ssl.create_default_context(cafile=cert)), weights(2000, 1000)
    assert server.url.startswith("https://") and server.result(server.job(x)) == server.blob(x)
    assert run("--health", "--listen", server.address, *flags).returncode == 0
    assert run("--health", "--listen", server.address).returncode == 1
    with pytest.raises(httpx.TransportError):
        server.get(f"http://{server.address}/healthz")


def test_a_key_of_another_certificate_stops_the_start(tmp_path):
    (cert, _), (_, key) = certificate(tmp_path), certificate(tmp_path / "other")
    assert "do not match" in fails_to_start(tmp_path, "--tls-cert", cert, "--tls-key", key)
