/* libpq's blocking calls would wait for ever on a server that has frozen, so queries use the other
 * ones. Values travel in binary, and rows come one at a time. */
#include <endian.h>
#include <poll.h>

#include "base/health.h"
#include "database/postgres.h"

enum { BYTEA = 17, INT8 = 20, TEXT = 25 }; /* PostgreSQL's numbers for these types */
enum { SLICE_MILLISECONDS = 100 };

/* Every query has an index made for it. Statements are planned once, perhaps while the tables are
 * empty, so the planner is kept from all else. A replica that freezes in a transaction loses its
 * locks when it would lose its leases. */
#define SETTINGS                                                                                   \
    "SET search_path = quantd; SET default_transaction_isolation = 'read committed'; SET jit = "   \
    "off;"                                                                                         \
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;"            \
    "SET enable_mergejoin = off; SET idle_in_transaction_session_timeout = %" PRId64

void session_close(session *self) {
    PQfinish(self->connection);
    *self = (session){.probes = self->probes};
}

static bool fail_with(const char *code, const char *cause, qd_error *error) {
    return qd_fail(error, code, "the job database: %.*s", (int)strcspn(cause, "\n"), cause);
}

static bool hang_up(session *self, const char *cause, qd_error *error) {
    fail_with(UNAVAILABLE, cause ? cause : PQerrorMessage(self->connection), error);
    session_close(self);
    return false;
}

static bool fail_statement(const session *self, const PGresult *result, qd_error *error) {
    static const struct {
        const char *state, *code; /* the start of an SQLSTATE */
    } codes[] = {
        {"08", UNAVAILABLE},                          /* the connection */
        {"25006", UNAVAILABLE},                       /* it has become a standby */
        {"25P03", UNAVAILABLE},                       /* we were idle in a transaction */
        {"40", UNAVAILABLE},                          /* a deadlock */
        {"53100", QD_DISK_FULL}, {"53", UNAVAILABLE}, /* other resources */
        {"55P03", UNAVAILABLE},                       /* a lock's timeout */
        {"57", UNAVAILABLE},                          /* a shutdown, or a statement's timeout */
        {"23505", CONFLICT},     {"", QD_IO_ERROR},
    };
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    if (!state)
        return fail_with(UNAVAILABLE, PQerrorMessage(self->connection), error);
    size_t i = 0;
    while (strncmp(state, codes[i].state, strlen(codes[i].state)) != 0)
        i++;
    return fail_with(codes[i].code, PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY), error);
}

/* Silence is counted in slices, so that time in which this process was paused is none. */
static bool await_result(session *self, qd_error *error) {
    moment patience = self->probes ? MIN(probe_time(), MAX(config.lease / 2, SECOND))
                                   : config.network_timeout,
           silence = 0;
    for (int unsent; (unsent = PQflush(self->connection)) || PQisBusy(self->connection);) {
        struct pollfd socket = {PQsocket(self->connection), unsent ? POLLIN | POLLOUT : POLLIN, 0};
        if (unsent < 0)
            return hang_up(self, NULL, error);
        silence =
            poll(&socket, 1, SLICE_MILLISECONDS) ? 0 : silence + SLICE_MILLISECONDS * MILLISECOND;
        if (silence > patience || (silence && !self->probes && !health_of(DATABASE, error)))
            return hang_up(self, "it does not answer", error);
        if (!PQconsumeInput(self->connection))
            return hang_up(self, NULL, error);
    }
    return true;
}

static bool show_row(const PGresult *result, const query *q, qd_error *error) {
    sql_value row[MAX_VALUES] = {0};
    for (int i = 0; i < MIN(PQnfields(result), MAX_VALUES); i++) {
        uint64_t number;
        if (PQgetisnull(result, 0, i))
            continue;
        if (PQftype(result, i) == INT8) {
            memcpy(&number, PQgetvalue(result, 0, i), sizeof number);
            row[i] = SQL_NUMBER((int64_t)be64toh(number));
        } else {
            row[i] = SQL_BLOB(PQgetvalue(result, 0, i), PQgetlength(result, 0, i));
        }
    }
    return q->on_row(row, q->context, error);
}

