"""Temporary credentials for S3, from mocks of STS and of a container's endpoint."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import pytest

from harness.files import npy, weights
from harness.server import refused, until
from support.cli import quantd
from support.remote import redirect, status

pytestmark = pytest.mark.not_on("s3", "cluster", reason="the mock takes the one S3 endpoint")

X, ROLE = npy(weights(4, 64)), "arn:aws:iam::123456789012:role/quantd"
STS_REPLY = """<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/">
<AssumeRoleWithWebIdentityResult><Credentials><SessionToken>{Token}</SessionToken>
<SecretAccessKey>{SecretAccessKey}</SecretAccessKey><Expiration>{Expiration}</Expiration>
<AccessKeyId>{AccessKeyId}</AccessKeyId></Credentials></AssumeRoleWithWebIdentityResult>
</AssumeRoleWithWebIdentityResponse>"""


class Issuer:
    """Gives the key id1, then id2 and so on, and keeps the tokens that it was shown."""

    def __init__(self):
        self.tokens, self.seconds = [], 3600

    def __call__(self, request):
        form = parse_qs(request.body.decode())
        if form:
            assert (form["Action"], form["RoleArn"]) == (["AssumeRoleWithWebIdentity"], [ROLE])
        self.tokens.append(
            form["WebIdentityToken"][0] if form else request.headers["Authorization"]
        )
        end = datetime.now(UTC) + timedelta(seconds=self.seconds)
        keys = {"AccessKeyId": f"id{len(self.tokens)}", "SecretAccessKey": "s3cret"}
        keys |= {"Token": "t" * 5000, "Expiration": end.strftime("%Y-%m-%dT%H:%M:%SZ")}
        status(200, STS_REPLY.format(**keys).encode() if form else keys)(request)


@pytest.fixture
def issuer(elsewhere):
    elsewhere.add("/keys", made := Issuer())
    return made


@pytest.fixture(params=["web identity", "container"])
def env(request, remote, elsewhere, tmp_path):
    token, url = tmp_path / "token", f"{elsewhere.url}/keys"
    token.write_text("a+b=first\n")
    remote.add("/ours/w", X)
    if request.param == "container":
        names = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI"
    else:
        names = "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ENDPOINT_URL_STS"
    usual = {"AWS_ENDPOINT_URL": remote.url, "AWS_ROLE_ARN": ROLE}
    return usual | dict(zip(names, [str(token), url], strict=True))


@pytest.fixture
def with_role(start, env):
    return start("--s3-bucket", "ours", "--network-timeout", "10s", env=env)


def key_used(server, remote):
    server.blob(b"", source="s3://ours/w")
    return last_key(remote)


def last_key(remote):
    assert remote.seen[-1].headers["x-amz-security-token"] == "t" * 5000
    return re.search(r"Credential=(\w+)/", remote.seen[-1].headers["Authorization"])[1]


def test_many_requests_share_one_grant(with_role, issuer, remote):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: with_role.blob(b"", source="s3://ours/w"), range(6)))
    assert key_used(with_role, remote) == "id1" and issuer.tokens == ["a+b=first"]


def test_they_are_renewed_with_the_latest_token(with_role, issuer, remote, tmp_path):
    issuer.seconds = 2
    key_used(with_role, remote)
    (tmp_path / "token").write_text("second")
    until(
        lambda: (
            key_used(with_role, remote) == f"id{len(issuer.tokens)}" and "second" in issuer.tokens
        )
    )
    assert issuer.tokens[0] == "a+b=first"


def test_those_that_s3_calls_expired_are_replaced_at_once(with_role, issuer, remote):
    remote.add("/ours/w", [status(400, b"<Error><Code>ExpiredToken</Code></Error>"), X])
    assert key_used(with_role, remote) == "id2"


def test_a_renewal_that_fails_leaves_the_old_ones_in_use(with_role, issuer, remote, elsewhere):
    def outlives_a_refusal():
        """False if the key ran out first, as on a busy machine."""
        elsewhere.add("/keys", issuer)
        key, errors = key_used(with_role, remote), len(with_role.events("error"))
        elsewhere.add("/keys", status(403))
        while with_role.send(b"", source="s3://ours/w", response="blob").is_success:
            if len(with_role.events("error")) > errors:
                return last_key(remote) == key
        return False

    issuer.seconds = 3
    until(outlives_a_refusal)


def test_a_refusal_names_its_cause_and_no_secret(with_role, remote, elsewhere, tmp_path):
    for answer in status(403), status(200, b"s3cret"), redirect(remote.add("/other", b"")):
        elsewhere.add("/keys", answer)
        problem = refused(with_role.send(b"", source="s3://ours/w"), 502, "source_failed")
        assert "credentials" in problem["detail"] and not re.search("s3cret|first", str(problem))
    (tmp_path / "token").unlink()
    refused(with_role.send(b"", source="s3://ours/w"), 502, "source_failed", "TOKEN_FILE")
    assert not remote.seen


def test_no_client_can_reach_the_issuer(with_role, issuer, elsewhere):
    refused(with_role.send(b"", source=f"{elsewhere.url}/keys"), 403, "forbidden_source")
    assert not issuer.tokens


def test_the_commands_use_them_too(env, issuer, remote):
    quantd("inspect", "s3://ours/w", env=env)
    assert "Credential=id1/" in remote.seen[-1].headers["Authorization"]
