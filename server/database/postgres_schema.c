/* The tables in PostgreSQL, in a schema of their own. They are SQLite's, but `jobs` is also the
 * queue, with these columns more:
 *
 *   downloads  1 if it begins with the network
 *   holder     the claim of the replica that has it, or that ended it
 *   lease      until when that claim is safe
 *   wanted     until when its client is known to wait; 0 once cancelled; NULL for an async job
 *
 * Nothing reads `small`. Replicas of schema 2 write it, and still run while an upgrade rolls. */
#include "database/postgres.h"

#define CHANGE_OF_USE                                                                              \
    "coalesce(NEW.owner, OLD.owner), coalesce(NEW.bytes, 0) - coalesce(OLD.bytes, 0)"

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

    "ALTER TABLE jobs ADD cost bigint NOT NULL DEFAULT 0, ADD memory bigint NOT NULL DEFAULT 0,"
    " ADD bytes bigint NOT NULL DEFAULT 0, ADD downloads bigint NOT NULL DEFAULT 0;"
    "CREATE INDEX jobs_by_rank ON jobs (" WAITER ", " RANK ") WHERE " WAITER " IS NOT NULL;"
    "CREATE INDEX jobs_by_cost ON jobs (" WAITER ", cost, created) WHERE " WAITER " IS NOT NULL;"
    "ALTER TABLE calibrations ADD ttl bigint NOT NULL DEFAULT 0,"
    " ADD expires bigint NOT NULL DEFAULT 0, ADD bytes bigint NOT NULL DEFAULT 0;"
    "CREATE INDEX calibrations_by_owner ON calibrations (owner, created);"
    "CREATE INDEX calibrations_by_expiry ON calibrations (expires) WHERE expires > 0;"
    "CREATE TABLE batches (idempotency text PRIMARY KEY, calibration text NOT NULL,"
    " fingerprint text NOT NULL);"
    "CREATE INDEX batches_by_calibration ON batches (calibration);"

    /* It is spread over rows as the tally is. Two writers with one share could deadlock over the
     * rows of several owners, so they take turns by the tally's row. */
    "CREATE TABLE usage (owner text, share integer, bytes bigint NOT NULL, queued bigint NOT NULL,"
    " running bigint NOT NULL, PRIMARY KEY (owner, share));"
    "CREATE FUNCTION use(who text, more bigint, before text, after text) RETURNS void"
    " LANGUAGE plpgsql AS $$ BEGIN"
    " PERFORM FROM quantd.tallies WHERE share = pg_backend_pid() % 64 FOR UPDATE;"
    " INSERT INTO quantd.usage AS u VALUES (who, pg_backend_pid() % 64, more,"
    " (after = 'queued' IS TRUE)::int - (before = 'queued' IS TRUE)::int,"
    " (after = 'running' IS TRUE)::int - (before = 'running' IS TRUE)::int)"
    " ON CONFLICT (owner, share) DO UPDATE SET bytes = u.bytes + excluded.bytes,"
    " queued = u.queued + excluded.queued, running = u.running + excluded.running; END $$;"
    "CREATE FUNCTION job_used() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
    " PERFORM quantd.use(" CHANGE_OF_USE ", OLD.status, NEW.status); RETURN NULL; END $$;"
    "CREATE FUNCTION calibration_used() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
    " PERFORM quantd.use(" CHANGE_OF_USE ", NULL, NULL); RETURN NULL; END $$;"
    "CREATE TRIGGER used AFTER INSERT OR DELETE OR UPDATE OF status, bytes ON jobs FOR EACH ROW"
    " EXECUTE FUNCTION job_used();"
    "CREATE TRIGGER used AFTER INSERT OR DELETE OR UPDATE OF bytes ON calibrations FOR EACH ROW"
    " EXECUTE FUNCTION calibration_used();"
    "INSERT INTO usage SELECT owner, 0, 0, count(*) FILTER (WHERE status = 'queued'),"
    " count(*) FILTER (WHERE status = 'running') FROM jobs GROUP BY owner;"
    "UPDATE calibrations SET bytes = (SELECT coalesce(sum(octet_length(record)), 0)"
    " FROM calibration_tensors WHERE calibration = id);",

    "ALTER TABLE jobs DROP turn, DROP small_turn, ALTER small SET DEFAULT 0;"
    "CREATE INDEX links_by_owner ON links (owner, expires);",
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
