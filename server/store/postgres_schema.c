/* The tables in PostgreSQL, in a schema of their own. They are SQLite's, but `jobs` is also the
 * queue, with these columns more:
 *
 *   small    1 if the worker for small jobs may take it
 *   holder   the claim of the replica that has it, or that ended it
 *   lease    until when that claim is safe
 *   wanted   until when its client is known to wait; 0 once cancelled; NULL for an async job
 *   turn, small_turn   its place in line, while it is in that line */
#include "store/postgres.h"

/* Migration n takes the schema from version n to n + 1. Released ones never change, and a new one
 * must leave the replicas of the release before it working. */
static const char *const migrations[] = {
    "CREATE TABLE version (number bigint NOT NULL);"
    "INSERT INTO version VALUES (0);"
    "CREATE FUNCTION clock() RETURNS bigint STABLE LANGUAGE sql"
    " RETURN (extract(epoch FROM statement_timestamp()) * 1000000)::bigint;"

    /* Jobs that have left the line stay at the head of its index until a vacuum, so that comes
     * after a fixed number of them, and not after a share of the table. */
    "CREATE TABLE jobs (created bigint NOT NULL, expires bigint NOT NULL, id text PRIMARY KEY,"
    " status text NOT NULL, summary text NOT NULL, request text, result text, tensors text,"
    " owner text NOT NULL, crashes bigint NOT NULL, idempotency text, fingerprint text,"
    " small bigint NOT NULL, holder text, lease bigint, wanted bigint,"
    " turn bigint GENERATED ALWAYS AS (CASE WHEN status = 'queued' THEN created END) STORED,"
    " small_turn bigint GENERATED ALWAYS AS"
    " (CASE WHEN status = 'queued' AND small = 1 THEN created END) STORED)"
    " WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000,"
    " vacuum_index_cleanup = on);"
    /* Negated, so that no listing is planned as a walk over all jobs. */
    "CREATE UNIQUE INDEX jobs_by_creation ON jobs ((-created));"
    "CREATE UNIQUE INDEX jobs_by_idempotency ON jobs (idempotency) WHERE idempotency IS NOT NULL;"
    "CREATE INDEX jobs_by_owner ON jobs (owner, status, created);"
    "CREATE INDEX jobs_by_expiry ON jobs (expires) WHERE expires > 0;"
    "CREATE INDEX jobs_by_turn ON jobs (turn) WHERE turn IS NOT NULL;"
    "CREATE INDEX jobs_by_small_turn ON jobs (small_turn) WHERE small_turn IS NOT NULL;"
    "CREATE INDEX jobs_by_want ON jobs (wanted) WHERE status = 'queued' AND wanted IS NOT NULL;"
    "CREATE INDEX jobs_at_work ON jobs (crashes) WHERE status = 'running';"

    /* To count rows would take longer the more there are. The tally is spread over rows, since each
     * is locked until its writer's commit has reached the disk. */
    "CREATE TABLE tallies (share integer PRIMARY KEY, queued bigint NOT NULL,"
    " running bigint NOT NULL);"
    "INSERT INTO tallies SELECT generate_series(0, 63), 0, 0;"
    "CREATE VIEW load AS SELECT sum(queued)::bigint AS queued, sum(running)::bigint AS running"
    " FROM tallies;"
    "CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN UPDATE quantd.tallies"
    " SET queued = queued + (NEW.status = 'queued' IS TRUE)::int"
    " - (OLD.status = 'queued' IS TRUE)::int,"
    " running = running + (NEW.status = 'running' IS TRUE)::int"
    " - (OLD.status = 'running' IS TRUE)::int"
    " WHERE share = pg_backend_pid() % 64; RETURN NULL; END $$;"
    "CREATE TRIGGER added AFTER INSERT ON jobs FOR EACH ROW WHEN (NEW.expires = 0)"
    " EXECUTE FUNCTION tally();"
    "CREATE TRIGGER moved AFTER UPDATE OF status ON jobs FOR EACH ROW EXECUTE FUNCTION tally();"
    "CREATE TRIGGER removed AFTER DELETE ON jobs FOR EACH ROW WHEN (OLD.expires = 0)"
    " EXECUTE FUNCTION tally();"

    "CREATE TABLE calibrations (id text PRIMARY KEY, settings text NOT NULL,"
    " created bigint NOT NULL, batches bigint NOT NULL, owner text NOT NULL);"
    "CREATE TABLE calibration_tensors (calibration text, name bytea, record bytea NOT NULL,"
    " PRIMARY KEY (calibration, name));"
    "CREATE TABLE webhooks (job text PRIMARY KEY, due bigint NOT NULL, attempts bigint NOT NULL,"
    " url bytea NOT NULL, body text NOT NULL);"
    "CREATE INDEX webhooks_by_due ON webhooks (due);"
    "CREATE TABLE links (ticket text PRIMARY KEY, expires bigint NOT NULL, job text NOT NULL,"
    " owner text NOT NULL, key_line bigint NOT NULL);"
    "CREATE INDEX links_by_expiry ON links (expires);"
    "CREATE TABLE blobs (name text PRIMARY KEY, due bigint NOT NULL);"
    "CREATE INDEX blobs_by_due ON blobs (due);"
    "CREATE TABLE secrets (name text PRIMARY KEY, value text NOT NULL);",
};

static bool ask(const char *sql, int64_t *answer, qd_error *error) {
    return sql_run(&(query){sql, .on_row = sql_take_number, .context = answer}, error);
}

/* Replicas that start together take turns by the lock, whose number spells "quantd". The catalogs
 * are asked as tables, since their caches may be from before the wait. Even with IF NOT EXISTS, to
 * create a schema takes a right that the user need not have. */
bool postgres_migrate(session *on, qd_error *error) {
    int64_t has_schema = 0, has_tables = 0, version = 0;
    bool ok =
        session_execute(on, "SELECT pg_advisory_xact_lock(x'7175616e7464'::bigint)", error) &&
        ask("SELECT count(*) FROM pg_namespace WHERE nspname = 'quantd'", &has_schema, error) &&
        (has_schema || session_execute(on, "CREATE SCHEMA quantd", error)) &&
        ask("SELECT count(*) FROM pg_tables WHERE schemaname = 'quantd' AND tablename = 'version'",
            &has_tables, error) &&
        (!has_tables || ask("SELECT number FROM quantd.version", &version, error));
    if (ok && version > (int64_t)COUNT(migrations))
        return qd_fail(error, QD_IO_ERROR, "the job database is from a newer quantd");
    for (; ok && version < (int64_t)COUNT(migrations); version++)
        ok = session_execute(on, migrations[version], error) &&
             session_execute(on, "UPDATE version SET number = number + 1", error);
    return ok;
}
