"""The database is lost at the very moment of a commit."""

from harness.files import weights
from harness.server import refused, until

X = weights(4, 256)


def hang_up_at_commit(cluster, event):
    cluster.database.sql(f"""
        CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); END';
        CREATE CONSTRAINT TRIGGER at_commit AFTER {event}
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hang_up()""")


def test_a_batch_that_may_have_been_added_is_not_one_to_send_again(cluster):
    api = cluster.start("api")
    url = f"/calibrations/{api.job(X, '/calibrations')['id']}"
    hang_up_at_commit(cluster, "UPDATE ON quantd.calibrations")
    refused(api.send(X, url), 500, "in_doubt", "at least 2")
    assert api.get(url).json()["batches"] == 1


def test_a_result_that_may_have_been_published_is_left_to_the_sweep(cluster):
    replica = cluster.start("all")
    hang_up_at_commit(cluster, "INSERT ON quantd.jobs")
    refused(replica.send(X), 503, "unavailable")
    assert len(cluster.objects()) == 1
    cluster.database.sql("UPDATE quantd.blobs SET due = 0")
    until(lambda: not cluster.objects())
