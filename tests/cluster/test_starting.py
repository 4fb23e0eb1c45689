import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.engines import free_ports, unread_bytes
from harness.files import weights
from harness.server import fails_to_start, ok, run, until

pytestmark = pytest.mark.usefixtures("long_lease")

X = weights(4, 256)


@pytest.mark.usefixtures("capfd")  # each prints the key
def test_eight_replicas_migrate_an_empty_database_at_once(cluster, postgres):
    with ThreadPoolExecutor(8) as pool, postgres.frozen():
        starting = [pool.submit(cluster.start, "all", "--listen", "0.0.0.0:0") for _ in range(8)]
        # All have sent their first message, so they find it at the same moment.
        until(lambda: sum(map(bool, unread_bytes(postgres.port))) >= 8)
    replicas = [each.result() for each in starting]
    assert cluster.value("SELECT count(*) FROM quantd.version") == "1"
    for replica in replicas:
        replica.http.headers["Authorization"] = f"Bearer {replicas[0].secret('api-key')}"
        replica.job(X)
    assert len(replicas[0].get("/jobs").json()["jobs"]) == 8


def test_a_newer_schema_is_refused_and_left_alone(cluster, tmp_path):
    cluster.start("all").stop()
    newer = cluster.value("UPDATE quantd.version SET number = number + 1 RETURNING number")
    assert "newer" in fails_to_start(tmp_path, env=cluster.variables)
    assert cluster.value("SELECT number FROM quantd.version") == newer


def test_a_replica_waits_for_its_database(cluster, postgres):
    with (
        ThreadPoolExecutor(1) as pool,
        postgres.stopped(),
        socket.create_server(("127.0.0.1", postgres.port)) as stand_in,
    ):
        stand_in.settimeout(60)
        starting = pool.submit(cluster.start, "all")
        for _ in range(2):  # it has failed once, and is trying again
            stand_in.accept()[0].close()
    ok(starting.result().get("/readyz"))


def test_the_password_may_be_in_libpqs_variable(cluster, postgres):
    url = cluster.database.url.replace(f":{postgres.PASSWORD}", "")
    flags = "--database", url.replace("postgres:", "postgresql:")
    ok(cluster.start("all", *flags, env={"PGPASSWORD": postgres.PASSWORD}).send(X))


@pytest.mark.parametrize(
    "variable, value, words",
    [
        ("QUANTD_DATABASE", "postgres://tester:hidden@{place}/{name}", "password"),
        ("QUANTD_DATABASE", "postgres://tester@{place}/{name}?password=hidden", "password"),
        ("QUANTD_DATABASE", "postgres://{login}@{place}/absent", '"absent" does not exist'),
        ("QUANTD_DATABASE", "postgres://{login}@{closed}/{name}", "refused"),
        ("QUANTD_DATABASE", "postgres://{login}@{place}/{name}?colour=red", "--database"),
        ("QUANTD_DATABASE", "postgres://tester:hidden%zz@{place}/{name}", "--database"),
        ("QUANTD_DATABASE", "postgres://{login}@[::1/{name}", "--database"),
        ("QUANTD_DATABASE", "mysql://{login}@{place}/{name}", "postgres://"),
        ("QUANTD_BLOB_STORE", None, "--blob-store"),
        ("QUANTD_BLOB_STORE", "/var/blobs", "s3://"),
        ("QUANTD_BLOB_STORE", "s3://me:hidden@ours/x", "s3://"),
        ("QUANTD_BLOB_STORE", "s3://absent/x", "NoSuchBucket"),
        ("AWS_SECRET_ACCESS_KEY", "hidden", "--blob-store"),
        ("AWS_ENDPOINT_URL_S3", "http://{closed}", "--blob-store"),
        ("QUANTD_ROLE", "boss", "QUANTD_ROLE"),
        ("QUANTD_LEASE", "0", "QUANTD_LEASE"),
    ],
)
def test_a_bad_setting_names_its_cause_and_no_password(
    cluster, postgres, seaweed, tmp_path, variable, value, words
):
    env = {name: each for name, each in cluster.variables.items() if name != variable}
    if value:
        env[variable] = value.format(
            login=f"{postgres.USER}:{postgres.PASSWORD}",
            place=f"127.0.0.1:{postgres.port}",
            closed=f"127.0.0.1:{free_ports(1)[0]}",
            name=cluster.database.name,
        )
    patience = "2s" if "{closed}" in str(value) else "1h"  # only an absent engine is waited for
    flags = "--listen", "127.0.0.1:0", "--data-dir", tmp_path, "--network-timeout", patience
    done = run(*flags, env=env)
    assert done.returncode in (1, 2) and words in done.stderr
    for secret in "hidden", postgres.PASSWORD, seaweed.SECRET:
        assert secret not in done.stdout + done.stderr


@pytest.mark.parametrize("role", ["api", "worker"])
def test_a_role_needs_a_database(tmp_path, role):
    assert "--database" in fails_to_start(tmp_path, "--role", role)
