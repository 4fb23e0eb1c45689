/* What the files of the PostgreSQL driver share. */
#ifndef DATABASE_POSTGRES_H
#define DATABASE_POSTGRES_H

#include <libpq-fe.h>

#include "database/sql.h"

/* One connection. All zero is closed. Any call below closes one that it cannot go on with. */
typedef struct session {
    PGconn *connection;
    const char *prepared[MAX_STATEMENTS];
    bool unsynced; /* its commits do not wait for the disk */
    bool probes;   /* it has less patience, and goes on while the database counts as lost */
} session;

/* postgres_session.c */
bool session_open(session *self, qd_error *error);
/* Also takes in the notices that have come. */
bool session_is_open(session *self);
void session_close(session *self);
/* Any number of statements, without parameters or rows. */
bool session_execute(session *self, const char *sql, qd_error *error);
bool session_run(session *self, const query *q, qd_error *error);
/* Outside a transaction: sets what the next commit survives. */
bool session_promise(session *self, durability wanted, qd_error *error);

/* postgres.c: from now on, this thread's queries use that session; or, after NULL, the pool. */
void postgres_pin(session *own);

/* The expressions that schema 2 indexes the queue by. The first is the owner of a job that is
 * queued, and no other index can serve a query by it. The second is its place in that owner's line.
 */
#define WAITER "(CASE WHEN status = 'queued' THEN owner END)"
#define RANK "(created + 100 * cost)"

/* postgres_schema.c: for sql_transaction(), with the session that it runs on. */
bool postgres_migrate(session *on, qd_error *error);

#endif
