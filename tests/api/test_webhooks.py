import signal

from standardwebhooks import Webhook

from harness.files import weights
from harness.server import refused, submit, until
from support.remote import silence, status

X = weights(4, 256)


def test_a_webhook_is_signed_and_retried_across_a_crash(start, remote):
    flags, got = ("--allow-host", remote.host, "--network-timeout", "2s"), []
    server = start(*flags)
    url = remote.add("/hook", status(500)).replace("//", "//me:hidden@") + "?token=hidden"
    job = server.finished(submit(server, X, webhook=url))
    until(lambda: len(server.events("webhook")) >= 2)
    server.stop(signal.SIGKILL)
    assert "hidden" not in str(job) + server.log.read_text()
    remote.add(
        "/hook",
        lambda request: (got.append((request.body, dict(request.headers))), request.reply(204)),
    )
    server = start(*flags)
    until(lambda: server.metric('quantd_webhooks_total{outcome="delivered"}'), 120)
    assert Webhook(server.secret("webhook-secret")).verify(*got[0]) == job
    assert "Authorization" in got[0][1]


def test_a_receiver_that_hangs_holds_no_worker(start, remote):
    server = start("--allow-host", remote.host, "--workers", 1, "--network-timeout", "1h")
    for _ in range(3):
        server.job(X, webhook=remote.add("/hook", silence))
    until(lambda: len(remote.seen) == 3)


def test_a_webhook_is_under_the_address_rule(start, remote):
    server = start()
    refused(server.send(X, webhook=remote.url), 403, "forbidden_source", "webhook")
    refused(server.send(X, webhook="nowhere"), 400, "invalid_option", "webhook")
    server.job(X, webhook=remote.url.replace("127.0.0.1", "localhost"))
    assert until(lambda: server.events("webhook"))[0]["outcome"] == "abandoned"
    assert not remote.connections
