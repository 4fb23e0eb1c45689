/* SQL on either engine, for the files that hold each table's queries. Parameters are $1, $2...,
 * and clock() is the database's time as a moment. */
#ifndef STORE_SQL_H
#define STORE_SQL_H

#include "base/config.h"
#include "store/database.h"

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
/* A query with a clause that only an engine with several writers needs. */
#define LOCKING(head, clause, tail) DIALECTS(head tail, head " " clause " " tail)

enum { MOST_VALUES = 16, MOST_STATEMENTS = 64 };

typedef struct query {
    const char *sql; /* a constant: its address finds the prepared statement */
    sql_value values[MOST_VALUES];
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

typedef struct sql_engine {
    bool (*start)(qd_error *);
    bool (*run)(const query *, qd_error *);
    bool (*transaction)(sql_work, void *context, qd_error *);
    void (*flush)(void); /* or NULL */
    void (*stop)(void);
} sql_engine;

extern const sql_engine sqlite_engine, postgres_engine;

#endif