/* Reads all that was asked for, even after a failure. `q` may be NULL. */
static bool finish(session *self, int sent, const query *q, qd_error *error) {
    if (!sent)
        return hang_up(self, NULL, error);
    bool ok = true;
    for (PGresult *result; await_result(self, error); PQclear(result)) {
        if (!(result = PQgetResult(self->connection))) {
            if (!ok && qd_error_is(error, UNAVAILABLE))
                session_close(self); /* the next one may find another host */
            return ok;
        }
        if (PQresultStatus(result) == PGRES_FATAL_ERROR)
            ok = ok && fail_statement(self, result, error);
        else if (q && q->on_row && PQntuples(result))
            ok = ok && show_row(result, q, error);
    }
    return false;
}

bool session_execute(session *self, const char *sql, qd_error *error) {
    return self->connection ? finish(self, PQsendQuery(self->connection, sql), NULL, error)
                            : fail_with(UNAVAILABLE, "the connection was lost", error);
}

bool session_promise(session *self, durability wanted, qd_error *error) {
    if (self->unsynced == (wanted != DURABLE))
        return true;
    if (!session_execute(
            self, wanted == DURABLE ? "RESET synchronous_commit" : "SET synchronous_commit = off",
            error))
        return false;
    self->unsynced = wanted != DURABLE;
    return true;
}

typedef struct parameters {
    int count, sizes[MAX_VALUES], formats[MAX_VALUES];
    Oid types[MAX_VALUES];
    const char *data[MAX_VALUES];
    uint64_t numbers[MAX_VALUES];
} parameters;

static void bind_values(parameters *p, const sql_value *values) {
    for (p->count = 0; p->count < MAX_VALUES && values[p->count].kind; p->count++) {
        int i = p->count;
        const sql_value *v = &values[i];
        bool numeric = v->kind == NUMBER_VALUE;
        p->numbers[i] = htobe64((uint64_t)v->number);
        p->types[i] = numeric ? INT8 : v->kind == TEXT_VALUE ? TEXT : BYTEA;
        p->data[i] = numeric ? (const char *)&p->numbers[i] : v->text;
        p->sizes[i] = (int)(numeric                 ? sizeof(uint64_t)
                            : v->kind == BLOB_VALUE ? (size_t)v->number
                            : v->text               ? strlen(v->text)
                                                    : 0);
        p->formats[i] = 1;
    }
}

bool session_run(session *self, const query *q, qd_error *error) {
    if (!self->connection)
        return fail_with(UNAVAILABLE, "the connection was lost", error);
    parameters p;
    bind_values(&p, q->values);
    size_t place = 0;
    while (place < MAX_STATEMENTS && self->prepared[place] && self->prepared[place] != q->sql)
        place++;
    if (place == MAX_STATEMENTS)
        return fail_with(QD_IO_ERROR, "there are too many statements", error);
    const char name[] = {(char)('0' + place), '\0'};
    if (!self->prepared[place] &&
        !finish(self, PQsendPrepare(self->connection, name, q->sql, p.count, p.types), NULL, error))
        return false;
    self->prepared[place] = q->sql;
    return finish(
        self,
        PQsendQueryPrepared(self->connection, name, p.count, p.data, p.sizes, p.formats, 1) &&
            PQsetSingleRowMode(self->connection),
        q, error);
}

/* libpq would print them, and standard error is the log. */
static void drop_notice(void *context, const char *message) { (void)context, (void)message; }

bool session_open(session *self, qd_error *error) {
    char timeout[32], setup[sizeof SETTINGS + 32];
    snprintf(timeout, sizeof timeout, "%" PRId64, MIN(probe_time() / SECOND + 1, INT32_MAX));
    snprintf(setup, sizeof setup, SETTINGS, MIN(config.lease / MILLISECOND, INT32_MAX));
    /* The URL overrides what comes before it. */
    const char *names[] = {"connect_timeout",
                           "keepalives_idle",
                           "fallback_application_name",
                           "target_session_attrs",
                           "dbname",
                           "client_encoding",
                           NULL},
               *values[] = {timeout, "60", "quantd", "read-write", config.database, "UTF8", NULL};
    self->connection = PQconnectdbParams(names, values, true);
    if (PQstatus(self->connection) != CONNECTION_OK || PQsetnonblocking(self->connection, true))
        return hang_up(self, NULL, error);
    PQsetNoticeProcessor(self->connection, drop_notice, NULL);
    if (session_execute(self, setup, error))
        return true;
    session_close(self);
    return false;
}

/* A server that has gone leaves a last message and then the end, which take a read each. */
bool session_is_open(session *self) {
    while (self->connection &&
           poll(&(struct pollfd){PQsocket(self->connection), POLLIN, 0}, 1, 0) > 0)
        if (!PQconsumeInput(self->connection))
            session_close(self);
    return self->connection != NULL;
}
