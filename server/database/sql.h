/* SQL on either driver, for the files that hold each table's queries. Parameters are $1, $2...,
 * and clock() is the database's time as a moment. */
#ifndef DATABASE_SQL_H
#define DATABASE_SQL_H

#include "base/config.h"
#include "database/database.h"

/* A parameter, or a cell of a row. A cell's `text` ends in a NUL unless it is a blob. */
typedef struct sql_value {
    const char *text;
    int64_t number; /* or the size of a blob, or of a cell's text */
    /* A name is a text that need not be UTF-8, and sorts by its bytes. */
    enum { NO_VALUE, TEXT_VALUE, NUMBER_VALUE, BLOB_VALUE, NAME_VALUE } kind;
} sql_value;

#define SQL_TEXT(value) ((sql_value){(value), 0, TEXT_VALUE})
#define SQL_NAME(value) ((sql_value){(value), 0, NAME_VALUE})
#define SQL_NUMBER(value) ((sql_value){NULL, (value), NUMBER_VALUE})
#define SQL_BLOB(data, bytes) ((sql_value){(data), (int64_t)(bytes), BLOB_VALUE})

/* For the few queries that must differ. */
#define DIALECTS(sqlite, postgres) (config.database ? (postgres) : (sqlite))
/* A query with a clause that only a driver with several writers needs. */
#define LOCKING(head, clause, tail) DIALECTS(head tail, head " " clause " " tail)

enum { MAX_VALUES = 18, MAX_STATEMENTS = 64 };

typedef struct query {
    const char *sql; /* a constant: its address finds the prepared statement */
    sql_value values[MAX_VALUES];
    /* Optional. False, with an error, fails the query. */
    bool (*on_row)(const sql_value *row, void *context, qd_error *error);
    void *context;
    durability promise;
} query;

typedef bool (*sql_work)(void *context, qd_error *error);

bool sql_run(const query *q, qd_error *error);
/* Runs `work`, which calls sql_run, as one durable transaction. */
bool sql_transaction(sql_work work, void *context, qd_error *error);

/* For `on_row`: copy the first cell into an int64_t; or add it to a text_list. */
bool sql_take_number(const sql_value *row, void *number, qd_error *error);
bool sql_take_text(const sql_value *row, void *list, qd_error *error);

typedef struct sql_driver {
    bool (*start)(qd_error *);
    bool (*run)(const query *, qd_error *);
    bool (*transaction)(sql_work, void *context, qd_error *);
    void (*stop)(void);
    /* Only for one that uses this machine's disk. */
    bool (*maintain)(void);
    bool (*has_room)(uint64_t bytes, qd_error *);
} sql_driver;

extern const sql_driver sqlite_driver, postgres_driver;

#endif
