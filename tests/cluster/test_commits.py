"""The database is lost at the very moment of a commit."""

from support.files import weights
from support.server import refused

X = weights(4, 256)


def test_a_batch_that_may_have_been_added_is_not_one_to_send_again(cluster):
    api = cluster.start("api")
    url = f"/calibrations/{api.job(X, '/calibrations')['id']}"
    cluster.database.sql("""
        CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); END';
        CREATE CONSTRAINT TRIGGER at_commit AFTER UPDATE ON quantd.calibrations
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hang_up()""")
    refused(api.send(X, url), 500, "in_doubt", "at least 2")
    assert api.get(url).json()["batches"] == 1
